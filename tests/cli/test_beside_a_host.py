"""The commands on a vault that a bot uses too."""

import functools
from contextlib import contextmanager

import anyio
from anyio.from_thread import start_blocking_portal

from smarthole_actors import Settings, open_runtime
from tests.cli.harness import ENTRIES, entries
from tests.llm.fake_server import Fail


async def echo(turn):
    return f"Echo {turn.text}"


@contextmanager
def bot(vault, responder=echo, reflections=(), **settings):
    """A live runtime, and a way to call it."""
    settings = Settings(vault=vault, shutdown_grace=0, **settings)
    opened = open_runtime(settings, responder=responder, reflections=reflections)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opened) as runtime:
        yield runtime, portal.call


def reviewed_by(server):
    return {
        "model": "openai:bots",
        "base_url": server.base_url("openai"),
        "enable_conversation_retrospection": True,
    }


def converse(runtime, call, key):
    call(runtime.ask, key, "Hello")
    call(runtime.end, key)
    call(runtime.wait_settled)


def test_history_works_beside_a_live_runtime_and_a_second_runtime_is_refused(shell, vault, three):
    with bot(vault) as (runtime, call):
        converse(runtime, call, "alice")
        reply = call(functools.partial(runtime.ask, "group", "Tab\there", user="bob"))

        rows = [line.split("\t") for line in shell.run("history").out.splitlines()]
        assert [[row[1], *row[3:]] for row in rows] == [
            ["Key", "State", "Messages", "Title"],
            ["alice", "ended", "2", "Hello"],
            ["group", "open", "2", "Tab here"],
        ]
        assert [each["key"] for each in shell.json("history", "alice")] == ["alice"]
        assert [each["key"] for each in shell.json("history", "--limit", "1")] == ["group"]
        for narrowing, key in (
            (["--search", "TAB HERE"], "group"),
            (["--user", "bob", "--open"], "group"),
            (["--search", "echo", "--before", reply.conversation_id], "alice"),
        ):
            assert [each["key"] for each in shell.json("history", *narrowing)] == [key]
        assert "No conversation matches" in shell.run("history", "alice", "--search", "tab").out
        assert "user bob: Tab" in shell.run("history", reply.conversation_id).out
        assert reply.conversation_id in shell.start_at_terminal("history").finish().out

        refused = shell.run("replay", three)
        assert refused.status == 1
        assert refused.err.startswith("Error: Another runtime is using")


def test_jobs_retry_with_a_model_writes_here_and_the_hosts_view_hears(shell, model, vault):
    broken = model(Fail(401, "out of order"))
    with bot(vault, **reviewed_by(broken)) as (runtime, call):
        converse(runtime, call, "alice")
        assert "1\tretrospection\tfailed\talice\t" in shell.run("jobs").out
        assert "out of order" in shell.start_at_terminal("jobs").finish().out
        again = shell.run("jobs", "retry")
        assert again.status == 1
        assert "1 retrospection failed" in again.err

        view = call(runtime.view("alice").__aenter__)
        model("From the command.")
        assert "Wrote 1 entry" in shell.run("jobs", "retry", "1").out
        assert call(view.__anext__).text == "From the command."
    assert len(entries(vault)) == 1


def test_jobs_retry_without_a_model_leaves_the_work_to_the_host(shell, model, vault):
    runs = []

    async def count(context):
        runs.append(context.conversation.key)
        assert len(runs) > 1

    server = model(Fail(401), "From the host's model.")
    del shell.env["SMARTHOLE_MODEL"]
    with bot(vault, reflections=[count], **reviewed_by(server)) as (runtime, call):
        converse(runtime, call, "alice")
        assert "Returned 2 jobs" in shell.run("jobs", "retry").out
        call(runtime.jobs)  # Any call brings the news.
        call(runtime.wait_settled)
        assert call(runtime.jobs) == []
    assert runs == ["alice", "alice"]
    assert "From the host's model." in (vault / ENTRIES).read_text("utf-8")


def test_no_command_answers_a_bots_mail(shell, model, vault, three):
    async def hang(_):
        await anyio.sleep_forever()

    with bot(vault, hang) as (runtime, call):
        call(runtime.tell, "alice", "For the bot")
    server = model("From the command's model.")
    for command in (["demo"], ["replay", three], ["chat"]):
        assert shell.run(*command).status == 0
    assert len(server.requests) == len(entries(vault)) == 6

    with bot(vault) as (runtime, call):
        call(runtime.wait_settled)
        (conversation,) = call(runtime.history, "alice")
    assert [message.text for message in conversation.messages][1:] == ["Echo For the bot"]
