"""The store of a runtime with a vault."""

import itertools
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import cast

from smarthole_actors.events import (
    Outcome,
    Retrospection,
    StoredEvent,
    TurnOutcome,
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
from smarthole_actors.journal.sqlite_rows import run_for_rows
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
_LAST_POSITION = "SELECT seq FROM sqlite_sequence WHERE name = 'events'"
_OF_KEY = "conversation_id IN (SELECT id FROM conversations WHERE key = ?)"
_NEEDED_BY_NO_JOB = "NOT EXISTS (SELECT 1 FROM jobs WHERE conversation_id = conversations.id)"


class SqliteStore(SqliteJobs):
    """Used by one thread at a time. Other processes may hold the same file open."""

    blocking = True

    def __init__(self, database: sqlite3.Connection, retention: Retention, owner: str = "") -> None:
        super().__init__(database)
        self._retention = retention
        self._owner = owner
        self._data_version = self._number("PRAGMA data_version")
        self.position = self._number(_LAST_POSITION)
        self._ending_keys: set[str] = set()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._sql("BEGIN IMMEDIATE")
        known = None
        try:
            self._notice_other_writers()
            known, position = len(self._news.events), self.position
            yield
            self._drop_surplus()
            self._sql("COMMIT")
        except BaseException:
            self._rows.discard()
            self._ending_keys.clear()
            if known is not None:
                del self._news.events[known:]
                self.position = position
            self._database.rollback()
            raise

    def news(self) -> News:
        self._notice_other_writers()
        counts = dict(self._sql("SELECT state, count FROM job_counts"))
        news, self._news = self._news, News([])
        news.owed_jobs, news.failed_jobs = counts["owed"], counts["failed"]
        return news

    def close(self) -> None:
        self._database.close()

    def accept(self, key: str, message: Message) -> None:
        self._rows.accepted += (key, message.id, self._owner, message.user, dump_message(message))

    def advance(self, step: Progress) -> None:
        rows, owner = self._rows, self._owner
        key, id_, events = step.key, step.conversation_id, step.events
        if events and events[0].type == "message":
            rows.opened += (id_, key, owner, dump_time(events[0].at))
        if step.deadline is not None:
            rows.deadlines += (id_, key, owner, dump_time(step.deadline))
        for message_id in step.started:
            rows.started += (key, message_id)
        outcome_position = None
        for event in events:
            self._append(event)
            if isinstance(event, TurnOutcome):
                outcome_position = self.position
        for kind in step.owed:
            rows.jobs += (kind, key, id_, outcome_position if kind == DELIVERY else None)

    def open_conversations(self) -> list[OpenConversation]:
        rows = self._sql(
            """SELECT key, id, deadline FROM conversations
            WHERE owner = ? AND ended_at IS NULL ORDER BY deadline, number""",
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

    def conversations(self, key: str, limit: int | None = None) -> list[Conversation]:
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
        page = "position > ? AND position <= ? ORDER BY position LIMIT ?"
        if key is None:
            return self._events(page, after, until, limit)
        # Through the conversations: an index of events by key would cost every turn a page.
        wanted = f"SELECT position FROM events WHERE {_OF_KEY} AND {page}"
        return self._events(f"position IN ({wanted}) ORDER BY position", key, after, until, limit)

    def finish_job(self, job_id: int, event: Retrospection | None = None) -> None:
        for (key,) in self._sql("SELECT key FROM jobs WHERE id = ?", (job_id,)).fetchall():
            self._sql("DELETE FROM jobs WHERE id = ?", (job_id,))
            if event is not None:
                self._append(event)
            self._ending_keys.add(key)

    def traces(self, user: str) -> list[Trace]:
        rows = self._sql(
            """SELECT key, conversation_id FROM traces WHERE user = :user
            UNION SELECT key, '' FROM mail WHERE user = :user""",
            {"user": user},
        )
        return [Trace(*row) for row in rows]

    def erase(self, key: str, user: str) -> Erased:
        whose = {"key": key, "user": user}
        theirs = f"{_OF_KEY.replace('?', ':key')} AND user = :user"
        joined = f"conversation_id IN (SELECT conversation_id FROM events WHERE {theirs})"
        rows = self._sql(
            f"SELECT conversation_id, type FROM events WHERE {theirs}", whose
        ).fetchall()
        doomed = f"""{joined} AND (position IS NULL
            OR position IN (SELECT position FROM events WHERE {theirs}))"""
        jobs = [job_id for (job_id,) in self._sql(f"SELECT id FROM jobs WHERE {doomed}", whose)]
        self._sql(f"DELETE FROM jobs WHERE {doomed}", whose)
        self._sql(f"DELETE FROM events WHERE type = 'retrospection' AND {joined}", whose)
        self._sql(f"DELETE FROM events WHERE {theirs}", whose)
        self._sql("DELETE FROM outcomes WHERE key = :key AND user = :user", whose)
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
            last = self._number(_LAST_POSITION)  # Its events may be gone again.
            events = self._events("position > ? ORDER BY position", self.position)
            self._data_version, self._news.jobs_changed = version, True
            self._news.events += events
            self.position = max([last, *(int(event.cursor) for event in events[-1:])])

    def _append(self, event: StoredEvent) -> None:
        rows, key, id_, owner = self._rows, event.key, event.conversation_id, self._owner
        body, user = dump_event(event), user_of(event)
        self.position += 1
        stamp(event, str(self.position))
        self._news.events.append(event)
        rows.events += (self.position, id_, key, event.type, user, body)
        if isinstance(event, TurnOutcome):
            # The outcome is copied, because an id can outlast its conversation's retention.
            at = dump_time(event.at)
            for message_id in event.message_ids:
                rows.answered += (key, message_id)
                rows.outcomes += (key, message_id, owner, user, at, self.position, body)
        elif event.type == "ended":
            rows.ended += (id_, key, owner, dump_time(event.at))
            self._ending_keys.add(key)
        elif user is not None:
            rows.traces += (user, id_, key)

    def _drop_surplus(self) -> None:
        """Apply `retention.count` to the keys on which a conversation or its job has ended."""
        keys, count = list(self._ending_keys), self._retention.count
        self._ending_keys.clear()
        if not keys or count is None:
            return
        self._rows.write()
        crowded = f"""SELECT column1 FROM (VALUES {{}}) WHERE EXISTS
            (SELECT 1 FROM conversations WHERE key = column1 LIMIT 1 OFFSET {count:d})"""
        for (key,) in run_for_rows(self._database, crowded, 1, keys):
            self._sql(
                f"""DELETE FROM conversations WHERE {_NEEDED_BY_NO_JOB} AND number IN (
                    SELECT number FROM conversations
                    WHERE key = ? AND owner = ? AND ended_at NOT NULL
                    ORDER BY ended_at DESC, number DESC LIMIT -1 OFFSET ?)""",
                (key, self._owner, count),
            )

    def _drop_if_deserted(self, conversation_id: str) -> bool:
        return bool(
            self._sql(
                """DELETE FROM conversations WHERE id = :id AND NOT EXISTS
                (SELECT 1 FROM events WHERE conversation_id = :id AND user NOT NULL)""",
                {"id": conversation_id},
            ).rowcount
        )
