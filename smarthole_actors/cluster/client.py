"""`connect`: a runtime's calls, answered by whichever worker Restate chooses."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from pydantic import BaseModel

from smarthole_actors.cluster import reading
from smarthole_actors.cluster.ingress import Ingress, Stopped
from smarthole_actors.cluster.view import ClusterView
from smarthole_actors.cluster.wire import (
    CHAT,
    WORKERS,
    Cancelled,
    Description,
    Done,
    EndRequest,
    Errand,
    Excerpt,
    Farewell,
    KeyState,
    Letter,
    MessageId,
    NewerFormat,
    Nothing,
    Person,
    Rate,
    Reading,
    Say,
    SetTimer,
    Stored,
    Target,
    Timers,
    Traces,
    Verdict,
    address_of,
)
from smarthole_actors.conversation.lifecycle import decision_id
from smarthole_actors.conversation.schedule import Duration, new_timer
from smarthole_actors.conversation.turn import Turn, send_with
from smarthole_actors.conversation.validation import (
    checked_decision,
    checked_limit,
    checked_message,
    checked_name,
    checked_note,
    checked_score,
    checked_title,
    proactive_reply,
    random_id,
    recorded_message,
    reply_or_raise,
)
from smarthole_actors.errors import (
    InvalidInput,
    InvalidSettings,
    StorageError,
    TurnFailed,
    WouldDeadlock,
)
from smarthole_actors.events import Reply, TurnFailure
from smarthole_actors.journal.codec import dump_event, dump_message
from smarthole_actors.records import (
    Attachment,
    AttachmentRef,
    Conversation,
    Forgotten,
    Json,
    Receipt,
    Role,
    Timer,
)
from smarthole_actors.telemetry import traceparent
from smarthole_actors.views.view import View

M = TypeVar("M", bound=BaseModel)

_NO_ATTACHMENTS = "A cluster takes no attachments. Store the file, and pass its address as data=."
_FIRST_CONTACT_SECONDS, _FIRST_ANSWER_SECONDS = 3.0, 15.0

current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)
"""Set on a worker, whose responder may call the cluster itself."""

current_job: ContextVar[str | None] = ContextVar("current_job", default=None)
"""Likewise, the kind of the reflection or delivery."""


class Cluster:
    """Made by `connect`. Each method takes and returns what that of a `Runtime` does.

    A call that cannot reach Restate for 30 seconds raises `StorageError`.
    """

    def __init__(self, ingress: Ingress, workers: Description) -> None:
        self._ingress = ingress
        self._limit = workers.max_message_bytes

    async def ask(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        attachments: Sequence[Attachment] = (),
        wait: bool = True,
    ) -> Reply:
        """Send a message and return its reply. Restate always has room, so `wait` is moot."""
        id_, letter = self._letter(key, text, message_id, user, data, attachments)
        if _own_turn(key):
            raise WouldDeadlock(f"The turn on {key!r} asked its own key. Use tell.")
        with _naming(id_), _failing_if_stopped():
            return _reply_in(await self._queue(_chat(key, "turn"), letter, Stored, id_))

    async def tell(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        attachments: Sequence[Attachment] = (),
        wait: bool = True,
    ) -> Receipt:
        """Like `ask`, but return once Restate has stored the message."""
        id_, letter = self._letter(key, text, message_id, user, data, attachments)
        with _naming(id_):
            new = await self._ingress.send(_chat(key, "turn"), letter, once=id_)
        return Receipt(key, id_, duplicate=message_id is not None and not new)

    async def record(
        self, key: str, role: Role, text: str, *, user: str | None = None, data: Json = None
    ) -> None:
        """Add a message to the conversation, behind the accepted mail, without running a turn."""
        message = recorded_message(key, role, text, user, data, datetime.now(UTC), self._limit)
        if _own_turn(key):
            raise WouldDeadlock(f"The turn on {key!r} would wait for itself. Use send.")
        letter = Letter(key=key, message=dump_message(message))
        await self._queue(_chat(key, "record"), letter, Nothing)

    async def send(
        self, key: str, text: str = "", *, message_id: str | None = None, data: Json = None
    ) -> Reply:
        """Have the assistant speak first. It waits for no running turn, and is sent once per id."""
        reply = proactive_reply(key, text, message_id, data, datetime.now(UTC), self._limit)
        if (turn := _own_turn(key)) is None:
            with _naming(reply.message_id):
                done = await self._errand(key, Say(reply=dump_event(reply)))
        else:
            asked = MessageId(message_id=reply.message_id)
            done = await self._ingress.call(_chat(key, "sent"), asked, Done)
            if not done.known:
                return send_with(turn, reply)
        return reply if done.stored is None else _reply_in(done.stored)

    async def decide(
        self, key: str, approval_id: str, *, approve: bool, reason: str | None = None
    ) -> Reply:
        """Answer one of `Reply.approvals`, and return the reply of the turn that follows."""
        target, made = _chat(key, "decide"), checked_decision(approval_id, approve, reason)
        if _own_turn(key):
            raise WouldDeadlock(f"The turn on {key!r} would wait for itself. Decide after it.")
        verdict = Verdict(decision=made, at=datetime.now(UTC), traceparent=traceparent())
        with _failing_if_stopped():
            done = await self._queue(target, verdict, Done, decision_id(approval_id))
        if done.stored is None:
            raise InvalidInput(done.refusal)
        return _reply_in(done.stored)

    async def schedule(
        self,
        key: str,
        name: str,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        cron: str | None = None,
        zone: str = "UTC",
        text: str = "",
        data: Json = None,
        unless_message: bool = False,
    ) -> None:
        """Set a timer, as `Turn.schedule` does. From the key's own turn it is that call."""
        if turn := _own_turn(checked_name("key", key)):
            when: dict[str, Any] = {"after": after, "at": at, "cron": cron, "zone": zone}
            turn.schedule(name, **when, text=text, data=data, unless_message=unless_message)
            return
        timer = new_timer(
            *(name, after, at, cron, zone, text, data, unless_message),
            user=key,
            now=datetime.now(UTC),
            limit=self._limit,
        )
        await self._errand(key, SetTimer(name=name, timer=timer))

    async def unschedule(self, key: str, name: str) -> None:
        """Drop the key's timer of that name, if there is one."""
        if turn := _own_turn(checked_name("key", key)):
            turn.unschedule(name)
        else:
            await self._errand(key, SetTimer(name=checked_name("timer's name", name), timer=None))

    async def timers(self, key: str) -> list[Timer]:
        """The key's pending timers, the soonest first."""
        return (await self._ingress.call(_chat(key, "timers"), Nothing(), Timers)).timers

    async def state(self, key: str) -> dict[str, Json]:
        """A copy of the key's state, as its last complete turn left it."""
        found = await self._ingress.call(_chat(key, "state"), Nothing(), KeyState)
        return dict(json.loads(found.state))

    async def rate(self, conversation_id: str, score: float, *, comment: str | None = None) -> None:
        """Say how a conversation went, from 0 to 1. It replaces an earlier rating."""
        rate = Rate(
            conversation_id=checked_name("conversation_id", conversation_id),
            score=checked_score(score),
            comment=checked_note("comment", comment),
        )
        found = await self._ingress.call(Target(WORKERS, "", "locate"), rate, Traces)
        if not found.traces:
            raise InvalidInput(f"There is no conversation {conversation_id!r:.60}.")
        await self._errand(found.traces[0].key, rate)

    async def forget(self, user: str) -> Forgotten:
        """Remove a user's turns, jobs and memories, behind the mail that their keys have."""
        key = None if (turn := current_turn.get()) is None or turn.is_over else turn.key
        person = Person(
            user=checked_name("user", user),
            at=datetime.now(UTC),
            from_turn_on=key,
            from_job=current_job.get(),
        )
        farewell = await self._wait_for(Target(WORKERS, "", "forget"), person, Farewell)
        if farewell.forgotten is None:
            raise WouldDeadlock(f"The turn on {key!r} would wait for itself. Forget after it.")
        return farewell.forgotten

    async def conversations(self, **_: object) -> NoReturn:
        """Refused with `InvalidInput`, since Restate has no index across keys."""
        raise InvalidInput("A cluster cannot list or search across keys. Use history(key).")

    async def load_attachment(self, key: str, attachment: AttachmentRef) -> NoReturn:
        """Refused with `InvalidInput`, as `attachments=` is."""
        raise InvalidInput(_NO_ATTACHMENTS)

    async def end(self, key: str, *, title: str | None = None) -> None:
        """End the open conversation, if there is one, after the mail already accepted."""
        target, title = _chat(key, "end"), checked_title(title)
        if turn := _own_turn(key):
            turn.end_conversation(title=title)
            return
        request = EndRequest(requested_at=datetime.now(UTC), title=title)
        await self._queue(target, request, Nothing)

    async def cancel(self, key: str) -> bool:
        """Stop the turn that has begun on this key, and wait. Returns whether one was stopped."""
        target = _chat(key, "cancel")
        return (await self._wait_for(target, Nothing(), Cancelled)).stopped

    async def history(self, key: str, *, limit: int | None = None) -> list[Conversation]:
        """The key's conversations, or the newest `limit`: oldest first, the open one too."""
        checked_name("key", key)
        return await reading.ClusterReader(self._ingress).conversations(key, checked_limit(limit))

    async def conversation(self, key: str, conversation_id: str) -> Conversation | None:
        """One of the key's conversations, without `idle_at`. `None` if it has none with that id."""
        checked_name("key", key)
        checked_name("conversation_id", conversation_id)
        return await reading.ClusterReader(self._ingress).conversation(key, conversation_id)

    def view(self, key: str, *, after: str | None = None) -> View:
        """The key's events, but for `delta` and `tool`, from now on or from behind `after`."""
        return ClusterView(self._ingress, checked_name("key", key), after)

    if not TYPE_CHECKING:  # A type checker should go on reporting these calls.

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(
                f"A Cluster has no {name!r}. If a Runtime has it, it needs one process: "
                "docs/scaling.md lists what a cluster lacks."
            )

    async def _standing(self, key: str) -> Excerpt:
        """For the commands."""
        return await reading.read(self._ingress, key, Reading())

    async def _queue(
        self, target: Target, argument: BaseModel, answer: type[M], once: str | None = None
    ) -> M:
        """Wait behind the key's turns."""
        if current_turn.get() or current_job.get():
            await self._ingress.send(target._replace(handler="let_through"), Nothing())
        return await self._wait_for(target, argument, answer, once)

    async def _wait_for(
        self, target: Target, argument: BaseModel, answer: type[M], once: str | None = None
    ) -> M:
        return await self._ingress.call(target, argument, answer, once=once or random_id())

    async def _errand(self, key: str, task: Say | SetTimer | Rate) -> Done:
        errand = Errand(key=key, at=datetime.now(UTC), task=task)
        done = await self._wait_for(_chat(key, "errand"), errand, Done)
        if done.refusal is not None:
            raise InvalidInput(done.refusal)
        return done

    def _letter(
        self,
        key: str,
        text: str,
        message_id: str | None,
        user: str | None,
        data: Json,
        attachments: Sequence[Attachment],
    ) -> tuple[str, Letter]:
        if attachments:
            raise InvalidInput(_NO_ATTACHMENTS)
        message = checked_message(key, text, message_id, user, data, datetime.now(UTC), self._limit)
        return message.id, Letter(key=key, message=dump_message(message))


def _chat(key: str, handler: str) -> Target:
    return Target(CHAT, address_of(checked_name("key", key)), handler)


def _own_turn(key: str) -> Turn | None:
    turn = current_turn.get()
    return turn if turn is not None and turn.key == key and not turn.is_over else None


def _reply_in(stored: Stored) -> Reply:
    outcome = stored.event()
    assert isinstance(outcome, Reply | TurnFailure)
    return reply_or_raise(outcome)


@contextmanager
def _failing_if_stopped() -> Iterator[None]:
    try:
        yield
    except Stopped:
        raise TurnFailed("The turn failed. It was stopped in Restate.") from None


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
