"""What callers and workers send each other. Restate stores these, so they are a stored format."""

import hashlib
import re
from datetime import datetime
from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel, PositiveInt, field_validator

from smarthole_actors.errors import StorageError
from smarthole_actors.events import StoredEvent
from smarthole_actors.journal.codec import load_event

FORMAT = 1
"""Of all that is stored or sent. Raise it for a change that an earlier release would misread."""

CHAT = "SmartHoleChat"
NOTIFIER = "SmartHoleBell"
LANE = "SmartHoleLane"
VAULT = "SmartHoleVault"
DELIVERIES = "SmartHoleCourier"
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


class Place(BaseModel):
    position: int


class Reading(BaseModel):
    """The events behind `after`, or those of the `newest` conversations, or else none."""

    after: int | None = None
    newest: PositiveInt | None = None
    until: int | None = None


class Excerpt(BaseModel):
    """Events up to `read_to`, and how the key stands."""

    events: list[Stored]
    read_to: int
    more: bool
    is_open: bool
    idle_at: datetime | None
    watched: bool
    owed: list[str]


class Owed(BaseModel):
    """One reflection on the conversation that lies behind `after`, up to `until`."""

    kind: str
    key: str
    conversation_id: str
    after: int
    until: int

    @property
    def name(self) -> str:
        return f"{self.kind} of {self.conversation_id}"


class Settled(BaseModel):
    name: str
    event: str | None = None
