"""A message on its way, and who is waiting for whom while it is handled."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from smarthole_actors.actors.promise import Promise
from smarthole_actors.errors import WouldDeadlock

if TYPE_CHECKING:
    from smarthole_actors.actors.cell import Cell

M = TypeVar("M")
R = TypeVar("R")


class Envelope(Generic[M, R]):
    __slots__ = ("answer", "handler", "message", "taken", "waits")

    def __init__(self, message: M, answer: Promise[R] | None) -> None:
        self.message = message
        self.answer = answer
        self.handler: Cell[M, R] | None = None
        self.taken: tuple[Envelope[M, R], ...] = ()
        self.waits: tuple[tuple[Cell[Any, Any], Promise[Any]], ...] = ()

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


# A context variable, so that tasks which a handler starts count as that handler.
handled: ContextVar[Envelope[Any, Any] | None] = ContextVar("handled", default=None)


def being_handled() -> Envelope[Any, Any] | None:
    """The message whose handler the caller is part of, if that handler is still running."""
    envelope = handled.get()
    return envelope if envelope is not None and envelope.handler is not None else None


def refuse_cycle(waiter: Envelope[Any, Any], target: "Cell[Any, Any]") -> None:
    """Raise if `target` cannot get on until `waiter` has been handled."""
    seen = set()
    blockers = [target]
    while blockers:
        cell = blockers.pop()
        if cell is waiter.handler:
            raise WouldDeadlock(
                f"The handler for {cell.key!r} would wait for itself"
                + ("" if cell is target else f", through {target.key!r}")
                + ". Make this call from outside it, or send with tell and wait=False."
            )
        if cell.current is not None and cell not in seen:
            seen.add(cell)
            blockers += [other for other, promise in cell.current.waits if not promise.done]
