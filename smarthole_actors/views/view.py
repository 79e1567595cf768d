"""A live view: what it missed before it joined, and then what the registry routes to it.

A cursor is a stored event's position. For an event of a running turn it also has a tick.
"""

import itertools
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from smarthole_actors.actors.loops import Loop
from smarthole_actors.errors import InvalidInput, RuntimeClosed, ViewLagged
from smarthole_actors.events import Delta, Event, StoredEvent, ToolUsed

if TYPE_CHECKING:
    from smarthole_actors.views.registry import ViewRegistry

LiveEvent: TypeAlias = Delta | ToolUsed
ReadPage: TypeAlias = Callable[[int, int], Awaitable[Sequence[StoredEvent]]]

BUFFER_SIZE = 1_024
JOIN_FROM = 4
"""Once a reader is this many events behind, a delta that follows another is joined to it."""

_CURSOR = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


class View(AsyncIterator[Event]):
    """A live stream of events: enter it with `async with`, and read it with `async for`.

    It holds no cancel scope, so it is safe inside a generator. Iteration ends when the runtime
    closes. `cursor` is where a new view would have to start to miss nothing.
    """

    def __init__(
        self, registry: "ViewRegistry", loop: Loop, key: str | None, after: str | None
    ) -> None:
        self.key = key
        self.cursor = after or ""
        self._registry = registry
        self._loop = loop
        self._backlog: Backlog | None = None
        self._buffer: deque[Event] = deque()
        self._readers: list[Any] = []
        self._entered = self._finished = self._lagged = False

    async def __aenter__(self) -> Self:
        if self._entered:
            raise InvalidInput("A view is entered once. Open a new one with after=view.cursor.")
        self._backlog = self._registry.join(self)
        self.cursor = self._backlog.start
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._backlog = None
        self._buffer.clear()
        self._lagged = False
        self.close()

    async def __anext__(self) -> Event:
        if not self._entered:
            raise InvalidInput("Enter the view first: async with runtime.view(key) as view.")
        await self._loop.raise_if_cancelled()
        event = await self._next_missed() if self._backlog else None
        while event is None:
            if self._buffer:
                event = self._buffer.popleft()
            elif self._lagged:
                raise ViewLagged(self.cursor)
            elif self._finished:
                raise StopAsyncIteration
            else:
                await self._loop.park(self._readers)
        self.cursor = event.cursor
        return event

    def close(self) -> None:
        """Take no further events. A reader gets those that are buffered, and then stops."""
        self._finished = True
        self._registry.leave(self)
        self._loop.wake(self._readers)

    async def _next_missed(self) -> Event | None:
        try:
            event = await self._backlog.next() if self._backlog else None
        except RuntimeClosed:
            # Going on with the buffer would leave a gap behind the reader's cursor.
            self._buffer.clear()
            raise StopAsyncIteration from None
        if event is None:
            self._backlog = None
        return event

    @property
    def unread(self) -> int:
        """How many events wait in the buffer."""
        return len(self._buffer)

    def offer(self, event: Event) -> None:
        """For the registry, which never waits for a reader."""
        if self._finished:
            return
        last = self._buffer[-1] if len(self._buffer) >= JOIN_FROM else None
        if isinstance(last, Delta) and isinstance(event, Delta) and last.key == event.key:
            self._buffer[-1] = joined([last, event])
        elif len(self._buffer) == BUFFER_SIZE:
            self._lagged = True
            self.close()
        else:
            self._buffer.append(event)
            self._loop.wake(self._readers)


class Backlog:
    """Yields the events after `start` in order, reading the stored ones a page at a time."""

    def __init__(
        self, after: str | None, position: int, running: Iterable[LiveEvent], read_page: ReadPage
    ) -> None:
        self.start = after or f"{position}.1"
        self._read_page = read_page
        self._read_to, self._until = (start := parse_cursor(self.start))[0], position
        self._stored: deque[StoredEvent] = deque()
        # A running turn's events are told apart by their ticks, and moved up to the present: from
        # their own place, resuming would lead back before what this view has already seen.
        missed = [
            replace(event, cursor=f"{max(_place(event)[0], start[0])}.{_place(event)[1]}")
            for event in running
            if (_place(event)[1] > start[1] if start[1] else _place(event) > start)
        ]
        missed.sort(key=_place)
        self._live = deque(_join_deltas(missed))

    async def next(self) -> Event | None:
        if not self._stored and self._read_to < self._until:
            page = await self._read_page(self._read_to, self._until)
            self._stored += page
            self._read_to = _place(page[-1])[0] if page else self._until
        stored, live = self._stored, self._live
        if stored and not (live and _place(live[0]) < _place(stored[0])):
            return stored.popleft()
        return live.popleft() if live else None


def _join_deltas(events: list[LiveEvent]) -> Iterator[LiveEvent]:
    """Join the deltas that nothing stands between, so that the text so far comes as one."""
    for _, group in itertools.groupby(events, lambda each: (each.type, each.key, _place(each)[0])):
        run = list(group)
        if deltas := [event for event in run if isinstance(event, Delta)]:
            yield joined(deltas)
        else:
            yield from run


def joined(deltas: Sequence[Delta]) -> Delta:
    """One delta with the text of all, in the place of the last."""
    last, text = deltas[-1], "".join([delta.text for delta in deltas])
    return Delta(last.key, last.conversation_id, last.at, text, cursor=last.cursor)


def parse_cursor(cursor: object) -> tuple[int, int]:
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if match is None:
        raise InvalidInput(f"{cursor!r:.60} is not a cursor. Pass an event's .cursor as it is.")
    return int(match[1]), int(match[2] or 0)


def _place(event: Event) -> tuple[int, int]:
    return parse_cursor(event.cursor)
