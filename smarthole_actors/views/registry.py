"""THE VIEW-REGISTRY ACTOR: routes events to the live views."""

import functools
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import NamedTuple, TypeAlias

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.events import Delta, Event, StoredEvent, stamp
from smarthole_actors.views.view import Backlog, LiveEvent, View, joined, parse_cursor

ReadEvents: TypeAlias = Callable[[str | None, int, int], Awaitable[Sequence[StoredEvent]]]

JOIN_WINDOW = timedelta(milliseconds=40)
"""Text that follows other text this closely is held for at most as long, and sent as one delta."""

# Routing pauses when a view has a slice to read, so that a reader who keeps up is never overrun by
# a burst. Past the limit it does not: views may then lag, but the mailbox cannot grow.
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
        # The keys that have sent text in this window, and what they have emitted since.
        self._held: dict[str, list[Delta]] = {}
        self._window_is_open = False
        self._after_closing: list[Route] = []
        # Starting from the time keeps ticks rising across restarts.
        self._ticks = itertools.count(time.time_ns() // 1_000)
        self.count = 0

    async def receive(self, first: Route, /) -> None:
        routes = [first, *self.take_mail(limit=_SLICE if self._group.has_room("") else None)]
        while routes:
            for route in routes:
                route.follow()
            if any(view.unread >= _SLICE for route in routes for view in route.views):
                break
            routes = self.take_mail(limit=_SLICE)

    def view(self, key: str | None, after: str | None) -> View:
        if after is not None:
            parse_cursor(after)
        return View(self, self._supervisor.loop, key, after)

    def publish(self, events: Sequence[StoredEvent]) -> None:
        """Send events that the journal has kept."""
        if self._held:
            for event in events:
                self._release(self._held.pop(event.key, []))
        if events:
            self._position = events[-1].cursor
        if self._views or self._running:
            for event in events:
                if event.type == "turn_failed" or (event.type == "reply" and not event.proactive):
                    self._running.pop(event.key, None)
                self._send(event)

    def stream(self, event: LiveEvent) -> bool:
        """Send an event of a running turn, and keep it for views that join before the turn ends.

        Returns whether it went at once, which text does if none came in the last window.
        """
        if not isinstance(event, Delta):
            self._release(self._held.get(event.key, []))
            self._send_live(event)
        elif (held := self._held.get(event.key)) is not None:
            held.append(event)
            return False
        else:
            self._send_live(event)
            self._held[event.key] = []
            self._open_window()
        return True

    def announce(self, event: Event) -> None:
        """Send an event to the views that are open now, and keep it for no others."""
        stamp(event, f"{self._position}.{next(self._ticks)}")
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
        for held in self._held.values():
            self._release(held)
        for route in self._after_closing:
            route.follow()
        for view in [view for views in self._views.values() for view in views]:
            view.close()

    def _open_window(self) -> None:
        """One timer serves all keys, so a key's first window may be shorter."""
        if self._held and not self._window_is_open:
            self._window_is_open = True
            self._supervisor.deadlines.call_at(
                self._supervisor.now() + JOIN_WINDOW, self._close_window
            )

    def _close_window(self) -> None:
        self._window_is_open = False
        self._held = {key: held for key, held in self._held.items() if held}
        for held in self._held.values():
            self._release(held)
        self._open_window()

    def _release(self, held: list[Delta]) -> None:
        if held:
            self._send_live(joined(held))
            held.clear()

    def _send_live(self, event: LiveEvent) -> None:
        stamp(event, f"{self._position}.{next(self._ticks)}")
        self._running.setdefault(event.key, []).append(event)
        self._send(event)

    def _send(self, event: Event) -> None:
        if self._views and (views := self._views.get(event.key, ()) + self._views.get(None, ())):
            if self._supervisor.closed:
                self._after_closing.append(Route(event, views))
            else:
                self._group.post("", Route(event, views))
