import gc
import time
from datetime import datetime, timedelta

import anyio

from benchmarks.contenders.ours import asker, respond, scratch_settings
from benchmarks.measuring import Ask, Figures, check, converse, keys_for, require, text_for
from smarthole_actors import Settings, open_runtime
from smarthole_actors.actors import Actor, open_supervisor
from smarthole_actors.cli.load import percentiles
from smarthole_actors.testing import run_in_virtual_time

_AT_ONCE = 1_000


async def kernel_deadlines(count: int, within: float) -> Figures:
    lateness: list[float] = []

    class Alarm(Actor[datetime, None]):
        async def receive(self, when: datetime) -> None:
            self.when = when
            self.set_deadline(when)

        async def on_deadline(self) -> None:
            lateness.append((supervisor.now() - self.when).total_seconds())

    async with open_supervisor() as supervisor:
        alarms = supervisor.group(lambda _: Alarm())
        first = supervisor.now() + timedelta(seconds=2 + count / 10_000)
        unarmed = enumerate(keys_for(count))

        async def arm() -> None:
            for number, key in unarmed:
                await alarms.tell(key, first + timedelta(seconds=within * number / count))

        async with anyio.create_task_group() as senders:
            for _ in range(100):
                senders.start_soon(arm)
        require(supervisor.now() < first, "arming ran into the first deadline")
        await anyio.sleep((first - supervisor.now()).total_seconds() + within)
        await supervisor.wait_settled()
    require(len(lateness) == count and min(lateness) >= 0, "a deadline was lost or early")
    return percentiles(lateness)


async def overdue_at_restart(count: int, usual_asks: int) -> Figures:
    """One live chat asks every 10 ms: while the overdue ones clear, and then with none left."""
    async with scratch_settings() as settings:
        await anyio.to_thread.run_sync(_leave_overdue, settings, count)
        began = time.perf_counter()
        async with open_runtime(settings, responder=respond) as runtime:
            opened = time.perf_counter()
            waits: list[float] = []
            while not waits or runtime.statistics().open_conversations > 1:
                await _timed_ask(asker(runtime), waits)
            cleared, busy = time.perf_counter(), len(waits)
            for _ in range(usual_asks):
                await _timed_ask(asker(runtime), waits)
            require((await runtime.history(keys_for(1)[0]))[0].end_reason == "idle", "no idle end")
    return {
        "start_seconds": opened - began,
        "clear_seconds": cleared - opened,
        "clearing_p99_ms": percentiles(waits[:busy])["p99_ms"],
        "clearing_max_ms": percentiles(waits[:busy])["max_ms"],
        "usual_p99_ms": percentiles(waits[busy:])["p99_ms"],
    }


async def _timed_ask(ask: Ask, waits: list[float]) -> None:
    number, began = len(waits) + 1, time.perf_counter()
    check(await ask("live", text_for(number)), "live", number)
    waits.append(time.perf_counter() - began)
    await anyio.sleep(0.01)


def _leave_overdue(settings: Settings, count: int) -> None:
    """A virtual clock stands still while there is work, so no deadline fires before the close."""

    async def fill() -> None:
        async with open_runtime(settings.replace(idle_timeout="1ms"), responder=respond) as runtime:
            for first in range(0, count, _AT_ONCE):
                keys = keys_for(min(_AT_ONCE, count - first), first)
                await converse(asker(runtime), keys, range(1, 2))
            require(runtime.statistics().open_conversations == count, "some ended too soon")

    run_in_virtual_time(fill, loop="asyncio")
    gc.collect()
