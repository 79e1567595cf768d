"""The kernel's side of one actor: its mailbox, its deadline, and its restarts."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import anyio

from smarthole_actors.actors.actor import Actor
from smarthole_actors.actors.context import start_in_context
from smarthole_actors.actors.deadlines import CallbackTimer, Timer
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
        # The mailbox exists exactly as long as there is work: an empty deque weighs 600 bytes.
        self.mail: deque[Envelope[M, R]] | None = None
        self.senders: deque[Sender] | None = None
        self.current: Envelope[M, R] | None = None
        self.due = False
        self.crashes: tuple[datetime, ...] = ()
        self.failure: ActorFailed | None = None

    def has_room(self) -> bool:
        return self.mail is None or len(self.mail) < self.group.mailbox_size

    def put(self, envelope: Envelope[M, R]) -> None:
        if self.mail is None:
            self.mail = deque()
            self.group.workers.schedule(self)
        self.mail.append(envelope)

    def run(self) -> Awaitable[None] | None:
        loop = self.group.loop
        if loop.stopping or not (self.mail or self.due):
            self._rest()
            return None
        return start_in_context(loop.context.copy(), self._handle_next())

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
            if self.current is not None and self.actor is not None:
                self.actor._on_overrun()
            elif self.mail is None:
                self.mail = deque()
                self.group.workers.schedule(self)

    def retire(self) -> None:
        self.actor = None
        self.clear_deadline()
        self._discard_if_unused()

    def take_back(self, message: M) -> None:
        if self.mail:
            self.mail = deque(each for each in self.mail if each.message is not message)
            self._admit_senders()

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

    async def _handle_next(self) -> None:
        if self.mail:
            envelope = self.mail.popleft()
            if self.senders:
                self._admit_senders()
        else:
            envelope, self.due = Envelope(_DEADLINE, None), False
        self.current, envelope.handler = envelope, self
        handled.set(envelope)
        try:
            actor = self.actor if self.actor is not None else self._replace_actor()
            result: Any = await (
                actor.on_deadline()
                if envelope.message is _DEADLINE
                else actor.receive(envelope.message)
            )
            if self.actor is None:  # It stopped of its own accord, so the next one starts clean.
                self.crashes = ()
            envelope.resolve(result)
        except BaseException as error:
            self.current = envelope.handler = None
            await self._recover(envelope, error)
        finally:
            self.current = envelope.handler = None
            self._rest()

    def _replace_actor(self) -> Actor[M, R]:
        self.actor = self.group.factory(self.key)
        self.actor._cell = self
        return self.actor

    def _rest(self) -> None:
        """After one message, go to the back of the queue, so that a busy actor starves nobody."""
        group = self.group
        if group.loop.stopping:
            self.due = False
            self.abandon_mail(group.supervisor.closed_error())
        if self.mail or self.due:
            group.workers.schedule(self)
        else:
            self.mail = self.senders = None
            if self.actor is None:
                self._discard_if_unused()
        group.workers.finished()

    def _discard_if_unused(self) -> None:
        if self.actor is None and self.mail is None and self.entry is None and not self.crashes:
            self.group.discard(self)

    async def _recover(self, envelope: Envelope[M, R], error: BaseException) -> None:
        group = self.group
        failure = group.loop.as_failure(error)
        envelope.reject(failure or group.supervisor.closed_error())
        if failure is not None:
            if envelope.answer is None or group.restart is not None:
                logger.error("%s %r failed", group.name, self.key, exc_info=failure)
            await self._supervise(failure)
        elif not isinstance(error, Exception):
            raise error
        elif not isinstance(error, RuntimeClosed):
            logger.error("%s %r failed while closing", group.name, self.key, exc_info=error)

    async def _supervise(self, failure: Exception) -> None:
        policy = self.group.restart
        if policy is None:
            return
        self.actor = None
        now = self.group.supervisor.now()
        window = timedelta(seconds=policy.within)
        self.crashes = (*(at for at in self.crashes if now - at < window), now)
        if len(self.crashes) <= policy.max_restarts:
            forgive = CallbackTimer(lambda: self._forgive_crashes(now))
            self.group.supervisor.deadlines.set(forgive, now + window)
            await anyio.sleep(policy.pause_after(len(self.crashes)))
            return
        self.failure = ActorFailed(
            f"{self.group.name} {self.key!r} passed its limit of {policy.max_restarts} restarts "
            f"and refuses mail for {policy.within:g} s. Its last error: {describe(failure)}"
        )
        self.failure.__cause__ = failure
        self.abandon_mail(self.failure)
        self.set_deadline(now + window)

    def _forgive_crashes(self, until: datetime) -> None:
        self.crashes = tuple(at for at in self.crashes if at > until)
        self._discard_if_unused()
