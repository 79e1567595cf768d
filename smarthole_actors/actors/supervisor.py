"""The owner of all tasks, timers and threads of a set of actors."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from smarthole_actors.actors.actor import Actor, RestartPolicy
from smarthole_actors.actors.deadlines import Clock, Deadlines
from smarthole_actors.actors.group import ActorGroup
from smarthole_actors.actors.loops import Promise, current_loop
from smarthole_actors.actors.mailbox import being_handled
from smarthole_actors.actors.threads import ThreadPool
from smarthole_actors.errors import InvalidSettings, RuntimeClosed, WouldDeadlock

M = TypeVar("M")
R = TypeVar("R")
T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.actors")

_DEFAULT_RESTART = RestartPolicy()


class Supervisor:
    """Owns the tasks and the deadline heap of all its actors. Made by `open_supervisor`.

    `group`, `now` and `wait_settled` are public. The rest is what this library builds on.
    """

    def __init__(self, clock: Clock | None) -> None:
        self.loop = current_loop()
        self.clock = clock or Clock(self.loop.time)
        self.deadlines = Deadlines(self.clock)
        self.closed_error = self.loop.closed_error
        self.run_blocking = ThreadPool(self.loop).run
        self.unsettled = 0
        self._waiting_to_settle: list[Any] = []

    def group(
        self,
        factory: Callable[[str], Actor[M, R]],
        *,
        name: str | None = None,
        mailbox_size: int = 64,
        restart: RestartPolicy | None = _DEFAULT_RESTART,
        on_undelivered: Callable[[str, M, Exception], object] | None = None,
    ) -> ActorGroup[M, R]:
        """Start a group of actors, each made by `factory(key)`.

        An actor whose handler raises is replaced as `restart` says, and its mail is kept. With
        `restart=None` it carries on with the state it has. `on_undelivered(key, message, error)`
        gets each told message that is left when the restart limit is passed or on closing.
        """
        if mailbox_size < 1:
            raise InvalidSettings(f"mailbox_size must be at least 1, not {mailbox_size}.")
        name = name or str(getattr(factory, "__name__", "actor"))
        return ActorGroup(self, factory, name, mailbox_size, restart, on_undelivered)

    def now(self) -> datetime:
        """The time in UTC, by the event loop's clock."""
        return self.clock.now()

    async def wait_settled(self) -> None:
        """Wait until no actor has mail, a running handler or an overdue deadline."""
        if self.is_inside():
            raise WouldDeadlock("wait_settled was called by work that it would have to wait for.")
        await anyio.lowlevel.checkpoint()
        while not self.closed and (self.unsettled or self.deadlines.fire_overdue()):
            if self.unsettled:
                await self.loop.park(self._waiting_to_settle)
            else:
                await anyio.lowlevel.checkpoint()
        if self.closed:
            raise self.closed_error()

    @property
    def closed(self) -> bool:
        return self.loop.stopping

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run work that needs no mailbox. `wait_settled` waits for it, and a failure is logged."""

        async def run() -> None:
            try:
                await work()
            except Exception as error:
                if not (self.closed and isinstance(error, RuntimeClosed)):
                    logger.exception("Background work failed")
            finally:
                self.work_finished()

        if not self.closed:
            self.unsettled += 1
            self.loop.spawn(run)

    def work_finished(self) -> None:
        self.unsettled -= 1
        if not self.unsettled and self._waiting_to_settle:
            self.loop.wake(self._waiting_to_settle)

    def is_inside(self) -> bool:
        """Whether the caller is part of one of this supervisor's handlers."""
        envelope = being_handled()
        return bool(envelope and envelope.handler and envelope.handler.group.supervisor is self)

    def promise(self) -> Promise[Any]:
        return Promise(self.loop)


def open_supervisor() -> AbstractAsyncContextManager[Supervisor]:
    """Run actors for the length of the block.

    Leaving it cancels running handlers and waits for them, and waiting callers get
    `RuntimeClosed`. Call `wait_settled` first to let the mail be handled.
    """
    return supervise(None)


@asynccontextmanager
async def supervise(clock: Clock | None) -> AsyncIterator[Supervisor]:
    supervisor = Supervisor(clock)
    loop, started = supervisor.loop, anyio.Event()
    try:
        async with open_nursery() as nursery:
            loop.cancel_host = nursery.cancel_scope.cancel
            try:
                nursery.start_soon(loop.host_tasks, started.set)
                await started.wait()
                loop.spawn(supervisor.deadlines.run)
                yield supervisor
            finally:
                loop.stop()
    finally:
        if loop.fatal is not None:
            raise loop.fatal


@asynccontextmanager
async def open_nursery() -> AsyncIterator[TaskGroup]:
    """A task group from which a lone exception comes out as itself."""
    try:
        async with anyio.create_task_group() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        lone = group.exceptions[0]
    # Raised out here, so that the group does not become its context.
    raise lone


async def run_to_the_end(work: Callable[[], Awaitable[None]]) -> None:
    """Finish `work` whatever happens. A shield alone does not hold against `Task.cancel`."""

    async def shielded() -> None:
        with anyio.CancelScope(shield=True):
            await work()

    with anyio.CancelScope(shield=True):
        async with open_nursery() as nursery:
            nursery.start_soon(shielded)
