"""What a view receives. Tell events apart by `type`, and pass over types that you do not know.

`Delta` and `ToolUsed` live only as long as their turn. The others are the journal's own rows:
a transcript is folded from them, so their fields are a stored format.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias

from smarthole_actors.records import (
    Approval,
    EndReason,
    Json,
    Message,
    ReplyStatus,
    Role,
    ToolCall,
    Usage,
)


@dataclass(frozen=True, slots=True)
class BaseEvent:
    """`cursor` is opaque: `view(key, after=event.cursor)` resumes behind this event."""

    key: str
    conversation_id: str
    at: datetime
    cursor: str = field(default="", kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class MessageAdded(BaseEvent):
    """A message joined the transcript, because its turn began or through `record`."""

    message: Message
    type: Literal["message"] = "message"

    @property
    def role(self) -> Role:
        """The message's role."""
        return self.message.role

    @property
    def text(self) -> str:
        """The message's text."""
        return self.message.text

    @property
    def user(self) -> str | None:
        """Who wrote the message."""
        return self.message.user


@dataclass(frozen=True, slots=True)
class Delta(BaseEvent):
    """The next piece of a reply."""

    text: str
    type: Literal["delta"] = "delta"


@dataclass(frozen=True, slots=True)
class ToolUsed(BaseEvent):
    """The running turn finished a tool call."""

    call: ToolCall
    type: Literal["tool"] = "tool"


@dataclass(frozen=True, slots=True)
class TurnOutcome(BaseEvent):
    """How a turn ended. `message_ids` are the messages of `user` that it answered.

    `usage` is what its model calls cost, and `private_data` what its responder kept for itself.
    """

    user: str
    message_ids: tuple[str, ...]
    text: str
    tool_calls: tuple[ToolCall, ...]
    usage: Usage = field(default=Usage(), kw_only=True)
    private_data: Json = field(default=None, kw_only=True, repr=False)
    traceparent: str | None = field(default=None, kw_only=True, repr=False, compare=False)

    @property
    def message_id(self) -> str:
        """The last of `message_ids`."""
        return self.message_ids[-1]


@dataclass(frozen=True, slots=True)
class Reply(TurnOutcome):
    """A turn's answer. `text` is empty for silence, and partial unless `status` is `complete`.

    Attributes:
        data: The turn's `reply_data`.
        approvals: The tool calls that now wait for `runtime.decide`.
        proactive: Whether it comes from `runtime.send`, and so answers no message and ends no turn.
    """

    status: ReplyStatus
    type: Literal["reply"] = "reply"
    data: Json = field(default=None, kw_only=True)
    approvals: tuple[Approval, ...] = field(default=(), kw_only=True)
    proactive: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class TurnFailure(TurnOutcome):
    """The responder raised or timed out. `text` is what it had emitted by then."""

    error: str
    type: Literal["turn_failed"] = "turn_failed"


@dataclass(frozen=True, slots=True)
class Ended(BaseEvent):
    """The conversation ended at `at`. `title` is set if the host gave one."""

    reason: EndReason
    title: str | None = None
    type: Literal["ended"] = "ended"


@dataclass(frozen=True, slots=True)
class Retrospection(BaseEvent):
    """A conversation's review, sent once its entry is on disk."""

    title: str
    text: str
    type: Literal["retrospection"] = "retrospection"


@dataclass(frozen=True, slots=True)
class ApprovalChanged(BaseEvent):
    """A turn of `user` asked for an approval, or that approval has been answered."""

    user: str
    approval: Approval
    state: Literal["pending", "approved", "denied"]
    type: Literal["approval"] = "approval"


@dataclass(frozen=True, slots=True)
class Rated(BaseEvent):
    """The conversation got a score, from 0 to 1, which replaces any earlier one."""

    score: float
    comment: str | None = None
    type: Literal["rated"] = "rated"


@dataclass(frozen=True, slots=True)
class MemorySaved(BaseEvent):
    """`user` has a new or changed memory. It is not stored, and holds none of their words."""

    user: str
    type: Literal["memory_saved"] = "memory_saved"


Outcome: TypeAlias = Reply | TurnFailure
StoredEvent: TypeAlias = (
    MessageAdded | Reply | TurnFailure | Ended | Retrospection | ApprovalChanged | Rated
)
Event: TypeAlias = StoredEvent | Delta | ToolUsed | MemorySaved
"""Anything that a view can yield."""


def stamp(event: BaseEvent, cursor: str) -> None:
    """Give an event its place in the order, which is known only once it is committed or sent."""
    object.__setattr__(event, "cursor", cursor)
