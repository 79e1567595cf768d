"""What waits in the journal's queue. The store's thread applies a call, and the loop settles it.

Turns have classes of their own: a closure would be four more objects for each turn under way, and
the garbage collector's work grows with those.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from smarthole_actors.actors.context import Pause
from smarthole_actors.actors.loops import Loop
from smarthole_actors.actors.promise import Promise
from smarthole_actors.actors.workers import Workers
from smarthole_actors.journal.store import Progress, Store
from smarthole_actors.records import Message

T = TypeVar("T")


class Call(Protocol):
    failure: Exception | None

    @property
    def writes(self) -> bool: ...

    def apply(self, store: Store) -> None: ...

    def settle(self) -> None: ...


class PromisedCall(Promise[T]):
    __slots__ = ("_result", "failure")

    _result: T

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.failure: Exception | None = None

    def settle(self) -> None:
        if self.failure is None:
            self.resolve(self._result)
        else:
            self.reject(self.failure)


class FunctionCall(PromisedCall[T]):
    __slots__ = ("_function", "writes")

    def __init__(self, loop: Loop, function: Callable[[Store], T], writes: bool) -> None:
        super().__init__(loop)
        self._function, self.writes = function, writes

    def apply(self, store: Store) -> None:
        self._result = self._function(store)


class Acceptance(PromisedCall[None]):
    __slots__ = ("_key", "_message")

    writes = True

    def __init__(self, loop: Loop, key: str, message: Message) -> None:
        super().__init__(loop)
        self._key, self._message = key, message

    def apply(self, store: Store) -> None:
        store.accept(self._key, self._message)
        self._result = None


class Advance(Pause):
    """Steps that may share a commit with the earlier write `after`, and go if that fails."""

    __slots__ = ("_after", "_steps", "failure")

    writes = True
    settle = Pause.end

    def __init__(
        self, workers: Workers, steps: Sequence[Progress], after: PromisedCall[None] | None
    ) -> None:
        super().__init__(workers)
        self._steps = steps
        self._after = after
        self.failure: Exception | None = None

    def is_wanted(self) -> bool:
        return self._after is None or self._after.failure is None

    def apply(self, store: Store) -> None:
        if self.is_wanted():
            for step in self._steps:
                store.advance(step)
