"""A key's events, as Restate's state: a small head that every call gets, and sealed pages.

A page is sealed when it is full or its conversation ends. A turn therefore rewrites less than one
page, and reads only those of its own conversation. A position is a page's number and a line in it.
"""

from datetime import datetime

import restate
from pydantic import BaseModel, Field

from smarthole_actors.cluster.wire import Excerpt, Reading, Stored, Versioned
from smarthole_actors.events import Ended, StoredEvent
from smarthole_actors.journal.codec import dump_event

HEAD = "head"

_LINES = 1_000
_PAGE_CHARACTERS = 32 * 1024
_PAGES_AT_ONCE = 32
_EXCERPT_CHARACTERS = 2 * 1024 * 1024
_DROPPED_AT_ONCE = 8


class Page(BaseModel):
    number: int = 0
    lines: list[str] = []
    ends_conversation: bool = False

    @property
    def start(self) -> int:
        """The position in front of its first event."""
        return self.number * _LINES

    def stored(self) -> list[Stored]:
        numbered = enumerate(self.lines, self.start + 1)
        return [Stored(position=position, body=body) for position, body in numbered]


class Running(BaseModel):
    """The turn that has begun. Resolving the awakeable `stop` cancels it."""

    invocation: str
    stop: str
    message_id: str
    user: str


class Head(Versioned):
    """Its format is the pages' too. Reading a newer one fails, so Restate tries another worker.

    Attributes:
        began: The position in front of the open conversation, or of the next one.
        timer: When the one delayed call that counts is due.
        owed: The reflections that have yet to read their conversation, with its `began`.
    """

    key: str = ""
    conversation_id: str | None = None
    deadline: datetime | None = None
    running: Running | None = None
    timer: datetime | None = None
    watched: bool = False
    owed: dict[str, int] = Field(default_factory=dict)

    tail: Page = Page()
    position: int = 0
    began: int = 0
    oldest_page: int = 0
    ended: int = 0


class Ledger:
    """Changes count once `save` is called. Readers see the head, and so all of them or none."""

    def __init__(self, ctx: restate.ObjectSharedContext | restate.ObjectContext, head: Head):
        self._ctx = ctx
        self.head = head
        self._sealed: list[Page] = []

    @classmethod
    async def open(cls, ctx: restate.ObjectSharedContext | restate.ObjectContext) -> "Ledger":
        return cls(ctx, await ctx.get(HEAD, type_hint=Head) or Head())

    def append(self, event: StoredEvent) -> Stored:
        head, tail = self.head, self.head.tail
        tail.lines.append(dump_event(event))
        head.position = tail.start + len(tail.lines)
        tail.ends_conversation = isinstance(event, Ended)
        full = len(tail.lines) == _LINES - 1 or sum(map(len, tail.lines)) >= _PAGE_CHARACTERS
        if full or tail.ends_conversation:
            self._sealed.append(tail)
            head.tail = Page(number=tail.number + 1)
        if tail.ends_conversation:
            head.began, head.ended = head.tail.start, head.ended + 1
        return Stored(position=head.position, body=tail.lines[-1])

    def save(self, ctx: restate.ObjectContext) -> None:
        for page in self._sealed:
            ctx.set(_name(page.number), page)
        self._sealed.clear()
        ctx.set(HEAD, self.head)

    async def open_conversation(self) -> list[StoredEvent]:
        head = self.head
        pages = [*await self._pages(range(head.began // _LINES, head.tail.number)), head.tail]
        return [stored.event() for page in pages for stored in page.stored()]

    async def read(self, reading: Reading) -> Excerpt:
        head = self.head
        until = head.position if reading.until is None else min(reading.until, head.position)
        after = until if reading.after is None else min(reading.after, until)
        if reading.newest is not None:
            after = await self._in_front_of(reading.newest - (head.conversation_id is not None))
        events, read_to = await self._between(after, until) if after < until else ([], until)
        return Excerpt(
            events=events,
            read_to=read_to,
            more=read_to < until,
            is_open=head.conversation_id is not None,
            idle_at=head.deadline,
            watched=head.watched,
            owed=list(head.owed),
        )

    async def trim(self, ctx: restate.ObjectContext, keep: int | None) -> None:
        """Drop the oldest conversations beyond `keep`, unless a reflection still needs them."""
        head, first = self.head, self.head.oldest_page
        needed = min(head.owed.values(), default=head.began) // _LINES
        for _ in range(0 if keep is None else min(head.ended - keep, _DROPPED_AT_ONCE)):
            while head.oldest_page < needed:
                pages = await self._pages(range(head.oldest_page, head.oldest_page + 1))
                head.oldest_page += 1
                if pages and pages[0].ends_conversation:
                    head.ended -= 1
                    break
        if head.oldest_page > first:
            self.save(ctx)
            for number in range(first, head.oldest_page):
                ctx.clear(_name(number))

    async def _in_front_of(self, ended: int) -> int:
        """Where the newest `ended` of the conversations that are over begin."""
        head = self.head
        if ended >= head.ended:
            return 0
        number = head.began // _LINES
        while number > head.oldest_page:
            first = max(number - min(ended + 1, _PAGES_AT_ONCE), head.oldest_page)
            for page in reversed(await self._pages(range(first, number))):
                ended -= page.ends_conversation
                if ended < 0:
                    return page.start + _LINES
            number = first
        return 0

    async def _between(self, after: int, until: int) -> tuple[list[Stored], int]:
        tail = self.head.tail
        first = max(after // _LINES, self.head.oldest_page)
        stop = min(until // _LINES + 1, first + _PAGES_AT_ONCE)
        pages = await self._pages(range(first, min(stop, tail.number)))
        events: list[Stored] = []
        room = _EXCERPT_CHARACTERS
        for page in [*pages, tail] if stop > tail.number else pages:
            for stored in page.stored():
                if after < stored.position <= until:
                    if events and len(stored.body) > room:
                        return events, events[-1].position
                    events.append(stored)
                    room -= len(stored.body)
        return events, min(stop * _LINES, until)

    async def _pages(self, numbers: range) -> list[Page]:
        """All are asked for before any is awaited. One that has just been dropped is left out."""
        asked = [self._ctx.get(_name(number), type_hint=Page) for number in numbers]
        return [page for pending in asked if (page := await pending) is not None]


def _name(number: int) -> str:
    return f"page {number}"
