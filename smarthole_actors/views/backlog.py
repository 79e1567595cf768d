"""What a view missed before it joined: stored events, and those of turns still running."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from smarthole_actors.events import Delta, Event, StoredEvent, ToolUsed
from smarthole_actors.views.cursor import parse_cursor

Passing: TypeAlias = Delta | ToolUsed
ReadPage: TypeAlias = Callable[[int, int], Awaitable[Sequence[StoredEvent]]]


def _place(event: Event) -> tuple[int, int]:
    return parse_cursor(event.cursor)


class Backlog:
    """Yields the events after `start` in order, reading the stored ones a page at a time."""

    def __init__(
        self, after: str | None, position: int, running: Iterable[Passing], read_page: ReadPage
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
        self._passing = deque(_join_deltas(missed))

    async def next(self) -> Event | None:
        if not self._stored and self._read_to < self._until:
            page = await self._read_page(self._read_to, self._until)
            self._stored += page
            self._read_to = _place(page[-1])[0] if page else self._until
        stored, passing = self._stored, self._passing
        if stored and not (passing and _place(passing[0]) < _place(stored[0])):
            return stored.popleft()
        return passing.popleft() if passing else None


def _join_deltas(events: list[Passing]) -> Iterator[Passing]:
    """Join the deltas that nothing stands between, so that the text so far comes as one."""
    for _, group in itertools.groupby(events, lambda each: (each.type, each.key, _place(each)[0])):
        run = list(group)
        if deltas := [event for event in run if isinstance(event, Delta)]:
            yield replace(deltas[-1], text="".join(delta.text for delta in deltas))
        else:
            yield from run
