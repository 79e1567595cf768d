"""Journals that release 0.1.0 wrote."""

import itertools
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from smarthole_actors import StateLocked, open_runtime
from smarthole_actors.journal import schema
from smarthole_actors.journal.database import share_store
from smarthole_actors.testing import ScriptedModel
from tests.hosts import obey, retrospections
from tests.support import virtual_time


def restore(name, settings):
    path = settings.vault / ".smarthole" / "state" / "journal.sqlite3"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript((Path(__file__).parent / name).read_text(encoding="utf-8"))
    return path


def contents(path):
    with closing(sqlite3.connect(path)) as database:
        return schema.format_of(database), list(database.iterdump())


@virtual_time
async def test_a_journal_of_format_1_opens_whole(with_vault):
    settings = with_vault(enable_conversation_retrospection=True, dedupe_window="36500d")
    restore("format_1.sql", settings)
    delivered = []
    async with open_runtime(settings, responder=obey, deliver=delivered.append) as runtime:
        await runtime.wait_settled()
        reviewed, owed = await runtime.history("ann")
        assert (reviewed.title, reviewed.retrospection) == ("Milk", "Ask first.")
        assert [(m.text, m.status) for m in reviewed.messages] == [
            ("fail", "failed"),
            ("café bye", "complete"),
            ("re café bye", "complete"),
        ]
        assert reviewed.messages[1].data == {"n": 1}
        assert reviewed.messages[2].tool_calls[0].error == "no list"
        assert "offline reviewer" in owed.retrospection
        assert (await runtime.ask("ann", "x", message_id="m2")).text == "re café bye"
    assert sorted(each.text for each in delivered) == ["re queued", "re sleep:99"]


@virtual_time
async def test_its_saved_plans_failed_jobs_ids_and_deadlines_go_on(with_vault):
    settings = with_vault(
        enable_conversation_retrospection=True, enable_memories=True, dedupe_window="36500d"
    )
    restore("format_1_plans.sql", settings)
    delivered, model = [], ScriptedModel()
    async with open_runtime(
        settings, responder=obey, deliver=delivered.append, model=model
    ) as runtime:
        assert len(await runtime.retry_jobs()) == 3
        await runtime.wait_settled()
        assert (await runtime.jobs(), model.requests) == ([], [])
        assert [each.messages[0].text for each in await runtime.history("cat")] == ["second bye"]
        assert (await runtime.ask("cat", "x", message_id="old")).text == "re first bye"
        assert (await runtime.history("dan"))[0].idle_at.year > 2100
    assert [each.text for each in delivered] == ["re hello"]
    assert 'Tea "é"' in retrospections(settings)
    assert any("green tea" in path.read_text() for path in settings.vault.rglob("MEMORY.md"))


KILLED_MIGRATION = """
import os, signal, sqlite3, sys
from smarthole_actors.journal.schema import migrate

def count(statement):
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)

database, left = sqlite3.connect(sys.argv[1], isolation_level=None), int(sys.argv[2])
database.execute("PRAGMA cache_size = 1")  # So that changes reach the disk before their commit.
database.set_trace_callback(count)
migrate(database)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_migration_that_is_killed_changes_nothing(with_vault):
    path = restore("format_1_plans.sql", with_vault())
    before = contents(path)
    for statements in itertools.count(2, 5):
        command = [sys.executable, "-c", KILLED_MIGRATION, path, str(statements)]
        if (status := subprocess.run(command).returncode) != -signal.SIGKILL:
            break
        assert contents(path) == before
    assert (status, statements > 10, contents(path)[0]) == (0, True, schema.FORMAT)


def test_a_command_migrates_no_journal_under_a_running_release(with_vault):
    path = restore("format_1.sql", with_vault())
    with (
        FileLock(path.parent / "runtime.lock"),
        pytest.raises(StateLocked, match="earlier release"),
    ):
        share_store(path.parent)
    assert contents(path)[0] == 1
    with closing(share_store(path.parent)) as store:
        assert len(store.conversations("ann")) == 2
