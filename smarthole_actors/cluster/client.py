"""`connect`: a runtime's calls, answered by whichever worker Restate chooses."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from smarthole_actors.cluster import reading
from smarthole_actors.cluster.ingress import Ingress, Stopped
from smarthole_actors.cluster.view import ClusterView
from smarthole_actors.cluster.wire import (
    CHAT,
    WORKERS,
    Cancelled,
    Description,
    EndRequest,
    Excerpt,
    Letter,
    NewerFormat,
    Nothing,
    Reading,
    Stored,
    Target,
    address_of,
)
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.conversation.validation import (
    checked_limit,
    checked_message,
    checked_name,
    checked_title,
    random_id,
    reply_or_raise,
)
from smarthole_actors.errors import InvalidSettings, StorageError, TurnFailed, WouldDeadlock
from smarthole_actors.events import Reply, TurnFailure
from smarthole_actors.journal.codec import dump_message
from smarthole_actors.records import Conversation, Json, Receipt
from smarthole_actors.views.view import View

_FIRST_CONTACT_SECONDS, _FIRST_ANSWER_SECONDS = 3.0, 15.0

current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)
"""Set on a worker, whose responder may call the cluster itself."""


class Cluster:
    """Made by `connect`. Each method takes and returns what that of a `Runtime` does.

    A call that cannot reach Restate for 30 seconds raises `StorageError`.
    """

    def __init__(self, ingress: Ingress, workers: Description) -> None:
        self._ingress = ingress
        self._workers = workers

    async def ask(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        wait: bool = True,
    ) -> Reply:
        """Send a message and return its reply. Restate always has room, so `wait` is moot."""
        id_, letter = self._letter(key, text, message_id, user, data)
        if _own_turn(key):
            raise WouldDeadlock(f"The turn on {key!r} asked its own key. Use tell.")
        with _naming(id_):
            try:
                stored = await self._ingress.call(_chat(key, "turn"), letter, Stored, once=id_)
            except Stopped:
                raise TurnFailed("The turn failed. It was stopped in Restate.") from None
        outcome = stored.event()
        assert isinstance(outcome, Reply | TurnFailure)
        return reply_or_raise(outcome)

    async def tell(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        wait: bool = True,
    ) -> Receipt:
        """Like `ask`, but return once Restate has stored the message."""
        id_, letter = self._letter(key, text, message_id, user, data)
        with _naming(id_):
            new = await self._ingress.send(_chat(key, "turn"), letter, once=id_)
        return Receipt(key, id_, duplicate=message_id is not None and not new)

    async def end(self, key: str, *, title: str | None = None) -> None:
        """End the open conversation, if there is one, after the mail already accepted."""
        target, title = _chat(key, "end"), checked_title(title)
        if turn := _own_turn(key):
            turn.end_conversation(title=title)
            return
        request = EndRequest(requested_at=datetime.now(UTC), title=title)
        await self._ingress.call(target, request, Nothing, once=random_id())

    async def cancel(self, key: str) -> bool:
        """Stop the turn that has begun on this key, and wait. Returns whether one was stopped."""
        target = _chat(key, "cancel")
        return (await self._ingress.call(target, Nothing(), Cancelled, once=random_id())).stopped

    async def history(self, key: str, *, limit: int | None = None) -> list[Conversation]:
        """The key's conversations, or the newest `limit`: oldest first, the open one too."""
        checked_name("key", key)
        return await reading.ClusterReader(self._ingress).conversations(key, checked_limit(limit))

    def view(self, key: str, *, after: str | None = None) -> View:
        """The key's events, but for `delta` and `tool`, from now on or from behind `after`."""
        return ClusterView(self._ingress, checked_name("key", key), after)

    async def _standing(self, key: str) -> Excerpt:
        """For the commands."""
        return await reading.read(self._ingress, key, Reading())

    def _letter(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json
    ) -> tuple[str, Letter]:
        now, limit = datetime.now(UTC), self._workers.max_message_bytes
        message = checked_message(key, text, message_id, user, data, now, limit)
        return message.id, Letter(key=key, message=dump_message(message))


def _chat(key: str, handler: str) -> Target:
    return Target(CHAT, address_of(checked_name("key", key)), handler)


def _own_turn(key: str) -> Turn | None:
    turn = current_turn.get()
    return turn if turn is not None and turn.key == key and not turn.is_over else None


@contextmanager
def _naming(message_id: str) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise StorageError(
            f"{error} The message may have been accepted: "
            f"send it again with message_id={message_id!r}, and it is answered once."
        ) from error


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Cluster]:
    """Use the conversations of a cluster for the length of an `async with` block.

    Leaving the block ends views, and waiting callers get `RuntimeClosed`. Their turns go on.

    Args:
        url: Restate's ingress, such as `http://localhost:8080`.

    Raises:
        InvalidSettings: if that is no ingress, no worker has registered there, or the workers
            use a newer format.
        StorageError: if Restate or its workers do not answer.
    """
    first = Ingress(url, _FIRST_CONTACT_SECONDS, _FIRST_ANSWER_SECONDS)
    try:
        workers = await first.call(Target(WORKERS, "", "describe"), Nothing(), Description)
    except NewerFormat as error:
        raise InvalidSettings(str(error)) from None
    finally:
        await first.aclose()
    ingress = Ingress(url)
    try:
        yield Cluster(ingress, workers)
    finally:
        await ingress.aclose()
