"""What a conversation actor can be sent."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias
from weakref import WeakSet

from smarthole_actors.actors.loops import Loop
from smarthole_actors.actors.promise import Promise
from smarthole_actors.actors.stoppable import Stoppable
from smarthole_actors.errors import StorageError
from smarthole_actors.events import Outcome
from smarthole_actors.journal.calls import PromisedCall
from smarthole_actors.records import Message, new_message

StopReason: TypeAlias = Literal["cancelled", "interrupted", "timeout"]


def accepted_at(when: datetime, sent: Message) -> Message:
    return new_message(sent.id, sent.role, sent.text, when, sent.user, sent.data)


class Mail(Stoppable):
    """A user's message, from the call that sends it until its turn is recorded.

    What is done for it is done inside `with mail:`, which `stop` cancels.

    Attributes:
        stored: Set once it is accepted.
        attempts: The runs of its turn that a crash cut off.
        cause: What made its turn fail.
    """

    __slots__ = (
        "attempts",
        "cause",
        "key",
        "message",
        "outcome",
        "stop_reason",
        "stored",
        "withdrawn",
    )

    stored: PromisedCall[None]

    def __init__(self, loop: Loop, key: str, message: Message) -> None:
        super().__init__(loop)
        self.key = key
        self.message = message
        self.outcome: Promise[Outcome] = Promise(loop)
        self.attempts = 0
        self.withdrawn = False
        self.cause: Exception | None = None
        self.stop_reason: StopReason | None = None

    def stop(self, reason: StopReason) -> None:
        """Cancel this message's turn, whether or not it has begun."""
        self.stop_reason = self.stop_reason or reason
        self.cancel()

    def withdraw(self) -> None:
        """Its user is being forgotten: it is refused or cancelled, and nothing is delivered."""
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


class End(NamedTuple):
    requested_at: datetime
    title: str | None


class Expire(NamedTuple):
    """Look at the deadline again: it came up while many others were being worked off."""


@dataclass(eq=False)
class Record:
    key: str
    message: Message
    withdrawn: bool = False


class Erase(NamedTuple):
    user: str


Command: TypeAlias = Mail | End | Expire | Record | Erase


class Arrival(NamedTuple):
    """Mail that is not accepted yet. `over` is settled once it is, or never will be."""

    mail: Mail
    over: Promise[None]


class Unanswered:
    """All that users have on its way to the transcript."""

    def __init__(self) -> None:
        self.arriving: dict[tuple[str, str], Arrival] = {}
        self.accepted: dict[str, dict[str, Mail]] = {}
        """By key, then by message id, in order."""
        self.records: WeakSet[Record] = WeakSet()
        self.count = 0

    def __iter__(self) -> Iterator[Mail]:
        yield from (arrival.mail for arrival in self.arriving.values())
        for queue in self.accepted.values():
            yield from queue.values()

    def of(self, key: str) -> list[Mail]:
        return list(self.accepted.get(key, {}).values())

    def add(self, mail: Mail) -> None:
        if mail.key in self.accepted:
            self.accepted[mail.key][mail.message.id] = mail
        else:
            self.accepted[mail.key] = {mail.message.id: mail}
        self.count += 1

    def remove(self, mail: Mail) -> None:
        queue = self.accepted.get(mail.key)
        if queue and queue.get(mail.message.id) is mail:
            del queue[mail.message.id]
            self.count -= 1
            if not queue:
                del self.accepted[mail.key]

    def refuse(self, mail: Mail, error: BaseException) -> None:
        self.remove(mail)
        mail.outcome.reject(error)

    async def is_kept(self, mail: Mail) -> bool:
        """Wait for the journal. Mail that it could not take is refused, and frees its id."""
        try:
            await mail.stored.wait()
        except Exception as refusal:
            self.refuse(mail, refusal)
            return False
        return True
