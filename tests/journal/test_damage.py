"""Files that rot, vanish or are copied while a runtime uses them."""

import shutil
import sqlite3
import sys
from contextlib import closing

import anyio
import pytest
from filelock import FileLock

from smarthole_actors import InvalidInput, StorageError, TurnFailed, open_runtime
from smarthole_actors.journal import database, journal
from smarthole_actors.journal.store import Store
from tests.hosts import obey, transcripts
from tests.support import real_time, until_blocked, virtual_time


def journal_of(settings):
    return settings.vault / ".smarthole" / "state" / "journal.sqlite3"


@pytest.mark.parametrize("rotten", [b"NEEDLF", b'NE"DLE', b"NE\xffDLE"])
@virtual_time
async def test_a_damaged_record_is_named_and_set_aside_and_the_key_goes_on(
    with_vault, caplog, rotten
):
    async def respond(turn):
        turn.state["last"] = turn.text
        return await obey(turn)

    settings = with_vault(shutdown_grace=0)
    async with open_runtime(
        settings, responder=respond, deliver=lambda _: anyio.sleep(9)
    ) as runtime:
        await runtime.ask("a", "NEEDLE", message_id="answered")
        await runtime.schedule("a", "t", after=60, text="NEEDLE")
        await runtime.tell("a", "sleep:5")
        await runtime.tell("a", "NEEDLE", message_id="queued")
        await until_blocked()
    path = journal_of(settings)
    path.write_bytes(path.read_bytes().replace(b"NEEDLE", rotten))
    async with open_runtime(settings, responder=respond, deliver=lambda _: None) as runtime:
        for id_ in ("answered", "queued"):
            with pytest.raises(TurnFailed, match="damaged"):
                await runtime.ask("a", "again", message_id=id_)
        await anyio.sleep(100)
        assert (await runtime.ask("a", "next")).text == "re next"
        (texts,) = await transcripts(runtime, "a")
        assert ["damaged" in text for text in texts] == [
            True,
            True,
            False,
            False,
            True,
            False,
            False,
        ]
        await runtime.wait_settled()
        assert [job.state for job in await runtime.jobs()] == ["failed"]
        await runtime.forget("a")
    assert rotten not in path.read_bytes()
    for record in ("event", "the mail 'queued'", "the state of 'a'", "timer"):
        assert f", {record} " in caplog.text


@pytest.mark.parametrize("replaced", [False, True])
@real_time
async def test_a_journal_that_is_removed_or_replaced_refuses_further_mail(
    with_vault, tmp_path, replaced
):
    state = journal_of(with_vault()).parent
    async with open_runtime(with_vault(shutdown_grace=0), responder=obey) as runtime:
        await runtime.ask("a", "before")
        shutil.move(state, tmp_path / "moved")
        if replaced:
            shutil.copytree(tmp_path / "moved", state)
        with pytest.raises(StorageError, match="removed or replaced"):
            await runtime.ask("a", "after")


@real_time
async def test_a_backup_beside_a_live_runtime_can_be_restored(with_vault, tmp_path):
    settings, copy = with_vault(shutdown_grace=0), tmp_path / "copy"
    command = [sys.executable, "-m", "smarthole_actors", "backup", copy, "--vault", settings.vault]
    async with open_runtime(settings, responder=lambda turn: obey(turn)) as runtime:
        await runtime.ask("a", "before", message_id="m")
        await runtime.schedule("a", "t", after="1d")
        await anyio.run_process(command)
        await runtime.ask("a", "after")
        again = await anyio.run_process(command, check=False)
        assert (again.returncode != 0, b"not an empty folder" in again.stderr) == (True, True)
    shutil.rmtree(journal_of(settings).parent)
    shutil.move(copy, journal_of(settings).parent)
    assert journal_of(settings).stat().st_mode & 0o077 == 0
    async with open_runtime(settings, responder=obey) as runtime:
        assert (await runtime.ask("a", "x", message_id="m")).text == "re before"
        assert await transcripts(runtime, "a") == [["before", "re before"]]
        assert len(await runtime.timers("a")) == 1


@real_time
async def test_a_second_writer_waits_out_the_runtimes_commits_and_checkpoints(
    with_vault, monkeypatch
):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.05)
    state = journal_of(with_vault()).parent
    async with open_runtime(with_vault(), responder=obey) as runtime:
        await runtime.wait_settled()
        with closing(database.share_store(state)) as other, other.transaction():
            with pytest.raises(TimeoutError):
                FileLock(state / "write.lock").acquire(timeout=0)
            with pytest.raises(StorageError, match="keeping it locked"):
                await runtime.ask("a", "during")
        assert (await runtime.ask("a", "after")).text == "re after"


@virtual_time
async def test_a_conversation_larger_than_the_cache_is_not_read_back_for_each_turn(
    with_vault, monkeypatch
):
    monkeypatch.setattr(journal, "TRANSCRIPT_CACHE_BYTES", 1_100_000)
    reads, read = [], Store.next_events
    monkeypatch.setattr(Store, "next_events", lambda *a, **k: reads.append(1) or read(*a, **k))
    async with open_runtime(with_vault(), responder=obey) as runtime:
        for key in "ab":
            await runtime.ask(key, "x" * 600_000)
        reads.clear()
        for key in "abcabc":
            await runtime.ask(key, "more")
        assert reads == []
        await anyio.sleep(660)
        assert runtime._journal._transcripts.size < 100_000


@real_time
async def test_the_log_shrinks_again_after_large_messages(with_vault):
    async with open_runtime(with_vault(), responder=obey) as runtime:
        async with anyio.create_task_group() as users:
            for key in range(16):
                users.start_soon(runtime.ask, str(key), "x" * 1_000_000)
        for _ in range(3):
            await runtime.ask("small", "hello")
        assert journal_of(with_vault()).with_name("journal.sqlite3-wal").stat().st_size <= 8 << 20


@pytest.mark.parametrize(
    "rot",
    [
        "details = replace(details, '1000', '9000')",
        "details = replace(details, 'expires', x'ff')",
        "deadline = deadline | 1 << 62",
    ],
)
@virtual_time
async def test_a_damaged_approval_or_deadline_ends_only_its_conversation(with_vault, caplog, rot):
    async def respond(turn):
        turn.request_approval("pay", 1000)
        return str(turn.decision and turn.decision.arguments)

    async with open_runtime(with_vault(), responder=respond) as runtime:
        a, b = [(await runtime.ask(key, "buy")).approvals[0].id for key in "ab"]
    with closing(sqlite3.connect(journal_of(with_vault()))) as file, file:
        file.execute(f"UPDATE conversations SET {rot} WHERE key = 'a'")
    async with open_runtime(with_vault(), responder=respond) as runtime:
        await anyio.sleep(1)
        with pytest.raises(InvalidInput):
            await runtime.decide("a", a, approve=True)
        assert (await runtime.history("a"))[0].ended_at
        assert (await runtime.decide("b", b, approve=True)).text == "1000"
    assert "the open conversation of 'a' is damaged" in caplog.text


@virtual_time
async def test_a_damaged_position_gives_nobody_another_chats_reply(with_vault):
    async def down(_):
        raise ConnectionError

    async with open_runtime(with_vault(), responder=obey, deliver=down) as runtime:
        for key in "ab":
            await runtime.ask(key, key, message_id="m")
    with closing(sqlite3.connect(journal_of(with_vault()))) as file, file:
        for table in ("jobs", "answered"):
            file.execute(f"UPDATE {table} SET position = position + 2 WHERE key = 'a'")
    delivered = []
    async with open_runtime(with_vault(), responder=obey, deliver=delivered.append) as runtime:
        with pytest.raises(TurnFailed, match="damaged"):
            await runtime.ask("a", "a", message_id="m")
    assert [each.text for each in delivered] == ["re b"]


def rot(path, table, found, rotten):
    """Change a value in the one page of a table or an index, and in no other."""
    with closing(sqlite3.connect(path)) as file:
        ((page,),) = file.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (table,))
        ((size,),) = file.execute("PRAGMA page_size")
    content = bytearray(path.read_bytes())
    at = content.rindex(found, (page - 1) * size, page * size)
    content[at : at + len(found)] = rotten
    path.write_bytes(content)


@pytest.mark.parametrize("table", ["conversations_by_key", "events"])
@virtual_time
async def test_an_index_that_disagrees_with_its_table_is_rebuilt_and_the_key_goes_on(
    with_vault, monkeypatch, caplog, table
):
    monkeypatch.setattr(database, "_CHECKED_WHOLE_UP_TO_BYTES", 0)
    async with open_runtime(with_vault(), responder=obey) as runtime:
        reply = await runtime.ask("alice", "NEEDLE", message_id="first")
    found = (f"{reply.conversation_id}alice" if table == "events" else "alice").encode()
    rot(journal_of(with_vault()), table, found, b"~" + found[1:])
    async with open_runtime(with_vault(), responder=obey) as runtime:
        await runtime.end("alice")
        await runtime.forget("alice")
        assert (await runtime.ask("alice", "next")).text == "re next"
    assert "Rebuilding its indexes" in caplog.text
    assert b"NEEDLE" not in journal_of(with_vault()).read_bytes()
