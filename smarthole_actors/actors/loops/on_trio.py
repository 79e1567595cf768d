"""Tasks on trio.

The kernel's tasks are protected from Ctrl-C, so trio hands it to the main task instead of raising
it halfway through their bookkeeping. Only the work in a `StoppableTask` can be interrupted.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio
from trio import lowlevel

from smarthole_actors.actors.loops.base import Loop, StoppableTask, TaskBody, TaskResult

T = TypeVar("T")


class TrioLoop(Loop):
    _nursery: trio.Nursery

    def __init__(self) -> None:
        super().__init__()
        clock = lowlevel.current_clock()
        self.time = clock.current_time
        self.call_from_thread = lowlevel.current_trio_token().run_sync_soon
        self.raise_if_cancelled = lowlevel.checkpoint_if_cancelled
        self.virtual = getattr(clock, "autojump_threshold", math.inf) < math.inf
        self._lifetime = trio.CancelScope(shield=True)

    @lowlevel.enable_ki_protection
    async def host_tasks(self, started: Callable[[], None]) -> None:
        with self._lifetime:
            async with trio.open_nursery() as self._nursery:
                try:
                    started()
                    await trio.sleep_forever()
                finally:
                    self.stop()

    @lowlevel.enable_ki_protection
    def stop(self) -> None:
        self.stopping = True
        self._lifetime.cancel()

    @lowlevel.enable_ki_protection
    def spawn(self, body: TaskBody) -> None:
        self.context.run(lambda: self._nursery.start_soon(self._run, body, name="smarthole_actors"))

    @lowlevel.enable_ki_protection
    async def _run(self, body: TaskBody) -> None:
        try:
            await body()
        except BaseException as error:
            if self.as_failure(error) is not None:
                self.abort(error)

    def stoppable_task(self) -> StoppableTask:
        return _StoppableTask(self)

    @lowlevel.enable_ki_protection
    async def park(self, sleepers: list[Any]) -> None:
        task = lowlevel.current_task()
        sleepers.append(task)

        def abort(_: object) -> lowlevel.Abort:
            sleepers.remove(task)
            return lowlevel.Abort.SUCCEEDED

        await lowlevel.wait_task_rescheduled(abort)

    @lowlevel.enable_ki_protection
    def wake(self, sleepers: list[Any]) -> None:
        for task in sleepers:
            lowlevel.reschedule(task)
        sleepers.clear()

    def yield_now(self) -> Awaitable[None]:
        return lowlevel.cancel_shielded_checkpoint()  # noqa: ASYNC105


class _StoppableTask(StoppableTask):
    __slots__ = ("_loop", "_scope", "_stopped_at")

    def __init__(self, loop: TrioLoop) -> None:
        self._loop = loop
        self._scope: trio.CancelScope | None = None
        self._stopped_at = math.inf

    async def run(
        self, work: Callable[[], Awaitable[T]], timeout: float = math.inf
    ) -> TaskResult[T]:
        result: TaskResult[T] = TaskResult()
        try:
            # A task that ends with a nursery still open fails its parent, so it gets its own.
            async with trio.open_nursery(strict_exception_groups=True) as nursery:
                nursery.start_soon(self._capture, work, timeout, result, name="smarthole_actors")
        except BaseExceptionGroup as left_open:
            result.failure = left_open.exceptions[0]
        if self._loop.fatal is not None:
            await trio.sleep_forever()  # The work has not failed: it is cut off, as by a crash.
        await lowlevel.checkpoint_if_cancelled()
        return result

    def stop(self) -> None:
        self._stopped_at = min(self._stopped_at, self._loop.time())
        if self._scope is not None:
            self._scope.cancel()

    @lowlevel.enable_ki_protection
    async def _capture(
        self, work: Callable[[], Awaitable[T]], timeout: float, result: TaskResult[T]
    ) -> None:
        if self._stopped_at < math.inf:
            result.stopped = True
            return
        deadline = self._loop.time() + timeout
        scope = self._scope = trio.CancelScope(deadline=deadline)
        try:
            with scope:
                result.value = await _interruptibly(work)
        except BaseException as error:
            result.failure = self._loop.as_failure(error)
        result.stopped = scope.cancel_called
        result.timed_out = result.stopped and deadline < self._stopped_at
        self._scope = None


@lowlevel.disable_ki_protection
async def _interruptibly(work: Callable[[], Awaitable[T]]) -> T:
    return await work()
