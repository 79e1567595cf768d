import sqlite3
from contextlib import closing

import anyio
import pytest

from smarthole_actors import StateLocked, StorageError, open_runtime
from smarthole_actors.journal import journal
from smarthole_actors.journal.database import share_store
from smarthole_actors.journal.store import Store
from smarthole_actors.testing import ScriptedModel
from tests.hosts import obey, transcripts
from tests.support import real_time, virtual_time


def state_of(settings):
    return settings.vault / ".smarthole" / "state"


def sql(settings, statement):
    with closing(sqlite3.connect(state_of(settings) / "journal.sqlite3")) as database:
        return database.execute(statement).fetchall()


@real_time
async def test_the_journal_is_durable_private_and_ignored_by_git(with_vault):
    settings = with_vault(enable_conversation_retrospection=True)
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("a", "bye")
        pragma = runtime._journal.read(lambda store: store.tables.number("PRAGMA synchronous"))
        assert (await pragma, sql(settings, "PRAGMA journal_mode")) == (2, [("wal",)])
    assert (state_of(settings) / "journal.sqlite3").stat().st_mode & 0o077 == 0
    await anyio.run_process(["git", "init", "-q"], cwd=settings.vault)
    status = await anyio.run_process(["git", "status", "-s", "-uall"], cwd=settings.vault)
    assert status.stdout == b"?? .smarthole/retrospection.md\n"


@real_time
async def test_state_dir_moves_the_journal_out_of_the_vault(with_vault, tmp_path):
    settings = with_vault(state_dir=tmp_path / "deep" / "state")
    for expected in (1, 2):
        async with open_runtime(settings, responder=obey) as runtime:
            await runtime.ask("a", "bye")
            assert len(await runtime.history("a")) == expected
    assert not list(settings.vault.rglob("*.sqlite3*"))


@real_time
async def test_a_second_runtime_is_refused_and_harms_nothing(with_vault):
    async with open_runtime(with_vault(), responder=obey) as runtime:
        for _ in range(2):
            with pytest.raises(StateLocked, match="Another runtime"):
                async with open_runtime(with_vault()):
                    pass
        await runtime.ask("a", "hello")
    async with open_runtime(with_vault()) as runtime:
        assert await transcripts(runtime, "a") == [["hello", "re hello"]]


def overwrite_middle(content):
    return content[:8_192] + b"\xff" * 8_192 + content[16_384:]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:60] + (99).to_bytes(4) + content[64:], "format 99, newer"),
        (lambda content: content[:68] + bytes(4) + content[72:], "other program's"),
        (lambda content: b"not a database" * 500, "damaged"),
        (lambda content: content[: len(content) // 2], "damaged"),
        (lambda content: b"", "damaged"),
        (overwrite_middle, "damaged"),
    ],
)
@real_time
async def test_a_newer_or_damaged_journal_is_refused_and_left_as_it_is(with_vault, damage, cause):
    async with open_runtime(with_vault(), responder=obey) as runtime:
        await runtime.ask("a", "hello")
    path = state_of(with_vault()) / "journal.sqlite3"
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    with pytest.raises(StorageError, match=cause):
        async with open_runtime(with_vault()):
            pass
    assert path.read_bytes() == damage(whole)
    path.write_bytes(whole)
    async with open_runtime(with_vault()) as runtime:
        assert await transcripts(runtime, "a") == [["hello", "re hello"]]


@virtual_time
async def test_storage_grows_linearly(with_vault, tmp_path):
    sizes = []
    for turns in (100, 400):
        settings = with_vault(state_dir=tmp_path / str(turns))
        async with open_runtime(settings, responder=obey) as runtime:
            for _ in range(turns):
                await runtime.ask("a", "x" * 2_000)
        sizes.append((settings.state_dir / "journal.sqlite3").stat().st_size)
    assert 3 < sizes[1] / sizes[0] < 4.5


@virtual_time
async def test_old_ids_and_conversations_are_swept_without_being_asked(with_vault):
    settings = with_vault(retention_age="1d", dedupe_window="2d")
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("a", "bye", message_id="m1")
        await anyio.sleep(26 * 3_600)
        assert await runtime.history("a") == []
        assert (await runtime.tell("a", "again", message_id="m1")).duplicate
        await anyio.sleep(24 * 3_600)
        assert sql(
            settings, "SELECT count(*) FROM answered UNION SELECT count(*) FROM retired_outcomes"
        ) == [(0,)]


@virtual_time
async def test_a_history_that_left_the_cache_is_read_back(with_vault, monkeypatch):
    monkeypatch.setattr(journal, "TRANSCRIPT_CACHE_BYTES", 3_000)

    async def respond(turn):
        return " ".join(message.text for message in turn.history if message.role == "user") or "-"

    async with open_runtime(with_vault(), responder=respond) as runtime:
        for number in range(6):
            replies = {(await runtime.ask(key, str(number))).text for key in "abc"}
            assert runtime._journal._transcripts.size <= 3_000
    assert replies == {"0 1 2 3 4"}


@real_time
async def test_concurrent_turns_share_commits(with_vault, monkeypatch):
    commits = []
    transaction = Store.transaction
    monkeypatch.setattr(Store, "transaction", lambda store: commits.append(1) or transaction(store))
    async with (
        open_runtime(with_vault(), responder=obey) as runtime,
        anyio.create_task_group() as users,
    ):
        for key in range(500):
            users.start_soon(runtime.ask, str(key), "hello")
    assert len(commits) < 50


@real_time
async def test_a_job_that_another_process_returns_is_taken_up(with_vault):
    settings = with_vault(enable_conversation_retrospection=True)
    model = ScriptedModel(ValueError("down"), "Fine.")
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        await runtime.ask("a", "bye")
        await runtime.wait_settled()
        async with runtime.view("a") as view:
            with closing(share_store(state_of(settings))) as store, store.transaction():
                assert len(store.jobs.retry(None)) == 1
            assert (await anext(view)).text == "Fine."
