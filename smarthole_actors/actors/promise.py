from typing import Any, Generic, TypeVar

from smarthole_actors.actors.loops import Loop

T = TypeVar("T")


class Promise(Generic[T]):
    """A result that any number of tasks can wait for. The first one to settle it wins."""

    __slots__ = ("_loop", "_sleepers", "_value", "done", "error", "fulfilled")

    _value: T

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._sleepers: list[Any] | None = None
        self.done = self.fulfilled = False
        self.error: BaseException | None = None

    def resolve(self, value: T) -> None:
        if not self.done:
            self._value = value
            self.done = self.fulfilled = True
            if self._sleepers:
                self._loop.wake(self._sleepers)

    def reject(self, error: BaseException) -> None:
        if not self.done:
            self.error, self.done = error, True
            if self._sleepers:
                self._loop.wake(self._sleepers)

    async def wait(self) -> T:
        """Return the result or raise the error. Giving up harms neither the work nor others."""
        if not self.done:
            if self._sleepers is None:
                self._sleepers = []
            await self._loop.park(self._sleepers)
        if self.error is not None:
            raise self.error
        return self._value
