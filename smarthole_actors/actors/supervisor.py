from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from smarthole_actors.actors.actor import Actor
from smarthole_actors.actors.clock import Clock
from smarthole_actors.actors.deadlines import Deadlines
from smarthole_actors.actors.envelope import being_handled
from smarthole_actors.actors.group import ActorGroup
from smarthole_actors.actors.loops import current_loop
from smarthole_actors.actors.promise import Promise
from smarthole_actors.actors.restart import RestartPolicy
from smarthole_actors.actors.thread import run_in_thread
from smarthole_actors.actors.workers import Workers
from smarthole_actors.errors import InvalidSettings, RuntimeClosed, WouldDeadlock

M = TypeVar("M")
R = TypeVar("R")
T = TypeVar("T")

_DEFAULT_RESTART = RestartPolicy()


class Supervisor:
    """Owns the tasks and the deadline heap of all its actors. Made by `open_supervisor`.

    `group`, `now` and `wait_settled` are public. The rest is what this library builds on.
    """

    def __init__(self, clock: Clock | None) -> None:
        self.loop = current_loop()
        self.clock = clock or Clock(self.loop.time)
        self.deadlines = Deadlines(self.clock)
        self.workers = Workers(self.loop)
        self._threads = anyio.CapacityLimiter(4)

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
        workers = self.workers
        while not self.closed and (workers.unfinished or self.deadlines.fire_overdue()):
            await (workers.wait_quiet() if workers.unfinished else anyio.lowlevel.checkpoint())
        if self.closed:
            raise self.closed_error()

    @property
    def closed(self) -> bool:
        return self.loop.stopping

    def is_inside(self) -> bool:
        """Whether the caller is part of one of this supervisor's handlers."""
        envelope = being_handled()
        return bool(envelope and envelope.handler and envelope.handler.group.supervisor is self)

    def closed_error(self) -> RuntimeClosed:
        return RuntimeClosed("Closed: the 'async with' block that opened this has been left.")

    async def run_blocking(self, function: Callable[[], T], *, abandon: bool = False) -> T:
        """Run disk work in a thread that the host's own threads cannot crowd out."""
        return await run_in_thread(self.loop, function, self._threads, abandon=abandon)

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
    loop = supervisor.loop
    started = anyio.Event()

    async def host_tasks() -> None:
        try:
            await loop.host_tasks(started.set)
        finally:
            supervisor.workers.close()

    async with open_nursery() as nursery:
        nursery.start_soon(host_tasks)
        try:
            await started.wait()
            loop.spawn(supervisor.deadlines.run)
            yield supervisor
        finally:
            loop.stop()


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
