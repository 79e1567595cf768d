"""What a conversation actor can be sent."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeAlias

from smarthole_actors.actors.loops import Loop, Promise
from smarthole_actors.conversation.turn import StopSignal
from smarthole_actors.errors import StorageError
from smarthole_actors.events import Outcome
from smarthole_actors.journal.journal import Call
from smarthole_actors.records import Message


class Mail(StopSignal):
    """A user's message, from the call that sends it until its turn is recorded.

    Attributes:
        admitted: Settled once it is in the mailbox, or never will be.
        stored: The journal's write, from the moment that it is in the mailbox.
        pending: Whether it is in the mailbox, and neither answered nor refused.
        repeats: Whether the journal already had an outcome for its id.
        attempts: The runs of its turn that a crash cut off.
        withdrawn: Whether its user is being forgotten.
        cause: What made its turn fail.
    """

    __slots__ = (
        "_loop",
        "admitted",
        "attempts",
        "cause",
        "key",
        "message",
        "outcome",
        "pending",
        "repeats",
        "stored",
        "withdrawn",
    )

    stored: Call[None]

    def __init__(self, loop: Loop, key: str, message: Message, attempts: int = 0) -> None:
        super().__init__(loop)
        self._loop = loop
        self.key = key
        self.message = message
        self.attempts = attempts
        self.admitted: Promise[None] = Promise(loop)
        self.outcome: Promise[Outcome] = Promise(loop)
        self.pending = self.repeats = self.withdrawn = False
        self.cause: BaseException | None = None

    async def is_stored(self) -> bool:
        """Wait for the journal, which may refuse it."""
        try:
            await self.stored.wait()
        except Exception:
            return False
        return True

    def withdraw(self) -> None:
        """It is refused or cancelled, and nothing is delivered."""
        self.withdrawn = True
        self.stop("cancelled")

    def report_delay(self, error: StorageError) -> None:
        """Tell those who are waiting that the journal is stuck. The message stays accepted."""
        delay = StorageError(
            f"{error} The message is kept, and is answered once that is mended: "
            f"send it again with message_id={self.message.id!r} to get the reply."
        )
        delay.__cause__ = error
        self.outcome.reject(delay)
        self.outcome = Promise(self._loop)


@dataclass(eq=False)
class Record:
    """Add a message to the transcript, without a turn."""

    key: str
    message: Message
    withdrawn: bool = False

    def withdraw(self) -> None:
        self.withdrawn = True


class End(NamedTuple):
    requested_at: datetime
    title: str | None


class Expire(NamedTuple):
    """Look at the deadline again: it came up while many others were being worked off."""


class Erase(NamedTuple):
    user: str


Command: TypeAlias = Mail | Record | End | Expire | Erase
