from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Generic, TypeVar

from smarthole_actors.errors import InvalidInput

if TYPE_CHECKING:
    from smarthole_actors.actors.cell import Cell

M = TypeVar("M")
R = TypeVar("R")


class Actor(ABC, Generic[M, R]):
    """Handles messages of type `M` one at a time, and answers with `R`.

    The methods below work once the factory has returned, so not yet in `__init__`.
    """

    __slots__ = ("_cell",)

    _cell: "Cell[M, R]"

    @abstractmethod
    async def receive(self, message: M, /) -> R:
        """Handle one message. The result, or the exception, goes to whoever asked."""

    async def on_deadline(self) -> None:
        """Called once the deadline has passed and no mail is left."""

    def _on_overrun(self) -> None:
        """Called the moment the deadline passes during a handler. It must not block or raise."""

    def set_deadline(self, when: datetime | timedelta | float) -> None:
        """Set this actor's one deadline: an aware time, or a wait from now in seconds."""
        if not isinstance(when, datetime):
            wait = when if isinstance(when, timedelta) else timedelta(seconds=when)
            when = self._cell.group.supervisor.now() + wait
        elif when.tzinfo is None:
            raise InvalidInput("A deadline needs a time zone: use supervisor.now() to build one.")
        self._cell.set_deadline(when)

    def clear_deadline(self) -> None:
        self._cell.clear_deadline()

    def take_mail(self, wanted: Callable[[M], bool] = lambda _: True) -> list[M]:
        """Take waiting messages from the front while they are `wanted`, to handle them as a batch.

        Their askers get the outcome of the running `receive`.
        """
        return self._cell.take_mail(wanted)

    def stop(self) -> None:
        """Let this actor go when the running handler returns. Further mail gets a new one."""
        self._cell.retire()
