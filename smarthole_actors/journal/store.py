"""The one store: SQLite, on disk or in memory. It is plain synchronous code."""

import itertools
import logging
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeAlias

from smarthole_actors.errors import StorageError
from smarthole_actors.events import (
    MessageAdded,
    Outcome,
    Rated,
    Retrospection,
    StoredEvent,
    TurnFailure,
    TurnOutcome,
    stamp,
)
from smarthole_actors.journal.codec import (
    DETAILS,
    END_REQUEST,
    EndRequest,
    dump_event,
    dump_message,
    dump_time,
    load_message,
    load_time,
)
from smarthole_actors.journal.commit import DELIVERY, USUAL, Commit, Open
from smarthole_actors.journal.jobs import JobTables, Suspicion
from smarthole_actors.journal.keys import KeyTables
from smarthole_actors.journal.retention import Eraser, Pruner, Retention
from smarthole_actors.journal.tables import BODY, DAMAGED, News, Tables
from smarthole_actors.journal.transcript import conversation_of, user_of
from smarthole_actors.records import Conversation, Message

MessageRef: TypeAlias = tuple[str, str]
"""A key, and a message's id."""

logger = logging.getLogger("smarthole_actors.journal")

_BYTES_OF_AN_ID_ROW = 100
_LAST_POSITION = "SELECT seq FROM sqlite_sequence WHERE name = 'events'"
_OF_KEY = "conversation_id IN (SELECT id FROM conversations WHERE key = ?)"
_OF_MAIL = "(SELECT number FROM mail WHERE key = ? AND message_id = ?)"
_RETURN_STRAY_EVENTS = """UPDATE events
    SET conversation_id = json_extract(body, '$.conversation_id')
    WHERE conversation_id NOT IN (SELECT id FROM conversations) AND json_valid(body)"""


class PendingMail(NamedTuple):
    """Accepted and not dealt with. With `attempts` above zero it is in the transcript already."""

    key: str
    id: str
    content: Message | EndRequest
    attempts: int
    suspicion: Suspicion
    damaged: bool

    @property
    def accepted_at(self) -> datetime:
        return self.content.at if isinstance(self.content, Message) else self.content.requested_at


def sent_id(message_id: str) -> str:
    """The ids given to `send` are known apart from those of the users' messages."""
    return f"\x1fsent:{message_id}"


class Store:
    """Used by one thread at a time. Other processes may hold the same file open.

    Every stored event has a position, unique and rising, which is also its cursor. Changes are
    made inside `transaction`. Only a store that is not `durable` may `apply` commits outside one:
    their rows then wait for `flush`.

    Attributes:
        exclusive: Held around each transaction and checkpoint.
        path: Its file, if it has one.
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
        self.path: Path | None = None
        self.close: Callable[[], None] = database.close
        self.exclusive: Callable[[], AbstractContextManager[object]] = nullcontext
        self.tables = tables = Tables(database, name, owner, durable)
        self.jobs = JobTables(tables)
        self.keys = KeyTables(tables)
        self.pruner = Pruner(tables, retention)
        self.eraser = Eraser(tables)
        self._sql = tables.sql
        self._dedupe_window = retention.dedupe_window
        self._unwritten: dict[MessageRef, Outcome] = {}
        self._mend_tried = False
        self._data_version = tables.number("PRAGMA data_version")
        self.position = tables.number(_LAST_POSITION)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        tables, before = self.tables, None
        with self.exclusive():
            tables.database.execute("BEGIN IMMEDIATE")
            try:
                self.notice_other_writers()
                before = len(tables.news.events), len(tables.news.timers), self.position
                yield
                self.pruner.drop_surplus(self.position)
                self.jobs.count()
                self._sql("COMMIT")
            except BaseException:
                tables.discard()
                self.pruner.ending_keys.clear()
                if before is not None:
                    del tables.news.events[before[0] :], tables.news.timers[before[1] :]
                    self.position = before[2]
                tables.database.rollback()
                raise
            finally:
                self._unwritten.clear()
                self.keys.written()
                tables.unwritten_bytes = 0

    def flush(self) -> None:
        if self.tables.has_rows_waiting or self.tables.unwritten_bytes:
            with self.transaction():
                pass

    def mend(self, error: Exception) -> bool:
        """If `error` tells of damage, make again what can be derived. Returns whether it did.

        This reads the whole file, so it is tried once.
        """
        if self._mend_tried or not is_damage(error):
            return False
        self._mend_tried = True
        logger.error("The journal %s is damaged (%s). Rebuilding its indexes.", self.name, error)
        try:
            with self.transaction():
                self._sql("REINDEX")
                self._sql(_RETURN_STRAY_EVENTS)
        except (sqlite3.Error, StorageError):
            return False
        return True

    def take_news(self) -> News:
        news, self.tables.news = self.tables.news, News()
        return news

    def notice_other_writers(self) -> None:
        tables = self.tables
        version = tables.number("PRAGMA data_version")
        if version != self._data_version:
            last = tables.number(_LAST_POSITION)  # Its events may be gone again.
            events = tables.load_events("position > ? ORDER BY position", self.position)
            self.jobs.count()
            self._data_version, tables.news.jobs_changed = version, True
            tables.news.events += events
            self.position = max([last, *(int(event.cursor) for event in events[-1:])])

    # Mail and turns

    def accept(self, key: str, message: Message, contents: Sequence[bytes] = ()) -> None:
        """Keep a message until its turn is recorded, and the `contents` of its attachments."""
        tables = self.tables
        if self.durable:
            body = dump_message(message)
            tables.accepted += (key, message.id, tables.owner, message.user, "message")
            tables.accepted += (body, tables.checksum(body))
        for attachment, content in zip(message.attachments, contents, strict=True):
            self._sql(
                "INSERT INTO attachments VALUES (?, ?, ?, ?, NULL, ?, ?)",
                (attachment.id, key, message.user, message.id, tables.checksum(content), content),
            )

    def drop_mail(self, key: str, message_id: str) -> None:
        """Remove a message whose turn has not begun, with its attachments."""
        if self.durable:
            self.tables.finished += (key, message_id)
        self._sql(
            "DELETE FROM attachments WHERE key = ? AND message_id = ? AND conversation_id IS NULL",
            (key, message_id),
        )

    def accept_end(self, key: str, id_: str, request: EndRequest) -> None:
        tables, body = self.tables, END_REQUEST.dump_json(request).decode()
        tables.accepted += (key, id_, tables.owner, None, "end", body, tables.checksum(body))

    def apply(self, commit: Commit) -> None:
        tables, key, opened = self.tables, commit.key, commit.open
        for event in commit.events:
            self._append(event)
        if opened is not None and (self.durable or commit.opens):
            details = (
                None if opened.details is USUAL else DETAILS.dump_json(opened.details).decode()
            )
            deadline = dump_time(opened.deadline)
            tables.conversations += (opened.conversation_id, key, tables.owner, deadline, details)
            tables.conversations.append(tables.checksum(f"{deadline}{details or ''}"))
        if self.durable:
            for message_id in commit.started:
                tables.started += (key, message_id)
            if commit.settled is not None:
                tables.finished += (key, commit.settled)
        for kind, about in commit.owed:
            position = int(about.cursor) if kind == DELIVERY else None
            tables.jobs += (kind, key, about.conversation_id, position)
            self.jobs.owed += not self.durable  # Its transaction may be a while.
        self._apply_to_key(commit)

    def open_conversations(self, now: datetime) -> list[tuple[str, Open]]:
        """By key, in order of deadline. One that is damaged is due to end `now`."""
        rows = self._sql(
            """SELECT key, id, deadline, CAST(details AS BLOB),
                CAST(deadline || coalesce(details, '') AS BLOB), checksum
            FROM conversations WHERE owner = ? AND ended_at IS NULL ORDER BY deadline, number""",
            (self.tables.owner,),
        )
        found = []
        for key, id_, deadline, more, both, checksum in rows:
            if self.tables.load(bytes, both, checksum, f"the open conversation of {key!r}"):
                details = DETAILS.validate_json(more) if more else USUAL
                found.append((key, Open(id_, load_time(deadline), details)))
            else:
                found.append((key, Open(id_, now)))
        return found

    def pending_mail(self, now: datetime) -> list[PendingMail]:
        """The turns that had begun, and then the rest in order of acceptance."""
        rows = self._sql(
            f"""SELECT key, message_id, user, kind, {BODY}, attempts, company, crashes FROM mail
            WHERE owner = ? ORDER BY attempts = 0, number""",
            (self.tables.owner,),
        )
        pending = []
        for key, id_, user, kind, body, checksum, attempts, *suspicion in rows.fetchall():
            what = f"the mail {id_!r} of {key!r}"
            whole: Message | EndRequest | None
            content: Message | EndRequest
            if kind == "end":
                whole = self.tables.load(END_REQUEST.validate_json, body, checksum, what)
                content = whole or EndRequest(now, None)
            else:
                whole = self.tables.load(load_message, body, checksum, what)
                content = whole or Message(id_, "user", DAMAGED, now, user)
            pending.append(
                PendingMail(key, id_, content, attempts, Suspicion(*suspicion), not whole)
            )
        return pending

    def outcomes(
        self, messages: Collection[MessageRef], now: datetime
    ) -> dict[MessageRef, Outcome]:
        """How these messages were answered, for those within the dedupe window."""
        rows = self.tables.for_rows(
            """SELECT column1, column2, answered.user, answered.at, answered.position,
                CAST(coalesce(events.body, retired.body) AS BLOB),
                coalesce(events.checksum, retired.checksum)
            FROM (VALUES {}) CROSS JOIN answered ON answered.key = column1 AND message_id = column2
            LEFT JOIN events ON events.position = answered.position
            LEFT JOIN retired_outcomes AS retired ON retired.position = answered.position""",
            2,
            [part for message in messages for part in message],
        )
        if not rows and self._unwritten.keys().isdisjoint(messages):
            return {}
        found = {
            # A message whose outcome is damaged has still been run, and must not be run again.
            (key, id_): self.tables.load_outcome(key, *event)
            or TurnFailure(key, "", load_time(at), user, (id_,), "", (), DAMAGED)
            for key, id_, user, at, *event in rows
            if event[1] is not None
        }
        for message in messages:
            if message in self._unwritten:
                found[message] = self._unwritten[message]
        window = self._dedupe_window
        return {ref: it for ref, it in found.items() if window is None or now - it.at <= window}

    def steps(self, mail: MessageRef) -> dict[str, str]:
        """The records of the steps that earlier runs of a turn have finished."""
        rows = self._sql(f"SELECT id, {BODY} FROM steps WHERE mail_number = {_OF_MAIL}", mail)
        loaded = {
            id_: self.tables.load(bytes.decode, body, checksum, f"the step {id_!r} of {mail[0]!r}")
            for id_, body, checksum in rows.fetchall()
        }
        return {id_: record for id_, record in loaded.items() if record is not None}

    def save_step(self, mail: MessageRef, step_id: str, record: str) -> None:
        self._sql(
            f"REPLACE INTO steps SELECT number, ?, ?, ? FROM {_OF_MAIL}",
            (step_id, record, self.tables.checksum(record), *mail),
        )

    # Transcripts

    def conversation(self, conversation_id: str) -> Conversation | None:
        events = self.tables.load_events("conversation_id = ? ORDER BY position", conversation_id)
        return conversation_of(events) if events else None

    def conversations(self, key: str, limit: int | None = None) -> list[Conversation]:
        """Oldest first: all, or the newest `limit`."""
        newest = "SELECT id FROM conversations WHERE key = ? ORDER BY number DESC LIMIT ?"
        grouped: dict[str, list[StoredEvent]] = {}
        for event in self.tables.load_events(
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
            return self.tables.load_events(page, after, until, limit)
        # Through the conversations: an index of events by key would cost every turn a page.
        wanted = f"SELECT position FROM events WHERE {_OF_KEY} AND {page}"
        return self.tables.load_events(
            f"position IN ({wanted}) ORDER BY position", key, after, until, limit
        )

    def next_events(self, conversation_id: str, after: int, limit: int) -> list[StoredEvent]:
        page = "conversation_id = ? AND position > ? ORDER BY position LIMIT ?"
        return self.tables.load_events(page, conversation_id, after, limit)

    def attachment(self, key: str, attachment_id: str) -> bytes | None:
        """`None` if this key has no such attachment, or it is damaged."""
        row = self._sql(
            f"SELECT {BODY} FROM attachments WHERE id = ? AND key = ?", (attachment_id, key)
        ).fetchone()
        what = f"attachment {attachment_id}"
        return None if row is None else self.tables.load(bytes, row[0], row[1], what)

    def rate(self, conversation_id: str, at: datetime, score: float, comment: str | None) -> bool:
        """Returns whether there is such a conversation."""
        rows = self._sql(
            "SELECT key FROM conversations WHERE id = ?", (conversation_id,)
        ).fetchall()
        for (key,) in rows:
            self._append(Rated(key, conversation_id, at, score, comment))
        return bool(rows)

    # The end of a job, which may free its conversation for retention

    def finish_job(self, job_id: int, event: Retrospection | None = None) -> None:
        finishing = self._sql("DELETE FROM jobs WHERE id = ? RETURNING key", (job_id,))
        for (key,) in finishing.fetchall():
            if event is not None:
                self._append(event)
            self.pruner.ending_keys.append(key)

    def fail_job(self, job_id: int, error: str) -> None:
        failing = self._sql(
            """UPDATE jobs SET state = 'failed', error = ?, running = 0, next_try = NULL
            WHERE id = ? RETURNING key""",
            (error, job_id),
        )
        self.pruner.ending_keys += [key for (key,) in failing]

    def lay_down(self) -> None:
        """The last write of a runtime that closes in order."""
        self.jobs.lay_down()

    def _apply_to_key(self, commit: Commit) -> None:
        if commit.heard_at is not None:
            for event in commit.events:  # A timer may have been set between merged messages.
                if event.type == "message":
                    self.keys.hear(commit.key, event.at)
        if commit.state is not None:
            self.keys.set_state(commit.key, commit.state)
        if commit.timers:
            self.keys.set_timers(commit.key, commit.timers)

    def _append(self, event: StoredEvent) -> None:
        tables, key, id_ = self.tables, event.key, event.conversation_id
        body, user = dump_event(event), user_of(event)
        self.position += 1
        stamp(event, str(self.position))
        tables.news.events.append(event)
        tables.events += (self.position, id_, key, event.type, user, body, tables.checksum(body))
        if isinstance(event, TurnOutcome):
            self.pruner.id_bytes += len(body)
            self._note_outcome(event)
        elif isinstance(event, MessageAdded):
            if self.durable and user is not None:
                tables.traces += (user, id_, key, int(event.message.role == "user"))
            for attachment in event.message.attachments:
                tables.database.execute(
                    "UPDATE attachments SET conversation_id = ? WHERE id = ?", (id_, attachment.id)
                )
        elif event.type == "ended":
            tables.ended += (id_, key, tables.owner, dump_time(event.at), None, None)
            self.pruner.ending_keys.append(key)

    def _note_outcome(self, outcome: Outcome) -> None:
        tables, key, at = self.tables, outcome.key, dump_time(outcome.at)
        sent = outcome.type == "reply" and outcome.proactive
        for id_ in map(sent_id, outcome.message_ids) if sent else outcome.message_ids:
            tables.answered += (key, id_, tables.owner, outcome.user, at, self.position)
            self._unwritten[key, id_] = outcome
            self.pruner.id_bytes += _BYTES_OF_AN_ID_ROW + 2 * (len(key) + len(id_))
            if self.durable:
                tables.finished += (key, id_)


def is_locked(error: BaseException) -> bool:
    busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    return busy or isinstance(error.__cause__ or error, TimeoutError)


def is_damage(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def storage_error(journal: Path | str, error: Exception) -> StorageError:
    if is_damage(error):
        return damage_error(journal, str(error))
    if is_locked(error):
        advice = "Another program is keeping it locked."
    else:
        advice = "Check that the disk has room and that the folder can be written."
    return StorageError(f"The journal {journal} could not be used: {error}. {advice}")


def damage_error(journal: Path | str, detail: str) -> StorageError:
    return StorageError(
        f"The journal {journal} is damaged ({detail}) and was left as it is. "
        "Restore its folder from a backup, or move the folder away to start afresh."
    )
