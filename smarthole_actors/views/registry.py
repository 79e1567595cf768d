"""THE VIEW-REGISTRY ACTOR: routes events to the live views."""

import functools
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeAlias

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.events import Event, StoredEvent, TurnOutcome, stamp
from smarthole_actors.views.view import Backlog, LiveEvent, View, parse_cursor

ReadEvents: TypeAlias = Callable[[str | None, int, int], Awaitable[Sequence[StoredEvent]]]

# A burst is routed in slices, so that a reader who keeps up is never overrun by it. Past the
# limit it is routed at once: views may then lag, but the mailbox cannot grow.
_SLICE = 256
_MAILBOX_LIMIT = 16_384


class Route(NamedTuple):
    """An event, and the views that were open, on its key or on all, when it happened."""

    event: Event
    views: tuple[View, ...]

    def follow(self) -> None:
        for view in self.views:
            view.offer(self.event)


class ViewRegistry(Actor[Route, None]):
    def __init__(self, supervisor: Supervisor, position: int, read_events: ReadEvents) -> None:
        self._supervisor = supervisor
        self._position = str(position)
        self._read_events = read_events
        self._group = supervisor.group(
            lambda _: self,
            name="view registry",
            mailbox_size=_MAILBOX_LIMIT,
            restart=None,
            on_undelivered=lambda _key, route, _error: route.follow(),
        )
        self._views: dict[str | None, tuple[View, ...]] = {}
        self._running: dict[str, list[LiveEvent]] = {}
        self._after_closing: list[Route] = []
        # Starting from the time keeps ticks rising across restarts.
        self._ticks = itertools.count(time.time_ns() // 1_000)
        self.count = 0

    async def receive(self, first: Route, /) -> None:
        for route in (first, *self.take_mail(limit=_SLICE if self._group.has_room("") else None)):
            route.follow()

    def view(self, key: str | None, after: str | None) -> View:
        if after is not None:
            parse_cursor(after)
        return View(self, self._supervisor.loop, key, after)

    def publish(self, events: Sequence[StoredEvent]) -> None:
        """Send events that the journal has kept."""
        if events:
            self._position = events[-1].cursor
        if self._views or self._running:
            for event in events:
                if isinstance(event, TurnOutcome):
                    self._running.pop(event.key, None)
                self._send(event)

    def stream(self, event: LiveEvent) -> None:
        """Send an event of a running turn, and keep it for views that join before the turn ends."""
        stamp(event, f"{self._position}.{next(self._ticks)}")
        self._running.setdefault(event.key, []).append(event)
        self._send(event)

    def join(self, view: View) -> Backlog:
        if self._supervisor.closed:
            raise self._supervisor.closed_error()
        self._views[view.key] = (*self._views.get(view.key, ()), view)
        self.count += 1
        turns = self._running.values() if view.key is None else [self._running.get(view.key, [])]
        return Backlog(
            view.cursor or None,
            int(self._position),
            itertools.chain.from_iterable(turns),
            functools.partial(self._read_events, view.key),
        )

    def leave(self, view: View) -> None:
        views = self._views.pop(view.key, ())
        if others := tuple(other for other in views if other is not view):
            self._views[view.key] = others
        self.count -= len(views) - len(others)

    def close(self) -> None:
        """Route what the journal's last writes brought, and let every reader finish."""
        for route in self._after_closing:
            route.follow()
        for view in [view for views in self._views.values() for view in views]:
            view.close()

    def _send(self, event: Event) -> None:
        if self._views and (views := self._views.get(event.key, ()) + self._views.get(None, ())):
            if self._supervisor.closed:
                self._after_closing.append(Route(event, views))
            else:
                self._group.post("", Route(event, views))
