"""The kernel's side of one actor: its mailbox, its deadline, and a task while it has work."""

import logging
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import anyio

from smarthole_actors.actors.actor import Actor
from smarthole_actors.actors.context import run_in_context
from smarthole_actors.actors.deadlines import Timer
from smarthole_actors.actors.envelope import Envelope, handled
from smarthole_actors.actors.promise import Promise
from smarthole_actors.errors import ActorFailed, RuntimeClosed, describe

if TYPE_CHECKING:
    from smarthole_actors.actors.group import ActorGroup

M = TypeVar("M")
R = TypeVar("R")

logger = logging.getLogger("smarthole_actors.actors")

_DEADLINE: Any = object()


class Sender(NamedTuple):
    """Someone waiting for room in a mailbox."""

    envelope: Envelope[Any, Any]
    on_accept: Callable[[], None] | None
    accepted: Promise[None]


class Cell(Timer, Generic[M, R]):
    __slots__ = (
        "actor",
        "crashes",
        "current",
        "due",
        "failure",
        "group",
        "key",
        "mail",
        "senders",
    )

    def __init__(self, group: "ActorGroup[M, R]", key: str, actor: Actor[M, R]) -> None:
        super().__init__()
        self.group = group
        self.key = key
        self.actor: Actor[M, R] | None = actor
        actor._cell = self
        # The mailbox exists exactly as long as the task does: an empty deque weighs 600 bytes.
        self.mail: deque[Envelope[M, R]] | None = None
        self.senders: deque[Sender] | None = None
        self.current: Envelope[M, R] | None = None
        self.due = False
        self.crashes: tuple[datetime, ...] = ()
        self.failure: ActorFailed | None = None

    def has_room(self) -> bool:
        return self.mail is None or len(self.mail) < self.group.mailbox_size

    def put(self, envelope: Envelope[M, R]) -> None:
        self._activate().append(envelope)

    def take_mail(self, wanted: Callable[[M], bool]) -> list[M]:
        if self.current is None:
            raise RuntimeError("take_mail works only inside a handler")
        taken = []
        while self.mail and wanted(self.mail[0].message):
            taken.append(self.mail.popleft())
        self.current.taken += tuple(taken)
        self._admit_senders()
        return [envelope.message for envelope in taken]

    def set_deadline(self, when: datetime) -> None:
        self.due = False
        self.group.supervisor.deadlines.set(self, when)

    def clear_deadline(self) -> None:
        self.due = False
        self.group.supervisor.deadlines.clear(self)

    def fire(self) -> None:
        if self.failure is not None:
            self.group.discard(self)
        elif not self.group.supervisor.closed:
            self.due = True
            self._activate()

    def retire(self) -> None:
        self.actor = None
        self.clear_deadline()
        if self.mail is None:
            self.group.discard(self)

    def refuse_askers(self, error: Exception) -> None:
        """Answer the waiting messages that were asked with `error`, and keep those told."""
        if self.mail:
            for envelope in [each for each in self.mail if each.answer is not None]:
                self.mail.remove(envelope)
                envelope.reject(error)
            self._admit_senders()

    def abandon_mail(self, error: Exception) -> None:
        """Answer everything that waits here with `error`."""
        while self.senders:
            self.senders.popleft().accepted.reject(error)
        while self.mail:
            envelope = self.mail.popleft()
            if envelope.answer is None:
                self.group.report_undelivered(self.key, envelope.message, error)
            envelope.reject(error)

    def _activate(self) -> deque[Envelope[M, R]]:
        if self.mail is None:
            self.mail = deque()
            self.group.supervisor.start_work(self._work)
        return self.mail

    def _admit_senders(self) -> None:
        while self.senders and self.has_room():
            envelope, on_accept, accepted = self.senders.popleft()
            try:
                if on_accept is not None:
                    on_accept()
            except Exception as refusal:
                accepted.reject(refusal)
            else:
                self.put(envelope)
                accepted.resolve(None)

    async def _work(self) -> None:
        supervisor = self.group.supervisor
        try:
            while (self.mail or self.due) and not supervisor.closed:
                await self._handle(self._next_envelope())
                if self.mail or self.due:
                    await supervisor.loop.yield_now()
        finally:
            if supervisor.closed:
                self.abandon_mail(supervisor.closed_error())
            if self.mail:  # Only when something outside cancelled this asyncio task.
                supervisor.start_work(self._work)
            else:
                self.mail = self.senders = None
                if self.actor is None and self.entry is None and not self.crashes:
                    self.group.discard(self)
            supervisor.finish_work()

    def _next_envelope(self) -> Envelope[M, R]:
        if not self.mail:
            self.due = False
            return Envelope(_DEADLINE, None)
        envelope = self.mail.popleft()
        if self.senders:
            self._admit_senders()
        return envelope

    async def _handle(self, envelope: Envelope[M, R]) -> None:
        supervisor = self.group.supervisor
        self.current, envelope.handler = envelope, self
        try:
            await run_in_context(supervisor.loop.context.copy(), self._call_actor(envelope))
            return
        except BaseException as error:
            failure = supervisor.loop.as_failure(error)
            envelope.reject(failure or supervisor.closed_error())
            if failure is None:
                if not isinstance(error, Exception):
                    raise
                if not isinstance(error, RuntimeClosed):
                    logger.exception("%s %r failed while closing", self.group.name, self.key)
                return
        finally:
            self.current = envelope.handler = None
        if envelope.answer is None or self.group.restart is not None:
            logger.error("%s %r failed", self.group.name, self.key, exc_info=failure)
        await self._supervise(failure)

    async def _call_actor(self, envelope: Envelope[M, R]) -> None:
        handled.set(envelope)
        if self.actor is None:
            self.actor = self.group.factory(self.key)
            self.actor._cell = self
        actor = self.actor
        result: Any = None
        if envelope.message is _DEADLINE:
            await actor.on_deadline()
        else:
            result = await actor.receive(envelope.message)
        if self.actor is None:  # It stopped of its own accord, so the next one starts clean.
            self.crashes = ()
        envelope.resolve(result)

    async def _supervise(self, failure: Exception) -> None:
        policy = self.group.restart
        if policy is None:
            return
        self.actor = None
        now = self.group.supervisor.now()
        window = timedelta(seconds=policy.within)
        self.crashes = (*(at for at in self.crashes if now - at < window), now)
        if len(self.crashes) <= policy.max_restarts:
            await anyio.sleep(policy.pause_after(len(self.crashes)))
            return
        self.failure = ActorFailed(
            f"{self.group.name} {self.key!r} passed its limit of {policy.max_restarts} restarts "
            f"and refuses mail for {policy.within:g} s. Its last error: {describe(failure)}"
        )
        self.failure.__cause__ = failure
        self.abandon_mail(self.failure)
        self.set_deadline(now + window)
