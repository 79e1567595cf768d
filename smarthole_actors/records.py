"""What the runtime keeps and hands back. Times are aware `datetime`s in UTC."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

Json: TypeAlias = Any
Role: TypeAlias = Literal["user", "assistant", "system"]
ReplyStatus: TypeAlias = Literal["complete", "interrupted", "cancelled"]
TurnStatus: TypeAlias = Literal["complete", "interrupted", "cancelled", "failed"]
EndReason: TypeAlias = Literal["explicit", "idle"]
JobState: TypeAlias = Literal["owed", "failed"]

TITLE_LIMIT = 120


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One use of a tool. `error` is `None` if it worked."""

    name: str
    arguments: Json = None
    result: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a transcript.

    `status` and `error` tell how the message's turn ended. An assistant message holds the tool
    calls of its turn, and its text is empty only when it has some.
    """

    id: str
    role: Role
    text: str
    at: datetime
    user: str | None = None
    data: Json = None
    tool_calls: tuple[ToolCall, ...] = ()
    status: TurnStatus = "complete"
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Conversation:
    """A snapshot of one conversation. `ended_at` is `None` while it is open.

    `idle_at` is when silence will end it: `None` once it has ended, or while mail is unanswered.
    """

    id: str
    key: str
    started_at: datetime
    messages: tuple[Message, ...]
    title: str | None = None
    ended_at: datetime | None = None
    end_reason: EndReason | None = None
    retrospection: str | None = None
    idle_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that comes with a message, such as `Attachment(content, "image/png")`."""

    content: bytes = field(repr=False)
    media_type: str
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof that a message was accepted. `duplicate` is true if its id had been seen before."""

    key: str
    message_id: str
    duplicate: bool = False


@dataclass(frozen=True, slots=True)
class Job:
    """Background work that has not succeeded yet: a reflection or a delivery."""

    id: int
    kind: str
    key: str
    conversation_id: str
    state: JobState = "owed"
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Forgotten:
    """What `forget` removed, and a sentence on each thing that it could not."""

    messages: int
    jobs: int
    entries: int
    not_removed: tuple[str, ...]
    memories: int = 0
    quotes: int = 0


@dataclass(frozen=True, slots=True)
class Statistics:
    """The runtime at one instant. Running jobs are not counted as owed."""

    open_conversations: int
    queued_mail: int
    running_turns: int
    owed_jobs: int
    running_jobs: int
    failed_jobs: int
    views: int
    input_tokens: int
    output_tokens: int
