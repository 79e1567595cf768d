"""Real `kill -9` of a child process."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest

from smarthole_actors.journal.database import share_store
from tests.hosts import entry_ids
from tests.journal import doomed_host

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")


def run_host(loop, settings, task):
    """Returns the exit status and the words of each line printed."""
    command = [sys.executable, doomed_host.__file__, loop, settings.vault, str(task)]
    child = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=100)
    return child.returncode, [line.split() for line in child.stdout.splitlines()]


def stored(settings, key):
    with closing(share_store(settings.vault / ".smarthole" / "state")) as store:
        assert (store.jobs.all(), store.pending_mail(None)) == ([], [])
        return store.conversations(key)


@pytest.mark.parametrize("fault", doomed_host.FAULTS)
def test_a_kill_at_each_step_from_ended_to_written_leaves_one_entry(loop, with_vault, fault):
    settings = with_vault()
    status, before = run_host(loop, settings, fault)
    assert status == -signal.SIGKILL
    status, after = run_host(loop, settings, "recover")
    (conversation,) = stored(settings, "a")
    assert (status, entry_ids(settings)) == (0, [conversation.id])
    assert (conversation.title, len(conversation.messages)) == ("Reviewed", 2)
    lost_answer = fault in ("model answered", "draft not committed")
    assert (before + after).count(["review"]) == 1 + lost_answer
    assert ["delivered", "a", "m1", "reply"] in before + after
    assert sorted(path.name for path in (settings.vault / ".smarthole").iterdir()) == [
        "retrospection.md",
        "state",
    ]


def test_a_turn_that_kills_the_process_runs_three_times_in_all(loop, with_vault):
    settings = with_vault()
    for attempt in (1, 2, 3):
        run = run_host(loop, settings, "poison" if attempt == 1 else "recover")
        assert run == (-signal.SIGKILL, [["run", "a", "m1", str(attempt)]])
    assert run_host(loop, settings, "recover") == (0, [["delivered", "a", "m1", "turn_failed"]])
    (message,) = stored(settings, "a")[0].messages
    assert "during 3 runs" in message.error
