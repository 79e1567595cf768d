import math
import re
import threading

import anyio
import pytest

from smarthole_actors import Agent, ModelError, Settings, open_runtime
from smarthole_actors.llm import Completion, Usage
from smarthole_actors.testing import Delayed, ScriptedModel
from smarthole_actors.vault.files import Folder
from tests.hosts import arrived, entry_ids, obey, retrospections, types
from tests.support import real_time, until_blocked, virtual_time

ON = {"enable_conversation_retrospection": True}
REVIEW = "Title: Milk run\nAsk for the list first."


@pytest.mark.parametrize("way", ["tool", "host", "idle"])
@virtual_time
async def test_each_way_of_ending_gets_one_review_of_that_conversation(configure, way):
    model = ScriptedModel("An older one.", Completion(REVIEW, usage=Usage(7, 3)))
    settings = configure(**ON, retrospection_prompt="What went wrong?")
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        await runtime.ask("a", "unrelated bye")
        await runtime.wait_settled()
        async with runtime.view("a") as view, runtime.view("b") as other:
            reply = await runtime.ask("a", "milk bye" if way == "tool" else "milk")
            if way == "host":
                await runtime.end("a")
            await anyio.sleep(2_000)
            *_, ended, review = await arrived(view)
            assert await arrived(other) == []
        assert ended.reason == ("idle" if way == "idle" else "explicit")
        assert (review.title, review.text) == ("Milk run", "Ask for the list first.")
        assert review.conversation_id == reply.conversation_id
        assert [each.title for each in await runtime.history("a")] == ["Untitled", "Milk run"]
        assert (runtime.statistics().input_tokens, runtime.statistics().output_tokens) == (7, 3)
    (message,) = model.requests[1].messages
    assert "Assistant: re milk" in message.text
    assert "unrelated" not in message.text
    assert message.text.endswith("</transcript>\n\nWhat went wrong?")
    assert not model.requests[1].tools


@real_time
async def test_the_entry_is_on_disk_before_a_view_hears_of_it(with_vault):
    settings = with_vault(**ON)
    async with (
        open_runtime(settings, responder=obey, model=ScriptedModel(REVIEW)) as runtime,
        runtime.view("a") as view,
    ):
        reply = await runtime.ask("a", "bye")
        while (await anext(view)).type != "retrospection":
            pass
        assert re.fullmatch(
            r"## Milk run — \w{3} \d\d?, \d{4}, \d\d?:\d\d [AP]M\n\nAsk for the list first\.\n\n"
            rf"<!-- conversation: {reply.conversation_id} -->\n\n---\n\n",
            retrospections(settings),
        )


@virtual_time
async def test_switched_off_nothing_happens_and_nothing_is_caught_up(with_vault):
    model = ScriptedModel(default=REVIEW)
    async with (
        open_runtime(with_vault(), responder=obey, model=model) as runtime,
        runtime.view("a") as view,
    ):
        await runtime.ask("a", "bye")
        await anyio.sleep(10)
        assert types(await arrived(view)) == ["message", "reply", "ended"]
    async with open_runtime(with_vault(**ON), responder=obey, model=model) as runtime:
        await runtime.wait_settled()
    assert model.requests == []
    assert not (with_vault().vault / ".smarthole" / "retrospection.md").exists()


@virtual_time
async def test_an_owed_review_waits_while_switched_off(with_vault):
    stuck = ScriptedModel(Delayed(math.inf))
    async with open_runtime(with_vault(**ON), responder=obey, model=stuck) as runtime:
        reply = await runtime.ask("a", "bye")
    async with open_runtime(with_vault(), responder=obey) as runtime:
        await runtime.wait_settled()
        assert [(job.kind, job.state) for job in await runtime.jobs()] == [
            ("retrospection", "owed")
        ]
        assert runtime.statistics().owed_jobs == 1
    async with open_runtime(with_vault(**ON), model=ScriptedModel(REVIEW)) as runtime:
        await runtime.wait_settled()
    assert entry_ids(with_vault()) == [reply.conversation_id]


@virtual_time
async def test_each_review_has_a_client_and_a_model_of_its_own():
    clients = []

    def factory(client):
        clients.append(client)
        return ScriptedModel(default="Fine.")

    async with open_runtime(Settings(**ON), model=factory) as runtime:
        for key in "ab":
            await runtime.ask(key, "hello")
            await runtime.end(key)
        await runtime.wait_settled()
        assert [client.is_closed for client in clients] == [False, True, True]
    assert all(client.is_closed for client in clients)


@virtual_time
async def test_the_reviewer_sees_the_agents_setup_and_the_agent_never_sees_a_review(with_vault):
    model = ScriptedModel("Hi.", "SECRET FINDING", "Hi again.", default="Fine.")
    agent = Agent(system_prompt="Be a pirate.")
    async with open_runtime(with_vault(**ON), responder=agent, model=model) as runtime:
        for _ in range(2):
            await runtime.ask("a", "hello")
            await runtime.end("a")
            await runtime.wait_settled()
    assert (
        "System prompt: Be a pirate.\nTools: end_conversation" in model.requests[1].messages[0].text
    )
    assert "SECRET FINDING" in retrospections(with_vault())
    assert "SECRET" not in repr(model.requests)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (ModelError("The server is down."), "The server is down."),
        (Delayed(math.inf), "reflection_timeout of 300 s"),
        ("  \n", "review was empty"),
        (Completion(stop="refusal"), "declined"),
    ],
)
@virtual_time
async def test_a_failed_review_is_logged_and_kept_and_can_be_retried(
    configure, caplog, answer, cause
):
    model = ScriptedModel(answer, REVIEW)
    async with open_runtime(configure(**ON), responder=obey, model=model) as runtime:
        await runtime.ask("a", "bye")
        async with runtime.view("a") as view:
            await runtime.wait_settled()
            assert await arrived(view) == []
            (job,) = await runtime.jobs()
            fails = "timeout" not in cause  # A timeout passes, so that job only pauses.
            assert (job.state, len(model.requests)) == ("failed" if fails else "owed", 1)
            assert runtime.statistics().failed_jobs == fails
            assert cause in job.error
            assert cause in caplog.text
            assert await runtime.retry_jobs([job.id + 1]) == []
            assert [each.id for each in await runtime.retry_jobs()] == [job.id]
            await runtime.wait_settled()
            assert types(await arrived(view)) == ["retrospection"]
            assert (await runtime.jobs(), runtime.statistics().failed_jobs) == ([], 0)


@virtual_time
async def test_an_unreadable_file_fails_the_job_and_the_retry_calls_no_model(with_vault):
    settings, model = with_vault(**ON), ScriptedModel(REVIEW)
    obstacle = settings.vault / ".smarthole" / "retrospection.md"
    obstacle.mkdir(parents=True)
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        reply = await runtime.ask("a", "bye")
        await runtime.wait_settled()
        assert "retrospection.md" in (await runtime.jobs())[0].error
        obstacle.rmdir()
        await runtime.retry_jobs()
        await runtime.wait_settled()
    assert (entry_ids(settings), len(model.requests)) == ([reply.conversation_id], 1)


@virtual_time
async def test_a_deleted_entry_stays_deleted(with_vault):
    async with open_runtime(with_vault(**ON), responder=obey) as runtime:
        await runtime.ask("a", "bye")
    assert "offline reviewer" in retrospections(with_vault())
    (with_vault().vault / ".smarthole" / "retrospection.md").write_text("")
    async with open_runtime(with_vault(**ON), responder=obey) as runtime:
        await runtime.retry_jobs()
        await runtime.wait_settled()
    assert retrospections(with_vault()) == ""


@virtual_time
async def test_reviews_are_capped_and_the_rest_wait_without_tasks(configure):
    model = ScriptedModel(default=Delayed(10, REVIEW))
    settings = configure(**ON, max_concurrent_reflections=3)
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        for key in range(300):
            await runtime.ask(str(key), "bye")
        await until_blocked()
        now = runtime.statistics()
        assert (now.running_jobs, now.owed_jobs, len(model.requests)) == (3, 297, 3)
        assert len(anyio.get_running_tasks()) < 20
        await runtime.wait_settled()
        assert (anyio.current_time(), len(model.requests)) == (1_000, 300)


@real_time
async def test_a_thousand_endings_at_once_leave_a_thousand_entries_and_hold_up_no_reply(
    with_vault, monkeypatch
):
    """Every review, and then the disk, is held shut while replies are served."""
    reviews_may_finish, disk_may_write, writes = anyio.Event(), threading.Event(), []
    replace = Folder.replace

    def slow_replace(*arguments, **options):
        disk_may_write.wait()
        writes.append(1)
        return replace(*arguments, **options)

    class Reviewer:
        async def complete(self, request, on_text=None):
            await reviews_may_finish.wait()
            return Completion(REVIEW)

    async def everyone(text):
        async def ask(key):
            ids.append((await runtime.ask(key, text)).conversation_id)

        ids = []
        async with anyio.create_task_group() as users:
            for key in range(1_000):
                users.start_soon(ask, str(key))
        return ids

    monkeypatch.setattr(Folder, "replace", slow_replace)
    async with open_runtime(
        with_vault(**ON), responder=obey, model=lambda _: Reviewer()
    ) as runtime:
        try:
            ended = await everyone("bye")
            await everyone("hello")
            reviews_may_finish.set()
            while runtime.statistics().running_jobs < 1_000:
                await runtime.ask("0", "still here")
            assert entry_ids(with_vault()) == []
        finally:
            disk_may_write.set()
        await runtime.wait_settled()
    assert sorted(entry_ids(with_vault())) == sorted(set(ended))
    assert len(ended) == 1_000
    assert len(writes) <= 3


@virtual_time
async def test_a_thousand_idle_deadlines_at_one_instant(with_vault):
    async with open_runtime(with_vault(**ON), responder=obey) as runtime:
        async with anyio.create_task_group() as users:
            for key in range(1_000):
                users.start_soon(runtime.ask, str(key), "hello")
        await anyio.sleep(1_801)
        await runtime.wait_settled()
    ids = entry_ids(with_vault())
    assert len(ids) == len(set(ids)) == 1_000
