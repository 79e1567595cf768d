"""Tasks on asyncio.

Plain asyncio code expects to be cancelled once, and to await freely while it cleans up. Code
written for anyio expects its shields to hold, which `Task.cancel` ignores. A `StoppableTask` serves
both with two anyio scopes. Stopping cancels the outer one, which waits for any shield. The moment
that cancellation arrives, the inner one becomes a shield against its repeats.

Such work starts tasks of its own, and asyncio tells nobody about them. A task factory, chained to
the loop's own, notes them, so that a stop can wait for their cleanup and their exits harm nobody.

A handler's own task is cancelled only on closing, with `Task.cancel`, and so needs no scope.
"""

import asyncio
import inspect
import itertools
import logging
import math
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast
from weakref import WeakSet

import anyio

from smarthole_actors.actors.loops.base import Loop, StoppableTask, TaskBody, TaskResult, is_failure
from smarthole_actors.errors import describe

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
        self._lifetime = anyio.CancelScope(shield=True)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._task_numbers = itertools.count()
        self._host: asyncio.Task[Any] | None = None

    async def host_tasks(self, started: Callable[[], None]) -> None:
        self._host = asyncio.current_task()
        try:
            with self._lifetime:
                started()
                await anyio.sleep_forever()
        finally:
            self.stop()
            for task in self._tasks.values():
                task.cancel()
            await _outlast(lambda: self._tasks.values(), cancel_again=True)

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
        if not isinstance(error, asyncio.CancelledError) or self.stopping:
            return super().as_failure(error)
        # It awaited a future that was cancelled, or someone cancelled its task.
        failure = RuntimeError("something that it awaited was cancelled")
        failure.__cause__ = error
        return failure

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
    """The task of one `StoppableTask.run`.

    Attributes:
        children: The running tasks that the work has started, directly or not.
        again: Lifts the shield once the grace is over.
    """

    __slots__ = ("again", "children", "inner")

    inner: anyio.CancelScope
    children: set[asyncio.Task[Any]]
    again: asyncio.TimerHandle | None

    def cancel(self, msg: Any = None) -> bool:
        # anyio ends the message with the reason that its scope was given.
        if isinstance(msg, str) and msg.endswith(_STOP):
            self.inner.shield = True
            self.again = self.get_loop().call_later(
                STOP_GRACE_SECONDS, setattr, self.inner, "shield", False
            )
        return super().cancel(msg)


_work_task: ContextVar[_WorkTask | None] = ContextVar("work_task", default=None)
_own_factories: WeakSet[Callable[..., Any]] = WeakSet()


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
        if loop.native.get_task_factory() not in _own_factories:
            _chain_task_factory(loop.native)
        result: TaskResult[T] = TaskResult()
        task = _WorkTask(self._capture(work, timeout, result, ended), loop=loop.native, name=_NAME)
        try:
            await ended
        except asyncio.CancelledError:
            self.stop()
            await _outlast(lambda: [task], cancel_again=False)
            raise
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
        task.children, task.again = set(), None
        if not (self._stopped or loop.stopping):
            self._scope, task.inner = loop.cancel_scope(), loop.cancel_scope()
            timer = loop.native.call_later(min(timeout, _FOREVER), self._time_out, result)
            _work_task.set(task)
            try:
                with self._scope, task.inner:
                    result.value = await work()
            except BaseException as error:
                result.failure = loop.as_failure(error)
            _work_task.set(None)
            timer.cancel()
            self._scope = None
        result.stopped = self._stopped
        if task.again is not None:
            task.again.cancel()
        if self._stopped:
            # `gather` and some frameworks cancel their tasks, and do not wait for them all.
            await _outlast(lambda: [t for t in task.children if t.cancelling()], cancel_again=True)
        if not ended.done():
            ended.set_result(None)

    def _time_out(self, result: TaskResult[Any]) -> None:
        result.timed_out = not self._stopped
        self.stop()


def _chain_task_factory(loop: asyncio.AbstractEventLoop) -> None:
    """Tasks that are started outside a `StoppableTask` are made exactly as before."""
    previous: Any = loop.get_task_factory()
    # anyio has to recognise an eager factory, so that one stays outermost.
    eager = previous is getattr(asyncio, "eager_task_factory", False)

    def new_task(coroutine: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        context, owner = options.get("context"), _work_task.get()
        owner = owner if context is None else context.get(_work_task)
        body = coroutine if owner is None or owner.done() else _without_exit(coroutine, owner)
        if previous is None or eager:
            task = asyncio.Task(body, **{"loop": loop, **options})
        else:
            task = previous(loop, body, **options)
        if owner is not None and body is not coroutine:
            owner.children.add(task)
            task.add_done_callback(owner.children.discard)
            task.add_done_callback(lambda _: coroutine.close())  # If it never began.
        return task

    factory: Any = lambda _, coroutine, **options: new_task(coroutine, **options)  # noqa: E731
    if sys.version_info >= (3, 12) and eager:
        factory = asyncio.create_eager_task_factory(cast(Any, new_task))
    _own_factories.add(factory)
    loop.set_task_factory(factory)


async def _without_exit(coroutine: Coroutine[Any, Any, T], owner: _WorkTask) -> T:
    """asyncio would let these two out of the loop, which ends the program."""
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt) as error:
        if owner.done() or not is_failure(error):
            raise
        raise RuntimeError(f"a task raised {describe(error)}") from error


async def _outlast(tasks: Callable[[], Iterable[asyncio.Task[Any]]], *, cancel_again: bool) -> None:
    """Wait until none of these cancelled tasks is left, whatever happens to the caller."""
    with anyio.CancelScope(shield=True):
        while running := [task for task in tasks() if not task.done()]:
            with suppress(asyncio.CancelledError):
                _, late = await asyncio.wait(running, timeout=STOP_GRACE_SECONDS)
                for task in late.intersection(tasks()) if cancel_again else ():
                    task.cancel()


def _throw(error: BaseException) -> None:
    raise error
