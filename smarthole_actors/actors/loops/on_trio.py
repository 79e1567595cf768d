import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from trio import lowlevel

from smarthole_actors.actors.loops.base import CancelScope, Loop, Work

logger = logging.getLogger("smarthole_actors.actors")

_MOST_IDLE_TASKS = 1_024


class TrioLoop(Loop):
    """A task whose work is done waits for more, since trio's tasks are dear to start.

    asyncio's are not used again: someone may have kept one, to cancel it later.
    """

    _nursery: trio.Nursery

    def __init__(self) -> None:
        super().__init__()
        clock = lowlevel.current_clock()
        self.time = clock.current_time
        self.current_task = lowlevel.current_task
        self.call_from_thread = lowlevel.current_trio_token().run_sync_soon
        self.cancel_scope = trio.CancelScope
        self.raise_if_cancelled = lowlevel.checkpoint_if_cancelled
        self.virtual = getattr(clock, "autojump_threshold", math.inf) < math.inf
        self._lifetime = trio.CancelScope(shield=True)
        self._idle: dict[lowlevel.Task, None] = {}
        self._next_work: dict[lowlevel.Task, Work] = {}
        self._busy = False

    async def host_tasks(self, started: Callable[[], None]) -> None:
        with self._lifetime:
            async with trio.open_nursery() as self._nursery:
                try:
                    started()
                    await trio.sleep_forever()
                finally:
                    self.stop()

    @lowlevel.enable_ki_protection
    def spawn(self, work: Work) -> None:
        self._busy = True
        if self._idle:
            task, _ = self._idle.popitem()
            self._next_work[task] = work
            lowlevel.reschedule(task)
        else:
            self.context.run(self._nursery.start_soon, self._run, work)

    @lowlevel.enable_ki_protection
    def rest(self) -> None:
        self._busy = False
        while self._idle:
            lowlevel.reschedule(self._idle.popitem()[0])

    async def _run(self, work: Work | None) -> None:
        task = lowlevel.current_task()

        def abort(_: object) -> lowlevel.Abort:
            del self._idle[task]
            return lowlevel.Abort.SUCCEEDED

        try:
            while work is not None:
                self.task_scope()
                await work()
                if self.has_scope_inside(self.task_scope()):
                    self._close_task_scope()
                if self._busy and len(self._idle) < _MOST_IDLE_TASKS:
                    self._idle[task] = None
                    await lowlevel.wait_task_rescheduled(abort)
                work = self._next_work.pop(task, None)
        except BaseException:  # Such as Ctrl-C. The nursery is about to cancel all the others.
            self.stop()
            raise
        finally:
            self._close_task_scope()

    def _close_task_scope(self) -> None:
        try:
            self.close_task_scope(None)
        except RuntimeError:
            logger.exception("A handler left a cancel scope open")

    # trio has no public way to look at a task's scopes. Should these names go, every scope counts
    # as leaked, which is slower and still right.

    def has_scope_inside(self, scope: CancelScope) -> bool:
        innermost = getattr(lowlevel.current_task(), "_cancel_status", None)
        return innermost is None or innermost is not getattr(scope, "_cancel_status", None)

    def spoilage_probe(self) -> Callable[[], object]:
        task = lowlevel.current_task()
        innermost = getattr(task, "_cancel_status", True)
        return lambda: getattr(task, "_cancel_status", None) is not innermost

    def park(self, sleepers: list[Any]) -> Awaitable[None]:
        task = lowlevel.current_task()
        sleepers.append(task)

        def abort(_: object) -> lowlevel.Abort:
            sleepers.remove(task)
            return lowlevel.Abort.SUCCEEDED

        return lowlevel.wait_task_rescheduled(abort)  # noqa: ASYNC105

    @lowlevel.enable_ki_protection
    def wake(self, sleepers: list[Any]) -> None:
        for task in sleepers:
            lowlevel.reschedule(task)
        sleepers.clear()

    def yield_now(self) -> Awaitable[None]:
        return lowlevel.cancel_shielded_checkpoint()  # noqa: ASYNC105
