"""One step of one key: what the lifecycle decides, and what the journal or a cluster then keeps."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from smarthole_actors.events import Ended, Outcome, StoredEvent

DELIVERY = "delivery"


class OwedJob(NamedTuple):
    """A job to run: the delivery of an outcome, or a reflection on a conversation that ended."""

    kind: str
    about: Outcome | Ended


@dataclass(frozen=True, slots=True)
class Commit:
    """It is kept whole or not at all.

    Attributes:
        conversation_id: The conversation that is open afterwards, if any.
        opens: Whether that conversation is new.
        deadline: When silence ends it. `None` while a turn runs, which leaves the stored one.
        started: The ids of the messages whose turn begins, each of which uses up an attempt.
    """

    key: str
    conversation_id: str | None
    events: tuple[StoredEvent, ...] = ()
    opens: bool = False
    deadline: datetime | None = None
    started: tuple[str, ...] = ()
    owed: tuple[OwedJob, ...] = ()
