"""What a conversation actor can be sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from smarthole_actors.actors.loops import Loop, Promise
from smarthole_actors.conversation.turn import StopSignal
from smarthole_actors.errors import StorageError
from smarthole_actors.events import Outcome
from smarthole_actors.journal.codec import EndRequest
from smarthole_actors.journal.jobs import Suspicion
from smarthole_actors.journal.journal import Call
from smarthole_actors.journal.tables import DueTimer
from smarthole_actors.records import Message

_NO_SUSPECT = Suspicion()


class Mail(StopSignal):
    """A user's message, a timer's or a decision, from the call that sends it until its turn
    is recorded.

    Attributes:
        admitted: Settled once it is in the mailbox, or never will be.
        stored: The journal's write, from the moment that it is in the mailbox.
        pending: Whether it is in the mailbox, and neither answered nor refused.
        repeats: Whether the journal already had an outcome for its id.
        attempts: The runs of its turn that were cut off.
        contents: Those of its attachments, until they are stored.
        awaited_inside: Whether a running turn or job has asked for it.
        withdrawn: Whether its user is being forgotten.
        cause: What made its turn fail, or what is going to without a run.
    """

    __slots__ = (
        "_loop",
        "admitted",
        "attempts",
        "awaited_inside",
        "cause",
        "contents",
        "key",
        "message",
        "outcome",
        "pending",
        "repeats",
        "stored",
        "suspicion",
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
        self.pending = self.repeats = self.withdrawn = self.awaited_inside = False
        self.suspicion = _NO_SUSPECT
        self.contents: Sequence[bytes] = ()
        self.cause: BaseException | None = None

    @property
    def from_user(self) -> bool:
        """If not, `on_busy` has nothing to do with it."""
        return self.message.role == "user"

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


@dataclass(eq=False)
class End:
    """It is stored like mail. `done` is replaced once it has told of a stuck journal."""

    id: str
    request: EndRequest
    stored: Call[None]
    done: Promise[None]


class Fire(NamedTuple):
    """Run a timer's turn. `counted` is whether the timer queue waits to hear that it is over."""

    timer: DueTimer
    counted: bool


class Expire(NamedTuple):
    """Look at the deadline again: it came up while many others were being worked off."""


class Erase(NamedTuple):
    user: str


Command: TypeAlias = Mail | Record | End | Fire | Expire | Erase
