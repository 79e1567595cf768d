"""One step of one key: what the lifecycle decides, and what the journal or a cluster then keeps."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from smarthole_actors.events import Ended, Outcome, StoredEvent
from smarthole_actors.records import Approval, Timer

DELIVERY = "delivery"


class OwedJob(NamedTuple):
    """A job to run: the delivery of an outcome, or a reflection on a conversation that ended."""

    kind: str
    about: Outcome | Ended


@dataclass(frozen=True, slots=True)
class PendingApproval:
    approval: Approval
    user: str
    expires: datetime


@dataclass(frozen=True, slots=True)
class Details:
    """What an open conversation has beside its deadline. Most share the one `USUAL` object."""

    user_spoke: bool = True
    idle_timeout: timedelta | None = None
    approvals: tuple[PendingApproval, ...] = ()


USUAL = Details()


@dataclass(slots=True)
class Open:
    """An open conversation. Silence ends it after `deadline`, unless a turn is `answering`."""

    conversation_id: str
    deadline: datetime
    details: Details = USUAL
    answering: bool = False


@dataclass(slots=True)
class Commit:
    """It is kept whole or not at all.

    Attributes:
        open: The conversation that is open afterwards, if any.
        opens: Whether that conversation is new.
        started: The ids of the messages whose turn begins.
        settled: The id of accepted mail that needs no turn, and is now dealt with.
        heard_at: When a user wrote, which drops the timers that were set `unless_message`.
        state: The key's new state as JSON, if it changed.
        timers: The timers to set by name, and `None` for those to drop.
    """

    key: str
    open: Open | None
    events: tuple[StoredEvent, ...] = ()
    owed: tuple[OwedJob, ...] = ()
    opens: bool = False
    started: tuple[str, ...] = ()
    settled: str | None = None
    heard_at: datetime | None = None
    state: str | None = None
    timers: dict[str, Timer | None] | None = None
