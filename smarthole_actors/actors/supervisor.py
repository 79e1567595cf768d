"""The owner of all tasks, timers and threads of a set of actors."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from smarthole_actors.actors.actor import Actor, RestartPolicy
from smarthole_actors.actors.deadlines import Clock, Deadlines
from smarthole_actors.actors.envelope import being_handled
from smarthole_actors.actors.group import ActorGroup
from smarthole_actors.actors.loops import Loop, Promise, current_loop, is_failure
from smarthole_actors.actors.mailbox import Mailbox
from smarthole_actors.actors.threads import ThreadPool
from smarthole_actors.errors import InvalidSettings, RuntimeClosed, WouldDeadlock

M = TypeVar("M")
R = TypeVar("R")
T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.actors")

_DEFAULT_RESTART = RestartPolicy()
_STOP_TIMEOUT_SECONDS = 10.0


class Supervisor:
    """Owns the tasks and the deadline heap of all its actors. Made by `open_supervisor`.

    `group`, `now` and `wait_settled` are public. The rest is what this library builds on.
    """

    def __init__(
        self, loop: Loop, clock: Clock | None, nursery: TaskGroup, stop_timeout: float
    ) -> None:
        self.loop = loop
        self.clock = clock or Clock(self.loop.time)
        self.deadlines = Deadlines(self.clock)
        self.closed_error = self.loop.closed_error
        self.run_blocking = ThreadPool(self.loop).run
        self.unsettled = 0
        self.closing = False
        self.drains = False  # Whether any actor, even one that is being replaced, has `on_stop`.
        self.to_stop: dict[Mailbox[Any, Any], None] = {}
        self._nursery = nursery
        self._stop_timeout = stop_timeout
        self._waiting_to_settle: list[Any] = []

    def group(
        self,
        factory: Callable[[str], Actor[M, R]],
        *,
        name: str | None = None,
        mailbox_size: int = 64,
        restart: RestartPolicy | None = _DEFAULT_RESTART,
        expected_errors: type[Exception] | Iterable[type[Exception]] = (),
        on_undelivered: Callable[[str, M, Exception], object] | None = None,
    ) -> ActorGroup[M, R]:
        """Start a group of actors, each made by `factory(key)`.

        An actor whose handler raises is replaced as `restart` says, and its mail is kept. With
        `restart=None` it carries on with the state it has. `on_undelivered(key, message, error)`
        gets each told message that is left when the restart limit is passed or on closing.
        An exception among `expected_errors` is an answer: it is raised, and restarts nothing.
        """
        if mailbox_size < 1:
            raise InvalidSettings(f"mailbox_size must be at least 1, not {mailbox_size}.")
        expected: tuple[Any, ...] = (
            (*expected_errors,) if isinstance(expected_errors, Iterable) else (expected_errors,)
        )
        for each in expected:
            if not (isinstance(each, type) and issubclass(each, Exception)):
                raise InvalidSettings(f"expected_errors takes exception classes, not {each!r}.")
        name = name or str(getattr(factory, "__name__", "actor"))
        return ActorGroup(self, factory, name, mailbox_size, restart, expected, on_undelivered)

    def now(self) -> datetime:
        """The time in UTC, by the event loop's clock."""
        return self.clock.now()

    async def wait_settled(self) -> None:
        """Wait until no actor has mail, a running handler or an overdue deadline or timer."""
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

    def run_cleanup(self, work: Callable[[], Awaitable[None]], name: str) -> Promise[None]:
        """Start work that closing waits for and does not cancel. It has the stop timeout."""

        async def run() -> None:
            try:
                with anyio.move_on_after(self._stop_timeout, shield=True) as limit:
                    await work()
                if limit.cancelled_caught:
                    logger.error("%s passed the stop_timeout of %g s", name, self._stop_timeout)
            except BaseException as error:
                if is_failure(error) or self.loop.as_failure(error) is not None:
                    logger.error("%s failed", name, exc_info=error)
            ended.resolve(None)

        ended: Promise[None] = Promise(self.loop)
        self.loop.context.copy().run(self._nursery.start_soon, run)
        return ended

    async def close(self) -> None:
        """An `on_stop` may send to other actors, so they all work on until none is owed."""
        self.closing = True
        try:
            if self.drains and not self.closed:
                for mailbox in self.to_stop:
                    mailbox.wake()
                with anyio.move_on_after(self._stop_timeout, shield=True):
                    while self.unsettled:
                        await self.loop.park(self._waiting_to_settle)
        finally:
            self.loop.stop()
            # The others begin theirs once their handlers have been cancelled.
            for mailbox in [each for each in self.to_stop if each.mail is None]:
                mailbox.begin_stop()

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


def open_supervisor(
    *, stop_timeout: float = _STOP_TIMEOUT_SECONDS
) -> AbstractAsyncContextManager[Supervisor]:
    """Run actors for the length of the block.

    Leaving it cancels running handlers and waits for them, and waiting callers get
    `RuntimeClosed`. Call `wait_settled` first to let the mail be handled.

    If an actor has `on_stop`, the mail is first handled for up to `stop_timeout` seconds. Each
    call of `on_stop` may take as long again.
    """
    if not stop_timeout > 0:
        raise InvalidSettings(f"stop_timeout must be above zero, not {stop_timeout}.")
    return supervise(None, stop_timeout)


@asynccontextmanager
async def supervise(
    clock: Clock | None, stop_timeout: float = _STOP_TIMEOUT_SECONDS
) -> AsyncIterator[Supervisor]:
    loop, started = current_loop(), anyio.Event()
    try:
        async with open_nursery() as nursery:
            supervisor = Supervisor(loop, clock, nursery, stop_timeout)
            loop.cancel_host = nursery.cancel_scope.cancel
            try:
                nursery.start_soon(loop.host_tasks, started.set)
                await started.wait()
                loop.spawn(supervisor.deadlines.run)
                yield supervisor
            finally:
                await supervisor.close()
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
