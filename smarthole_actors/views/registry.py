import functools
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.events import Event, StoredEvent, TurnOutcome, stamp
from smarthole_actors.views.backlog import Backlog, Passing
from smarthole_actors.views.cursor import parse_cursor
from smarthole_actors.views.view import View

ReadEvents: TypeAlias = Callable[[str | None, int, int], Awaitable[Sequence[StoredEvent]]]

# A burst is routed in slices, so that a reader who keeps up is never overrun by it. Past the
# limit it is routed at once: views may then lag, but the queue cannot grow.
_SLICE = 256
_QUEUE_LIMIT = 16_384


class ViewRegistry(Actor[None, None]):
    """Routes each event to the views that were open, on its key or on all, when it happened."""

    def __init__(self, supervisor: Supervisor, position: int, read_events: ReadEvents) -> None:
        self._supervisor = supervisor
        self._position = str(position)
        self._read_events = read_events
        self._group = supervisor.group(lambda _: self, name="view registry", restart=None)
        self._views: dict[str | None, tuple[View, ...]] = {}
        self._running: dict[str, list[Passing]] = {}
        self._unrouted: deque[tuple[Event, tuple[View, ...]]] = deque()
        # Starting from the time keeps ticks rising across restarts.
        self._ticks = itertools.count(time.time_ns() // 1_000)
        self.count = 0

    def view(self, key: str | None, after: str | None) -> View:
        if after is not None:
            parse_cursor(after)
        return View(self, self._supervisor.loop, key, after)

    def publish(self, events: Sequence[StoredEvent]) -> None:
        """Send events that the journal has committed."""
        if events:
            self._position = events[-1].cursor
        if self._views or self._running:
            for event in events:
                if isinstance(event, TurnOutcome):
                    self._running.pop(event.key, None)
                self._enqueue(event)

    def stream(self, event: Passing) -> None:
        """Send an event of a running turn, and keep it for views that join before the turn ends."""
        stamp(event, f"{self._position}.{next(self._ticks)}")
        self._running.setdefault(event.key, []).append(event)
        self._enqueue(event)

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

    async def receive(self, _: None, /) -> None:
        self._route(_SLICE if len(self._unrouted) <= _QUEUE_LIMIT else len(self._unrouted))
        if self._unrouted:
            self._group.nudge()

    def close(self) -> None:
        self._route(len(self._unrouted))
        for view in [view for views in self._views.values() for view in views]:
            view.close()

    def _enqueue(self, event: Event) -> None:
        if self._views and (views := self._views.get(event.key, ()) + self._views.get(None, ())):
            self._unrouted.append((event, views))
            self._group.nudge()

    def _route(self, most: int) -> None:
        for _ in range(min(most, len(self._unrouted))):
            event, views = self._unrouted.popleft()
            for view in views:
                view._offer(event)
