"""The store of a runtime with a vault."""

import itertools
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import cast

from smarthole_actors.events import (
    Ended,
    MessageAdded,
    Outcome,
    Reply,
    Retrospection,
    StoredEvent,
    TurnFailure,
    stamp,
)
from smarthole_actors.journal.codec import (
    dump_event,
    dump_message,
    dump_time,
    load_event,
    load_message,
    load_time,
)
from smarthole_actors.journal.sqlite_jobs import SqliteJobs
from smarthole_actors.journal.store import (
    DELIVERY,
    Erased,
    News,
    OpenConversation,
    PendingMail,
    Progress,
    Retention,
    Trace,
)
from smarthole_actors.journal.transcript import conversation_of, user_of
from smarthole_actors.records import Conversation, Message

_SWEEP_ROWS = 500
_SCRUB_WAIT_MS = 200  # Every turn waits behind it.
_NEEDED_BY_NO_JOB = "NOT EXISTS (SELECT 1 FROM jobs WHERE conversation_id = conversations.id)"


class SqliteStore(SqliteJobs):
    """Used by one thread at a time. Other processes may hold the same file open."""

    blocking = True

    def __init__(self, database: sqlite3.Connection, retention: Retention, owner: str = "") -> None:
        super().__init__(database)
        self._database = database
        self._retention = retention
        self._owner = owner
        self._data_version = self._number("PRAGMA data_version")
        self.position = self._number("SELECT seq FROM sqlite_sequence WHERE name = 'events'")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._sql("BEGIN IMMEDIATE")
        known = None
        try:
            self._notice_other_writers()
            known, position = len(self._news.events), self.position
            yield
            self._sql("COMMIT")
        except BaseException:
            if known is not None:
                del self._news.events[known:]
                self.position = position
            self._database.rollback()
            raise

    def news(self) -> News:
        self._notice_other_writers()
        counts = dict(self._sql("SELECT state, count FROM job_counts"))
        news, self._news = self._news, News()
        news.owed_jobs, news.failed_jobs = counts["owed"], counts["failed"]
        return news

    def close(self) -> None:
        self._database.close()

    def accept(self, key: str, message: Message) -> None:
        self._sql(
            "REPLACE INTO mail (key, message_id, owner, user, body) VALUES (?, ?, ?, ?, ?)",
            (key, message.id, self._owner, message.user, dump_message(message)),
        )

    def advance(self, progress: Progress) -> None:
        key, conversation_id = progress.key, progress.conversation_id
        if progress.events and isinstance(first := progress.events[0], MessageAdded):
            self._sql(
                """INSERT OR IGNORE INTO conversations (id, key, owner, deadline)
                VALUES (?, ?, ?, ?)""",
                (conversation_id, key, self._owner, dump_time(first.at)),
            )
        if progress.deadline is not None:
            self._sql(
                "UPDATE conversations SET deadline = ? WHERE id = ?",
                (dump_time(progress.deadline), conversation_id),
            )
        for message_id in progress.started:
            self._sql(
                "UPDATE mail SET attempts = attempts + 1 WHERE key = ? AND message_id = ?",
                (key, message_id),
            )
        outcome_position = None
        for event in progress.events:
            self._append(event)
            if isinstance(event, Reply | TurnFailure):
                outcome_position = self.position
        for kind in progress.owed:
            self._sql(
                "INSERT INTO jobs (kind, key, conversation_id, position) VALUES (?, ?, ?, ?)",
                (kind, key, conversation_id, outcome_position if kind == DELIVERY else None),
            )
        if progress.events and isinstance(progress.events[-1], Ended):
            self._drop_surplus(key)

    def open_conversations(self) -> list[OpenConversation]:
        rows = self._sql(
            "SELECT key, id, deadline FROM conversations WHERE owner = ? AND ended_at IS NULL",
            (self._owner,),
        )
        return [OpenConversation(key, id_, load_time(deadline)) for key, id_, deadline in rows]

    def pending_mail(self) -> list[PendingMail]:
        rows = self._sql(
            "SELECT key, body, attempts FROM mail WHERE owner = ? ORDER BY number", (self._owner,)
        )
        return [PendingMail(key, load_message(body), attempts) for key, body, attempts in rows]

    def outcome(self, key: str, message_id: str, now: datetime) -> Outcome | None:
        window = self._retention.dedupe_window
        row = self._sql(
            "SELECT position, body FROM outcomes WHERE key = ? AND message_id = ? AND at >= ?",
            (key, message_id, 0 if window is None else dump_time(now - window)),
        ).fetchone()
        return None if row is None else cast(Outcome, load_event(*row))

    def conversation(self, conversation_id: str) -> Conversation | None:
        events = self._events("conversation_id = ? ORDER BY position", conversation_id)
        return conversation_of(events) if events else None

    def conversations(self, key: str) -> list[Conversation]:
        grouped: dict[str, list[StoredEvent]] = {}
        for event in self._events("key = ? ORDER BY position", key):
            grouped.setdefault(event.conversation_id, []).append(event)
        return [conversation_of(events) for events in grouped.values()]

    def newest_conversation_ids(self, key: str | None, limit: int) -> list[str]:
        rows = self._sql(
            "SELECT id FROM conversations WHERE :key IS NULL OR key = :key ORDER BY number DESC",
            {"key": key},
        )
        return [id_ for (id_,) in itertools.islice(rows, limit)]

    def events(self, key: str | None, after: int, until: int, limit: int) -> list[StoredEvent]:
        page = "position > ? AND position <= ? ORDER BY position LIMIT ?"
        if key is None:
            return self._events(page, after, until, limit)
        return self._events(f"key = ? AND {page}", key, after, until, limit)

    def finish_job(self, job_id: int, event: Retrospection | None = None) -> None:
        for (key,) in self._sql("SELECT key FROM jobs WHERE id = ?", (job_id,)).fetchall():
            self._sql("DELETE FROM jobs WHERE id = ?", (job_id,))
            if event is not None:
                self._append(event)
            self._drop_surplus(key)

    def traces(self, user: str) -> list[Trace]:
        rows = self._sql(
            """SELECT key, conversation_id FROM traces WHERE user = :user
            UNION SELECT key, '' FROM mail WHERE user = :user""",
            {"user": user},
        )
        return [Trace(*row) for row in rows]

    def erase(self, key: str, user: str) -> Erased:
        whose = {"key": key, "user": user}
        theirs = "key = :key AND user = :user"
        joined = f"conversation_id IN (SELECT conversation_id FROM events WHERE {theirs})"
        rows = self._sql(
            f"SELECT conversation_id, type FROM events WHERE {theirs}", whose
        ).fetchall()
        doomed = f"""{joined} AND (position IS NULL
            OR position IN (SELECT position FROM events WHERE {theirs}))"""
        jobs = [job_id for (job_id,) in self._sql(f"SELECT id FROM jobs WHERE {doomed}", whose)]
        self._sql(f"DELETE FROM jobs WHERE {doomed}", whose)
        self._sql(f"DELETE FROM events WHERE type = 'retrospection' AND {joined}", whose)
        for table in ("events", "outcomes"):
            self._sql(f"DELETE FROM {table} WHERE {theirs}", whose)
        # Mail of this owner that is still here came after the call, and is new.
        self._sql(
            f"DELETE FROM mail WHERE {theirs} AND owner != :owner", {**whose, "owner": self._owner}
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
        patience = self._number("PRAGMA busy_timeout")
        self._sql(f"PRAGMA busy_timeout = {_SCRUB_WAIT_MS}")
        try:
            return self._number("PRAGMA wal_checkpoint(TRUNCATE)") == 0
        finally:
            self._sql(f"PRAGMA busy_timeout = {patience}")

    def sweep(self, now: datetime) -> bool:
        dropped = 0
        for table, condition, age in (
            ("outcomes", "at < ?", self._retention.dedupe_window),
            ("conversations", f"ended_at < ? AND {_NEEDED_BY_NO_JOB}", self._retention.age),
        ):
            if age is not None:
                dropped += self._sql(
                    f"""DELETE FROM {table} WHERE rowid IN
                    (SELECT rowid FROM {table} WHERE owner = ? AND {condition} LIMIT ?)""",
                    (self._owner, dump_time(now - age), _SWEEP_ROWS),
                ).rowcount
        return dropped >= _SWEEP_ROWS

    def _number(self, query: str) -> int:
        return int(self._sql(query).fetchall()[0][0])

    def _events(self, condition: str, *values: object) -> list[StoredEvent]:
        rows = self._sql(f"SELECT position, body FROM events WHERE {condition}", values)
        return [load_event(*row) for row in rows.fetchall()]

    def _notice_other_writers(self) -> None:
        version = self._number("PRAGMA data_version")
        if version != self._data_version:
            events = self._events("position > ? ORDER BY position", self.position)
            self._data_version, self._news.jobs_changed = version, True
            self._news.events += events
            if events:
                self.position = int(events[-1].cursor)

    def _append(self, event: StoredEvent) -> None:
        body, user = dump_event(event), user_of(event)
        row = self._sql(
            "INSERT INTO events (conversation_id, key, type, user, body) VALUES (?, ?, ?, ?, ?)",
            (event.conversation_id, event.key, event.type, user, body),
        )
        self.position = cast(int, row.lastrowid)
        stamp(event, str(self.position))
        self._news.events.append(event)
        if isinstance(event, Reply | TurnFailure):
            self._settle_mail(event, body)
        elif isinstance(event, Ended):
            self._sql(
                "UPDATE conversations SET ended_at = ? WHERE id = ?",
                (dump_time(event.at), event.conversation_id),
            )
        elif user is not None:
            self._sql(
                "INSERT OR IGNORE INTO traces VALUES (?, ?, ?)",
                (user, event.conversation_id, event.key),
            )

    def _settle_mail(self, outcome: Outcome, body: str) -> None:
        # The outcome is copied, because an id can outlast its conversation's retention.
        kept = (self._owner, outcome.user, dump_time(outcome.at), self.position, body)
        for message_id in outcome.message_ids:
            mail = (outcome.key, message_id)
            self._sql("DELETE FROM mail WHERE key = ? AND message_id = ?", mail)
            self._sql("REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?, ?, ?)", (*mail, *kept))

    def _drop_surplus(self, key: str) -> None:
        if self._retention.count is not None:
            self._sql(
                f"""DELETE FROM conversations WHERE {_NEEDED_BY_NO_JOB} AND number IN (
                    SELECT number FROM conversations
                    WHERE key = ? AND owner = ? AND ended_at NOT NULL
                    ORDER BY ended_at DESC, number DESC LIMIT -1 OFFSET ?)""",
                (key, self._owner, self._retention.count),
            )

    def _drop_if_deserted(self, conversation_id: str) -> bool:
        return bool(
            self._sql(
                """DELETE FROM conversations WHERE id = :id AND NOT EXISTS
                (SELECT 1 FROM events WHERE conversation_id = :id AND user NOT NULL)""",
                {"id": conversation_id},
            ).rowcount
        )
