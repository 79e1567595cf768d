"""Tasks on asyncio.

Plain asyncio code expects to be cancelled once, and to await freely while it cleans up. Code
written for anyio expects its shields to hold, which `Task.cancel` ignores. A `StoppableTask` serves
both with two anyio scopes. Stopping cancels the outer one, which waits for any shield. The moment
that cancellation arrives, the inner one becomes a shield against its repeats.

A handler's own task is cancelled only on closing, with `Task.cancel`, and so needs no scope.
"""

import asyncio
import inspect
import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import anyio

from smarthole_actors.actors.loops.base import Loop, StoppableTask, TaskBody, TaskResult

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.actors")

STOP_GRACE_SECONDS = 5.0
"""A stopped task that is still running after this long is cancelled again."""

_STOP = "stopped by smarthole_actors"
_NAME = "smarthole_actors"
_FOREVER = 1e10


class AsyncioLoop(Loop):
    """It makes tasks itself: an eager task factory would run a handler in its sender's call."""

    def __init__(self) -> None:
        super().__init__()
        self.native = asyncio.get_running_loop()
        self.time = self.native.time
        self.call_from_thread = self.native.call_soon_threadsafe
        backend = anyio.lowlevel.current_token().backend_class
        self.raise_if_cancelled = backend.checkpoint_if_cancelled
        self.virtual = getattr(self.native, "virtual_time", False)
        self.cancel_scope = backend.create_cancel_scope
        self.stoppable: set[_StoppableTask] = set()
        self._lifetime = anyio.CancelScope(shield=True)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._task_numbers = itertools.count()
        self._host: asyncio.Task[Any] | None = None
        self._all_tasks: list[asyncio.Task[Any]] | None = None
        self._noting = False

    async def host_tasks(self, started: Callable[[], None]) -> None:
        self._host = asyncio.current_task()
        try:
            with self._lifetime:
                started()
                await anyio.sleep_forever()
        finally:
            self.stop()
            awaited: set[asyncio.Task[Any]] = set()
            with self.noting_cancelled(awaited):  # Once for all, since it looks at every task.
                for each in self.stoppable:
                    each.stop()
                for task in self._tasks.values():
                    task.cancel()
            await _outlast((), {*awaited, *self._tasks.values()})

    def stop(self) -> None:
        self.stopping = True
        self._lifetime.cancel()

    def spawn(self, body: TaskBody) -> None:
        number = next(self._task_numbers)
        self._tasks[number] = _HandlerTask(
            self._run(body, number), loop=self.native, name=_NAME, context=self.context.copy()
        )

    async def _run(self, body: TaskBody, number: int) -> None:
        try:
            await body()
        except BaseException as error:
            if self.as_failure(error) is not None:
                logger.error("An actor's task failed", exc_info=error)
        del self._tasks[number]

    def stoppable_task(self) -> StoppableTask:
        return _StoppableTask(self)

    @contextmanager
    def noting_cancelled(self, cancelled: set[asyncio.Task[Any]]) -> Iterator[None]:
        """Collect the host's tasks that are cancelled during the block.

        `gather` passes a cancellation on to all its tasks, but returns when the first has ended.
        asyncio does not tell what a task awaits, so their counts of cancellations are compared.
        """
        if self._noting:
            yield
            return
        if self._all_tasks is None:  # One list serves a round, since newer tasks have not begun.
            tasks = asyncio.all_tasks(self.native)
            self._all_tasks = [task for task in tasks if not isinstance(task, _HandlerTask)]
            self.native.call_soon(setattr, self, "_all_tasks", None)
        watched, self._noting = self._all_tasks, True
        before = [task.cancelling() for task in watched]
        try:
            yield
        finally:
            self._noting = False
            counts = zip(watched, before, strict=True)
            cancelled.update(task for task, count in counts if task.cancelling() > count)

    def park(self, sleepers: list[Any]) -> Awaitable[None]:
        if len(sleepers).bit_count() == 1:  # Now and then, drop those who gave up.
            sleepers[:] = [future for future in sleepers if not future.done()]
        future: asyncio.Future[None] = self.native.create_future()
        sleepers.append(future)
        return future

    def wake(self, sleepers: list[Any]) -> None:
        for future in sleepers:
            if not future.done():
                future.set_result(None)
        sleepers.clear()

    def yield_now(self) -> Awaitable[None]:
        return asyncio.sleep(0)

    def as_failure(self, error: BaseException) -> BaseException | None:
        if self._host is not None and self._host.cancelling():
            self.stop()  # The program is cancelling all its tasks, which is nobody's failure.
        if isinstance(error, asyncio.CancelledError) and not self.stopping:
            # It awaited a future that was cancelled, or someone cancelled its task.
            failure = RuntimeError("something that it awaited was cancelled")
            failure.__cause__ = error
            return failure
        return super().as_failure(error)

    def abort(self, error: BaseException) -> None:
        if not isinstance(error, KeyboardInterrupt | SystemExit):
            super().abort(error)
        elif not self.stopping:
            self.native.call_soon(_throw, error)  # asyncio lets these two out of the loop.
            self.stop()


class _HandlerTask(asyncio.Task[None]):
    __slots__ = ()

    def cancel(self, msg: Any = None) -> bool:
        """Cancelled before its first step, a task would end without running its cleanup."""
        begun = inspect.getcoroutinestate(cast(Any, self.get_coro())) != inspect.CORO_CREATED
        return begun and super().cancel(msg)


class _WorkTask(_HandlerTask):
    """The task of one `StoppableTask.run`. It notices when its stop arrives.

    Attributes:
        awaited: The tasks that the stop was passed on to. `None` until it has arrived.
    """

    __slots__ = ("again", "awaited", "inner", "owner")

    owner: AsyncioLoop
    inner: anyio.CancelScope
    awaited: set[asyncio.Task[Any]] | None
    again: asyncio.TimerHandle

    def cancel(self, msg: Any = None) -> bool:
        if not (isinstance(msg, str) and msg.endswith(_STOP)):
            return super().cancel(msg)
        self.inner.shield = True
        self.again = self.get_loop().call_later(
            STOP_GRACE_SECONDS, setattr, self.inner, "shield", False
        )
        self.awaited = self.awaited or set()
        with self.owner.noting_cancelled(self.awaited):
            return super().cancel(msg)


class _StoppableTask(StoppableTask):
    __slots__ = ("_loop", "_scope", "_stopped")

    def __init__(self, loop: AsyncioLoop) -> None:
        self._loop = loop
        self._scope: anyio.CancelScope | None = None
        self._stopped = False

    async def run(
        self, work: Callable[[], Awaitable[T]], timeout: float = math.inf
    ) -> TaskResult[T]:
        loop, ended = self._loop, self._loop.native.create_future()
        result: TaskResult[T] = TaskResult()
        task = _WorkTask(self._capture(work, timeout, result, ended), loop=loop.native, name=_NAME)
        loop.stoppable.add(self)
        try:
            await ended
        except asyncio.CancelledError:
            self.stop()
            await _outlast((task,), set())
            raise
        finally:
            loop.stoppable.remove(self)
        if loop.fatal is not None:
            await anyio.sleep_forever()  # The work has not failed: it is cut off, as by a crash.
        if loop.stopping:
            raise loop.closed_error()
        return result

    def stop(self) -> None:
        self._stopped = True
        if self._scope is not None:
            self._scope.cancel(_STOP)

    async def _capture(
        self,
        work: Callable[[], Awaitable[T]],
        timeout: float,
        result: TaskResult[T],
        ended: asyncio.Future[None],
    ) -> None:
        loop, task = self._loop, cast(_WorkTask, asyncio.current_task())
        task.owner, task.awaited = loop, None
        result.stopped = self._stopped or loop.stopping
        if not result.stopped:
            self._scope, task.inner = loop.cancel_scope(), loop.cancel_scope()
            timer = loop.native.call_later(min(timeout, _FOREVER), self._time_out, result)
            try:
                with self._scope, task.inner:
                    result.value = await work()
            except BaseException as error:
                result.failure = loop.as_failure(error)
            timer.cancel()
            self._scope = None
            result.stopped = task.awaited is not None or (
                self._stopped and result.failure is not None
            )
            result.timed_out &= result.stopped
        if task.awaited is not None:
            task.again.cancel()
            await _outlast((), task.awaited)
        if not ended.done():
            ended.set_result(None)

    def _time_out(self, result: TaskResult[Any]) -> None:
        result.timed_out = not self._stopped
        self.stop()


async def _outlast(own: Iterable[asyncio.Task[Any]], awaited: set[asyncio.Task[Any]]) -> None:
    """Wait for cancelled tasks, whatever happens. Nobody else cancels those `awaited` again."""
    tasks = [*own, *awaited]
    with anyio.CancelScope(shield=True):
        while running := [task for task in tasks if not task.done()]:
            with suppress(asyncio.CancelledError):
                _, late = await asyncio.wait(running, timeout=STOP_GRACE_SECONDS)
                for task in late & awaited:
                    task.cancel()


def _throw(error: BaseException) -> None:
    raise error
