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
ATTACHMENT_BYTES = 20 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One use of a tool. `error` is `None` if it worked.

    `id` is the model's name for the call, and `round` counts the model's answers in its turn.
    """

    name: str
    arguments: Json = None
    result: str | None = None
    error: str | None = None
    id: str | None = None
    round: int | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens used. `input_tokens` is the whole prompt, cached or not."""

    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that comes with a message, such as `Attachment(content, "image/png")`."""

    content: bytes = field(repr=False)
    media_type: str
    name: str | None = None


@dataclass(frozen=True, slots=True)
class AttachmentRef:
    """An attachment as a transcript names it. `load_attachment` gives its content."""

    id: str
    media_type: str
    name: str | None
    size: int


@dataclass(frozen=True, slots=True)
class Approval:
    """A tool call that waits for a person. `runtime.decide` answers it by its `id`."""

    id: str
    tool: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class Decision:
    """The answer to the `Approval` with this `id`."""

    id: str
    tool: str
    arguments: Json
    approved: bool
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Timer:
    """A turn that is to run on a key `at` some time. One with a `cron` is then set again.

    Attributes:
        user: Whose turn set it, or else the key. It becomes `turn.user`.
        id: Tells it from an earlier timer of the same name.
    """

    name: str
    at: datetime
    text: str
    data: Json
    cron: str | None
    zone: str
    unless_message: bool
    user: str
    id: str


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a transcript.

    `status` and `error` tell how the message's turn ended. An assistant message holds the tool
    calls of its turn, and its text is empty only when it has something else to hold.

    Attributes:
        data: What `ask` was given, or for an assistant message the turn's `reply_data`.
        timer: The name of the timer that wrote this `system` message.
        decision: The decision that this `system` message stands for.
        approvals: What the assistant's turn asked a person to approve.
        private_data: What the responder kept for itself.
        traceparent: The sender's place in an OpenTelemetry trace.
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
    attachments: tuple[AttachmentRef, ...] = ()
    timer: str | None = None
    decision: Decision | None = None
    approvals: tuple[Approval, ...] = ()
    private_data: Json = field(default=None, repr=False)
    traceparent: str | None = field(default=None, repr=False, compare=False)


def dated(message: Message, at: datetime) -> Message:
    """Give a new message its time, which is known only once it has its place in a mailbox."""
    object.__setattr__(message, "at", at)
    return message


@dataclass(frozen=True, slots=True)
class Conversation:
    """A snapshot of one conversation. `ended_at` is `None` while it is open.

    `idle_at` is when silence will end it: `None` once it has ended, or while mail or an
    approval is unanswered. `score` and `comment` are its latest rating, and `approvals` are those
    that still wait.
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
    usage: Usage = Usage()
    score: float | None = None
    comment: str | None = None
    approvals: tuple[Approval, ...] = ()


@dataclass(frozen=True, slots=True)
class ConversationSummary:
    """A conversation as `runtime.conversations` lists it. `ended_at` is `None` while it is open.

    Attributes:
        title: The one that its ending or its retrospection gave it, if any.
        preview: The start of the first message that a user wrote, on one line.
        updated_at: The time of its latest message or reply.
        number: Its place in the order in which conversations began.
    """

    id: str
    key: str
    title: str | None
    preview: str
    started_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    end_reason: EndReason | None
    number: int = field(kw_only=True, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof that a message was accepted. `duplicate` is true if its id had been seen before."""

    key: str
    message_id: str
    duplicate: bool = False


@dataclass(frozen=True, slots=True)
class Job:
    """Background work that has not succeeded yet: a reflection or a delivery.

    An owed job with an `error` has failed before. If it is pausing, `next_try` says until when.
    """

    id: int
    kind: str
    key: str
    conversation_id: str
    state: JobState = "owed"
    error: str | None = None
    next_try: datetime | None = None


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
