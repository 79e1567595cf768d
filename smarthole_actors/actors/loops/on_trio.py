import math
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from trio import lowlevel

from smarthole_actors.actors.loops.base import Loop, Work


class TrioLoop(Loop):
    _nursery: trio.Nursery

    def __init__(self) -> None:
        super().__init__()
        clock = lowlevel.current_clock()
        self.time = clock.current_time
        self.cancel_scope = trio.CancelScope
        self.raise_if_cancelled = lowlevel.checkpoint_if_cancelled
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

    def park(self, sleepers: list[Any]) -> Awaitable[None]:
        task = lowlevel.current_task()
        sleepers.append(task)

        def abort(_: object) -> lowlevel.Abort:
            sleepers.remove(task)
            return lowlevel.Abort.SUCCEEDED

        return lowlevel.wait_task_rescheduled(abort)  # noqa: ASYNC105

    def wake(self, sleepers: list[Any]) -> None:
        for task in sleepers:
            lowlevel.reschedule(task)
        sleepers.clear()

    def yield_now(self) -> Awaitable[None]:
        return lowlevel.cancel_shielded_checkpoint()  # noqa: ASYNC105
