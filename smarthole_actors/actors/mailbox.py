"""The kernel's side of one actor: its waiting mail, its deadline and its restarts."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import anyio

from smarthole_actors.actors.actor import Actor
from smarthole_actors.actors.deadlines import Timer, as_wait
from smarthole_actors.actors.envelope import Envelope, Sender, handled
from smarthole_actors.actors.hooks import Hooks, Signal
from smarthole_actors.actors.loops import Promise
from smarthole_actors.errors import (
    ActorFailed,
    InvalidInput,
    RuntimeClosed,
    describe,
)

if TYPE_CHECKING:
    from smarthole_actors.actors.group import ActorGroup

M = TypeVar("M")
R = TypeVar("R")

logger = logging.getLogger("smarthole_actors.actors")

_STOP: Any = Signal(lambda actor: actor.on_stop())


class Mailbox(Timer, Generic[M, R]):
    """Starts a task for each message, one after the other. It outlives an actor that crashes."""

    __slots__ = (
        "actor",
        "crashes",
        "current",
        "due",
        "failure",
        "group",
        "hooks",
        "key",
        "mail",
        "senders",
    )

    def __init__(self, group: "ActorGroup[M, R]", key: str, actor: Actor[M, R]) -> None:
        super().__init__()
        self.group = group
        self.key = key
        self.actor: Actor[M, R] | None = None
        self.hooks: Hooks | None = None
        self._install(actor)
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
        (self._begin_work() if self.mail is None else self.mail).append(envelope)

    def messages(self) -> Iterator[M]:
        """Those being handled, and then those that wait their turn, oldest first."""
        if self.current is not None:
            if not isinstance(self.current.message, Signal):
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

    def own_hooks(self) -> Hooks:
        if self.hooks is None:
            self.hooks = Hooks(self)
        return self.hooks

    def time_of(self, when: datetime | timedelta | float) -> datetime:
        if not isinstance(when, datetime):
            return self.group.supervisor.now() + as_wait(when)
        if when.tzinfo is None:
            raise InvalidInput("A deadline needs a time zone: use supervisor.now() to build one.")
        return when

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
            self.wake()

    def wake(self) -> None:
        if self.mail is None and not self.group.loop.stopping:
            self._begin_work()

    def retire(self) -> None:
        self.actor = None
        self.clear_deadline()
        if self.hooks is not None:
            self.hooks.clear_timers()
            self.wake()
        self._discard_if_unused()

    def begin_stop(self) -> Promise[None] | None:
        """Start the `on_stop` that is owed, if one is. The promise is kept when it has ended."""
        if self.hooks is None or (actor := self.hooks.started) is None:
            return None
        self.hooks.started = None
        supervisor, envelope = self.group.supervisor, Envelope[M, R](_STOP, None)
        supervisor.to_stop.pop(self, None)

        async def stop() -> None:
            self.current, envelope.handler = envelope, self
            handled.set(envelope)
            try:
                await _STOP.call(actor)
            finally:
                self.current = envelope.handler = None

        return supervisor.run_cleanup(stop, f"on_stop of {self.group.name} {self.key!r}")

    def _begin_work(self) -> deque[Envelope[M, R]]:
        self.mail = deque()
        self.group.busy[self.key] = self
        self.group.supervisor.unsettled += 1
        self.group.loop.spawn(self._handle_next)
        return self.mail

    async def _handle_next(self) -> None:
        hooks = self.hooks
        if self.group.loop.stopping or not (self.mail or self.due or (hooks and hooks.has_work())):
            return self._go_on()
        envelope: Envelope[Any, R]
        if hooks and hooks.must_stop():
            return await self._stop_and_go_on()
        if hooks and (signal := hooks.next_timer()):
            envelope = Envelope(signal, None)
        elif self.mail:
            envelope = self.mail.popleft()
            if self.senders:
                self._admit_senders()
        else:
            signal = Signal(lambda actor: actor.on_deadline(), postpone=self.fire)
            envelope, self.due = Envelope(signal, None), False
        self.current, envelope.handler = envelope, self
        handled.set(envelope)
        try:
            actor = self.actor if self.actor is not None else self.replace_actor()
            if self.hooks and self.hooks.unstarted:
                await self._start(actor, self.hooks)
            message = envelope.message
            result: Any = await (
                message.call(actor) if type(message) is Signal else actor.receive(message)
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

    async def _start(self, actor: Actor[M, R], hooks: Hooks) -> None:
        await actor.on_start()
        hooks.unstarted = False
        if type(actor).on_stop is not Actor.on_stop:
            hooks.started = actor

    async def _stop_and_go_on(self) -> None:
        try:
            if self.actor is not None:  # The supervisor is closing.
                self.retire()
            await self._stop()
        finally:
            self._go_on()

    async def _stop(self) -> None:
        if (stopped := self.begin_stop()) is not None:
            await stopped.wait()

    def _go_on(self) -> None:
        """The next message gets a new task, which queues behind those of the other actors."""
        group = self.group
        if group.loop.stopping:
            self.due = False
            self._abandon_mail(group.supervisor.closed_error())
            self.begin_stop()
        elif self.mail or self.due or (self.hooks and self.hooks.has_work()):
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
            self._report_if_told(envelope, error)
            envelope.reject(error)

    def _report_if_told(self, envelope: Envelope[M, R], error: Exception) -> None:
        if envelope.answer is None and not isinstance(envelope.message, Signal):
            self.group.report_undelivered(self.key, envelope.message, error)

    def replace_actor(self) -> Actor[M, R]:
        return self._install(self.group.factory(self.key))

    def _install(self, actor: Actor[M, R]) -> Actor[M, R]:
        self.actor, actor._mailbox, kind = actor, self, type(actor)
        if kind.on_stop is not Actor.on_stop:
            self.group.supervisor.to_stop[self] = None
            self.group.supervisor.drains = True
        elif kind.on_start is Actor.on_start:
            return actor
        self.own_hooks().unstarted = True
        return actor

    def _discard_if_unused(self) -> None:
        quiet = self.actor is None and self.mail is None and self.entry is None
        if quiet and not self.crashes and not (self.hooks and self.hooks.timers):
            self.group.discard(self)

    async def _recover(self, envelope: Envelope[M, R], error: BaseException) -> None:
        group = self.group
        failure = group.loop.as_failure(error)
        expected = isinstance(failure, group.expected_errors)
        restarts = group.restart is not None and not expected
        if self.hooks and self.hooks.unstarted:
            self.actor, self.hooks.unstarted = None, False
            group.supervisor.to_stop.pop(self, None)
            if failure is None or restarts:
                self._put_back(envelope)
                envelope = Envelope(envelope.message, None)
            else:
                self.hooks.clear_timers()
                if isinstance(failure, Exception):
                    self._report_if_told(envelope, failure)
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
        if envelope.answer is None or restarts:
            logger.error("%s %r failed", group.name, self.key, exc_info=failure)
        if not expected:
            await self._supervise(failure)

    def _put_back(self, envelope: Envelope[M, R]) -> None:
        """It never reached `receive`, so it is not to blame."""
        if isinstance(envelope.message, Signal):
            envelope.message.postpone()
        elif self.mail is not None:
            self.mail.extendleft(reversed((envelope, *envelope.taken)))
            envelope.taken = ()

    async def _supervise(self, failure: Exception) -> None:
        policy, supervisor = self.group.restart, self.group.supervisor
        if policy is None:
            return
        self.actor = None
        await self._stop()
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
        if self.hooks is not None:
            self.hooks.clear_timers()
        self.set_deadline(now + window)

    def _forgive_crashes(self, until: datetime) -> None:
        self.crashes = tuple(at for at in self.crashes if at > until)
        self._discard_if_unused()
