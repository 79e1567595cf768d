"""The load, the checks and the instruments that all benchmarks share."""

import gc
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import anyio

Figures: TypeAlias = dict[str, float]
Ask: TypeAlias = Callable[[str, str], Awaitable[str]]
IdAndText: TypeAlias = tuple[str, str]

# One real pass through the event loop. Every async contender waits with this same call.
wait_once = anyio.lowlevel.checkpoint

_ids = itertools.count()


def keys_for(count: int, first: int = 0) -> list[str]:
    return [f"chat-{number:07}" for number in range(first, first + count)]


def new_id() -> str:
    return f"update-{next(_ids)}"


def text_for(number: int) -> str:
    return f"message number {number}"


def answer(key: str, count: int, text: str) -> str:
    return f"{key} {count} {text}"


def check(reply: object, key: str, number: int) -> None:
    require(reply == answer(key, number, text_for(number)), "a reply was wrong")


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(f"The benchmark is void: {problem}.")


@contextmanager
def stopwatch(operations: int) -> Iterator[Figures]:
    """CPU time is that of the whole process, so it includes a library's threads."""
    figures: Figures = {}
    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    yield figures
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    figures.update(per_cpu_second=operations / cpu, per_second=operations / wall, seconds=wall)


async def converse(ask: Ask, keys: Sequence[str], numbers: range) -> None:
    async def user(key: str) -> None:
        for number in numbers:
            check(await ask(key, text_for(number)), key, number)

    async with anyio.create_task_group() as users:
        for key in keys:
            users.start_soon(user, key)


async def throughput(ask: Ask, keys: int, asks: int, earlier: int = 1) -> Figures:
    names = keys_for(keys)
    await converse(ask, names, range(1, earlier + 1))
    with stopwatch(keys * asks) as figures:
        await converse(ask, names, range(earlier + 1, earlier + asks + 1))
    return figures


def throughput_in_rounds(
    ask_all: Callable[[list[str], str], Sequence[object]], keys: int, asks: int
) -> Figures:
    """For libraries with blocking calls: `ask_all` asks every key once."""
    names = keys_for(keys)

    def round_(number: int) -> None:
        for key, reply in zip(names, ask_all(names, text_for(number)), strict=True):
            check(reply, key, number)

    round_(1)
    with stopwatch(keys * asks) as figures:
        for number in range(2, asks + 2):
            round_(number)
    return figures


@contextmanager
def gc_pauses() -> Iterator[list[float]]:
    pauses, began = [0.0], 0.0

    def note(phase: str, _: object) -> None:
        nonlocal began
        if phase == "start":
            began = time.perf_counter()
        else:
            pauses[0] = max(pauses[0], time.perf_counter() - began)

    gc.callbacks.append(note)
    try:
        yield pauses
    finally:
        gc.callbacks.remove(note)


async def watch_stalls(longest: list[float]) -> None:
    """Keeps in `longest[0]` the most that a 1 ms sleep has overrun."""
    while True:
        began = time.perf_counter()
        await anyio.sleep(0.001)
        longest[0] = max(longest[0], time.perf_counter() - began - 0.001)
