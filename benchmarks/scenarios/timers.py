"""What pending timers cost in memory, and how late they fire."""

import multiprocessing
from contextlib import closing
from datetime import UTC, datetime, timedelta

import anyio
import psutil

from benchmarks.contenders.ours import scratch_settings
from benchmarks.measuring import Figures, keys_for, require
from smarthole_actors import Settings, Timer, Turn, open_runtime
from smarthole_actors.cli.load import percentiles
from smarthole_actors.journal.database import open_storage

_AT_ONCE = 10_000


async def among_pending(pending: int, fired: int, within: float) -> Figures:
    """`fired` timers come due, while `pending` others wait for tomorrow.

    One is late by the time from its due time to its responder's start, which follows a commit.
    """
    lateness: list[float] = []

    async def respond(turn: Turn) -> None:
        lateness.append((turn.now() - datetime.fromisoformat(turn.text)).total_seconds())

    async with scratch_settings() as settings:
        # In another process, so that this one's memory is that of a program that has just started.
        filling = multiprocessing.get_context("spawn").Process(
            target=_fill, args=(settings, pending)
        )
        filling.start()
        await anyio.to_thread.run_sync(filling.join)
        async with open_runtime(settings, responder=respond) as runtime:
            first = datetime.now(UTC) + timedelta(seconds=1 + fired / 200)
            for number, key in enumerate(keys_for(fired)):
                at = first + timedelta(seconds=within * number / fired)
                await runtime.schedule(key, "soon", at=at, text=at.isoformat())
            require(datetime.now(UTC) < first, "setting them ran into the first timer")
            await anyio.sleep((first - datetime.now(UTC)).total_seconds() + within)
            await runtime.wait_settled()
            resident = psutil.Process().memory_info().rss
            require(bool(await runtime.timers(keys_for(1, pending - 1)[0])), "a timer was lost")
    require(len(lateness) == fired and min(lateness) >= 0, "a timer was lost or early")
    return {"resident_mb": resident / 1e6, **percentiles(lateness)}


def _fill(settings: Settings, count: int) -> None:
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    with closing(open_storage(settings).store) as store:
        for first in range(0, count, _AT_ONCE):
            with store.transaction():
                for number, key in enumerate(keys_for(min(_AT_ONCE, count - first), first), first):
                    at = tomorrow + timedelta(milliseconds=number)
                    timer = Timer("later", at, "Follow up", None, None, "UTC", False, key, key)
                    store.keys.set_timers(key, {timer.name: timer})
            store.take_news()
