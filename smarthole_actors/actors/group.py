"""Actors of one kind, one per key, and the ways to send them mail."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from smarthole_actors.actors.actor import Actor, RestartPolicy
from smarthole_actors.actors.envelope import Envelope, Sender, being_handled
from smarthole_actors.actors.loops import Promise
from smarthole_actors.actors.mailbox import Mailbox
from smarthole_actors.errors import ActorFailed, MailboxFull

if TYPE_CHECKING:
    from smarthole_actors.actors.supervisor import Supervisor

M = TypeVar("M")
R = TypeVar("R")
T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.actors")


class ActorGroup(Generic[M, R]):
    """Actors of one kind, one per key. A key's actor is made when its first message comes.

    `ask`, `tell`, `len` and `in` are public. The rest is what this library builds on.
    """

    def __init__(
        self,
        supervisor: "Supervisor",
        factory: Callable[[str], Actor[M, R]],
        name: str,
        mailbox_size: int,
        restart: RestartPolicy | None,
        expected_errors: tuple[type[Exception], ...],
        on_undelivered: Callable[[str, M, Exception], object] | None,
    ) -> None:
        self.supervisor = supervisor
        self.loop = supervisor.loop
        self.factory = factory
        self.name = name
        self.mailbox_size = mailbox_size
        self.restart = restart
        self.expected_errors = expected_errors
        self.busy: dict[str, Mailbox[M, R]] = {}
        self._on_undelivered = on_undelivered
        self._mailboxes: dict[str, Mailbox[M, R]] = {}

    def __len__(self) -> int:
        return len(self._mailboxes)

    def __contains__(self, key: str) -> bool:
        return key in self._mailboxes

    async def ask(self, key: str, message: M, *, wait: bool = True) -> R:
        """Send a message and return the actor's answer, or raise what its handler raised.

        A caller that is cancelled after the message entered the mailbox does not take it back.

        Raises:
            MailboxFull: if there is no room and `wait` is false.
            WouldDeadlock: if the caller is a handler that this actor is waiting for.
            ActorFailed: if the actor is past its restart limit.
            RuntimeClosed: if the supervisor closes first.
        """
        await self.loop.raise_if_cancelled()
        self.refuse_deadlock(key)
        answer: Promise[R] = Promise(self.loop)
        await self.send(key, message, answer, wait=wait)
        return await self.wait_on(key, answer)

    async def tell(self, key: str, message: M, *, wait: bool = True) -> None:
        """Return once the message is in the mailbox. Raises as `ask` does when it has to wait."""
        await self.loop.raise_if_cancelled()
        await self.send(key, message, wait=wait)
        await self.loop.yield_now()

    async def send(
        self,
        key: str,
        message: M,
        answer: Promise[R] | None = None,
        *,
        wait: bool = True,
        on_accept: Callable[[], None] | None = None,
    ) -> None:
        """Queue a message. `on_accept` runs the instant it gets its place, and may refuse it."""
        mailbox = self._mailbox(key)
        if mailbox.has_room():
            if on_accept is not None:
                on_accept()
            mailbox.put(Envelope(message, answer))
            return
        if not wait:
            raise self.full_error(key)
        sender = Sender(Envelope(message, answer), on_accept, Promise(self.loop))
        senders = mailbox.senders = mailbox.senders or deque()
        senders.append(sender)
        try:
            await self.wait_on(key, sender.accepted)
        finally:
            if not sender.accepted.done:
                senders.remove(sender)

    def post(self, key: str, message: M, answer: Promise[R] | None = None) -> None:
        """Queue a message whether or not there is room."""
        self._mailbox(key).put(Envelope(message, answer))

    def wait_on(self, key: str, promise: Promise[T]) -> Awaitable[T]:
        """Wait for a promise that the actor at `key` will settle, unless that closes a cycle."""
        waiter = being_handled()
        if waiter is None or promise.done or key not in self._mailboxes:
            return promise.wait()
        return self._wait_in_handler(waiter, key, promise)

    async def _wait_in_handler(
        self, waiter: Envelope[Any, Any], key: str, promise: Promise[T]
    ) -> T:
        wait = (self._mailboxes[key], promise)
        waiter.refuse_cycle(self._mailboxes[key])
        waiter.waits += (wait,)
        try:
            return await promise.wait()
        finally:
            waiter.waits = tuple(other for other in waiter.waits if other is not wait)

    def refuse_deadlock(self, key: str) -> None:
        if (waiter := being_handled()) is not None and key in self._mailboxes:
            waiter.refuse_cycle(self._mailboxes[key])

    def handling_key(self) -> str | None:
        """The key of the actor in this group whose handler the caller is part of."""
        envelope = being_handled()
        mailbox = envelope.handler if envelope else None
        return mailbox.key if mailbox is not None and mailbox.group is self else None

    def messages(self, key: str) -> Iterator[M]:
        """The key's messages that are being handled or wait their turn, oldest first."""
        return self.busy[key].messages() if key in self.busy else iter(())

    def all_messages(self) -> Iterator[M]:
        """Those of every key, and those whose senders are waiting for room."""
        for mailbox in self.busy.values():
            yield from mailbox.messages()
            yield from (sender.envelope.message for sender in mailbox.senders or ())

    def waiting(self, key: str) -> deque[Envelope[M, R]]:
        return (self.busy[key].mail if key in self.busy else None) or deque()

    def has_room(self, key: str) -> bool:
        return key not in self.busy or self.busy[key].has_room()

    def full_error(self, key: str) -> MailboxFull:
        return MailboxFull(
            f"The mailbox of {key!r} holds its limit of {self.mailbox_size} messages. "
            "Try again later, or send with wait=True."
        )

    def actor(self, key: str) -> Actor[M, R] | None:
        return self._mailboxes[key].actor if key in self._mailboxes else None

    def ensure_actor(self, key: str) -> Actor[M, R]:
        """The key's actor, which is made now if there is none."""
        mailbox = self._mailbox(key)
        return mailbox.actor or mailbox.replace_actor()

    def discard(self, mailbox: Mailbox[M, R]) -> None:
        if self._mailboxes.get(mailbox.key) is mailbox:
            del self._mailboxes[mailbox.key]

    def report_undelivered(self, key: str, message: M, error: Exception) -> None:
        if self._on_undelivered is None:
            if isinstance(error, ActorFailed):
                logger.error("A message was not delivered: %s", error)
            return
        try:
            self._on_undelivered(key, message, error)
        except Exception:
            logger.exception("on_undelivered failed for %s %r", self.name, key)

    def _mailbox(self, key: str) -> Mailbox[M, R]:
        if self.loop.stopping:
            raise self.supervisor.closed_error()
        mailbox = self._mailboxes.get(key)
        if mailbox is None:
            mailbox = self._mailboxes[key] = Mailbox(self, key, self.factory(key))
        elif mailbox.failure is not None:
            raise ActorFailed(*mailbox.failure.args) from mailbox.failure.__cause__
        return mailbox
