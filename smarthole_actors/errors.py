"""Every error that the library raises on purpose, and two that a host raises to it.

SmartHoleError
├── InvalidInput        a message, key, cursor or file cannot be used
├── InvalidSettings
├── MailboxFull
│   └── ConversationBusy
├── WouldDeadlock
├── ActorFailed
├── RuntimeClosed
├── TurnFailed
├── ViewLagged
├── RetryAfter          yours to raise, from deliver or a reflection
├── Undeliverable       yours to raise, from deliver
├── ModelError
│   ├── AttachmentRefused
│   ├── ContextOverflow
│   └── InvalidModelOutput
│       └── ToolCallRejected
└── StorageError
    └── StateLocked
"""

from datetime import timedelta


class SmartHoleError(Exception):
    """The base of every error in this library."""


class InvalidInput(SmartHoleError, ValueError):
    """An argument or a file cannot be used. Nothing was accepted."""


class InvalidSettings(SmartHoleError, ValueError):
    """A setting is missing, unknown or out of range."""


class MailboxFull(SmartHoleError):
    """The mailbox has no room, and the sender chose not to wait."""


class ConversationBusy(MailboxFull):
    """The key is still answering, and `on_busy` is `reject`."""


class WouldDeadlock(SmartHoleError):
    """A handler tried to wait for something that is waiting for it."""


class ActorFailed(SmartHoleError):
    """The actor crashed more often than its restart policy allows."""


class RuntimeClosed(SmartHoleError):
    """The runtime or supervisor closed before the call could finish."""


class TurnFailed(SmartHoleError):
    """The responder raised or timed out. `__cause__` is its exception."""

    def __init__(self, message: str, conversation_id: str = "") -> None:
        super().__init__(message)
        self.conversation_id = conversation_id


class ViewLagged(SmartHoleError):
    """The view's buffer overflowed. Open a new view with `after=error.cursor`."""

    def __init__(self, cursor: str) -> None:
        super().__init__(cursor)
        self.cursor = cursor

    def __str__(self) -> str:
        return f"This view fell behind. Open a new one with after={self.cursor!r}."


class RetryAfter(SmartHoleError):
    """Raise it from `deliver` or a reflection to be tried again in `seconds`, and no sooner."""

    def __init__(self, seconds: float | timedelta) -> None:
        super().__init__(seconds)
        self.seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)

    def __str__(self) -> str:
        return f"Asked to try again after {self.seconds:g} s."


class Undeliverable(SmartHoleError):
    """Raise it from `deliver` for a reply that can never be sent. Its job fails at once."""


class ModelError(SmartHoleError):
    """A model call failed, after any retries.

    Attributes:
        status: The HTTP status, if there was one.
        passing: Whether the same call may well work later. A job that it fails is tried again.
        retry_after: How many seconds the provider asked to wait, if it did.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        passing: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.passing = passing
        self.retry_after = retry_after


class InvalidModelOutput(ModelError):
    """The model answered, but not in the form that was asked for."""


class ToolCallRejected(InvalidModelOutput):
    """The provider threw out the model's own tool call. Told the `reason`, it may correct it."""

    def __init__(self, message: str, *, reason: str = "", status: int | None = None) -> None:
        super().__init__(message, status=status)
        self.reason = reason


class ContextOverflow(ModelError):
    """The request is too long for the model. `limit` and `tokens` are set if the server said."""

    def __init__(
        self,
        message: str,
        *,
        limit: int | None = None,
        tokens: int | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message, status=status)
        self.limit = limit
        self.tokens = tokens


class AttachmentRefused(ModelError):
    """The model cannot take one of the request's attachments."""


class StorageError(SmartHoleError):
    """The vault or the journal could not be read or written."""


class StateLocked(StorageError):
    """Another runtime is using the same state folder."""


def describe(error: BaseException) -> str:
    """One line that names the cause, for a transcript or a failed job."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    try:
        detail = str(error).encode(errors="replace").decode()
    except Exception:  # A broken __str__ must not keep the failure from being recorded.
        detail = ""
    if isinstance(error, SmartHoleError):
        return detail or type(error).__name__
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
