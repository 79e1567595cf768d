"""What a user of the kernel writes: an actor, and the policy by which it is restarted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Generic, TypeVar

from smarthole_actors.actors.deadlines import as_wait
from smarthole_actors.backoff import Backoff
from smarthole_actors.errors import InvalidInput, InvalidSettings

if TYPE_CHECKING:
    from smarthole_actors.actors.mailbox import Mailbox

M = TypeVar("M")
R = TypeVar("R")


class Actor(ABC, Generic[M, R]):
    """Handles messages of type `M` one at a time, each in a new task, and answers with `R`.

    The methods below work once the factory has returned, so not yet in `__init__`. An actor that
    has stopped sets no deadline or timer, since that would bring a new one to life.
    """

    __slots__ = ("_mailbox",)

    _mailbox: "Mailbox[M, R]"

    @abstractmethod
    async def receive(self, message: M, /) -> R:
        """Handle one message. The result, or the exception, goes to whoever asked."""

    async def on_start(self) -> None:
        """Called before the first message. If it raises, the mail waits for the restart."""

    async def on_stop(self) -> None:
        """Called once as a started actor goes: after `stop` or a crash, or on closing."""

    async def on_timer(self, name: str) -> None:
        """Called between two messages when the timer of this name is due."""

    async def on_deadline(self) -> None:
        """Called once the deadline has passed and no mail is left."""

    def set_deadline(self, when: datetime | timedelta | float) -> None:
        """Set this actor's one deadline: an aware time, or a wait from now in seconds."""
        if (mailbox := self._own_mailbox()).actor is self:
            mailbox.set_deadline(mailbox.time_of(when))

    def clear_deadline(self) -> None:
        """Drop the deadline, if one is set."""
        self._own_mailbox().clear_deadline()

    def set_timer(
        self,
        name: str,
        when: datetime | timedelta | float,
        *,
        every: timedelta | float | None = None,
    ) -> None:
        """Have `on_timer(name)` called at `when`, and after that `every` so many seconds.

        It replaces the timer that had this name, even if that one was already due.
        """
        period = None if every is None else as_wait(every)
        if period is not None and period <= timedelta(0):
            raise InvalidInput(f"The timer {name!r} needs every= above zero, not {every}.")
        if (mailbox := self._own_mailbox()).actor is self:
            mailbox.own_hooks().set_timer(name, mailbox.time_of(when), period)

    def clear_timer(self, name: str) -> None:
        """Drop this timer, if it is set. It does not fire, even if it was already due."""
        if (hooks := self._own_mailbox().hooks) is not None:
            hooks.clear_timer(name)

    def has_timer(self, name: str) -> bool:
        """Whether this timer is set, or its `on_timer` is running."""
        return (hooks := self._own_mailbox().hooks) is not None and name in hooks.timers

    def take_mail(
        self, wanted: Callable[[M], bool] = lambda _: True, *, limit: int | None = None
    ) -> list[M]:
        """Take waiting messages from the front while they are `wanted`, to handle them as a batch.

        It takes at most `limit`. Their askers get the outcome of the running `receive`.
        """
        return self._own_mailbox().take_mail(wanted, limit)

    def stop(self) -> None:
        """Let this actor go when the running handler returns. Further mail gets a new one."""
        self._own_mailbox().retire()

    def _own_mailbox(self) -> "Mailbox[M, R]":
        try:
            return self._mailbox
        except AttributeError:
            raise InvalidInput(
                f"This {type(self).__name__} is not in a group yet. Make the call in on_start, "
                "not in __init__."
            ) from None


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
