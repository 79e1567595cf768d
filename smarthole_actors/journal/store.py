"""What the in-memory and the SQLite store have in common. Stores are plain synchronous code."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

from smarthole_actors.events import Outcome, Retrospection, StoredEvent
from smarthole_actors.records import Conversation, Job, JobState, Message

DELIVERY = "delivery"


@dataclass(frozen=True, slots=True)
class Retention:
    """How many ended conversations a key keeps, for how long, and how long ids are known."""

    count: int | None = None
    age: timedelta | None = None
    dedupe_window: timedelta | None = None


class OpenConversation(NamedTuple):
    key: str
    id: str
    deadline: datetime


class PendingMail(NamedTuple):
    """Accepted and unanswered. With `attempts` above zero it is in the transcript already."""

    key: str
    message: Message
    attempts: int


@dataclass(slots=True)
class Progress:
    """One step of one conversation, kept whole or not at all.

    `started` names the mail whose turn begins, and `owed` the kinds of job that the last event
    calls for. A `deadline` of `None` leaves the stored one as it is.
    """

    key: str
    conversation_id: str
    events: tuple[StoredEvent, ...] = ()
    started: tuple[str, ...] = ()
    deadline: datetime | None = None
    owed: Sequence[str] = ()


class Draft(NamedTuple):
    """A retrospection whose entry may not be on disk yet."""

    title: str
    text: str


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
    """What was committed since the last look.

    `jobs_changed` tells that any job may be owed again: after a retry, or another process's write.
    """

    events: list[StoredEvent]
    owed_jobs: int = 0
    failed_jobs: int = 0
    jobs_changed: bool = False


class Store(Protocol):
    """Every stored event has a position, unique and rising, which is also its cursor."""

    blocking: bool
    position: int

    def transaction(self) -> AbstractContextManager[None]:
        """Every call that changes something is made inside one."""
        ...

    def news(self) -> News: ...

    def close(self) -> None: ...

    def accept(self, key: str, message: Message) -> None:
        """Like deadlines, mail is kept for the next start, so only a store that lasts has any."""
        ...

    def advance(self, step: Progress) -> None: ...

    def open_conversations(self) -> list[OpenConversation]:
        """In order of deadline."""
        ...

    def pending_mail(self) -> list[PendingMail]:
        """In order of acceptance."""
        ...

    def outcome(self, key: str, message_id: str, now: datetime) -> Outcome | None:
        """How this message was answered, if that lies within the dedupe window."""
        ...

    def conversation(self, conversation_id: str) -> Conversation | None: ...

    def conversations(self, key: str, limit: int | None = None) -> list[Conversation]:
        """Oldest first: all, or the newest `limit`."""
        ...

    def events(self, key: str | None, after: int, until: int, limit: int) -> list[StoredEvent]:
        """The first events with `after < position <= until`, of one key or of all."""
        ...

    def jobs(
        self,
        state: JobState | None = None,
        kinds: Collection[str] | None = None,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Job]:
        """In order of id. Ids rise and are never used again."""
        ...

    def job(self, job_id: int) -> Job | None: ...

    def next_delivery(self, key: str) -> tuple[Job, Outcome] | None: ...

    def draft(self, job_id: int) -> Draft | None: ...

    def save_draft(self, job_id: int, draft: Draft) -> Draft | None:
        """Keep the first draft offered, and return it. `None` means that the job is gone."""
        ...

    def finish_job(self, job_id: int, event: Retrospection | None = None) -> None: ...

    def fail_job(self, job_id: int, error: str) -> None: ...

    def retry_jobs(self, job_ids: Collection[int] | None) -> list[Job]:
        """Make these failed jobs, or all, owed again. They keep their last error."""
        ...

    def traces(self, user: str) -> list[Trace]: ...

    def erase(self, key: str, user: str) -> Erased:
        """Remove the user's messages on a key, the answers to them, and reflections on both."""
        ...

    def drop_traces(self, user: str, conversation_ids: Collection[str]) -> None: ...

    def scrub(self) -> bool:
        """Overwrite what erasing left in the store's files. False if a reader prevented it."""
        ...

    def sweep(self, now: datetime) -> bool:
        """Drop some of what has grown too old. Returns whether there may be more."""
        ...
