import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Generic, TypeVar

from smarthole_actors.actors.actor import Actor
from smarthole_actors.actors.cell import Cell, Sender
from smarthole_actors.actors.envelope import Envelope, being_handled, handled, refuse_cycle
from smarthole_actors.actors.promise import Promise
from smarthole_actors.actors.restart import RestartPolicy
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
        on_undelivered: Callable[[str, M, Exception], object] | None,
    ) -> None:
        self.supervisor = supervisor
        self.loop = supervisor.loop
        self.workers = supervisor.workers
        self.factory = factory
        self.name = name
        self.mailbox_size = mailbox_size
        self.restart = restart
        self._on_undelivered = on_undelivered
        self._cells: dict[str, Cell[M, R]] = {}

    def __len__(self) -> int:
        return len(self._cells)

    def __contains__(self, key: str) -> bool:
        return key in self._cells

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
        answer: Promise[R] = Promise(self.loop)
        if handled.get() is None and (cell := self._cell(key)).has_room():
            cell.put(Envelope(message, answer))
            return await answer.wait()
        self.refuse_deadlock(key)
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
        cell = self._cell(key)
        if cell.has_room():
            if on_accept is not None:
                on_accept()
            cell.put(Envelope(message, answer))
            return
        if not wait:
            raise self.full_error(key)
        sender = Sender(Envelope(message, answer), on_accept, Promise(self.loop))
        senders = cell.senders = cell.senders or deque()
        senders.append(sender)
        try:
            await self.wait_on(key, sender.accepted)
        finally:
            if not sender.accepted.done:
                senders.remove(sender)

    def last_waiting(self, key: str) -> Envelope[M, R] | None:
        mail = self._cells[key].mail if key in self._cells else None
        return mail[-1] if mail else None

    def is_idle(self, key: str) -> bool:
        cell = self._cells.get(key)
        return cell is None or cell.mail is None

    def has_room(self, key: str) -> bool:
        return key not in self._cells or self._cells[key].has_room()

    def full_error(self, key: str) -> MailboxFull:
        return MailboxFull(
            f"The mailbox of {key!r} holds its limit of {self.mailbox_size} messages. "
            "Try again later, or send with wait=True."
        )

    def post(self, key: str, message: M, answer: Promise[R] | None = None) -> None:
        """Queue a message whether or not there is room."""
        self._cell(key).put(Envelope(message, answer))

    def take_back(self, key: str, message: M) -> None:
        """Free the place of a told message that is still waiting."""
        if key in self._cells:
            self._cells[key].take_back(message)

    def nudge(self: "ActorGroup[None, R]", key: str = "") -> None:
        """Have an actor that keeps its own queue look at it once more."""
        if not self.loop.stopping and not (cell := self._cell(key)).mail:
            cell.put(Envelope(None, None))

    def actor(self, key: str) -> Actor[M, R] | None:
        return self._cells[key].actor if key in self._cells else None

    def adopt(self, key: str, actor: Actor[M, R]) -> None:
        """Install an actor that was made with its state, in place of the factory's."""
        self._cells[key] = Cell(self, key, actor)

    def refuse_deadlock(self, key: str) -> None:
        if (waiter := being_handled()) is not None and key in self._cells:
            refuse_cycle(waiter, self._cells[key])

    def handling_key(self) -> str | None:
        """The key of the actor in this group whose handler the caller is part of."""
        envelope = being_handled()
        cell = envelope.handler if envelope else None
        return cell.key if cell is not None and cell.group is self else None

    async def wait_on(self, key: str, promise: Promise[T]) -> T:
        """Wait for a promise that the actor at `key` will settle, unless that closes a cycle."""
        with self.waiting_for(key, promise):
            return await promise.wait()

    @contextmanager
    def waiting_for(self, key: str, promise: Promise[T]) -> Iterator[None]:
        """Count the caller as waiting for that promise, so that others can see a cycle."""
        waiter = being_handled()
        if waiter is None or promise.done or key not in self._cells:
            yield
            return
        wait = (self._cells[key], promise)
        refuse_cycle(waiter, self._cells[key])
        waiter.waits += (wait,)
        try:
            yield
        finally:
            waiter.waits = tuple(other for other in waiter.waits if other is not wait)

    def discard(self, cell: Cell[M, R]) -> None:
        if self._cells.get(cell.key) is cell:
            del self._cells[cell.key]

    def report_undelivered(self, key: str, message: M, error: Exception) -> None:
        if self._on_undelivered is None:
            if isinstance(error, ActorFailed):
                logger.error("A message was not delivered: %s", error)
            return
        try:
            self._on_undelivered(key, message, error)
        except Exception:
            logger.exception("on_undelivered failed for %s %r", self.name, key)

    def _cell(self, key: str) -> Cell[M, R]:
        if self.loop.stopping:
            raise self.supervisor.closed_error()
        cell = self._cells.get(key)
        if cell is None:
            cell = self._cells[key] = Cell(self, key, self.factory(key))
        elif cell.failure is not None:
            raise ActorFailed(*cell.failure.args) from cell.failure.__cause__
        return cell
