"""What a conversation actor can be sent."""

from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias
from weakref import WeakSet

from smarthole_actors.actors.loops.base import CancelScope, Loop
from smarthole_actors.actors.promise import Promise
from smarthole_actors.errors import StorageError
from smarthole_actors.events import Outcome
from smarthole_actors.records import Json, Message, Role

StopReason: TypeAlias = Literal["cancelled", "interrupted", "timeout"]


class Mail:
    """A user's message, from the call that sends it until its turn is recorded."""

    __slots__ = (
        "_loop",
        "attempts",
        "cause",
        "key",
        "message",
        "outcome",
        "queued",
        "scope",
        "stop_reason",
        "stored",
        "user",
        "withdrawn",
    )

    message: Message
    stored: Promise[None]

    def __init__(self, loop: Loop, key: str, user: str | None) -> None:
        self._loop = loop
        self.key = key
        self.user = user
        self.withdrawn = False
        self.attempts = 0
        self.queued: Promise[bool] = Promise(loop)
        """False if the message was refused, or its sender gave up, before it got a place."""
        self.outcome: Promise[Outcome] = Promise(loop)
        self.cause: Exception | None = None
        self.stop_reason: StopReason | None = None
        self.scope: CancelScope | None = None

    def stoppable(self) -> CancelScope:
        """A scope that `stop` cancels."""
        self.scope = self._loop.cancel_scope()
        if self.stop_reason is not None:
            self.scope.cancel()
        return self.scope

    def stop(self, reason: StopReason) -> None:
        """Cancel this message's turn, whether or not it has begun."""
        self.stop_reason = self.stop_reason or reason
        if self.scope is not None:
            self.scope.cancel()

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


class Unanswered:
    """The mail on its way to a reply: by id from the first call on, by key once it is queued."""

    def __init__(self) -> None:
        self.by_id: dict[tuple[str, str], Mail] = {}
        self.by_key: dict[str, list[Mail]] = {}
        self.records: WeakSet[Record] = WeakSet()
        self.count = 0

    def add(self, mail: Mail) -> None:
        self.by_id[mail.key, mail.message.id] = mail
        self.by_key.setdefault(mail.key, []).append(mail)
        self.count += 1

    def remove(self, mail: Mail) -> None:
        if self.by_id.get((mail.key, mail.message.id)) is mail:
            del self.by_id[mail.key, mail.message.id]
            self.by_key[mail.key].remove(mail)
            self.count -= 1
            if not self.by_key[mail.key]:
                del self.by_key[mail.key]

    async def is_kept(self, mail: Mail) -> bool:
        """Wait for the journal. Mail that it could not take is refused, and frees its id."""
        try:
            await mail.stored.wait()
        except Exception as refusal:
            self.remove(mail)
            mail.outcome.reject(refusal)
            return False
        return True


class End(NamedTuple):
    requested_at: datetime
    title: str | None


class Expire(NamedTuple):
    """Look at the deadline again: it came up while many others were being worked off."""


class Record:
    __slots__ = ("__weakref__", "data", "key", "requested_at", "role", "text", "user", "withdrawn")

    requested_at: datetime

    def __init__(self, key: str, role: Role, text: str, user: str | None, data: Json) -> None:
        self.key = key
        self.withdrawn = False
        self.role: Role = role
        self.text = text
        self.user = user
        self.data = data


class Erase(NamedTuple):
    user: str


Command: TypeAlias = Mail | End | Expire | Record | Erase
