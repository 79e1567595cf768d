"""What a simulation saw, for `check_promises` and for a host's own assertions."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from smarthole_actors.events import Outcome, StoredEvent
from smarthole_actors.journal.transcript import conversation_of
from smarthole_actors.records import Conversation, Job, Message, Receipt
from smarthole_actors.settings import Settings
from smarthole_actors.testing.timeline import Moment, format_timeline


@dataclass(slots=True)
class ResponderCall:
    """`finished` is `None` while the responder runs. `idle_timeout` is the turn's at that point."""

    key: str
    message_ids: tuple[str, ...]
    attempt: int
    began: datetime
    finished: datetime | None = None
    idle_timeout: timedelta | None = None
    error: BaseException | None = None


@dataclass(frozen=True, slots=True)
class HostError:
    """What the host's code raised.

    Attributes:
        source: `responder`, `delivery`, `model`, a reflection's name, or `action` and its name.
        subject: The cursor of the reply that was delivered, or the id of the conversation.
    """

    source: str
    key: str
    subject: str | None
    error: BaseException


@dataclass(slots=True)
class Run:
    """A simulation's record, across its crashes.

    `delivered` is `None` without `deliver`. `settled_at` is set if the block was left normally,
    which lets all work finish; `jobs` and `retrospections` are read at that point. `forgotten` has
    the keys from which `forget` has erased something.
    """

    settings: Settings
    loop: str = "trio"
    receipts: list[Receipt] = field(default_factory=list)
    accepted: list[tuple[str, Message]] = field(default_factory=list)
    calls: list[ResponderCall] = field(default_factory=list)
    events: list[StoredEvent] = field(default_factory=list)
    delivered: list[Outcome] | None = None
    errors: list[HostError] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    retrospections: str = ""
    forgotten: set[str] = field(default_factory=set)
    moments: list[Moment] = field(default_factory=list, repr=False)
    settled_at: datetime | None = None

    @property
    def conversations(self) -> list[Conversation]:
        """Those of all keys, in the order in which they opened."""
        grouped: dict[str, list[StoredEvent]] = {}
        for event in self.events:
            grouped.setdefault(event.conversation_id, []).append(event)
        return [conversation_of(events) for events in grouped.values()]

    def call_behind(self, outcome: Outcome) -> ResponderCall | None:
        """The responder's call that led to it. An id alone does not tell, as it may come again."""
        named = outcome.key, outcome.message_ids
        begun = (call for call in reversed(self.calls) if (call.key, call.message_ids) == named)
        return next((call for call in begun if call.began <= outcome.at), None)

    def timeline(self) -> str:
        """One line for each happening: the time since the start, the key, and what it was."""
        return format_timeline(self.moments, self.loop)
