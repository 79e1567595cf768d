"""`Turn`, which a responder gets, and `run_turn`, which calls the responder with it."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast

from smarthole_actors.actors import Supervisor
from smarthole_actors.actors.loops import Loop
from smarthole_actors.conversation.lifecycle import TurnResult
from smarthole_actors.conversation.validation import (
    as_json,
    as_text,
    checked_limit,
    checked_title,
)
from smarthole_actors.errors import InvalidInput, InvalidSettings, describe
from smarthole_actors.events import Delta, Reply, ToolUsed, TurnFailure
from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation, Message, ReplyStatus, ToolCall
from smarthole_actors.settings import Settings
from smarthole_actors.text import shorten, well_formed
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.writer import VaultWriter

T = TypeVar("T")
Responder: TypeAlias = Callable[["Turn"], Awaitable[str | None]]
StopReason: TypeAlias = Literal["cancelled", "interrupted"]

logger = logging.getLogger("smarthole_actors.conversation")

MAX_ATTEMPTS = 3
REPLY_LIMIT = 16 * 1024 * 1024
TOOL_TEXT_LIMIT = 1024 * 1024


class ConversationReader(Protocol):
    async def conversations(self, key: str, limit: int | None) -> list[Conversation]: ...

    async def conversation(self, key: str, conversation_id: str) -> Conversation | None: ...


@dataclass(frozen=True, slots=True)
class TurnEnvironment:
    """What turns run in. A runtime provides one, and so does a cluster's worker."""

    settings: Settings
    supervisor: Supervisor
    responder: Responder
    model: Model
    writer: VaultWriter | None
    reader: ConversationReader
    stream: Callable[[Delta | ToolUsed], bool | None]


class StopSignal:
    """Stops one turn, whether or not it has begun. The first reason counts."""

    __slots__ = ("reason", "task")

    def __init__(self, loop: Loop) -> None:
        self.task = loop.stoppable_task()
        self.reason: StopReason | None = None

    def stop(self, reason: StopReason) -> None:
        self.reason = self.reason or reason
        self.task.stop()


class Turn:
    """What a responder gets: the message to answer, what came before, and ways to act.

    Attributes:
        key: The chat.
        conversation_id: The conversation that this turn belongs to.
        messages: The messages to answer: one, unless `on_busy` is `merge`.
        attempt: 1, or up to 3 if earlier runs of this turn were cut off by a crash.
        context: Notes for this turn alone. `Agent` adds the values that are text to its prompt.
        mode: A responder may name the way in which it worked. Flow state counts changes of it.
        tool_calls: The calls recorded so far.
        is_over: Whether the responder has returned. The turn then takes nothing more.
    """

    __slots__ = (
        "_earlier",
        "_ends",
        "_environment",
        "_history",
        "_pieces",
        "_shown",
        "_title",
        "attempt",
        "context",
        "conversation_id",
        "is_over",
        "key",
        "messages",
        "mode",
        "tool_calls",
    )

    def __init__(
        self,
        environment: TurnEnvironment,
        key: str,
        conversation_id: str,
        transcript: Sequence[Message],
        messages: tuple[Message, ...],
        attempt: int,
    ) -> None:
        self.key = key
        self.conversation_id = conversation_id
        self.messages = messages
        self.attempt = attempt
        self.context: dict[str, Any] = {}
        self.mode: str | None = None
        self.tool_calls: tuple[ToolCall, ...] = ()
        self.is_over = False
        self._environment = environment
        self._history = transcript
        self._earlier = len(transcript) - len(messages)
        self._pieces: list[str] = []
        self._shown = 0
        self._title: str | None = None
        self._ends = False

    def __repr__(self) -> str:
        return f"<Turn for {self.message_id!r} on {self.key!r}>"

    @property
    def text(self) -> str:
        """What the user wrote. Merged messages are joined by line breaks."""
        if len(self.messages) == 1:
            return self.messages[0].text
        return "\n".join([message.text for message in self.messages if message.text])

    @property
    def user(self) -> str:
        """Who wrote it."""
        return cast(str, self.messages[-1].user)

    @property
    def message_id(self) -> str:
        """The same on every attempt, so a tool can use it as an idempotency key."""
        return self.messages[-1].id

    @property
    def history(self) -> tuple[Message, ...]:
        """This conversation's messages before `messages`, oldest first."""
        # Copied on first use, so that a turn which ignores it does not pay for its length.
        self._history = history = tuple(self._history[: self._earlier])
        return history

    @property
    def emitted(self) -> str:
        """All that `emit` has shown so far."""
        return "".join(self._pieces)

    @property
    def model(self) -> Model:
        """The configured model, on the runtime's pooled connections."""
        return self._environment.model

    @property
    def settings(self) -> Settings:
        """The settings under which this turn began."""
        return self._environment.settings

    def now(self) -> datetime:
        """The time in UTC, by the runtime's clock. In a simulation that is the virtual one."""
        return self._environment.supervisor.now()

    async def emit(self, text: str) -> None:
        """Show the next piece of the reply in this key's views.

        The first piece goes out at once. Those that follow closely are joined, for at most 40 ms.
        The pieces become the reply if the responder returns `None` or is stopped.
        """
        loop = self._environment.supervisor.loop
        await loop.raise_if_cancelled()
        self._check_running()
        if text := _checked_reply(text, "turn.emit takes", self._shown):
            self._pieces.append(text)
            self._shown += len(text)
            delta = Delta(self.key, self.conversation_id, self.now(), text)
            # Later text goes out at once only after a pause, in which other tasks have had a turn.
            if self._environment.stream(delta) and len(self._pieces) > 1:
                return
        await loop.yield_now()

    def record_tool_call(
        self,
        name: str,
        arguments: object = None,
        *,
        result: object = None,
        error: str | BaseException | None = None,
    ) -> ToolCall:
        """Add a finished tool call to the transcript, with its `result` or its `error`.

        Values are stored as JSON, and a result is cut to about a million characters.
        """
        self._check_running()
        if isinstance(error, BaseException):
            error = describe(error)
        call = ToolCall(
            well_formed(str(name)),
            as_json(arguments),
            None if result is None else _tool_text(result),
            None if error is None else _tool_text(error),
        )
        self.tool_calls += (call,)
        self._environment.stream(ToolUsed(self.key, self.conversation_id, self.now(), call))
        return call

    def end_conversation(self, *, title: str | None = None) -> None:
        """End the conversation once this turn's reply is recorded, if the turn completes."""
        self._check_running()
        self._title = checked_title(title)
        self._ends = True

    async def conversations(self, *, limit: int | None = None) -> list[Conversation]:
        """This key's conversations, or the newest `limit`: oldest first, the open one too."""
        return await self._environment.reader.conversations(self.key, checked_limit(limit))

    async def conversation(self, conversation_id: str) -> Conversation | None:
        """One of this key's conversations, or `None` if it has none with that id."""
        return await self._environment.reader.conversation(self.key, well_formed(conversation_id))

    async def read_vault(self, work: Callable[[Folder], T], *, pool: str = "vault") -> T:
        """Call `work(vault)` in a thread. `vault.root` is the folder.

        Each `pool` has four threads, so slow work under a name of its own holds up no other.
        """
        read = functools.partial(work, self._vault()[1])
        return await self._environment.supervisor.run_blocking(read, abandon=True, kind=pool)

    async def change_vault(self, work: Callable[[Folder], T]) -> T:
        """Like `read_vault`, but in order with all other writes, and with other processes out."""
        writer, folder = self._vault()
        return await writer.run(lambda _: work(folder))

    def _vault(self) -> tuple[VaultWriter, Folder]:
        writer = self._environment.writer
        if writer is None or not isinstance(writer.files, Folder):
            raise InvalidSettings("This needs a vault folder on disk: set Settings(vault=...).")
        return writer, writer.files

    def _check_running(self) -> None:
        if self.is_over:
            raise InvalidInput("This turn is over. Use runtime.record to add to the conversation.")

    async def _respond(self) -> str:
        try:
            reply = await call_responder(self._environment.responder, self)
        finally:
            self.is_over = True
        return "" if reply is None else _checked_reply(reply, "A responder returns None or")


async def run_turn(turn: Turn, signal: StopSignal) -> TurnResult:
    """Run the responder in a task of its own, and turn whatever happens there into a result."""
    if turn.attempt > MAX_ATTEMPTS:
        cause = RuntimeError(f"the process stopped during all {MAX_ATTEMPTS} runs of the turn")
        return failed(turn, cause)
    seconds = turn.settings.turn_timeout.total_seconds()
    ran = await signal.task.run(turn._respond, seconds)
    if ran.timed_out:
        return failed(turn, TimeoutError(f"no reply within the turn_timeout of {seconds:g} s"))
    if ran.failure is not None and not ran.stopped:
        return failed(turn, ran.failure)
    status: ReplyStatus = (signal.reason or "cancelled") if ran.stopped else "complete"
    text = ran.value or turn.emitted
    return TurnResult(Reply(*_about(turn), text, turn.tool_calls, status), turn._ends, turn._title)


def failed(turn: Turn, cause: BaseException) -> TurnResult:
    logger.error("The turn on %r failed", turn.key, exc_info=cause)
    failure = TurnFailure(*_about(turn), turn.emitted, turn.tool_calls, describe(cause))
    return TurnResult(failure, cause=cause)


def call_responder(responder: Responder, turn: Turn) -> Awaitable[str | None]:
    pending = responder(turn)
    if not inspect.isawaitable(pending):
        raise InvalidSettings("The responder must be an async function: use 'async def'.")
    return pending


def _about(turn: Turn) -> tuple[str, str, datetime, str, tuple[str, ...]]:
    ids = tuple([message.id for message in turn.messages])
    return turn.key, turn.conversation_id, turn.now(), turn.user, ids


def _checked_reply(text: object, source: str, already_shown: int = 0) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{source} a str, not {type(text).__name__}.")
    if already_shown + len(text) > REPLY_LIMIT:
        raise InvalidInput(f"The reply is longer than the limit of {REPLY_LIMIT:,} characters.")
    return well_formed(text)


def _tool_text(value: object) -> str:
    return well_formed(shorten(as_text(value), TOOL_TEXT_LIMIT))
