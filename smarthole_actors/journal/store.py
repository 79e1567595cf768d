"""The one store: SQLite, on disk or in memory. It is plain synchronous code."""

import itertools
import json
import sqlite3
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias, cast

from smarthole_actors.errors import StorageError
from smarthole_actors.events import Outcome, Retrospection, StoredEvent, TurnOutcome, stamp
from smarthole_actors.journal.codec import (
    dump_event,
    dump_message,
    dump_time,
    load_event,
    load_message,
    load_time,
)
from smarthole_actors.journal.commit import DELIVERY, Commit
from smarthole_actors.journal.rows import Rows, run_for_rows
from smarthole_actors.journal.transcript import conversation_of, user_of
from smarthole_actors.records import Conversation, Job, JobState, Message
from smarthole_actors.settings import Settings

MessageRef: TypeAlias = tuple[str, str]
"""A key, and a message's id."""

ENDED_IN_MEMORY = 1_000
"""Without a vault, so many ended conversations are kept in all, beside those that a job needs."""
ID_BYTES_IN_MEMORY = 64 * 1024 * 1024
"""Without a vault, the latest ids are known while they and their outcomes fit in this."""

_BYTES_OF_AN_ID_ROW = 100
_SWEEP_ROWS = 500
_SCRUB_WAIT_MS = 200  # Every turn waits behind it.
_LAST_POSITION = "SELECT seq FROM sqlite_sequence WHERE name = 'events'"
_OF_KEY = "conversation_id IN (SELECT id FROM conversations WHERE key = ?)"
_NO_JOB = "NOT EXISTS (SELECT 1 FROM jobs WHERE conversation_id = conversations.id{})"
_JOB = "id, kind, jobs.key, jobs.conversation_id, state, error"


@dataclass(frozen=True, slots=True)
class Retention:
    """How many ended conversations a key keeps, for how long, and how long ids are known."""

    count: int | None = None
    age: timedelta | None = None
    dedupe_window: timedelta | None = None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.retention_count, settings.retention_age, settings.dedupe_window)


class OpenConversation(NamedTuple):
    key: str
    id: str
    deadline: datetime


class PendingMail(NamedTuple):
    """Accepted and unanswered. With `attempts` above zero it is in the transcript already."""

    key: str
    message: Message
    attempts: int


class Trace(NamedTuple):
    """A conversation that a user took part in. It outlasts retention, as vault entries do."""

    key: str
    conversation_id: str


class Erased(NamedTuple):
    """What went with a user: `emptied` holds the conversations that had nobody else in them."""

    messages: int
    jobs: list[int]
    touched: list[str]
    emptied: list[str]


@dataclass(slots=True)
class News:
    """What was kept since the last look.

    `jobs_changed` tells that any job may be owed again: after a retry, or another process's write.
    """

    events: list[StoredEvent]
    jobs_changed: bool = False


class Store:
    """Used by one thread at a time. Other processes may hold the same file open.

    Every stored event has a position, unique and rising, which is also its cursor. Changes are
    made inside `transaction`. Only a store that is not `durable` may `apply` commits outside one:
    their rows then wait for `flush`.
    """

    def __init__(
        self,
        database: sqlite3.Connection,
        retention: Retention,
        *,
        durable: bool = True,
        owner: str = "",
        name: str = "in memory",
    ) -> None:
        self.durable = durable
        self.name = name
        self.close: Callable[[], None] = database.close
        self._database = database
        self._retention = retention
        self._owner = owner
        self._rows = Rows(database)
        self._news = News([])
        self._ending_keys: list[str] = []
        self._unwritten: dict[MessageRef, Outcome] = {}
        self._id_bytes = 0
        self._id_marks: deque[tuple[int, int, int]] = deque()
        self._data_version = self._number("PRAGMA data_version")
        self.position = self._number(_LAST_POSITION)
        self.unwritten_bytes = 0
        self._count_jobs()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._database.execute("BEGIN IMMEDIATE")
        known = None
        try:
            self.notice_other_writers()
            known, position = len(self._news.events), self.position
            yield
            self._drop_surplus()
            self._count_jobs()
            self._sql("COMMIT")
        except BaseException:
            self._rows.discard()
            self._ending_keys.clear()
            if known is not None:
                del self._news.events[known:]
                self.position = position
            self._database.rollback()
            raise
        finally:
            self._unwritten.clear()
            self.unwritten_bytes = 0

    def flush(self) -> None:
        if self._rows:
            with self.transaction():
                pass

    def take_news(self) -> News:
        news, self._news = self._news, News([])
        return news

    def notice_other_writers(self) -> None:
        version = self._number("PRAGMA data_version")
        if version != self._data_version:
            last = self._number(_LAST_POSITION)  # Its events may be gone again.
            events = self._events("position > ? ORDER BY position", self.position)
            self._count_jobs()
            self._data_version, self._news.jobs_changed = version, True
            self._news.events += events
            self.position = max([last, *(int(event.cursor) for event in events[-1:])])

    # Turns

    def accept(self, key: str, message: Message) -> None:
        self._rows.accepted += (key, message.id, self._owner, message.user, dump_message(message))

    def apply(self, commit: Commit) -> None:
        rows, key = self._rows, commit.key
        for event in commit.events:
            self._append(event)
        if commit.opens or (commit.deadline is not None and self.durable):
            deadline = commit.deadline or commit.events[-1].at
            rows.deadlines += (commit.conversation_id, key, self._owner, dump_time(deadline))
        if self.durable:
            for message_id in commit.started:
                rows.started += (key, message_id)
        for kind, about in commit.owed:
            position = int(about.cursor) if kind == DELIVERY else None
            rows.jobs += (kind, key, about.conversation_id, position)
            self.owed_jobs += not self.durable  # Its transaction may be a while.

    def open_conversations(self) -> list[OpenConversation]:
        """In order of deadline."""
        rows = self._sql(
            """SELECT key, id, deadline FROM conversations
            WHERE owner = ? AND ended_at IS NULL ORDER BY deadline, number""",
            (self._owner,),
        )
        return [OpenConversation(key, id_, load_time(deadline)) for key, id_, deadline in rows]

    def pending_mail(self) -> list[PendingMail]:
        """In order of acceptance."""
        rows = self._sql(
            "SELECT key, body, attempts FROM mail WHERE owner = ? ORDER BY number", (self._owner,)
        )
        return [PendingMail(key, load_message(body), attempts) for key, body, attempts in rows]

    def outcomes(
        self, messages: Collection[MessageRef], now: datetime
    ) -> dict[MessageRef, Outcome]:
        """How these messages were answered, for those within the dedupe window."""
        rows = run_for_rows(
            self._database,
            """SELECT column1, column2, answered.position, coalesce(events.body, retired.body)
            FROM (VALUES {}) CROSS JOIN answered ON answered.key = column1 AND message_id = column2
            LEFT JOIN events ON events.position = answered.position
            LEFT JOIN retired_outcomes AS retired ON retired.position = answered.position""",
            2,
            [part for message in messages for part in message],
        )
        found = {(key, id_): cast(Outcome, load_event(*row)) for key, id_, *row in rows if row[1]}
        for message in messages:
            if message in self._unwritten:
                found[message] = self._unwritten[message]
        window = self._retention.dedupe_window
        return {ref: it for ref, it in found.items() if window is None or now - it.at <= window}

    # Transcripts

    def conversation(self, conversation_id: str) -> Conversation | None:
        events = self._events("conversation_id = ? ORDER BY position", conversation_id)
        return conversation_of(events) if events else None

    def conversations(self, key: str, limit: int | None = None) -> list[Conversation]:
        """Oldest first: all, or the newest `limit`."""
        newest = "SELECT id FROM conversations WHERE key = ? ORDER BY number DESC LIMIT ?"
        grouped: dict[str, list[StoredEvent]] = {}
        for event in self._events(
            f"conversation_id IN ({newest}) ORDER BY position", key, limit or -1
        ):
            grouped.setdefault(event.conversation_id, []).append(event)
        return [conversation_of(events) for events in grouped.values()]

    def newest_conversation_ids(self, key: str | None, limit: int) -> list[str]:
        rows = self._sql(
            "SELECT id FROM conversations WHERE :key IS NULL OR key = :key ORDER BY number DESC",
            {"key": key},
        )
        return [id_ for (id_,) in itertools.islice(rows, limit)]

    def events(self, key: str | None, after: int, until: int, limit: int) -> list[StoredEvent]:
        """The first events with `after < position <= until`, of one key or of all."""
        page = "position > ? AND position <= ? ORDER BY position LIMIT ?"
        if key is None:
            return self._events(page, after, until, limit)
        # Through the conversations: an index of events by key would cost every turn a page.
        wanted = f"SELECT position FROM events WHERE {_OF_KEY} AND {page}"
        return self._events(f"position IN ({wanted}) ORDER BY position", key, after, until, limit)

    # Jobs

    def jobs(
        self,
        state: JobState | None = None,
        kinds: Collection[str] | None = None,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Job]:
        """In order of id. Ids rise and are never used again."""
        rows = self._sql(
            f"""SELECT {_JOB} FROM jobs
            WHERE id > :after AND (:state IS NULL OR state = :state)
                AND (:kinds IS NULL OR kind IN (SELECT value FROM json_each(:kinds)))
            ORDER BY id LIMIT :limit""",
            {
                "after": after,
                "state": state,
                "kinds": None if kinds is None else json.dumps(list(kinds)),
                "limit": -1 if limit is None else limit,
            },
        )
        return [Job(*row) for row in rows]

    def job(self, job_id: int) -> Job | None:
        row = self._sql(f"SELECT {_JOB} FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return None if row is None else Job(*row)

    def next_delivery(self, key: str) -> tuple[Job, Outcome] | None:
        row = self._sql(
            f"""SELECT {_JOB}, position, body FROM jobs JOIN events USING (position)
            WHERE jobs.key = ? AND kind = ? AND state = 'owed' ORDER BY id LIMIT 1""",
            (key, DELIVERY),
        ).fetchone()
        return None if row is None else (Job(*row[:-2]), cast(Outcome, load_event(*row[-2:])))

    def plan(self, job_id: int) -> str | None:
        row = self._sql("SELECT body FROM plans WHERE job_id = ?", (job_id,)).fetchone()
        return None if row is None else str(row[0])

    def save_plan(self, job_id: int, plan: str) -> str | None:
        """Keep the first plan offered, and return it. `None` means that the job is gone."""
        self._sql("INSERT OR IGNORE INTO plans SELECT id, ? FROM jobs WHERE id = ?", (plan, job_id))
        return self.plan(job_id)

    def finish_job(self, job_id: int, event: Retrospection | None = None) -> None:
        for (key,) in self._sql(
            "DELETE FROM jobs WHERE id = ? RETURNING key", (job_id,)
        ).fetchall():
            if event is not None:
                self._append(event)
            self._ending_keys.append(key)

    def fail_job(self, job_id: int, error: str) -> None:
        failing = "UPDATE jobs SET state = 'failed', error = ? WHERE id = ? RETURNING key"
        self._ending_keys += [key for (key,) in self._sql(failing, (error, job_id))]

    def retry_jobs(self, job_ids: Collection[int] | None) -> list[Job]:
        """Make these failed jobs, or all, owed again. They keep their last error."""
        self._news.jobs_changed = True
        retried = []
        for job in self.jobs("failed"):
            if job_ids is None or job.id in job_ids:
                self._sql("UPDATE jobs SET state = 'owed' WHERE id = ?", (job.id,))
                retried.append(replace(job, state="owed"))
        return retried

    # Forgetting a user

    def traces(self, user: str) -> list[Trace]:
        """Without a vault there are no entries to find, and so no row outlasts its conversation."""
        source = "traces" if self.durable else "events"
        unseen = "mail" if self.durable else "answered"
        rows = self._sql(
            f"""SELECT key, conversation_id FROM {source} WHERE user = :user
            UNION SELECT key, '' FROM {unseen} WHERE user = :user""",
            {"user": user},
        )
        return [Trace(*row) for row in rows]

    def erase(self, key: str, user: str) -> Erased:
        """Remove the user's messages on a key, the answers to them, and reflections on both."""
        whose = {"key": key, "user": user}
        theirs = f"{_OF_KEY.replace('?', ':key')} AND user = :user"
        joined = f"conversation_id IN (SELECT conversation_id FROM events WHERE {theirs})"
        rows = self._sql(
            f"SELECT conversation_id, type FROM events WHERE {theirs}", whose
        ).fetchall()
        doomed = self._sql(
            f"""DELETE FROM jobs WHERE {joined} AND (position IS NULL
                OR position IN (SELECT position FROM events WHERE {theirs})) RETURNING id""",
            whose,
        )
        jobs = [job_id for (job_id,) in doomed]
        self._sql(f"DELETE FROM events WHERE type = 'retrospection' AND {joined}", whose)
        self._sql(f"DELETE FROM events WHERE {theirs}", whose)
        for table in ("answered", "retired_outcomes"):
            self._sql(f"DELETE FROM {table} WHERE key = :key AND user = :user", whose)
        # Mail of this owner that is still here came after the call, and is new.
        self._sql(
            "DELETE FROM mail WHERE key = :key AND user = :user AND owner != :owner",
            {**whose, "owner": self._owner},
        )
        touched = list(dict.fromkeys(conversation_id for conversation_id, _ in rows))
        emptied = [each for each in touched if self._drop_if_deserted(each)]
        return Erased(sum(kind == "message" for _, kind in rows), jobs, touched, emptied)

    def drop_traces(self, user: str, conversation_ids: Collection[str]) -> None:
        for conversation_id in conversation_ids:
            self._sql(
                """DELETE FROM traces WHERE user = :user AND conversation_id = :id AND NOT EXISTS
                (SELECT 1 FROM events WHERE conversation_id = :id AND user = :user)""",
                {"user": user, "id": conversation_id},
            )

    def scrub(self) -> bool:
        """Overwrite what erasing left in the store's files. False if a reader prevented it."""
        patience = self._number("PRAGMA busy_timeout")
        self._sql(f"PRAGMA busy_timeout = {_SCRUB_WAIT_MS}")
        try:
            return self._number("PRAGMA wal_checkpoint(TRUNCATE)") == 0
        finally:
            self._sql(f"PRAGMA busy_timeout = {patience}")

    # Retention

    def sweep(self, now: datetime) -> bool:
        """Drop some of what has grown too old. Returns whether there may be more."""
        dropped, retention = 0, self._retention
        for table, condition, age in (
            ("conversations", f"ended_at < ? AND {_NO_JOB.format('')}", retention.age),
            ("answered", "at < ?", retention.dedupe_window),
            ("retired_outcomes", "at < ?", retention.dedupe_window),
        ):
            if age is not None:
                dropped += self._sql(
                    f"""DELETE FROM {table} WHERE rowid IN
                    (SELECT rowid FROM {table} WHERE owner = ? AND {condition} LIMIT ?)""",
                    (self._owner, dump_time(now - age), _SWEEP_ROWS),
                ).rowcount
        return dropped >= _SWEEP_ROWS

    def _drop_surplus(self) -> None:
        """Apply `retention.count` to the keys on which a conversation or its job has ended."""
        keys, endings = list(set(self._ending_keys)), len(self._ending_keys)
        count = self._retention.count
        self._ending_keys.clear()
        self._rows.write()
        if keys and count is not None:
            crowded = f"""SELECT column1 FROM (VALUES {{}}) WHERE EXISTS
                (SELECT 1 FROM conversations WHERE key = column1 LIMIT 1 OFFSET {count:d})"""
            for (key,) in run_for_rows(self._database, crowded, 1, keys):
                self._sql(
                    f"""DELETE FROM conversations WHERE {_NO_JOB.format("")} AND number IN (
                        SELECT number FROM conversations
                        WHERE key = ? AND owner = ? AND ended_at NOT NULL
                        ORDER BY ended_at DESC, number DESC LIMIT -1 OFFSET ?)""",
                    (key, self._owner, count),
                )
        if not self.durable:
            self._bound_ids()
            if keys:
                self._bound_conversations(keys, endings)

    def _bound_conversations(self, keys: list[str], endings: int) -> None:
        """A failed reflection goes with its conversation. A reply that nobody got never does."""
        beyond = self._sql(
            """SELECT ended_at, number, key FROM conversations
            WHERE owner = '' AND ended_at NOT NULL
            ORDER BY ended_at DESC, number DESC LIMIT ? OFFSET ?""",
            (endings + 1, ENDED_IN_MEMORY),
        ).fetchall()
        if not beyond:
            return
        # Only those that have just passed the limit, or just lost a job, can be left to drop.
        unneeded = _NO_JOB.format(f" AND (state = 'owed' OR kind = '{DELIVERY}')")
        dropped = run_for_rows(
            self._database,
            f"""DELETE FROM conversations WHERE key IN (VALUES {{}}) AND {unneeded}
            AND (ended_at, number) <= ({beyond[0][0]:d}, {beyond[0][1]:d}) RETURNING id""",
            1,
            [*keys, *(key for _, _, key in beyond)],
        )
        ids = [id_ for (id_,) in dropped]
        run_for_rows(
            self._database, "DELETE FROM jobs WHERE conversation_id IN (VALUES {})", 1, ids
        )

    def _bound_ids(self) -> None:
        """Each mark says how many bytes of ids there had been, up to which row and position."""
        marks = self._id_marks
        if self._id_bytes - (marks[-1][0] if marks else 0) > ID_BYTES_IN_MEMORY // 256:
            last_row = self._number("SELECT coalesce(max(rowid), 0) FROM answered")
            marks.append((self._id_bytes, last_row, self.position))
        while marks and self._id_bytes - marks[0][0] > ID_BYTES_IN_MEMORY:
            _, row, position = marks.popleft()
            self._sql("DELETE FROM answered WHERE rowid <= ? AND position <= ?", (row, position))
            self._sql("DELETE FROM retired_outcomes WHERE position <= ?", (position,))

    def _drop_if_deserted(self, conversation_id: str) -> bool:
        return bool(
            self._sql(
                """DELETE FROM conversations WHERE id = :id AND NOT EXISTS
                (SELECT 1 FROM events WHERE conversation_id = :id AND user NOT NULL)""",
                {"id": conversation_id},
            ).rowcount
        )

    def _append(self, event: StoredEvent) -> None:
        rows, key, id_, owner = self._rows, event.key, event.conversation_id, self._owner
        body, user = dump_event(event), user_of(event)
        self.position += 1
        stamp(event, str(self.position))
        self._news.events.append(event)
        self.unwritten_bytes += len(body)
        rows.events += (self.position, id_, key, event.type, user, body)
        if isinstance(event, TurnOutcome):
            at = dump_time(event.at)
            self._id_bytes += len(body)
            for message_id in event.message_ids:
                rows.answered += (key, message_id, owner, user, at, self.position)
                self._unwritten[key, message_id] = event
                self._id_bytes += _BYTES_OF_AN_ID_ROW + 2 * (len(key) + len(message_id))
                if self.durable:
                    rows.finished += (key, message_id)
        elif event.type == "ended":
            rows.ended += (id_, key, owner, dump_time(event.at))
            self._ending_keys.append(key)
        elif user is not None and self.durable:
            rows.traces += (user, id_, key)

    def _count_jobs(self) -> None:
        counts: dict[str, int] = dict(self._sql("SELECT state, count FROM job_counts"))
        self.owed_jobs, self.failed_jobs = counts["owed"], counts["failed"]

    def _sql(
        self, statement: str, values: Sequence[object] | Mapping[str, object] = ()
    ) -> sqlite3.Cursor:
        self._rows.write()
        return self._database.execute(statement, values)

    def _number(self, query: str) -> int:
        return int(self._sql(query).fetchall()[0][0])

    def _events(self, condition: str, *values: object) -> list[StoredEvent]:
        rows = self._sql(f"SELECT position, body FROM events WHERE {condition}", values)
        return [load_event(*row) for row in rows.fetchall()]


def storage_error(journal: Path | str, error: Exception) -> StorageError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damage_error(journal, str(error))
    if name.startswith("SQLITE_BUSY"):
        advice = "Another program is keeping it locked."
    else:
        advice = "Check that the disk has room and that the folder can be written."
    return StorageError(f"The journal {journal} could not be used: {error}. {advice}")


def damage_error(journal: Path | str, detail: str) -> StorageError:
    return StorageError(
        f"The journal {journal} is damaged ({detail}) and was left as it is. "
        "Restore its folder from a backup, or move the folder away to start afresh."
    )
