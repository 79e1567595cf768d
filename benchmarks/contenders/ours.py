"""This library: the bare kernel, and whole conversation turns."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.measuring import Ask, Figures, IdAndText, answer, new_id, throughput, wait_once
from smarthole_actors import Runtime, Settings, Turn, open_runtime
from smarthole_actors.actors import Actor, ActorGroup, open_supervisor


class Counter(Actor[IdAndText, str]):
    __slots__ = ("count", "key")

    def __init__(self, key: str) -> None:
        self.key = key
        self.count = 0

    async def receive(self, message: IdAndText) -> str:
        await wait_once()
        self.count += 1
        return answer(self.key, self.count, message[1])


class CounterWithDeadline(Counter):
    """Sets an idle deadline anew with every message, as the textbook actor does."""

    __slots__ = ()

    async def receive(self, message: IdAndText) -> str:
        self.set_deadline(1_800)
        return await super().receive(message)


COUNTERS = {"plain": Counter, "deadline": CounterWithDeadline}


async def respond(turn: Turn) -> str:
    await wait_once()
    return answer(turn.key, len(turn.history) // 2 + 1, turn.text)


def actor_asker(actors: ActorGroup[IdAndText, str]) -> Ask:
    return lambda key, text: actors.ask(key, (new_id(), text))


def asker(runtime: Runtime) -> Ask:
    async def ask(key: str, text: str) -> str:
        return (await runtime.ask(key, text, message_id=new_id())).text

    return ask


@asynccontextmanager
async def scratch_settings(durable: bool = True, **values: Any) -> AsyncIterator[Settings]:
    with tempfile.TemporaryDirectory() as folder:
        yield Settings(vault=folder if durable else None, **values)


async def kernel(keys: int, asks: int, kind: str = "plain") -> Figures:
    async with open_supervisor() as supervisor:
        actors = supervisor.group(COUNTERS[kind])
        return await throughput(actor_asker(actors), keys, asks)


async def conversations(keys: int, asks: int, durable: bool = False, earlier: int = 1) -> Figures:
    async with (
        scratch_settings(durable) as settings,
        open_runtime(settings, responder=respond) as runtime,
    ):
        return await throughput(asker(runtime), keys, asks, earlier)
