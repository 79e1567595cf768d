"""What the parts of the store share: the connection, its rows in waiting, and checksums.

A transaction's rows are gathered, to write each table with a few statements. A statement per row
would be slower, and worse: each one gives up the GIL, and waits milliseconds to get it back from a
busy event loop.
"""

import functools
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from smarthole_actors.events import MessageAdded, Outcome, StoredEvent, TurnOutcome, stamp
from smarthole_actors.journal.codec import load_event
from smarthole_actors.records import Message

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.journal")

BODY = "CAST(body AS BLOB), checksum"
"""Selects what `Tables.load` takes. As bytes, since damaged text may not be UTF-8."""
DAMAGED = "[A damaged record of the journal was set aside here.]"

_ROWS_PER_STATEMENT = 128
_LARGE_BODY_BYTES = 16 * 1024
_MAIL_NUMBERS = """SELECT number FROM (VALUES {}) CROSS JOIN mail
    ON key = column1 AND message_id = column2"""


class DueTimer(NamedTuple):
    """As much of a timer as it takes to fire it. `due` is in microseconds."""

    due: int
    id: str
    key: str
    name: str


@dataclass(slots=True)
class News:
    """What was kept since the last look.

    `jobs_changed` tells that any job may be owed again: after a retry, or another process's write.
    """

    events: list[StoredEvent] = field(default_factory=list)
    timers: list[DueTimer] = field(default_factory=list)
    jobs_changed: bool = False


class Tables:
    """The lists hold rows in waiting, their values end to end, in the order they are written in.

    Attributes:
        owner: Names the program. It takes up only the mail, deadlines and timers that it left.
        durable: Whether the database outlasts the runtime.
    """

    def __init__(self, database: sqlite3.Connection, name: str, owner: str, durable: bool) -> None:
        self.database = database
        self.name = name
        self.owner = owner
        self.durable = durable
        self.news = News()
        self.unwritten_bytes = 0
        self._has_large_body = False
        self._reported: set[str] = set()
        self._statements: list[tuple[str, int, list[object]]] = []

        self.accepted = self._rows(
            7, "REPLACE INTO mail (key, message_id, owner, user, kind, body, checksum) VALUES {}"
        )
        self.started = self._rows(
            2,
            f"""UPDATE mail SET attempts = attempts + 1, running = 1
            WHERE number IN ({_MAIL_NUMBERS})""",
        )
        self.finished = self._rows(2, f"DELETE FROM mail WHERE number IN ({_MAIL_NUMBERS})")
        conversations = """INSERT INTO conversations (id, key, owner, deadline, details, checksum)
            VALUES {} ON CONFLICT (id)
            DO UPDATE SET details = excluded.details, checksum = excluded.checksum,"""
        self.conversations = self._rows(6, f"{conversations} deadline = excluded.deadline")
        # An ending has a row by now, and brings its time in the place of the deadline.
        self.ended = self._rows(6, f"{conversations} ended_at = excluded.deadline")
        # Any error rolls the transaction back. FAIL, with the foreign key deferred, spares SQLite
        # the copy of each page that would let it undo this one statement.
        self.events = self._rows(7, "INSERT OR FAIL INTO events VALUES {}")
        self.answered = self._rows(6, "REPLACE INTO answered VALUES {}")
        self.traces = self._rows(
            4,
            """INSERT INTO traces VALUES {} ON CONFLICT (user, conversation_id)
            DO UPDATE SET spoke = 1 WHERE excluded.spoke AND NOT spoke""",
        )
        self.jobs = self._rows(
            4, "INSERT INTO jobs (kind, key, conversation_id, position) VALUES {}"
        )
        self.states = self._rows(3, "REPLACE INTO states VALUES {}")
        self.heard = self._rows(
            2,
            """DELETE FROM timers WHERE rowid IN (SELECT timers.rowid FROM (VALUES {})
            CROSS JOIN timers ON key = column1 AND column2 BETWEEN unless_from AND due)""",
        )
        self.timers = self._rows(9, "REPLACE INTO timers VALUES {}")

    def sql(
        self, statement: str, values: Sequence[object] | Mapping[str, object] = ()
    ) -> sqlite3.Cursor:
        """Run a statement, behind the rows in waiting."""
        self.write()
        return self.database.execute(statement, values)

    def number(self, query: str) -> int:
        return int(self.sql(query).fetchall()[0][0])

    def for_rows(self, statement: str, columns: int, values: Sequence[object]) -> list[Any]:
        """Run `statement` with rows of `values` for its `{}`, ahead of the rows in waiting."""
        selected: list[Any] = []
        start = 0
        # A compiled statement holds on to its last values, so large ones go one at a time.
        for rows in _chunks(len(values) // columns, 1 if self._has_large_body else None):
            end = start + rows * columns
            selected += self.database.execute(_filled(statement, columns, rows), values[start:end])
            start = end
        return selected

    @property
    def has_rows_waiting(self) -> bool:
        return any(values for _, _, values in self._statements)

    def write(self) -> None:
        for statement, columns, values in self._statements:
            if values:
                self.for_rows(statement, columns, values)
                values.clear()
        self._has_large_body = False

    def discard(self) -> None:
        for _, _, values in self._statements:
            values.clear()

    def checksum(self, body: str | bytes) -> int:
        """For a body that is about to be stored."""
        self.unwritten_bytes += len(body)
        self._has_large_body |= len(body) > _LARGE_BODY_BYTES
        return zlib.crc32(body.encode() if isinstance(body, str) else body)

    def load(self, parse: Callable[[bytes], T], body: bytes, checksum: int, what: str) -> T | None:
        """`None` if the record is damaged. It is named in the log, and its bytes stay."""
        try:
            if zlib.crc32(body) == checksum:
                return parse(body)
        except (TypeError, ValueError):
            pass
        if what not in self._reported:
            self._reported.add(what)
            logger.error("In the journal %s, %s is damaged, and is set aside.", self.name, what)
        return None

    def load_events(self, condition: str, *values: object) -> list[StoredEvent]:
        """A note stands in for each one that is damaged, so that a transcript shows the gap."""
        rows = self.sql(
            f"SELECT position, CAST(key AS BLOB), conversation_id, {BODY} FROM events "
            f"WHERE {condition}",
            values,
        )
        events: list[StoredEvent] = []
        for position, key, conversation_id, body, checksum in rows.fetchall():
            if (event := self.load_event(position, body, checksum)) is None:
                at = events[-1].at if events else datetime.fromtimestamp(0, UTC)
                note = Message(f"damaged:{position}", "system", DAMAGED, at)
                event = MessageAdded(key.decode(errors="replace"), conversation_id, at, note)
                stamp(event, str(position))
            events.append(event)
        return events

    def load_event(self, position: int, body: bytes, checksum: int) -> StoredEvent | None:
        return self.load(lambda it: load_event(position, it), body, checksum, f"event {position}")

    def load_outcome(self, key: str, position: int, body: bytes, checksum: int) -> Outcome | None:
        """A damaged position leads to a sound event, which may be another chat's."""

        def parse(body: bytes) -> Outcome:
            event = load_event(position, body)
            if not isinstance(event, TurnOutcome) or event.key != key:
                raise ValueError(position)
            return event

        return self.load(parse, body, checksum, f"event {position}")

    def _rows(self, columns: int, statement: str) -> list[object]:
        values: list[object] = []
        self._statements.append((statement, columns, values))
        return values


@functools.lru_cache(maxsize=256)
def _filled(statement: str, columns: int, rows: int) -> str:
    return statement.format(",".join([f"({','.join('?' * columns)})"] * rows))


def _chunks(left: int, most: int | None) -> Iterator[int]:
    """In powers of two, so that few different statements have to be compiled."""
    while left:
        size = min(most or _ROWS_PER_STATEMENT, 1 << (left.bit_length() - 1))
        yield size
        left -= size
