"""A synthetic load of conversations on the real runtime, and what it measured."""

import importlib.util
import math
import random
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import anyio

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.journal.store import News
from smarthole_actors.runtime import Runtime, open_runtime
from smarthole_actors.settings import Settings

T = TypeVar("T")

_QUESTION = "Could you add oat milk and two lemons to the shopping list? "
_ANSWER = "I have added them to the list, below the bread. " * 4


@dataclass(frozen=True)
class Load:
    """Times are in seconds. Each pause lasts from a half to one and a half times `think_time`."""

    conversations: int
    turns: int
    think_time: float
    model_latency: float
    durable: bool
    loop: str


@dataclass(frozen=True)
class Measurement:
    load: Load
    turns: int
    seconds: float
    turns_per_second: float
    cpu_share: float
    reply: dict[str, float]
    deadline_lateness: dict[str, float]
    peak_bytes: int


def measure(load: Load, vault: str | None) -> Measurement:
    return run_on(load.loop, lambda: _measure(load, vault))


def run_on(loop: str, main: Callable[[], Awaitable[T]]) -> T:
    if loop != "uvloop":
        return anyio.run(main, backend=loop)
    if importlib.util.find_spec("uvloop") is None:
        raise InvalidSettings("uvloop is not installed. Install it, or choose another --loop.")
    return anyio.run(main, backend_options={"use_uvloop": True})


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """By nearest rank, in milliseconds."""
    ordered = sorted(seconds)
    ranks = {"p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "max_ms": 1}
    return {name: ordered[math.ceil(len(ordered) * rank) - 1] * 1e3 for name, rank in ranks.items()}


def peak_memory() -> int:
    """The most bytes that this process has held. 0 on Windows, which has no `resource`."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1_024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


async def _measure(load: Load, vault: str | None) -> Measurement:
    async def respond(turn: Turn) -> str:
        await anyio.sleep(load.model_latency)
        return _ANSWER + turn.text

    def note_endings(news: News) -> None:
        ends = [event.at for event in news.events if event.type == "ended"]
        lateness.extend((runtime._supervisor.now() - at).total_seconds() for at in ends)

    waits: list[float] = []
    lateness: list[float] = []
    settings = Settings(vault=vault, idle_timeout=2 * load.think_time + 1)
    async with open_runtime(settings, responder=respond) as runtime:
        runtime._journal.listeners.append(note_endings)
        cpu, began, dice = time.process_time(), anyio.current_time(), random.Random(0)
        async with open_nursery() as users:
            for number in range(load.conversations):
                # Users join over one round, and so hold no task before they are needed.
                due = began + (load.think_time + load.model_latency) * number / load.conversations
                if due > anyio.current_time():
                    await anyio.sleep_until(due)
                users.start_soon(_converse, runtime, f"user-{number}", due, load, dice, waits)
        cpu, seconds = time.process_time() - cpu, anyio.current_time() - began
        while runtime.statistics().open_conversations:  # noqa: ASYNC110
            await anyio.sleep(0.05)
    return Measurement(
        load,
        turns=len(waits),
        seconds=seconds,
        turns_per_second=len(waits) / seconds,
        cpu_share=cpu / seconds,
        reply=percentiles(waits),
        deadline_lateness=percentiles(lateness),
        peak_bytes=peak_memory(),
    )


async def _converse(
    runtime: Runtime, key: str, due: float, load: Load, dice: random.Random, waits: list[float]
) -> None:
    """A wait counts from when the message was due, so a loop that is behind cannot hide it."""
    for number in range(load.turns):
        await anyio.sleep_until(due)
        text = f"{_QUESTION}{key} {number}"
        if (await runtime.ask(key, text)).text != _ANSWER + text:
            raise RuntimeError(f"{key} got a wrong reply")
        now = anyio.current_time()
        waits.append(now - due)
        due = now + load.think_time * dice.uniform(0.5, 1.5)
