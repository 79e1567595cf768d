"""A key's events, as Restate's state: a small head that every call gets, and sealed pages.

A page is sealed when it is full or its conversation ends. A turn therefore rewrites less than one
page, and reads only those of its own conversation. A position is a page's number and a line in it.
The line of an event that was erased is empty. The key's own state and its timers have entries of
their own, so that a turn rewrites them only if they change.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

import restate
from pydantic import AliasChoices, BaseModel, Field

from smarthole_actors.cluster.wire import Done, Excerpt, Reading, Stored, Versioned, address_of
from smarthole_actors.events import Ended, StoredEvent
from smarthole_actors.journal.codec import TIMER, dump_event
from smarthole_actors.journal.commit import USUAL, Details
from smarthole_actors.journal.keys import EMPTY_STATE
from smarthole_actors.records import Timer

HEAD = "head"
STATE = "state"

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
        return [Stored(position=position, body=body) for position, body in numbered if body]


class Running(BaseModel):
    """The turn that has begun. Resolving the awakeable `stop` cancels it."""

    invocation: str
    stop: str
    message_id: str
    user: str
    by_timer: bool = False


class PendingTimer(BaseModel):
    """What the head knows of a timer. `body` names the entry that holds all of it."""

    body: str
    due: datetime
    user: str
    unless_message: bool
    unless_from: datetime | None

    @classmethod
    def of(cls, timer: Timer, unless_from: datetime | None) -> Self:
        return cls(
            body=f"timer {timer.id}",
            due=timer.at,
            user=address_of(timer.user),
            unless_message=timer.unless_message,
            unless_from=unless_from,
        )

    def is_dropped_by_mail(self, accepted_at: datetime) -> bool:
        return self.unless_message and (self.unless_from or accepted_at) <= accepted_at <= self.due


class Head(Versioned):
    """Its format is the pages' too. Reading a newer one fails, so Restate tries another worker.

    Attributes:
        began: The position in front of the open conversation, or of the next one.
        alarm: When the one delayed call that counts is due.
        timers: By the address of their name.
        speakers: The first two users who wrote here, to tell whether the chat is one user's own.
        indexed: The addresses of those under whom the index has the open conversation.
        errands: Those that have been run, and may still come a second time.
        delayed: The owed reflections that have met an outage.
        dropped: The reflections that went with a user, and have yet to hear of it.
        owed: The reflections that have yet to read their conversation, with its `began`.
    """

    key: str = ""
    conversation_id: str | None = None
    deadline: datetime | None = None
    running: Running | None = None
    details: Details = USUAL
    alarm: datetime | None = Field(default=None, validation_alias=AliasChoices("alarm", "timer"))
    timers: dict[str, PendingTimer] = Field(default_factory=dict)
    has_state: bool = False
    speakers: list[str] = Field(default_factory=list)
    indexed: list[str] = Field(default_factory=list)
    errands: list[str] = Field(default_factory=list)
    delayed: list[str] = Field(default_factory=list)
    dropped: list[str] = Field(default_factory=list)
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
        self._entries: dict[str, str | None] = {}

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

    def put(self, name: str, text: str | None) -> None:
        """`None` removes the entry."""
        self._entries[name] = text

    def rewrite(self, page: Page, bodies: dict[int, str]) -> None:
        """Replace events of a page, by position. An empty body erases one."""
        for position, body in bodies.items():
            page.lines[position - page.start - 1] = body
        if page.ends_conversation and not page.lines[-1]:
            page.ends_conversation = False
            self.head.ended -= 1
        if bodies and page is not self.head.tail:
            self._sealed.append(page)

    def save(self, ctx: restate.ObjectContext) -> None:
        for name, text in self._entries.items():
            if text is None:
                ctx.clear(name)
            else:
                ctx.set(name, text)
        self._entries.clear()
        for page in self._sealed:
            ctx.set(_name(page.number), page)
        self._sealed.clear()
        ctx.set(HEAD, self.head)

    async def state(self) -> str:
        return (self.head.has_state and await self._ctx.get(STATE, type_hint=str)) or EMPTY_STATE

    async def timers(self, pending: Iterable[PendingTimer]) -> list[Timer]:
        asked = [self._ctx.get(each.body, type_hint=str) for each in pending]
        return [TIMER.validate_json(body) for each in asked if (body := await each)]

    async def already_sent(self, message_id: str) -> Done:
        if (kept := await self._ctx.get(sent_name(message_id), type_hint=str)) is None:
            return Done()
        if (position := int(kept)) // _LINES < self.head.oldest_page:
            return Done(known=True)
        found, _ = await self._between(position - 1, position)
        return Done(stored=found[0], known=True) if found else Done()  # Its user was forgotten.

    async def all_pages(self) -> list[Page]:
        head, pages = self.head, []
        for first in range(head.oldest_page, head.tail.number, _PAGES_AT_ONCE):
            pages += await self._pages(range(first, min(first + _PAGES_AT_ONCE, head.tail.number)))
        return [*pages, head.tail]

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
            idle_at=None if head.running or head.details.approvals else head.deadline,
            watched=head.watched,
            owed=list(head.owed),
            delayed=head.delayed,
            dropped=head.dropped,
            running=head.running.invocation if head.running else None,
        )

    async def trim(self, ctx: restate.ObjectContext, keep: int | None) -> list[str]:
        """Drop the oldest conversations beyond `keep` that no job needs. Returns their ids."""
        head, first, dropped = self.head, self.head.oldest_page, []
        needed = min(head.owed.values(), default=head.began) // _LINES
        for _ in range(0 if keep is None else min(head.ended - keep, _DROPPED_AT_ONCE)):
            while head.oldest_page < needed:
                pages = await self._pages(range(head.oldest_page, head.oldest_page + 1))
                head.oldest_page += 1
                if pages and pages[0].ends_conversation:
                    head.ended -= 1
                    dropped.append(pages[0].stored()[-1].event().conversation_id)
                    break
        if head.oldest_page > first:
            self.save(ctx)
            for number in range(first, head.oldest_page):
                ctx.clear(_name(number))
        return dropped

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
        found = [page for pending in asked if (page := await pending) is not None]
        return found + [page for page in self._sealed if page.number in numbers]


def sent_name(message_id: str) -> str:
    """The entry that has the position of the message which `send` was given with this id."""
    return f"sent {address_of(message_id)}"


def _name(number: int) -> str:
    return f"page {number}"
