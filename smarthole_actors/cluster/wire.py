"""What callers and workers send each other. Restate stores these, so they are a stored format."""

import hashlib
import re
from datetime import datetime
from typing import NamedTuple, Self

from pydantic import AwareDatetime, BaseModel, PositiveInt, field_validator, model_validator

from smarthole_actors.errors import StorageError
from smarthole_actors.events import Reply, StoredEvent
from smarthole_actors.journal.codec import load_event
from smarthole_actors.journal.jobs import Attempts
from smarthole_actors.journal.retention import Trace
from smarthole_actors.records import Decision, Forgotten, Timer

FORMAT = 2
"""Of all that is stored or sent. Raise it for a change that an earlier release would misread."""

CHAT = "SmartHoleChat"
NOTIFIER = "SmartHoleBell"
LANE = "SmartHoleLane"
VAULT = "SmartHoleVault"
DELIVERIES = "SmartHoleCourier"
INDEX = "SmartHoleIndex"
WORKERS = "SmartHoleWorkers"

LONGEST_WAIT_SECONDS = 25

_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,64}")


def address_of(name: str) -> str:
    """A key or an id as it can stand in a path or a header. A plain one stays readable."""
    return name if _PLAIN.fullmatch(name) else f"~{hashlib.sha256(name.encode()).hexdigest()}"


class Target(NamedTuple):
    """A handler of the virtual object with this address."""

    service: str
    address: str
    handler: str


class Nothing(BaseModel):
    pass


class NewerFormat(StorageError):
    """No ValueError, which pydantic would list among the fields that it does not know."""


class Versioned(BaseModel):
    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _refuse_newer(cls, found: int) -> int:
        if found > FORMAT:
            raise NewerFormat(
                f"The cluster has format {found}, newer than the {FORMAT} that this release "
                "knows. Upgrade smarthole-actors."
            )
        return found


class Description(Versioned):
    """What a caller has to know of the workers' settings."""

    max_message_bytes: int


class Letter(BaseModel):
    key: str
    message: str


class EndRequest(BaseModel):
    requested_at: AwareDatetime
    title: str | None


class Cancelled(BaseModel):
    stopped: bool


class Stored(BaseModel):
    position: int
    body: str

    def event(self) -> StoredEvent:
        return load_event(self.position, self.body)


class Verdict(BaseModel):
    decision: Decision
    at: AwareDatetime
    traceparent: str | None = None


class Say(BaseModel):
    """`reply` is the event, which has no conversation yet."""

    reply: str

    @field_validator("reply")
    @classmethod
    def _refuse_other_events(cls, body: str) -> str:
        if not isinstance(load_event(0, body), Reply):
            raise ValueError("this is no reply")
        return body


class SetTimer(BaseModel):
    """`None` drops the timer."""

    name: str
    timer: Timer | None

    @model_validator(mode="after")
    def _refuse_local_times(self) -> Self:
        if self.timer is not None and self.timer.at.tzinfo is None:
            raise ValueError("the timer has no time zone")
        return self


class Rate(BaseModel):
    conversation_id: str
    score: float
    comment: str | None


class Errand(BaseModel):
    """A change to a key that waits for no turn."""

    key: str
    at: AwareDatetime
    task: Say | SetTimer | Rate


class Done(BaseModel):
    """How an errand or a decision went.

    Attributes:
        stored: The reply or the failure that it led to.
        known: Whether a message with that id had been sent before. It may no longer be kept.
        refusal: The text of an `InvalidInput`.
    """

    stored: Stored | None = None
    known: bool = False
    refusal: str | None = None


class MessageId(BaseModel):
    message_id: str


class KeyState(BaseModel):
    state: str


class Timers(BaseModel):
    timers: list[Timer]


class Traces(BaseModel):
    traces: list[Trace]


class Person(BaseModel):
    """Whom to forget. If work on a worker asks, this has the key of that turn or the job's kind."""

    user: str
    at: AwareDatetime
    from_turn_on: str | None = None
    from_job: str | None = None


class Farewell(BaseModel):
    """`None` if the turn that asked would wait for itself."""

    forgotten: Forgotten | None


class Place(BaseModel):
    position: int


class Reading(BaseModel):
    """The events behind `after`, or those of the `newest` conversations, or else none."""

    after: int | None = None
    newest: PositiveInt | None = None
    until: int | None = None


class Excerpt(BaseModel):
    """Events up to `read_to`, and how the key stands. `running` is the invocation of its turn."""

    events: list[Stored]
    read_to: int
    more: bool
    is_open: bool
    idle_at: datetime | None
    watched: bool
    owed: list[str]
    delayed: list[str] = []
    dropped: list[str] = []
    running: str | None = None


class Owed(BaseModel):
    """One reflection on the conversation that lies behind `after`, up to `until`.

    `plan` is what an earlier try has planned and could not write.
    """

    kind: str
    key: str
    conversation_id: str
    after: int
    until: int
    attempts: Attempts = Attempts()
    plan: str | None = None

    @staticmethod
    def conversation_in(name: str) -> str:
        return name.rpartition(" of ")[2]

    @property
    def name(self) -> str:
        return f"{self.kind} of {self.conversation_id}"


class Settled(BaseModel):
    name: str
    event: str | None = None
