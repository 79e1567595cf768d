"""Gathers the rows of a transaction, to write each table with a few statements.

A statement per row would be slower, and worse: each one gives up the GIL, and waits
milliseconds to get it back from a busy event loop.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

_ROWS_PER_STATEMENT = 128
_MAIL_NUMBERS = """SELECT number FROM (VALUES {}) CROSS JOIN mail
    ON key = column1 AND message_id = column2"""


class Rows:
    """Rows wait here in the order in which they can follow from one another.

    A list holds its rows' values end to end, as SQLite takes them.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._statements: list[tuple[str, int, list[object]]] = []
        self.accepted = self._add(
            5, "REPLACE INTO mail (key, message_id, owner, user, body) VALUES {}"
        )
        self.started = self._add(
            2, f"UPDATE mail SET attempts = attempts + 1 WHERE number IN ({_MAIL_NUMBERS})"
        )
        self.finished = self._add(2, f"DELETE FROM mail WHERE number IN ({_MAIL_NUMBERS})")
        conversations = """INSERT INTO conversations (id, key, owner, deadline) VALUES {}
            ON CONFLICT (id) DO"""
        self.deadlines = self._add(4, f"{conversations} UPDATE SET deadline = excluded.deadline")
        # An ending has a row by now, and brings its time in the place of the deadline.
        self.ended = self._add(4, f"{conversations} UPDATE SET ended_at = excluded.deadline")
        # Any error rolls the transaction back. FAIL, with the foreign key deferred, spares SQLite
        # the copy of each page that would let it undo this one statement.
        self.events = self._add(6, "INSERT OR FAIL INTO events VALUES {}")
        self.answered = self._add(6, "REPLACE INTO answered VALUES {}")
        self.traces = self._add(3, "INSERT OR IGNORE INTO traces VALUES {}")
        self.jobs = self._add(
            4, "INSERT INTO jobs (kind, key, conversation_id, position) VALUES {}"
        )

    def __bool__(self) -> bool:
        return any(values for _, _, values in self._statements)

    def write(self) -> None:
        for statement, columns, values in self._statements:
            if values:
                run_for_rows(self._database, statement, columns, values)
                values.clear()

    def discard(self) -> None:
        for _, _, values in self._statements:
            values.clear()

    def _add(self, columns: int, statement: str) -> list[object]:
        values: list[object] = []
        self._statements.append((statement, columns, values))
        return values


def run_for_rows(
    database: sqlite3.Connection, statement: str, columns: int, values: Sequence[object]
) -> list[Any]:
    """Run `statement` with rows of `values` in place of its `{}`, and return what it selects."""
    selected: list[Any] = []
    marks, start = f"({','.join('?' * columns)})", 0
    for rows in _chunk_sizes(len(values) // columns):
        end = start + rows * columns
        selected += database.execute(statement.format(",".join([marks] * rows)), values[start:end])
        start = end
    return selected


def _chunk_sizes(left: int) -> Iterator[int]:
    """In powers of two, so that few different statements have to be compiled."""
    while left:
        size = min(_ROWS_PER_STATEMENT, 1 << (left.bit_length() - 1))
        yield size
        left -= size
