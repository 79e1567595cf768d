import itertools
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio

from benchmarks.measuring import Ask, Figures, answer, throughput
from smarthole_actors import Runtime, Settings, Turn, open_runtime
from smarthole_actors.actors import Actor, open_supervisor


class Counter(Actor[str, str]):
    __slots__ = ("count", "key")

    def __init__(self, key: str) -> None:
        self.key = key
        self.count = 0

    async def receive(self, text: str) -> str:
        self.count += 1
        return answer(self.key, self.count, text)


class CounterWithDeadline(Counter):
    """Re-arms an idle deadline after every message, as the textbook actor does."""

    __slots__ = ()

    async def receive(self, text: str) -> str:
        self.set_deadline(1_800)
        self.count += 1
        return answer(self.key, self.count, text)


class WaitingCounter(Counter):
    """Gives way to the loop once, as any handler with I/O does, and so needs a task."""

    __slots__ = ()

    async def receive(self, text: str) -> str:
        await anyio.lowlevel.checkpoint()
        return await super().receive(text)


COUNTERS = {"plain": Counter, "deadline": CounterWithDeadline, "waiting": WaitingCounter}


async def respond(turn: Turn) -> str:
    return answer(turn.key, len(turn.history) // 2 + 1, turn.text)


async def respond_after_waiting(turn: Turn) -> str:
    await anyio.lowlevel.checkpoint()
    return await respond(turn)


def asker(runtime: Runtime) -> Ask:
    async def ask(key: str, text: str) -> str:
        return (await runtime.ask(key, text)).text

    return ask


def asker_with_ids(runtime: Runtime) -> Ask:
    """As a bot asks, so each id is looked up first."""
    ids = itertools.count()

    async def ask(key: str, text: str) -> str:
        return (await runtime.ask(key, text, message_id=f"update-{next(ids)}")).text

    return ask


@asynccontextmanager
async def scratch_settings(durable: bool = True, **values: Any) -> AsyncIterator[Settings]:
    with tempfile.TemporaryDirectory() as folder:
        yield Settings(vault=folder if durable else None, **values)


async def kernel(keys: int, asks: int, kind: str = "plain") -> Figures:
    async with open_supervisor() as supervisor:
        actors = supervisor.group(COUNTERS[kind])
        return await throughput(actors.ask, keys, asks)


async def conversations(
    keys: int,
    asks: int,
    durable: bool = False,
    earlier: int = 1,
    waits: bool = False,
    ids: bool = False,
) -> Figures:
    async with (
        scratch_settings(durable) as settings,
        open_runtime(settings, responder=respond_after_waiting if waits else respond) as runtime,
    ):
        ask = asker_with_ids(runtime) if ids else asker(runtime)
        return await throughput(ask, keys, asks, earlier)
