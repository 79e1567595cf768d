"""SQLite's page limit gives a full disk's real error. A size limit on a child gives another."""

import subprocess
import sys
import textwrap

import anyio
import pytest

from smarthole_actors import StorageError, open_runtime
from smarthole_actors.testing import ScriptedModel
from tests.hosts import entry_ids, obey, transcripts
from tests.support import virtual_time

LARGE = "x" * 100_000


async def limit_pages(runtime, pages):
    await runtime._journal.read(
        lambda store: store.tables.number(f"PRAGMA max_page_count = {pages}")
    )


@virtual_time
async def test_a_message_that_cannot_be_kept_is_refused_and_uses_up_no_id(with_vault):
    async def refused():
        with pytest.raises(StorageError, match="disk is full"):
            await runtime.tell("a", LARGE, message_id="m1")

    async with open_runtime(with_vault(), responder=obey) as runtime:
        await limit_pages(runtime, 1)
        async with anyio.create_task_group() as senders:
            senders.start_soon(refused)
            senders.start_soon(refused)
            assert (await runtime.ask("b", "fits", message_id="m1")).text == "re fits"
        with pytest.raises(StorageError):
            await runtime.record("a", "system", LARGE)
        await limit_pages(runtime, 10**6)
        assert (await runtime.ask("a", "again", message_id="m1")).text == "re again"
        assert await transcripts(runtime, "a") == [["again", "re again"]]
        assert runtime.statistics().queued_mail == 0


@virtual_time
async def test_a_turn_that_shares_a_commit_with_its_refused_message_does_not_begin(with_vault):
    async with open_runtime(with_vault(), responder=obey) as runtime:
        await runtime.ask("open", "before")
        await limit_pages(runtime, 1)
        for key in ("open", "new"):
            with pytest.raises(StorageError, match="disk is full") as caught:
                await runtime.ask(key, LARGE)
            assert "message is kept" not in str(caught.value)
        await limit_pages(runtime, 10**6)
        await runtime.ask("open", "after")
        assert await transcripts(runtime, "open") == [["before", "re before", "after", "re after"]]
        assert (await runtime.history("new"), runtime.statistics().open_conversations) == ([], 1)


@virtual_time
async def test_a_reply_that_cannot_be_kept_is_recorded_once_there_is_room(with_vault):
    runs = []

    async def respond(turn):
        runs.append(turn.text)
        return LARGE

    async with open_runtime(with_vault(), responder=respond) as runtime:
        await limit_pages(runtime, 1)
        with pytest.raises(StorageError, match=r"message is kept.*message_id='m1'"):
            await runtime.ask("a", "one", message_id="m1")
        await runtime.tell("a", "two")
        with pytest.raises(StorageError), anyio.fail_after(60):
            await runtime.ask("a", "three", message_id="m3")
        with pytest.raises(StorageError), anyio.fail_after(60):
            await runtime.end("a")
        await anyio.sleep(3_600)
        await limit_pages(runtime, 10**6)
        assert (await runtime.ask("a", "one", message_id="m1")).text == LARGE
        await runtime.wait_settled()
    assert runs == ["one", "two", "three"]


@virtual_time
async def test_refused_messages_do_not_fill_the_mailbox_of_a_stuck_key(with_vault):
    async def respond(turn):
        return LARGE

    async with open_runtime(
        with_vault(mailbox_size=2, shutdown_grace=0), responder=respond
    ) as runtime:
        await limit_pages(runtime, 1)
        await runtime.tell("a", "stuck")
        for _ in range(5):
            with pytest.raises(StorageError, match="disk is full"):
                await runtime.tell("a", LARGE, wait=False)


@virtual_time
async def test_a_review_that_cannot_be_kept_is_written_once_there_is_room(with_vault):
    settings, model = with_vault(enable_conversation_retrospection=True), ScriptedModel(LARGE)
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        await limit_pages(runtime, 1)
        reply = await runtime.ask("a", "bye")
        await anyio.sleep(60)
        assert entry_ids(settings) == []
        await limit_pages(runtime, 10**6)
        await runtime.wait_settled()
    assert (entry_ids(settings), len(model.requests)) == ([reply.conversation_id], 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_recovery_when_the_system_refuses_writes(tmp_path, loop):
    program = """
        import resource, sys, anyio
        from smarthole_actors import Settings, StorageError, open_runtime

        async def respond(turn):
            return "ok"

        async def main():
            async with open_runtime(Settings(vault=sys.argv[1]), responder=respond) as runtime:
                await runtime.ask("a", "before")
                limits = resource.getrlimit(resource.RLIMIT_FSIZE)
                resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
                try:
                    await runtime.ask("a", "during")
                except StorageError as error:
                    print("disk has room" in str(error))
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
                await runtime.ask("a", "after")
                print([message.text for message in (await runtime.history("a"))[0].messages])

        anyio.run(main, backend=sys.argv[2])
    """
    command = [sys.executable, "-c", textwrap.dedent(program), tmp_path, loop]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["True", "['before', 'ok', 'after', 'ok']"]
