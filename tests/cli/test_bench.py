import json
import signal
import time

import anyio
import pytest

from smarthole_actors.cli.bench import largest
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
    "wrong",
    [
        ("--think-time", "soon"),
        ("--turns", 0),
        ("--vault", "missing"),
        ("--loop", "curio"),
        ("--responder", "nowhere:respond"),
        ("--max-latency", "1ms"),
        ("--plot", "missing/curve.png"),
    ],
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


BOT = """
import os, time
import anyio, httpx

client = httpx.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"])

def burn():
    until = time.thread_time() + 0.04
    while time.thread_time() < until:
        sum(range(1_000))

async def burn_in_a_task():
    burn()

async def respond(turn):
    print("chatter", os.environ["OPENAI_API_KEY"])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(burn_in_a_task)
    await anyio.to_thread.run_sync(burn)
    answer = await client.post("chat/completions", json={})
    return answer.json()["choices"][0]["message"]["content"]

async def broken(turn):
    raise KeyError("no such shop")

def plain(turn):
    return "fine"

async def stalling(turn):
    await turn.emit("One moment. ")
    await fragile(turn)
    answer = await client.post("chat/completions", json={})
    return answer.json()["choices"][0]["message"]["content"]

async def fragile(turn):
    if turn.key not in ("warm-up", "user-0", "user-1"):
        raise OSError("too many")
    return "fine"
"""
QUICK = ("--turns", 1, "--think-time", 0, "--model-latency", "10ms", "--tokens", 3)


def test_the_hosts_responder_finds_the_server_and_its_cpu_is_its_own(shell):
    (shell.folder / "bot.py").write_text(BOT)
    flags = ("--responder", "bot:respond", "--conversations", 3, *QUICK, "--json")
    done = shell.run("bench", *flags, OPENAI_API_KEY="real")
    result = json.loads(done.out)
    assert (result["turns"], result["failed_turns"], "real" in done.err) == (3, 0, False)
    assert result["cpu_ms_per_turn"]["responder"] > 60 > result["cpu_ms_per_turn"]["runtime"]
    assert result["loop_stalls"]["max_ms"] > 25
    assert result["first_text"]["p50_ms"] > result["lag"]["p50_ms"] > 0


def test_the_built_in_agent_streams_from_the_server(shell):
    result = shell.json("bench", "--conversations", 2, *QUICK, "--loop", "trio")
    assert (result["turns"], result["failed_turns"], len(result["lag"])) == (2, 0, 4)
    assert not result["whole_answers"]


@pytest.mark.parametrize(("name", "cause"), [("broken", "no such shop"), ("plain", "async def")])
def test_a_responder_that_cannot_work_is_not_measured(shell, name, cause):
    (shell.folder / "bot.py").write_text(BOT)
    result = shell.run("bench", "--responder", f"bot:{name}")
    assert (result.status, result.out, cause in result.err) == (1, "", True)


def test_a_responder_that_does_not_stream_is_allowed_the_whole_answer(shell):
    (shell.folder / "bot.py").write_text(BOT)
    flags = ("--responder", "bot:stalling", "--conversations", 2, *QUICK, "--find-capacity")
    result = shell.json("bench", *flags)
    assert result["max_latency_ms"] == pytest.approx(10 + 2 * 20 + 250)
    assert result["trials"][0]["lag"]


def test_capacity_is_found_and_drawn(shell):
    pytest.importorskip("matplotlib")
    (shell.folder / "bot.py").write_text(BOT)
    flags = ("--responder", "bot:fragile", "--conversations", 3, "--max-latency", "1m", *QUICK)
    result = shell.run("bench", *flags, "--find-capacity", "--plot", "curve.SVG")
    assert "This machine holds 2 conversations within" in result.out
    assert "1 turn failed, the first with OSError: too many" in result.err
    assert "first text" in (shell.folder / "curve.SVG").read_text()


@pytest.mark.parametrize("capacity", [0, 1, 49, 50, 777, 1_000_000])
def test_the_search_ends_within_a_tenth_below_the_capacity(capacity):
    async def holds(count):
        return count <= capacity

    assert capacity / 1.1 <= anyio.run(largest, holds, 50) <= capacity
