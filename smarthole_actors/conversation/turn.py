"""`Turn`, which a responder gets, and `run_turn`, which calls the responder with it."""

import functools
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast

from opentelemetry.trace import Span

from smarthole_actors import telemetry
from smarthole_actors.actors import Supervisor
from smarthole_actors.actors.loops import Loop
from smarthole_actors.conversation.lifecycle import TurnResult
from smarthole_actors.conversation.schedule import Duration, new_timer
from smarthole_actors.conversation.steps import (
    STEP_RECORD,
    Change,
    Effects,
    OpenStep,
    StepLog,
    StepRecord,
    open_steps,
    same,
)
from smarthole_actors.conversation.validation import (
    STATE_LIMIT,
    as_json,
    as_text,
    checked_duration,
    checked_json,
    checked_limit,
    checked_name,
    checked_title,
    random_id,
)
from smarthole_actors.errors import InvalidInput, InvalidSettings, StorageError, describe
from smarthole_actors.events import Delta, Reply, ToolUsed, TurnFailure
from smarthole_actors.journal.commit import Open
from smarthole_actors.journal.keys import EMPTY_STATE
from smarthole_actors.journal.transcript import start_of_turn
from smarthole_actors.llm.protocol import Completion, Model, OnText, Request
from smarthole_actors.records import (
    Approval,
    Attachment,
    AttachmentRef,
    Conversation,
    Decision,
    Json,
    Message,
    ToolCall,
    Usage,
)
from smarthole_actors.settings import Settings
from smarthole_actors.text import shorten, well_formed
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.writer import VaultWriter

T = TypeVar("T")
Responder: TypeAlias = Callable[["Turn"], Awaitable[str | None]]
StopReason: TypeAlias = Literal["cancelled", "interrupted"]

logger = logging.getLogger("smarthole_actors.conversation")

APPROVALS_PER_CONVERSATION = 100
REPLY_LIMIT = 16 * 1024 * 1024
TOOL_TEXT_LIMIT = 1024 * 1024


class ConversationReader(Protocol):
    async def conversations(self, key: str, limit: int | None) -> list[Conversation]: ...

    async def conversation(self, key: str, conversation_id: str) -> Conversation | None: ...

    async def attachment(self, key: str, attachment_id: str) -> bytes | None: ...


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
    count_usage: Callable[[Usage], None]


@dataclass(slots=True)
class TurnInput:
    """What one run of one turn starts from.

    Attributes:
        transcript: The conversation's messages, those of this turn among them.
        state: The key's state, as JSON.
        steps: `None` where nothing outlasts a crash, so that no step need be kept.
    """

    key: str
    conversation: Open
    transcript: Sequence[Message]
    messages: tuple[Message, ...]
    attempt: int
    state: str = EMPTY_STATE
    steps: StepLog | None = None
    attachments: tuple[Attachment, ...] = ()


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
        attempt: 1, or more if earlier runs of this turn were cut off by a crash or a deploy.
        attachments: The files that came with those messages.
        context: Notes for this turn alone. `Agent` adds the values that are text to its prompt.
        mode: A responder may name the way in which it worked. Flow state counts changes of it.
        reply_data: Set it to JSON that goes with the reply: to `ask`, `deliver` and the history.
        private_data: Set it to JSON for the responder's own later turns, which find it on the
            assistant's message. It is kept even if the turn fails, and shown to nobody.
        is_over: Whether the responder has returned. The turn then takes nothing more.
    """

    __slots__ = (
        "_earlier",
        "_effects",
        "_environment",
        "_idle_timeout",
        "_input",
        "_shown",
        "_state",
        "_steps",
        "attachments",
        "attempt",
        "context",
        "conversation_id",
        "is_over",
        "key",
        "messages",
        "mode",
        "private_data",
        "reply_data",
    )

    def __init__(self, environment: TurnEnvironment, given: TurnInput) -> None:
        self.key = given.key
        self.conversation_id = given.conversation.conversation_id
        self.messages = given.messages
        self.attempt = given.attempt
        self.attachments = given.attachments
        self.context: dict[str, Any] = {}
        self.mode: str | None = None
        self.reply_data: Json = None
        self.private_data: Json = None
        self.is_over = False
        self._environment = environment
        self._input = given
        self._earlier = start_of_turn(given.transcript, given.messages[0].id)
        self._effects = Effects()
        self._shown = 0
        self._state: dict[str, Json] | None = None
        self._idle_timeout: timedelta | None = None
        self._steps: OpenStep | None = None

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
        self._input.transcript = history = tuple(self._input.transcript[: self._earlier])
        return history

    @property
    def emitted(self) -> str:
        """All that `emit` has shown so far."""
        return "".join(self._effects.pieces)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls recorded so far."""
        return self._effects.tool_calls

    @property
    def timer(self) -> str | None:
        """The name of the timer that caused this turn, if one did."""
        return self.messages[0].timer

    @property
    def decision(self) -> Decision | None:
        """The answer to an approval, if that caused this turn."""
        return self.messages[0].decision

    @property
    def approvals(self) -> tuple[Approval, ...]:
        """Those that wait for a decision: from earlier turns, and then from this one."""
        earlier = self._input.conversation.details.approvals
        return (*(each.approval for each in earlier), *self._effects.approvals)

    @property
    def state(self) -> dict[str, Json]:
        """The key's own JSON, up to 1 MiB. Changes are kept only if the turn completes."""
        if self._state is None:
            self._state = json.loads(self._input.state)
        return cast(dict[str, Json], self._state)

    @state.setter
    def state(self, state: dict[str, Json]) -> None:
        if not isinstance(state, dict):
            raise InvalidInput(f"turn.state must be a dict, not {type(state).__name__}.")
        self._state = state

    @property
    def idle_timeout(self) -> timedelta:
        """The silence that ends this conversation. Assign a duration to change it."""
        own = self._idle_timeout or self._input.conversation.details.idle_timeout
        return own or self.settings.idle_timeout

    @idle_timeout.setter
    def idle_timeout(self, duration: Duration) -> None:
        if not (checked := checked_duration("turn.idle_timeout", duration)):
            raise InvalidInput("turn.idle_timeout must be longer than zero.")
        self._idle_timeout = checked

    @property
    def model(self) -> Model:
        """The configured model, on the runtime's pooled connections. The turn counts its usage."""
        return _TurnModel(self._environment.model, self)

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
            self._effects.pieces.append(text)
            for step in open_steps.get():
                step.effects.pieces.append(text)
            self._shown += len(text)
            delta = Delta(self.key, self.conversation_id, self.now(), text)
            # Later text goes out at once only after a pause, in which other tasks have had a turn.
            if self._environment.stream(delta) and len(self._effects.pieces) > 1:
                return
        await loop.yield_now()

    def record_tool_call(
        self,
        name: str,
        arguments: object = None,
        *,
        result: object = None,
        error: str | BaseException | None = None,
        id: str | None = None,  # noqa: A002
        round: int | None = None,  # noqa: A002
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
            None if id is None else well_formed(str(id)),
            None if round is None else int(round),
        )
        self._add(Effects(tool_calls=(call,)))
        telemetry.note_tool_call(call.name, call.id, failed=error is not None)
        self._environment.stream(ToolUsed(self.key, self.conversation_id, self.now(), call))
        return call

    def end_conversation(self, *, title: str | None = None) -> None:
        """End the conversation once this turn's reply is recorded, if the turn completes."""
        self._add(Effects(ends=True, title=checked_title(title)))

    def schedule(
        self,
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
        """Set a timer of this key, if the turn completes. It replaces any other of that name.

        Args:
            name: What its turn gets as `turn.timer`.
            after: A delay from now. Give this, `at` or `cron`.
            at: A time with a zone.
            cron: Five fields, such as `"0 9 * * MON"`, for a timer that repeats.
            zone: The time zone of `cron`, such as `"Europe/Berlin"`.
            text: What its turn gets as `turn.text`.
            data: JSON for its message.
            unless_message: Drop it if a user writes before it is due.
        """
        timer = new_timer(
            *(name, after, at, cron, zone, text, data, unless_message),
            user=self.user,
            now=self.now(),
            limit=self.settings.max_message_bytes,
        )
        self._add(Effects(timers={name: timer}))

    def unschedule(self, name: str) -> None:
        """Drop this key's timer of that name, if there is one and the turn completes."""
        self._add(Effects(timers={checked_name("timer's name", name): None}))

    def request_approval(self, tool: str, arguments: object = None) -> Approval:
        """Ask a person, if the turn completes. The answer causes a turn with a `decision`."""
        if len(self.approvals) >= APPROVALS_PER_CONVERSATION:
            raise InvalidInput(f"At most {APPROVALS_PER_CONVERSATION} approvals can wait at once.")
        shown = checked_json("An approval's arguments", arguments, TOOL_TEXT_LIMIT)
        approval = Approval(random_id(), checked_name("tool", tool), json.loads(shown))
        self._add(Effects(approvals=(approval,)))
        return approval

    def record_usage(self, input_tokens: int, output_tokens: int) -> None:
        """Count the tokens of a model call that did not go through `model`."""
        if not all(type(n) is int and 0 <= n < 2**53 for n in (input_tokens, output_tokens)):
            raise InvalidInput("record_usage takes two whole numbers of at least 0.")
        self._add(Effects(usage=(usage := Usage(input_tokens, output_tokens))))
        self._environment.count_usage(usage)
        telemetry.note_usage(None, usage, {"gen_ai.operation.name": "chat"})

    async def step(self, name: str, function: Callable[..., Awaitable[T]], *args: object) -> T:
        """Call `function(*args)` once, however often a crash makes the turn run.

        Its result must be JSON. When the turn runs again, a step that had finished returns that
        result at once, and does again what it did to the turn. Steps are known by their name and
        by how often that name has come before. One that raised or was cut off runs again.
        """
        self._check_running()
        self._steps = self._steps or OpenStep("")
        enclosing = open_steps.get()
        step = (enclosing[-1] if enclosing else self._steps).inner(
            checked_name("step's name", name)
        )
        ran = False

        async def call() -> Json:
            token = open_steps.set((*enclosing, step))
            try:
                with telemetry.span(f"step {name}", {}):
                    result = await _awaitable(function(*args), "A step's function")
            finally:
                open_steps.reset(token)
            return json.loads(checked_json(f"The result of the step {name!r}", result, REPLY_LIMIT))

        async def call_and_record() -> str:
            nonlocal ran
            before, ran = self._values(), True
            result, after = await call(), self._values()
            before.setdefault("state", json.loads(self._input.state) if "state" in after else None)
            changed = [each for each in after if not same(before[each], after[each])]
            changes = {each: Change.between(before[each], after[each]) for each in changed}
            return STEP_RECORD.dump_json(StepRecord(result, step.effects, changes)).decode()

        if self._input.steps is None:
            return cast(T, await call())
        record = STEP_RECORD.validate_json(await self._input.steps.run(step.id, call_and_record))
        if not ran:
            await self._restore(record)
        return cast(T, record.result)

    async def load_attachment(self, attachment: AttachmentRef) -> Attachment:
        """One that a message of this key names, such as a message in `history`."""
        return await load_attachment(self._environment.reader, self.key, attachment)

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

    def _add(self, effects: Effects) -> None:
        self._check_running()
        self._effects.add(effects)
        for step in open_steps.get():
            step.effects.add(effects)

    def _values(self) -> dict[str, Json]:
        """A copy of all that a responder assigns, or changes in place."""
        values = {
            "reply_data": self.reply_data,
            "private_data": self.private_data,
            "idle_timeout": self.idle_timeout.total_seconds(),
            "mode": None if self.mode is None else str(self.mode),
        } | ({} if self._state is None else {"state": self._state})
        return {
            name: json.loads(checked_json(f"turn.{name}", value, REPLY_LIMIT))
            for name, value in values.items()
        }

    async def _restore(self, record: StepRecord) -> None:
        text, record.effects.pieces = "".join(record.effects.pieces), []
        for name, change in record.changes.items():
            setattr(self, name, change.applied_to(getattr(self, name)))
        self._add(record.effects)
        await self.emit(text)
        for call in record.effects.tool_calls:
            self._environment.stream(ToolUsed(self.key, self.conversation_id, self.now(), call))

    async def _respond(self) -> str:
        try:
            reply = await call_responder(self._environment.responder, self)
        finally:
            self.is_over = True
        return "" if reply is None else _checked_reply(reply, "A responder returns None or")

    def _completed(self, text: str) -> TurnResult:
        """Raises `InvalidInput` if what the turn leaves cannot be kept."""
        effects, state, data = self._effects, None, self.reply_data
        if self._state is not None:
            state = checked_json("turn.state", self._state, STATE_LIMIT)
        if data is not None:
            data = json.loads(checked_json("turn.reply_data", data, REPLY_LIMIT))
        reply = Reply(
            *self._about(text),
            "complete",
            usage=effects.usage,
            private_data=self._private_data(),
            data=data,
            approvals=effects.approvals,
        )
        return TurnResult(
            *(reply, self.timer is not None, effects.ends, effects.title),
            state=None if state == self._input.state else state,
            timers=effects.timers,
            sent=effects.sent,
            idle_timeout=self._idle_timeout,
        )

    def _cut_short(self, text: str, why: StopReason | BaseException) -> TurnResult:
        kept: dict[str, Any] = {"usage": self._effects.usage}
        with suppress(InvalidInput):
            kept["private_data"] = self._private_data()
        if isinstance(why, str):
            return TurnResult(Reply(*self._about(text), why, **kept), self.timer is not None)
        logger.error("The turn on %r failed", self.key, exc_info=why)
        failure = TurnFailure(*self._about(text), describe(why), **kept)
        return TurnResult(failure, self.timer is not None, cause=why)

    def _private_data(self) -> Json:
        if self.private_data is None:
            return None
        return json.loads(checked_json("turn.private_data", self.private_data, REPLY_LIMIT))

    def _about(
        self, text: str
    ) -> tuple[str, str, datetime, str, tuple[str, ...], str, tuple[ToolCall, ...]]:
        ids = tuple([message.id for message in self.messages])
        return self.key, self.conversation_id, self.now(), self.user, ids, text, self.tool_calls


@dataclass(frozen=True, slots=True)
class _TurnModel:
    model: Model
    turn: Turn

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        completion = await self.model.complete(request, on_text)
        if not self.turn.is_over:
            self.turn._add(Effects(usage=completion.usage))
        return completion


def run_turn(turn: Turn, signal: StopSignal) -> Awaitable[TurnResult]:
    """Run the responder in a task of its own, and turn whatever happens there into a result."""
    sdk = telemetry.sdk.look()
    return (_run_observed if sdk.traces or sdk.measures else _run)(turn, signal)


async def _run_observed(turn: Turn, signal: StopSignal) -> TurnResult:
    began = turn.now()
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.conversation.id": turn.conversation_id,
        "smarthole.message.id": turn.message_id,
        "smarthole.attempt": turn.attempt,
    }
    with telemetry.turn_span(turn.messages, began, attributes) as span:
        result = await _run(turn, signal)
        result.outcome = outcome = replace(result.outcome, traceparent=telemetry.traceparent())
        status = outcome.status if outcome.type == "reply" else "failed"
        if span is not None:
            _describe_turn(span, turn, result, status)
    telemetry.TURN_TIME.record((outcome.at - began).total_seconds(), {"status": status})
    return result


def _describe_turn(span: Span, turn: Turn, result: TurnResult, status: str) -> None:
    span.set_attribute("smarthole.status", status)
    telemetry.note_usage(span, result.outcome.usage, {})
    if result.cause is not None:
        telemetry.mark_failed(span, type(result.cause).__qualname__)
    if telemetry.shows_text():
        span.set_attribute("smarthole.key", turn.key)
        for way, role, text in (
            ("input", turn.messages[0].role, turn.text),
            ("output", "assistant", result.outcome.text),
        ):
            message = {"role": role, "parts": [{"type": "text", "content": text}]}
            span.set_attribute(f"gen_ai.{way}.messages", json.dumps([message]))


async def _run(turn: Turn, signal: StopSignal) -> TurnResult:
    seconds = turn.settings.turn_timeout.total_seconds()
    ran = await signal.task.run(turn._respond, seconds)
    if ran.timed_out:
        return failed(turn, TimeoutError(f"no reply within the turn_timeout of {seconds:g} s"))
    if ran.stopped:
        return turn._cut_short(ran.value or turn.emitted, signal.reason or "cancelled")
    if ran.failure is not None:
        return failed(turn, ran.failure)
    try:
        return turn._completed(ran.value or turn.emitted)
    except InvalidInput as refusal:
        return failed(turn, refusal)


def failed(turn: Turn, cause: BaseException) -> TurnResult:
    return turn._cut_short(turn.emitted, cause)


def send_with(turn: Turn, reply: Reply) -> Reply:
    """Have a message to the turn's own key committed with it. Returns the first with that id."""
    for earlier in turn._effects.sent:
        if earlier.message_ids == reply.message_ids:
            return earlier
    sent = replace(reply, conversation_id=turn.conversation_id, user=turn.user)
    turn._add(Effects(sent=(sent,)))
    return sent


async def load_attachment(
    reader: ConversationReader, key: str, attachment: AttachmentRef
) -> Attachment:
    if (content := await reader.attachment(key, attachment.id)) is None:
        name = attachment.name or attachment.id
        raise StorageError(f"The attachment {name!r} is damaged, or no longer kept.")
    return Attachment(content, attachment.media_type, attachment.name)


def call_responder(responder: Responder, turn: Turn) -> Awaitable[str | None]:
    return _awaitable(responder(turn), "The responder")


def _awaitable(pending: Awaitable[T], what: str) -> Awaitable[T]:
    if not inspect.isawaitable(pending):
        raise InvalidSettings(f"{what} must be an async function: use 'async def'.")
    return pending


def _checked_reply(text: object, source: str, already_shown: int = 0) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{source} a str, not {type(text).__name__}.")
    if already_shown + len(text) > REPLY_LIMIT:
        raise InvalidInput(f"The reply is longer than the limit of {REPLY_LIMIT:,} characters.")
    return well_formed(text)


def _tool_text(value: object) -> str:
    return well_formed(shorten(as_text(value), TOOL_TEXT_LIMIT))
