"""All that the store deletes: what has grown old or surplus, and a user who is to be forgotten."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from smarthole_actors.events import TurnOutcome
from smarthole_actors.journal.codec import dump_event, dump_time
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.tables import Tables
from smarthole_actors.settings import Settings

ENDED_IN_MEMORY = 1_000
"""Without a vault, so many ended conversations are kept in all, beside those that a job needs."""
ID_BYTES_IN_MEMORY = 64 * 1024 * 1024
"""Without a vault, the latest ids are known while they and their outcomes fit in this."""

_SWEEP_ROWS = 500
_SCRUB_WAIT_MS = 200  # Every turn waits behind it.
_NO_JOB = "NOT EXISTS (SELECT 1 FROM jobs WHERE conversation_id = conversations.id AND {})"
_OF_KEY = "conversation_id IN (SELECT id FROM conversations WHERE key = :key)"
_SPOKEN = "type = 'message' AND json_valid(body) AND json_extract(body, '$.message.role') = 'user'"
# In memory a user has no traces, until a key's state outlasts a conversation that they spoke in.
_TRACES_FOR_STATES = f"""
CREATE TEMP TRIGGER state_outlasts BEFORE DELETE ON conversations
WHEN EXISTS (SELECT 1 FROM states WHERE key = old.key) BEGIN
    INSERT OR IGNORE INTO traces SELECT user, 'state:' || key, key, 1 FROM events
    WHERE conversation_id = old.id AND {_SPOKEN};
END;
CREATE TEMP TRIGGER state_dropped AFTER DELETE ON states BEGIN
    DELETE FROM traces WHERE key = old.key;
END;
"""


@dataclass(frozen=True, slots=True)
class Retention:
    """How many ended conversations a key keeps, for how long, and how long ids are known."""

    count: int | None = None
    age: timedelta | None = None
    dedupe_window: timedelta | None = None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.retention_count, settings.retention_age, settings.dedupe_window)


class Trace(NamedTuple):
    """A conversation that a user took part in. It outlasts retention, as vault entries do."""

    key: str
    conversation_id: str


class Erased(NamedTuple):
    """What went with a user on one key.

    Attributes:
        emptied: The conversations among `touched` that had nobody else in them.
        state_kept: Whether the chat is shared, and has a state.
    """

    messages: int
    jobs: list[int]
    touched: list[str]
    emptied: list[str]
    state_kept: bool


class Pruner:
    """Applies the settings for retention, and without a vault the limits of memory.

    Attributes:
        ending_keys: The key of each conversation or job that has ended in this transaction.
        id_bytes: About what all ids and their outcomes have taken so far.
    """

    def __init__(self, tables: Tables, retention: Retention) -> None:
        self._tables = tables
        self._retention = retention
        self._id_marks: deque[tuple[int, int, int]] = deque()
        self.ending_keys: list[str] = []
        self.id_bytes = 0
        if not tables.durable:
            tables.database.executescript(_TRACES_FOR_STATES)

    def sweep(self, now: datetime) -> bool:
        """Drop some of what has grown too old. Returns whether there may be more."""
        dropped, retention = 0, self._retention
        unneeded = _NO_JOB.format("state = 'owed'")
        for table, condition, age in (
            ("conversations", f"ended_at < ? AND {unneeded}", retention.age),
            ("answered", "at < ?", retention.dedupe_window),
            ("retired_outcomes", "at < ?", retention.dedupe_window),
        ):
            if age is not None:
                dropped += self._tables.sql(
                    f"""DELETE FROM {table} WHERE rowid IN
                    (SELECT rowid FROM {table} WHERE owner = ? AND {condition} LIMIT ?)""",
                    (self._tables.owner, dump_time(now - age), _SWEEP_ROWS),
                ).rowcount
        return dropped >= _SWEEP_ROWS

    def drop_surplus(self, position: int) -> None:
        """At the end of each transaction."""
        tables, count = self._tables, self._retention.count
        keys, endings = list(set(self.ending_keys)), len(self.ending_keys)
        self.ending_keys.clear()
        tables.write()
        if keys and count is not None:
            crowded = f"""SELECT column1 FROM (VALUES {{}}) WHERE EXISTS
                (SELECT 1 FROM conversations WHERE key = column1 LIMIT 1 OFFSET {count:d})"""
            for (key,) in tables.for_rows(crowded, 1, keys):
                tables.sql(
                    f"""DELETE FROM conversations WHERE {_NO_JOB.format("1")} AND number IN (
                        SELECT number FROM conversations
                        WHERE key = ? AND owner = ? AND ended_at NOT NULL
                        ORDER BY ended_at DESC, number DESC LIMIT -1 OFFSET ?)""",
                    (key, tables.owner, count),
                )
        if not tables.durable:
            self._bound_ids(position)
            if keys:
                self._bound_conversations(keys, endings)

    def _bound_conversations(self, keys: list[str], endings: int) -> None:
        """A failed reflection goes with its conversation. A reply that nobody got never does."""
        beyond = self._tables.sql(
            """SELECT ended_at, number, key FROM conversations WHERE owner = ? AND ended_at NOT NULL
            ORDER BY ended_at DESC, number DESC LIMIT ? OFFSET ?""",
            (self._tables.owner, endings + 1, ENDED_IN_MEMORY),
        ).fetchall()
        if beyond:
            # Only those that have just passed the limit, or just lost a job, can be left to drop.
            unneeded = _NO_JOB.format(f"(state = 'owed' OR kind = '{DELIVERY}')")
            self._tables.for_rows(
                f"""DELETE FROM conversations WHERE key IN (VALUES {{}}) AND {unneeded}
                AND (ended_at, number) <= ({beyond[0][0]:d}, {beyond[0][1]:d})""",
                1,
                [*keys, *(key for _, _, key in beyond)],
            )

    def _bound_ids(self, position: int) -> None:
        """Each mark says how many bytes of ids there had been, up to which row and position."""
        marks, sql = self._id_marks, self._tables.sql
        if self.id_bytes - (marks[-1][0] if marks else 0) > ID_BYTES_IN_MEMORY // 256:
            last_row = self._tables.number("SELECT coalesce(max(rowid), 0) FROM answered")
            marks.append((self.id_bytes, last_row, position))
        while marks and self.id_bytes - marks[0][0] > ID_BYTES_IN_MEMORY:
            _, row, up_to = marks.popleft()
            sql("DELETE FROM answered WHERE rowid <= ? AND position <= ?", (row, up_to))
            sql("DELETE FROM retired_outcomes WHERE position <= ?", (up_to,))


class Eraser:
    """The store's part in forgetting a user."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._sql = tables.sql

    def traces(self, user: str) -> list[Trace]:
        """Where the user has been. One without a conversation stands for their other things."""
        durable = self._tables.durable  # If not, there are no entries to find, and few traces.
        rows = self._sql(
            f"""SELECT key, conversation_id FROM {"traces" if durable else "events"}
                WHERE user = :user
            UNION SELECT key, conversation_id FROM traces WHERE user = :user OR key = :user
            UNION SELECT key, '' FROM {"mail" if durable else "answered"} WHERE user = :user
            UNION SELECT key, '' FROM timers WHERE user = :user
            UNION SELECT :user, ''""",
            {"user": user},
        )
        return [Trace(*row) for row in rows]

    def erase(self, key: str, user: str) -> Erased:
        """Remove the user's own chat whole. In a shared one, remove their turns and reflections."""
        sql, whose = self._sql, {"key": key, "user": user, "owner": self._tables.owner}
        own = key == user or self._speakers(key) == {user}
        their = "1" if own else "user = :user"
        theirs = f"{_OF_KEY} AND {their}"
        joined = f"conversation_id IN (SELECT conversation_id FROM events WHERE {theirs})"
        rows = sql(f"SELECT conversation_id, type FROM events WHERE {theirs}", whose).fetchall()
        doomed = sql(
            f"""DELETE FROM jobs WHERE {joined} AND (position IS NULL
                OR position IN (SELECT position FROM events WHERE {theirs})) RETURNING id""",
            whose,
        )
        jobs = [job_id for (job_id,) in doomed]
        self._tables.news.jobs_changed |= bool(jobs)  # Others' replies may have waited behind them.
        sql(f"DELETE FROM events WHERE type IN ('retrospection', 'rated') AND {joined}", whose)
        sql(f"DELETE FROM events WHERE {theirs}", whose)
        # Mail of this owner that is still here came after the call, and is new.
        sql("DELETE FROM mail WHERE key = :key AND user = :user AND owner != :owner", whose)
        for table in ("answered", "retired_outcomes", "timers"):
            sql(f"DELETE FROM {table} WHERE key = :key AND {their}", whose)
        sql(
            f"""DELETE FROM attachments WHERE key = :key AND {their} AND (conversation_id NOT NULL
            OR message_id NOT IN (SELECT message_id FROM mail WHERE key = :key))""",
            whose,
        )
        if own:
            sql("DELETE FROM states WHERE key = :key", whose)
        touched = list(dict.fromkeys(conversation_id for conversation_id, _ in rows))
        emptied = [each for each in touched if self._drop_if_deserted(each)]
        for conversation_id in set(touched) - set(emptied):
            self._drop_summaries(conversation_id)
        state_kept = bool(rows and sql("SELECT 1 FROM states WHERE key = :key", whose).fetchall())
        return Erased(
            sum(kind == "message" for _, kind in rows), jobs, touched, emptied, state_kept
        )

    def drop_traces(self, user: str, conversation_ids: Collection[str]) -> None:
        for conversation_id in conversation_ids:
            self._sql(
                """DELETE FROM traces WHERE (user = :user OR key = :user) AND conversation_id = :id
                AND NOT EXISTS
                (SELECT 1 FROM events WHERE conversation_id = :id AND events.user = traces.user)""",
                {"user": user, "id": conversation_id},
            )

    def scrub(self) -> bool:
        """Overwrite what erasing left in the store's files. False if a reader prevented it."""
        patience = self._tables.number("PRAGMA busy_timeout")
        self._sql(f"PRAGMA busy_timeout = {_SCRUB_WAIT_MS}")
        try:
            return self._tables.number("PRAGMA wal_checkpoint(TRUNCATE)") == 0
        finally:
            self._sql(f"PRAGMA busy_timeout = {patience}")

    def _speakers(self, key: str) -> set[str]:
        """The users who have written on a key, as far as anything still tells."""
        rows = self._sql(
            f"""SELECT user FROM traces WHERE key = :key AND spoke
            UNION SELECT user FROM events WHERE {_OF_KEY} AND {_SPOKEN}
            UNION SELECT user FROM answered WHERE key = :key AND user != :key
            UNION SELECT user FROM mail WHERE key = :key AND user != :key""",
            {"key": key},
        )
        return {user for (user,) in rows}

    def _drop_if_deserted(self, conversation_id: str) -> bool:
        return bool(
            self._sql(
                """DELETE FROM conversations WHERE id = :id AND NOT EXISTS
                (SELECT 1 FROM events WHERE conversation_id = :id AND user NOT NULL)""",
                {"id": conversation_id},
            ).rowcount
        )

    def _drop_summaries(self, conversation_id: str) -> None:
        """The title may sum up the user's words, and so may what was kept with others' turns."""
        for event in self._tables.load_events("conversation_id = ?", conversation_id):
            if isinstance(event, TurnOutcome) and event.private_data is not None:
                body = dump_event(replace(event, private_data=None))
            elif event.type == "ended" and event.title is not None:
                body = dump_event(replace(event, title=None))
            else:
                continue
            self._sql(
                "UPDATE events SET body = ?, checksum = ? WHERE position = ?",
                (body, self._tables.checksum(body), int(event.cursor)),
            )
