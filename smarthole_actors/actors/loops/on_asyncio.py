import asyncio
import math
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from smarthole_actors.actors.loops.base import CancelScope, Loop, Work


class AsyncioLoop(Loop):
    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self.time = self._loop.time
        backend = anyio.lowlevel.current_token().backend_class
        self.current_task = asyncio.current_task
        self.call_from_thread = self._loop.call_soon_threadsafe
        self.cancel_scope = backend.create_cancel_scope
        self.raise_if_cancelled = backend.checkpoint_if_cancelled
        self.virtual = getattr(self._loop, "virtual_time", False)
        self._lifetime = anyio.CancelScope(shield=True)
        self._tasks: set[asyncio.Task[None]] = set()
        self._escaped: list[BaseException] = []

    async def host_tasks(self, started: Callable[[], None]) -> None:
        self._host_is_cancelled = self.current_task().cancelling
        try:
            with self._lifetime:
                started()
                await anyio.sleep_forever()
        finally:
            self.stop()
            for scope in self._scopes.values():
                scope.cancel()
            with anyio.CancelScope(shield=True):
                while running := [task for task in self._tasks if not task.done()]:
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait(running)
        if self._escaped:
            raise BaseExceptionGroup("an actor's task failed", self._escaped)

    def spawn(self, work: Work) -> None:
        # Not create_task: an eager task factory would run the handler inside its sender's call.
        task = asyncio.Task(
            self._run(work), loop=self._loop, name="smarthole_actors", context=self.context.copy()
        )
        self._tasks.add(task)

    async def _run(self, work: Work) -> None:
        scope = self.task_scope()
        if self.stopping:
            scope.cancel()
        try:
            await work()
        except (asyncio.CancelledError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            self._escaped.append(error)
            self.stop()
        finally:
            self._tasks.remove(self.current_task())
            with suppress(RuntimeError):  # A scope that a handler left open goes with the task.
                self.close_task_scope(None)

    def park(self, sleepers: list[Any]) -> Awaitable[None]:
        if len(sleepers).bit_count() == 1:  # Now and then, drop those who gave up.
            sleepers[:] = [future for future in sleepers if not future.done()]
        future: asyncio.Future[None] = self._loop.create_future()
        sleepers.append(future)
        return future

    def wake(self, sleepers: list[Any]) -> None:
        for future in sleepers:
            if not future.done():
                future.set_result(None)
        sleepers.clear()

    def yield_now(self) -> Awaitable[None]:
        return asyncio.sleep(0)

    def has_scope_inside(self, scope: CancelScope) -> bool:
        # anyio has no public way to ask. Should this name go, closing the scope still tells.
        return bool(getattr(scope, "_child_scopes", True))

    def spoilage_probe(self) -> Callable[[], object]:
        """A task that a handler has kept may be cancelled later, which must hit no other."""
        task, inner_scopes = self.current_task(), getattr(self.task_scope(), "_child_scopes", True)
        holders = sys.getrefcount(task)
        return lambda: inner_scopes or task.cancelling() or sys.getrefcount(task) > holders

    def as_failure(self, error: BaseException) -> Exception | None:
        if self._host_is_cancelled():  # The program is cancelling all tasks: that is no crash.
            self.stop()
        # Awaiting a cancelled future raises CancelledError in a task that nobody cancelled.
        cancelled = self.stopping or anyio.current_effective_deadline() == -math.inf
        if isinstance(error, asyncio.CancelledError) and not cancelled:
            failure = RuntimeError("something that it awaited was cancelled")
            failure.__cause__ = error
            return failure
        return super().as_failure(error)
