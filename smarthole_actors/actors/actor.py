"""What a user of the kernel writes: an actor, and the policy by which it is restarted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Generic, TypeVar

from smarthole_actors.backoff import Backoff
from smarthole_actors.errors import InvalidInput, InvalidSettings

if TYPE_CHECKING:
    from smarthole_actors.actors.mailbox import Mailbox

M = TypeVar("M")
R = TypeVar("R")


class Actor(ABC, Generic[M, R]):
    """Handles messages of type `M` one at a time, each in a new task, and answers with `R`.

    The methods below work once the factory has returned, so not yet in `__init__`.
    """

    __slots__ = ("_mailbox",)

    _mailbox: "Mailbox[M, R]"

    @abstractmethod
    async def receive(self, message: M, /) -> R:
        """Handle one message. The result, or the exception, goes to whoever asked."""

    async def on_deadline(self) -> None:
        """Called once the deadline has passed and no mail is left."""

    def set_deadline(self, when: datetime | timedelta | float) -> None:
        """Set this actor's one deadline: an aware time, or a wait from now in seconds."""
        if not isinstance(when, datetime):
            wait = when if isinstance(when, timedelta) else timedelta(seconds=when)
            when = self._mailbox.group.supervisor.now() + wait
        elif when.tzinfo is None:
            raise InvalidInput("A deadline needs a time zone: use supervisor.now() to build one.")
        self._mailbox.set_deadline(when)

    def clear_deadline(self) -> None:
        """Drop the deadline, if one is set."""
        self._mailbox.clear_deadline()

    def take_mail(
        self, wanted: Callable[[M], bool] = lambda _: True, *, limit: int | None = None
    ) -> list[M]:
        """Take waiting messages from the front while they are `wanted`, to handle them as a batch.

        It takes at most `limit`. Their askers get the outcome of the running `receive`.
        """
        return self._mailbox.take_mail(wanted, limit)

    def stop(self) -> None:
        """Let this actor go when the running handler returns. Further mail gets a new one."""
        self._mailbox.retire()


@dataclass(frozen=True, slots=True)
class RestartPolicy:
    """An actor may restart `max_restarts` times `within` so many seconds.

    The pause before a restart starts at `backoff` seconds and doubles up to `max_backoff`.
    """

    max_restarts: int = 5
    within: float = 60.0
    backoff: float = 0.1
    max_backoff: float = 10.0

    def __post_init__(self) -> None:
        for name in ("max_restarts", "within", "backoff", "max_backoff"):
            if not 0 <= getattr(self, name) <= 1e9:
                raise InvalidSettings(f"RestartPolicy.{name} must lie between 0 and 1e9.")

    def pause_after(self, crashes: int) -> float:
        return Backoff(self.backoff, self.max_backoff, jitter=0).pause_after(crashes)
