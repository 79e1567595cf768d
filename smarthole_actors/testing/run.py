"""What a simulation saw, for `check_promises` and for a host's own assertions."""

from dataclasses import dataclass, field
from datetime import datetime

from smarthole_actors.events import Outcome, StoredEvent
from smarthole_actors.journal.transcript import conversation_of
from smarthole_actors.records import Conversation, Job, Message, Receipt
from smarthole_actors.settings import Settings


@dataclass(slots=True)
class ResponderCall:
    """`finished` is `None` while the responder is running."""

    key: str
    message_ids: tuple[str, ...]
    attempt: int
    began: datetime
    finished: datetime | None = None


@dataclass(slots=True)
class Run:
    """A simulation's record, across its crashes.

    `delivered` is `None` without `deliver`. `settled_at` is set if the block was left normally,
    which lets all work finish; `jobs` and `retrospections` are read at that point.
    """

    settings: Settings
    receipts: list[Receipt] = field(default_factory=list)
    accepted: list[tuple[str, Message]] = field(default_factory=list)
    calls: list[ResponderCall] = field(default_factory=list)
    events: list[StoredEvent] = field(default_factory=list)
    delivered: list[Outcome] | None = None
    jobs: list[Job] = field(default_factory=list)
    retrospections: str = ""
    settled_at: datetime | None = None

    @property
    def conversations(self) -> list[Conversation]:
        """Those of all keys, in the order in which they opened."""
        grouped: dict[str, list[StoredEvent]] = {}
        for event in self.events:
            grouped.setdefault(event.conversation_id, []).append(event)
        return [conversation_of(events) for events in grouped.values()]
