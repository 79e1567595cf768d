"""What a mailbox keeps only for an actor that has `on_start`, `on_stop` or named timers."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from smarthole_actors.actors.actor import Actor
from smarthole_actors.actors.deadlines import Timer

if TYPE_CHECKING:
    from smarthole_actors.actors.mailbox import Mailbox


@dataclass(frozen=True, slots=True)
class Signal:
    """A message from the kernel. It calls another of the actor's methods than `receive`.

    Attributes:
        postpone: Makes it due again, because the actor could not be started for it.
    """

    call: Callable[[Actor[Any, Any]], Awaitable[None]]
    postpone: Callable[[], None] = lambda: None


class NamedTimer(Timer):
    __slots__ = ("every", "hooks", "name")

    def __init__(self, hooks: "Hooks", name: str, every: timedelta | None) -> None:
        super().__init__()
        self.hooks, self.name, self.every = hooks, name, every

    def fire(self) -> None:
        if self.hooks.timers.get(self.name) is self:
            self.hooks.due_timers += (self,)
            self.hooks.mailbox.wake()


class Hooks:
    """It outlives an actor that crashes, as its mailbox does.

    Attributes:
        unstarted: Whether the mailbox's actor has yet to get through `on_start`.
        started: The actor that is owed a call of `on_stop`.
    """

    __slots__ = ("_timer_ran_last", "due_timers", "mailbox", "started", "timers", "unstarted")

    def __init__(self, mailbox: "Mailbox[Any, Any]") -> None:
        self.mailbox = mailbox
        self.unstarted = False
        self.started: Actor[Any, Any] | None = None
        self.timers: dict[str, NamedTimer] = {}
        self.due_timers: tuple[NamedTimer, ...] = ()
        self._timer_ran_last = False

    def has_work(self) -> bool:
        return bool(self.due_timers) or self.must_stop()

    def must_stop(self) -> bool:
        """Whether the actor has been let go, or has handled its mail as the supervisor closes."""
        mailbox = self.mailbox
        return self.started is not None and (
            self.started is not mailbox.actor
            or (mailbox.group.supervisor.closing and not mailbox.mail)
        )

    def set_timer(self, name: str, when: datetime, every: timedelta | None) -> None:
        self.clear_timer(name)
        timer = self.timers[name] = NamedTimer(self, name, every)
        self.mailbox.group.supervisor.deadlines.set(timer, when)

    def clear_timer(self, name: str) -> None:
        if (timer := self.timers.pop(name, None)) is not None:
            self.mailbox.group.supervisor.deadlines.clear(timer)
            self.due_timers = tuple(each for each in self.due_timers if each is not timer)

    def clear_timers(self) -> None:
        for name in list(self.timers):
            self.clear_timer(name)

    def next_timer(self) -> Signal | None:
        """Due timers take turns with other work, so that neither can starve the other."""
        others_wait = self.mailbox.mail or self.mailbox.due
        if not self.due_timers or (self._timer_ran_last and others_wait):
            self._timer_ran_last = False
            return None
        timer, self.due_timers = self.due_timers[0], self.due_timers[1:]
        self._timer_ran_last = True
        return Signal(functools.partial(self._ring, timer), postpone=timer.fire)

    async def _ring(self, timer: NamedTimer, actor: Actor[Any, Any]) -> None:
        if self.timers.get(timer.name) is not timer:  # A new actor's `on_start` has replaced it.
            return
        try:
            await actor.on_timer(timer.name)
        finally:
            if self.timers.get(timer.name) is timer:
                self._repeat_or_drop(timer)

    def _repeat_or_drop(self, timer: NamedTimer) -> None:
        if timer.every is None:
            del self.timers[timer.name]
            return
        supervisor = self.mailbox.group.supervisor
        missed = (supervisor.now() - timer.when) // timer.every
        supervisor.deadlines.set(timer, timer.when + (missed + 1) * timer.every)
