import signal
import time

import pytest

from smarthole_actors.cli.load import percentiles

SMALL = ("--conversations", 7, "--turns", 3, "--think-time", "10ms", "--model-latency", "20ms")


@pytest.mark.parametrize(("name", "kept"), [("trio", "--durable"), ("asyncio", "--no-durable")])
def test_every_turn_is_counted_and_nothing_is_left_behind(shell, name, kept):
    result = shell.json("bench", *SMALL, "--loop", name, kept, "--vault", shell.folder)
    assert (result["turns"], result["load"]["loop"]) == (21, name)
    assert result["load"]["durable"] == (kept == "--durable")
    for figures in (result["reply"], result["deadline_lateness"]):
        assert list(figures) == ["p50_ms", "p90_ms", "p99_ms", "max_ms"]
    assert list(shell.folder.iterdir()) == []


def test_the_report_for_people(shell):
    result = shell.run("bench", *SMALL)
    assert result.out.startswith("7 conversations of 3 turns, every turn on disk, on asyncio")
    for heading in ("Throughput", "Reply time", "Deadlines late", "Peak memory"):
        assert heading in result.out


@pytest.mark.parametrize(
    "wrong", [("--think-time", "soon"), ("--turns", 0), ("--vault", "missing"), ("--loop", "curio")]
)
def test_a_wrong_flag_is_named(shell, wrong):
    result = shell.run("bench", *wrong)
    assert (result.status, wrong[0] in result.err) == (2, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_and_leaves_nothing(shell, number):
    running = shell.start("bench", "--think-time", "1h", "--vault", shell.folder)
    while not any(shell.folder.rglob("journal.sqlite3")):
        time.sleep(0.05)
    running.process.send_signal(number)
    assert (running.finish().status, list(shell.folder.iterdir())) == (128 + number, [])


def test_percentiles_are_by_nearest_rank():
    found = percentiles([number / 1e3 for number in range(200, 0, -1)])
    assert list(found.values()) == pytest.approx([100, 180, 198, 200])
