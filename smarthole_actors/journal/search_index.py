"""The index of what was said: SQLite's full-text search, in a file beside the journal.

It only reads the journal, so it takes no lock that a turn needs, and it can always be made again.
It is cut into shards by conversation number. Deleting a row would leave its bytes in the index, so
a shard that has lost events is overwritten whole, and built again from those that are left.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from smarthole_actors.journal.schema import SHARD_BITS
from smarthole_actors.text import searchable

FILE_NAME = "search.sqlite3"
POSITION_BITS = 32
"""A row's id is its conversation's number, followed by so many low bits of its event's position.

It is stored negated, since the index is read twice as fast in rising order.
"""

_EVENTS_PER_STEP = 2_048
_CONVERSATIONS_PER_STEP = 512
_BYTES_PER_READ = 256 * 1024
_PAGES_PER_MERGE = 8_192
_BUSY_SECONDS = 30.0
_TABLES = """
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
PRAGMA synchronous = NORMAL;
-- The last event that was read, and its checksum, which differs in a journal that was restored.
CREATE TABLE IF NOT EXISTS progress (position INTEGER NOT NULL, checksum INTEGER);
-- A shard holds its conversations below `built_to`. `erased` is the journal's count at its start.
CREATE TABLE IF NOT EXISTS shards (shard INTEGER PRIMARY KEY, built_to INTEGER, erased INTEGER);
"""
_CHECKSUM = "SELECT checksum FROM events WHERE position = ?"
_SIZES = """SELECT json_group_array(json_array(number, position, length(body)))
    FROM {} ON id = conversation_id WHERE {}"""


def rows_of(database: sqlite3.Connection, query: str, *values: object) -> list[Any]:
    """Run a query that gives one JSON array. Row by row, each would have to wait for the GIL."""
    found = database.execute(f"SELECT CAST(({query}) AS BLOB)", values).fetchall()[0][0]
    rows: list[Any] = json.loads(found.decode(errors="replace"))  # A damaged row may not be UTF-8.
    return rows


def sizes_in(journal: sqlite3.Connection, numbers: Sequence[int]) -> list[list[int]]:
    """The conversation's number, the position and the size of each event of these conversations."""
    query = _SIZES.format(
        "conversations CROSS JOIN events", "number IN (SELECT value FROM json_each(?))"
    )
    return rows_of(journal, query, json.dumps(numbers))


def texts_of(
    journal: sqlite3.Connection, sizes: Sequence[Sequence[int]]
) -> Iterator[list[tuple[int, int, str]]]:
    """Number, position and searchable text of these events, a bounded amount at a time."""
    numbers: dict[int, int] = {}
    total = 0
    for count, (number, position, size) in enumerate(sizes, 1):
        numbers[position] = number
        total += size
        if total >= _BYTES_PER_READ or count == len(sizes):
            rows = rows_of(
                journal,
                """SELECT json_group_array(json_array(position,
                    json_extract(body, '$.message.text', '$.title', '$.text')))
                FROM events WHERE position IN (SELECT value FROM json_each(?))
                AND json_valid(body)""",
                json.dumps(list(numbers)),
            )
            yield [
                (numbers[at], at, "\n".join(searchable(it) for it in parts if isinstance(it, str)))
                for at, parts in rows
            ]
            numbers, total = {}, 0


class SearchIndex:
    """Used by one thread at a time. Other processes may hold the same file open."""

    def __init__(self, path: Path, journal: sqlite3.Connection) -> None:
        path.touch(mode=0o600)
        self._journal = journal
        self._index = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self.close = self._index.close
        try:
            self._index.executescript(_TABLES)
        except sqlite3.Error:
            self.close()
            raise

    def last_position(self) -> int:
        query = "SELECT seq FROM sqlite_sequence WHERE name = 'events'"
        return int(self._journal.execute(query).fetchall()[0][0])

    def advance(self, until: int) -> bool:
        """Do a short step towards holding all up to a position. Returns whether more is left."""
        with self._transaction():
            position = self._position()
            built = dict(rows_of(self._index, _pairs("shard, built_to", "shards")))
            if self._build(built, position):
                return True
            if position >= until:
                return False
            end = min(position + _EVENTS_PER_STEP, until)
            query = _SIZES.format("events CROSS JOIN conversations", "position BETWEEN ? AND ?")
            sizes = rows_of(self._journal, query, position + 1, end)
            self._add([each for each in sizes if each[0] < built.get(each[0] >> SHARD_BITS, 0)])
            self._move_to(end)
            return end < until

    def purge(self, most: int | None = None) -> bool:
        """Overwrite the shards that hold erased events, or `most` of them. False if none did."""
        with self._transaction():
            self._position()
            erased = dict(rows_of(self._journal, _pairs("shard, count", "erased_events")))
            shards = rows_of(self._index, _pairs("shard, erased", "shards"))
            stale = [shard for shard, count in shards if count != erased.get(shard, 0)]
            for shard in stale[:most]:
                self._drop(shard)
            return bool(stale)

    def matches(self, wanted: str, below: int, limit: int) -> tuple[list[int], int] | None:
        """The next ids of rows that hold this searchable text, newest first, and where to go on.

        Their events may have been erased. `None` if the shard is not built.
        """
        shard = (below - 1) >> POSITION_BITS >> SHARD_BITS
        start = shard << SHARD_BITS << POSITION_BITS
        within = "SELECT 1 FROM conversations WHERE number >= ? AND number < ? LIMIT 1"
        if not self._journal.execute(
            within, (shard << SHARD_BITS, (shard + 1) << SHARD_BITS)
        ).fetchall():
            return [], start
        with self._transaction("DEFERRED"):
            whole = "SELECT 1 FROM shards WHERE shard = ? AND built_to = ?"
            if not self._index.execute(whole, (shard, (shard + 1) << SHARD_BITS)).fetchall():
                return None
            found = rows_of(
                self._index,
                f"""SELECT json_group_array(-rowid) FROM (SELECT rowid FROM texts_{shard}(?)
                WHERE rowid > ? ORDER BY rowid LIMIT ?)""",
                *('"' + wanted.replace('"', '""') + '"', -below, limit),
            )
        return found, min(found) if len(found) == limit else start

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        """The journal is read inside it, so that no text is added behind the back of a purge."""
        self._index.execute(f"BEGIN {kind}")
        with self._index:
            yield

    def _position(self) -> int:
        """How far the journal has been read. If it is not the same journal, all starts again."""
        last = self.last_position()
        for position, known in self._index.execute("SELECT * FROM progress").fetchall():
            found = self._journal.execute(_CHECKSUM, (position,)).fetchall()
            if position <= last and found in ([], [(known,)]):
                return int(position)
        for (shard,) in self._index.execute("SELECT shard FROM shards").fetchall():
            self._drop(shard)
        self._move_to(last)
        return last

    def _move_to(self, position: int) -> None:
        found = self._journal.execute(_CHECKSUM, (position,)).fetchall() or [(None,)]
        self._index.execute("DELETE FROM progress")
        self._index.execute("INSERT INTO progress VALUES (?, ?)", (position, *found[0]))

    def _build(self, built: dict[int, int], position: int) -> bool:
        """Add some conversations to the newest shard that lacks any."""
        first, last = self._journal.execute(
            """SELECT (SELECT coalesce(min(number), 0) FROM conversations),
                (SELECT coalesce(max(number), -1) FROM conversations)"""
        ).fetchall()[0]
        for shard in range(last >> SHARD_BITS, (first >> SHARD_BITS) - 1, -1):
            start, end = built.get(shard, shard << SHARD_BITS), (shard + 1) << SHARD_BITS
            if start == end:
                continue
            if shard not in built:
                self._create(shard)
                if shard - 1 in built:
                    self._compact(shard - 1)
            numbers = rows_of(
                self._journal,
                """SELECT json_group_array(number) FROM (SELECT number FROM conversations
                WHERE number >= ? AND number < ? ORDER BY number LIMIT ?)""",
                *(start, end, _CONVERSATIONS_PER_STEP),
            )
            self._add([each for each in sizes_in(self._journal, numbers) if each[1] <= position])
            reached = max(numbers) + 1 if len(numbers) == _CONVERSATIONS_PER_STEP else end
            self._index.execute("UPDATE shards SET built_to = ? WHERE shard = ?", (reached, shard))
            if reached == end:
                self._compact(shard)
            return True
        return False

    def _create(self, shard: int) -> None:
        counted = "SELECT total(count) FROM erased_events WHERE shard = ?"
        erased = self._journal.execute(counted, (shard,)).fetchall()[0][0]
        self._index.execute("INSERT INTO shards VALUES (?, 0, ?)", (shard, erased))
        self._index.execute(
            f"""CREATE VIRTUAL TABLE texts_{shard} USING
            fts5(text, content = '', columnsize = 0, tokenize = 'trigram case_sensitive 1')"""
        )

    def _compact(self, shard: int) -> None:
        """For a shard that will gain little more. In one piece it is read twice as fast."""
        command = f"INSERT INTO texts_{shard} (texts_{shard}, rank) VALUES ('merge', ?)"
        self._index.execute(command, (-_PAGES_PER_MERGE,))

    def _drop(self, shard: int) -> None:
        self._index.execute(f"DROP TABLE texts_{shard}")
        self._index.execute("DELETE FROM shards WHERE shard = ?", (shard,))

    def _add(self, sizes: list[list[int]]) -> None:
        for texts in texts_of(self._journal, sorted(sizes)):
            by_shard: dict[int, dict[int, str]] = defaultdict(dict)
            for number, position, text in sorted(texts, reverse=True):  # Rising ids add faster.
                row = number << POSITION_BITS | position % (1 << POSITION_BITS)
                by_shard[number >> SHARD_BITS][-row] = text
            for shard, rows in by_shard.items():
                self._index.execute(
                    f"""INSERT INTO texts_{shard} (rowid, text)
                    SELECT CAST(key AS INTEGER), value FROM json_each(?) WHERE value != ''""",
                    (json.dumps(rows, ensure_ascii=False),),
                )


def _pairs(columns: str, table: str) -> str:
    return f"SELECT json_group_array(json_array({columns})) FROM {table}"
