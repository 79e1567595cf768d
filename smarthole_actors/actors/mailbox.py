"""The kernel's side of one actor: its waiting mail, its deadline and its restarts."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import anyio

from smarthole_actors.actors.actor import Actor
from smarthole_actors.actors.deadlines import Timer
from smarthole_actors.actors.loops import Promise
from smarthole_actors.errors import ActorFailed, RuntimeClosed, WouldDeadlock, describe

if TYPE_CHECKING:
    from smarthole_actors.actors.group import ActorGroup

M = TypeVar("M")
R = TypeVar("R")

logger = logging.getLogger("smarthole_actors.actors")

_DEADLINE: Any = object()


class Envelope(Generic[M, R]):
    """A message on its way.

    Attributes:
        answer: What its asker waits for. `None` if it was told.
        handler: The mailbox whose actor is handling it right now.
        taken: The envelopes that its handler took with `take_mail`.
        waits: The actors that its handler is waiting for, to find deadlocks by.
    """

    __slots__ = ("answer", "handler", "message", "taken", "waits")

    def __init__(self, message: M, answer: Promise[R] | None) -> None:
        self.message = message
        self.answer = answer
        self.handler: Mailbox[M, R] | None = None
        self.taken: tuple[Envelope[M, R], ...] = ()
        self.waits: tuple[tuple[Mailbox[Any, Any], Promise[Any]], ...] = ()

    def resolve(self, result: R) -> None:
        if self.answer is not None:
            self.answer.resolve(result)
        for other in self.taken:
            other.resolve(result)

    def reject(self, error: BaseException) -> None:
        if self.answer is not None:
            self.answer.reject(error)
        for other in self.taken:
            other.reject(error)

    def refuse_cycle(self, target: "Mailbox[Any, Any]") -> None:
        """Raise if `target` cannot get on until this message has been handled."""
        seen = set()
        blockers = [target]
        while blockers:
            mailbox = blockers.pop()
            if mailbox is self.handler:
                raise WouldDeadlock(
                    f"The handler for {mailbox.key!r} would wait for itself"
                    + ("" if mailbox is target else f", through {target.key!r}")
                    + ". Make this call from outside it, or send with tell and wait=False."
                )
            if mailbox.current is not None and mailbox not in seen:
                seen.add(mailbox)
                blockers += [other for other, wait in mailbox.current.waits if not wait.done]


# A context variable, so that the tasks which a handler starts count as that handler.
_handled: ContextVar[Envelope[Any, Any] | None] = ContextVar("handled", default=None)


def being_handled() -> Envelope[Any, Any] | None:
    """The message whose handler the caller is part of, if that handler is still running."""
    envelope = _handled.get()
    return envelope if envelope is not None and envelope.handler is not None else None


class Sender(NamedTuple):
    """Someone waiting for room in a mailbox."""

    envelope: Envelope[Any, Any]
    on_accept: Callable[[], None] | None
    accepted: Promise[None]


class Mailbox(Timer, Generic[M, R]):
    """Starts a task for each message, one after the other. It outlives an actor that crashes."""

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
        actor._mailbox = self
        # The queue exists exactly as long as there is work: an empty deque weighs 600 bytes.
        self.mail: deque[Envelope[M, R]] | None = None
        self.senders: deque[Sender] | None = None
        self.current: Envelope[M, R] | None = None
        self.due = False
        self.crashes: tuple[datetime, ...] = ()
        self.failure: ActorFailed | None = None

    def has_room(self) -> bool:
        return self.mail is None or len(self.mail) < self.group.mailbox_size

    def put(self, envelope: Envelope[M, R]) -> None:
        (self._wake() if self.mail is None else self.mail).append(envelope)

    def messages(self) -> Iterator[M]:
        """Those being handled, and then those that wait their turn, oldest first."""
        if self.current is not None:
            if self.current.message is not _DEADLINE:
                yield self.current.message
            yield from (envelope.message for envelope in self.current.taken)
        yield from (envelope.message for envelope in self.mail or ())

    def take_mail(self, wanted: Callable[[M], bool], limit: int | None) -> list[M]:
        if self.current is None:
            raise RuntimeError("take_mail works only inside a handler")
        taken: list[Envelope[M, R]] = []
        while self.mail and len(taken) != limit and wanted(self.mail[0].message):
            taken.append(self.mail.popleft())
        self.current.taken += tuple(taken)
        self._admit_senders()
        return [envelope.message for envelope in taken]

    def take_back(self, message: M) -> None:
        """Free the place of a told message that is still waiting."""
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
            if self.mail is None:
                self._wake()

    def retire(self) -> None:
        self.actor = None
        self.clear_deadline()
        self._discard_if_unused()

    def _wake(self) -> deque[Envelope[M, R]]:
        self.mail = deque()
        self.group.busy[self.key] = self
        self.group.supervisor.unsettled += 1
        self.group.loop.spawn(self._handle_next)
        return self.mail

    async def _handle_next(self) -> None:
        if self.group.loop.stopping or not (self.mail or self.due):
            return self._go_on()
        if self.mail:
            envelope = self.mail.popleft()
            if self.senders:
                self._admit_senders()
        else:
            envelope, self.due = Envelope(_DEADLINE, None), False
        self.current, envelope.handler = envelope, self
        _handled.set(envelope)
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
            self._go_on()

    def _go_on(self) -> None:
        """The next message gets a new task, which queues behind those of the other actors."""
        group = self.group
        if group.loop.stopping:
            self.due = False
            self._abandon_mail(group.supervisor.closed_error())
        if self.mail or self.due:
            group.loop.spawn(self._handle_next)
            return
        self.mail = self.senders = None
        del group.busy[self.key]
        if self.actor is None:
            self._discard_if_unused()
        group.supervisor.work_finished()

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

    def _abandon_mail(self, error: Exception) -> None:
        """Answer everything that waits here with `error`."""
        while self.senders:
            self.senders.popleft().accepted.reject(error)
        while self.mail:
            envelope = self.mail.popleft()
            if envelope.answer is None:
                self.group.report_undelivered(self.key, envelope.message, error)
            envelope.reject(error)

    def _replace_actor(self) -> Actor[M, R]:
        self.actor = self.group.factory(self.key)
        self.actor._mailbox = self
        return self.actor

    def _discard_if_unused(self) -> None:
        if self.actor is None and self.mail is None and self.entry is None and not self.crashes:
            self.group.discard(self)

    async def _recover(self, envelope: Envelope[M, R], error: BaseException) -> None:
        group = self.group
        failure = group.loop.as_failure(error)
        if failure is None:
            envelope.reject(group.supervisor.closed_error())
            if not isinstance(error, Exception):
                raise error
            if not isinstance(error, RuntimeClosed):
                logger.error("%s %r failed while closing", group.name, self.key, exc_info=error)
            return
        if not isinstance(failure, Exception):  # An asker must not be made to exit.
            failure = RuntimeError(f"the handler raised {describe(error)}")
            failure.__cause__ = error
        envelope.reject(failure)
        if envelope.answer is None or group.restart is not None:
            logger.error("%s %r failed", group.name, self.key, exc_info=failure)
        await self._supervise(failure)

    async def _supervise(self, failure: Exception) -> None:
        policy, supervisor = self.group.restart, self.group.supervisor
        if policy is None:
            return
        self.actor = None
        now = supervisor.now()
        window = timedelta(seconds=policy.within)
        self.crashes = (*(at for at in self.crashes if now - at < window), now)
        if len(self.crashes) <= policy.max_restarts:
            supervisor.deadlines.call_at(now + window, lambda: self._forgive_crashes(now))
            await anyio.sleep(policy.pause_after(len(self.crashes)))
            return
        self.failure = ActorFailed(
            f"{self.group.name} {self.key!r} passed its limit of {policy.max_restarts} restarts "
            f"and refuses mail for {policy.within:g} s. Its last error: {describe(failure)}"
        )
        self.failure.__cause__ = failure
        self._abandon_mail(self.failure)
        self.set_deadline(now + window)

    def _forgive_crashes(self, until: datetime) -> None:
        self.crashes = tuple(at for at in self.crashes if at > until)
        self._discard_if_unused()
