"""Tasks on asyncio.

Two kinds of code meet here. Plain asyncio expects to be cancelled once, and awaits freely while it
cleans up. Code written for anyio expects its shields to hold, which `Task.cancel` ignores. So a
task runs inside two anyio scopes. Stopping it cancels the outer one, which waits for any shield.
The moment that cancellation reaches the task, the inner one becomes a shield against its repeats.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar

import anyio

from smarthole_actors.actors.loops.base import Loop, Promise, StoppableTask, TaskBody, TaskResult

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.actors")

STOP_GRACE_SECONDS = 5.0
"""A stopped task that is still running after this long is cancelled again."""

_STOP = "stopped by smarthole_actors"


class _Task(asyncio.Task[None]):
    """A task that notices when its stop reaches it."""

    __slots__ = ("inner", "outer", "owner", "stop_reached")

    inner: anyio.CancelScope | None
    outer: anyio.CancelScope
    owner: "AsyncioLoop"
    stop_reached: "_Stop | None"

    def cancel(self, msg: Any = None) -> bool:
        if self.inner is None:
            return False  # Before its first step, it would end without its cleanup.
        if not (isinstance(msg, str) and msg.endswith(_STOP)):
            return super().cancel(msg)
        self.inner.shield = True
        stop = self.stop_reached = self.stop_reached or _Stop()
        stop.again = self.get_loop().call_later(STOP_GRACE_SECONDS, self._cancel_again)
        with self.owner.noting_cancelled(stop.awaited):
            return super().cancel(msg)

    def stop(self) -> None:
        if self in self.owner.tasks:  # One that has ended was not cut short.
            self.outer.cancel(_STOP)

    def _cancel_again(self) -> None:
        if self.inner is not None:
            self.inner.shield = False


class _Stop:
    """A stop that has reached its task, and through it the tasks that it was awaiting."""

    again: asyncio.TimerHandle

    def __init__(self) -> None:
        self.awaited: set[asyncio.Task[Any]] = set()


class AsyncioLoop(Loop):
    def __init__(self) -> None:
        super().__init__()
        self.native = asyncio.get_running_loop()
        self.time = self.native.time
        self.call_from_thread = self.native.call_soon_threadsafe
        backend = anyio.lowlevel.current_token().backend_class
        self.raise_if_cancelled = backend.checkpoint_if_cancelled
        self.virtual = getattr(self.native, "virtual_time", False)
        self._cancel_scope = backend.create_cancel_scope
        self._lifetime = anyio.CancelScope(shield=True)
        self.tasks: set[_Task] = set()
        self._host: asyncio.Task[Any] | None = None
        self._other_tasks: list[asyncio.Task[Any]] | None = None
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
            with self.noting_cancelled(awaited):
                for task in self.tasks:
                    task.stop()
            while self.tasks or awaited:
                await _outlast({*self.tasks}, awaited)
                awaited.clear()

    def stop(self) -> None:
        self.stopping = True
        self._lifetime.cancel()

    def spawn(self, body: TaskBody) -> None:
        self.start(body, self.context.copy())

    def start(
        self,
        body: TaskBody,
        context: Context,
        ended: Promise[BaseException | None] | None = None,
    ) -> _Task:
        # Not create_task: an eager task factory would run the handler inside its sender's call.
        task = _Task(
            self._run(body, ended), loop=self.native, name="smarthole_actors", context=context
        )
        task.owner, task.outer = self, self._cancel_scope()
        task.inner = task.stop_reached = None
        self.tasks.add(task)
        if self.stopping:
            task.stop()
        return task

    async def _run(self, body: TaskBody, ended: Promise[BaseException | None] | None) -> None:
        task = asyncio.current_task()
        assert isinstance(task, _Task)
        failure = None
        try:
            with task.outer, self._cancel_scope() as task.inner:
                await body()
        except BaseException as error:
            failure = self.as_failure(error)
        task.inner = None
        if (stop := task.stop_reached) is not None:
            stop.again.cancel()
            await _outlast(set(), stop.awaited)
        self.tasks.remove(task)
        if ended is not None:
            ended.resolve(failure)
        elif failure is not None:
            logger.error("An actor's task failed", exc_info=failure)

    def stoppable_task(self) -> StoppableTask:
        return _StoppableTask(self)

    @contextmanager
    def noting_cancelled(self, cancelled: set[asyncio.Task[Any]]) -> Iterator[None]:
        """Collect the other tasks that are cancelled during the block.

        `gather` passes a cancellation on to all its tasks, but returns when the first has ended.
        asyncio does not tell what a task awaits, so their counts of cancellations are compared.
        """
        if self._noting:
            yield
            return
        if self._other_tasks is None:  # One list serves a round: newer tasks have not begun.
            self._other_tasks = list(asyncio.all_tasks(self.native) - self.tasks)
            self.native.call_soon(setattr, self, "_other_tasks", None)
        tasks, self._noting = self._other_tasks, True
        before = [task.cancelling() for task in tasks]
        try:
            yield
        finally:
            self._noting = False
            counts = zip(tasks, before, strict=True)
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


class _StoppableTask(StoppableTask):
    __slots__ = ("_loop", "_stopped", "_task")

    def __init__(self, loop: AsyncioLoop) -> None:
        self._loop = loop
        self._task: _Task | None = None
        self._stopped = False

    async def run(
        self, work: Callable[[], Awaitable[T]], timeout: float = math.inf
    ) -> TaskResult[T]:
        loop = self._loop
        result: TaskResult[T] = TaskResult(stopped=True)
        ended: Promise[BaseException | None] = Promise(loop)

        async def body() -> None:
            if not task.outer.cancel_called:
                result.value = await work()
                result.stopped = task.stop_reached is not None

        task = self._task = loop.start(body, copy_context(), ended)
        if self._stopped:
            task.stop()
        timer = None
        if timeout < math.inf:
            timer = loop.native.call_later(timeout, self._time_out, task, result)
        try:
            result.failure = await ended.wait()
        except asyncio.CancelledError:
            task.stop()
            await _outlast({task}, set())
            raise
        finally:
            self._task = None
            if timer is not None:
                timer.cancel()
        if loop.fatal is not None:
            await anyio.sleep_forever()  # The work has not failed: it is cut off, as by a crash.
        if loop.stopping:
            raise loop.closed_error()
        result.stopped &= task.outer.cancel_called
        result.timed_out &= result.stopped
        return result

    def stop(self) -> None:
        self._stopped = True
        if self._task is not None:
            self._task.stop()

    def _time_out(self, task: _Task, result: TaskResult[Any]) -> None:
        result.timed_out = not self._stopped
        task.stop()


async def _outlast(own: set[_Task], awaited: set[asyncio.Task[Any]]) -> None:
    """Wait for cancelled tasks, whatever happens. Nobody else cancels those `awaited` again."""
    with anyio.CancelScope(shield=True):
        while running := [task for task in (*own, *awaited) if not task.done()]:
            with suppress(asyncio.CancelledError):
                _, late = await asyncio.wait(running, timeout=STOP_GRACE_SECONDS)
                for task in late & awaited:
                    task.cancel()


def _throw(error: BaseException) -> None:
    raise error
