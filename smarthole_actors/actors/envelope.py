"""A message on its way, and the waits between handlers by which deadlocks are found."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from smarthole_actors.actors.loops import Promise
from smarthole_actors.errors import WouldDeadlock

if TYPE_CHECKING:
    from smarthole_actors.actors.mailbox import Mailbox

M = TypeVar("M")
R = TypeVar("R")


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
handled: ContextVar[Envelope[Any, Any] | None] = ContextVar("handled", default=None)


def being_handled() -> Envelope[Any, Any] | None:
    """The message whose handler the caller is part of, if that handler is still running."""
    envelope = handled.get()
    return envelope if envelope is not None and envelope.handler is not None else None


class Sender(NamedTuple):
    """Someone waiting for room in a mailbox."""

    envelope: Envelope[Any, Any]
    on_accept: Callable[[], None] | None
    accepted: Promise[None]
