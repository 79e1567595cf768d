from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias, cast

from smarthole_actors.conversation.inputs import as_json, as_text, checked_title
from smarthole_actors.conversation.surroundings import Surroundings
from smarthole_actors.errors import InvalidInput, describe
from smarthole_actors.events import ToolUsed, new_delta
from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Message, ToolCall
from smarthole_actors.text import shorten, well_formed

Responder: TypeAlias = Callable[["Turn"], Awaitable[str | None]]

REPLY_LIMIT = 16 * 1024 * 1024
TOOL_TEXT_LIMIT = 1024 * 1024


class Turn:
    """What a responder gets: the message to answer, what came before, and ways to act.

    Attributes:
        key: The chat.
        conversation_id: The conversation that this turn belongs to.
        messages: The messages to answer: one, unless `on_busy` is `merge`.
        attempt: 1, or up to 3 if earlier runs of this turn were cut off by a crash.
        context: Notes for this turn alone. `Agent` adds the values that are text to its prompt.
        mode: A responder may name the way in which it worked. Flow state counts changes of it.
    """

    __slots__ = (
        "_earlier",
        "_ends",
        "_history",
        "_ids",
        "_over",
        "_pieces",
        "_services",
        "_shown",
        "_title",
        "_tool_calls",
        "attempt",
        "context",
        "conversation_id",
        "key",
        "messages",
        "mode",
    )

    def __init__(
        self,
        services: Surroundings,
        key: str,
        conversation_id: str,
        transcript: Sequence[Message],
        messages: tuple[Message, ...],
        message_ids: tuple[str, ...],
        attempt: int,
    ) -> None:
        self.key = key
        self.conversation_id = conversation_id
        self.messages = messages
        self.attempt = attempt
        self.context: dict[str, Any] = {}
        self.mode: str | None = None
        self._services = services
        self._ids = message_ids
        self._history = transcript
        self._earlier = len(transcript) - len(messages)
        self._pieces: list[str] = []
        self._shown = 0
        self._tool_calls: tuple[ToolCall, ...] = ()
        self._title: str | None = None
        self._ends = self._over = False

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
    def model(self) -> Model:
        """The configured model, on the runtime's pooled connections."""
        return self._services.model

    async def emit(self, text: str) -> None:
        """Show the next piece of the reply in this key's views."""
        services = self._services
        await services.loop.raise_if_cancelled()
        self._check_running()
        if text := checked_reply(text, "turn.emit takes", self._shown):
            self._pieces.append(text)
            self._shown += len(text)
            services.views.stream(new_delta(self.key, self.conversation_id, services.now(), text))
        await services.loop.yield_now()

    def record_tool_call(
        self,
        name: str,
        arguments: object = None,
        *,
        result: object = None,
        error: str | BaseException | None = None,
    ) -> ToolCall:
        """Add a finished tool call to the transcript, with its `result` or its `error`."""
        self._check_running()
        if isinstance(error, BaseException):
            error = describe(error)
        call = ToolCall(
            well_formed(str(name)),
            as_json(arguments),
            None if result is None else _tool_text(result),
            None if error is None else _tool_text(error),
        )
        self._tool_calls += (call,)
        services = self._services
        services.views.stream(ToolUsed(self.key, self.conversation_id, services.now(), call))
        return call

    def end_conversation(self, *, title: str | None = None) -> None:
        """End the conversation once this turn's reply is recorded, if the turn completes."""
        self._check_running()
        self._title = checked_title(title)
        self._ends = True

    def _check_running(self) -> None:
        if self._over:
            raise InvalidInput("This turn is over. Use runtime.record to add to the conversation.")


def checked_reply(text: object, source: str, already_shown: int = 0) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{source} a str, not {type(text).__name__}.")
    if already_shown + len(text) > REPLY_LIMIT:
        raise InvalidInput(f"The reply is longer than the limit of {REPLY_LIMIT:,} characters.")
    return well_formed(text)


def _tool_text(value: object) -> str:
    return well_formed(shorten(as_text(value), TOOL_TEXT_LIMIT))
