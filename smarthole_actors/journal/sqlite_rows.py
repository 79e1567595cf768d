"""Gathers the rows of a transaction, to write each table with a few statements.

A statement per row would be slower, and worse: each one gives up the GIL, and waits
milliseconds to get it back from a busy event loop.
"""

import itertools
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

Row: TypeAlias = tuple[object, ...]

_ROWS_PER_STATEMENT = 128  # SQLite before 3.32 takes 999 values.
_MAIL_NUMBERS = """SELECT number FROM (VALUES {}) CROSS JOIN mail
    ON key = column1 AND message_id = column2"""


class Rows:
    """Rows wait here in the order in which they can follow from one another."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._statements: list[tuple[str, list[Row]]] = []
        self.accepted = self._add(
            "REPLACE INTO mail (key, message_id, owner, user, body) VALUES {}"
        )
        self.started = self._add(
            f"UPDATE mail SET attempts = attempts + 1 WHERE number IN ({_MAIL_NUMBERS})"
        )
        self.answered = self._add(f"DELETE FROM mail WHERE number IN ({_MAIL_NUMBERS})")
        conversations = """INSERT INTO conversations (id, key, owner, deadline) VALUES {}
            ON CONFLICT (id) DO"""
        self.opened = self._add(f"{conversations} NOTHING")
        self.deadlines = self._add(f"{conversations} UPDATE SET deadline = excluded.deadline")
        # An ending has a row by now, and brings its time in the place of the deadline.
        self.ended = self._add(f"{conversations} UPDATE SET ended_at = excluded.deadline")
        # Any error rolls the transaction back. FAIL, with the foreign key deferred, spares SQLite
        # the copy of each page that would let it undo this one statement.
        self.events = self._add("INSERT OR FAIL INTO events VALUES {}")
        self.outcomes = self._add("REPLACE INTO outcomes VALUES {}")
        self.traces = self._add("INSERT OR IGNORE INTO traces VALUES {}")
        self.jobs = self._add("INSERT INTO jobs (kind, key, conversation_id, position) VALUES {}")

    def write(self) -> None:
        for statement, rows in self._statements:
            if rows:
                run_for_rows(self._database, statement, rows)
                rows.clear()

    def discard(self) -> None:
        for _, rows in self._statements:
            rows.clear()

    def _add(self, statement: str) -> list[Row]:
        rows: list[Row] = []
        self._statements.append((statement, rows))
        return rows


def run_for_rows(database: sqlite3.Connection, statement: str, rows: Sequence[Row]) -> list[Any]:
    """Run `statement` with rows in place of its `{}`, and return what it selects."""
    selected: list[Any] = []
    marks = f"({','.join('?' * len(rows[0]))})"
    for chunk in _chunks(rows):
        values = list(itertools.chain.from_iterable(chunk))
        selected += database.execute(statement.format(",".join([marks] * len(chunk))), values)
    return selected


def _chunks(rows: Sequence[Row]) -> Iterable[Sequence[Row]]:
    """In powers of two, so that few different statements have to be compiled."""
    start = 0
    while (left := len(rows) - start) > 0:
        size = min(_ROWS_PER_STATEMENT, 1 << (left.bit_length() - 1))
        yield rows[start : start + size]
        start += size
