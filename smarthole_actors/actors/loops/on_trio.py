import math
from collections.abc import Callable
from typing import Any

import trio
from trio import lowlevel

from smarthole_actors.actors.loops.base import CancelScope, Loop, Work


class TrioLoop(Loop):
    _nursery: trio.Nursery

    def __init__(self) -> None:
        super().__init__()
        clock = lowlevel.current_clock()
        self.time = clock.current_time
        self.virtual = getattr(clock, "autojump_threshold", math.inf) < math.inf
        self._lifetime = trio.CancelScope(shield=True)

    async def host_tasks(self, started: Callable[[], None]) -> None:
        with self._lifetime:
            async with trio.open_nursery() as self._nursery:
                started()
                await trio.sleep_forever()

    def stop(self) -> None:
        self.stopping = True
        self._lifetime.cancel()

    def spawn(self, work: Work) -> None:
        self.context.run(lambda: self._nursery.start_soon(work, name="smarthole_actors"))

    async def park(self, sleepers: list[Any]) -> None:
        task = lowlevel.current_task()
        sleepers.append(task)

        def abort(_: object) -> lowlevel.Abort:
            sleepers.remove(task)
            return lowlevel.Abort.SUCCEEDED

        await lowlevel.wait_task_rescheduled(abort)

    def wake(self, sleepers: list[Any]) -> None:
        for task in sleepers:
            lowlevel.reschedule(task)
        sleepers.clear()

    def cancel_scope(self) -> CancelScope:
        return trio.CancelScope()

    async def yield_now(self) -> None:
        await lowlevel.cancel_shielded_checkpoint()

    async def raise_if_cancelled(self) -> None:
        await lowlevel.checkpoint_if_cancelled()
