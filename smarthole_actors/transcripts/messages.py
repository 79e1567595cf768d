"""Validates a record's flat list of chat messages, and groups it into turns with tool calls."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self, TypeVar

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from smarthole_actors.records import Json, ToolCall
from smarthole_actors.text import one_line
from smarthole_actors.transcripts.fragments import parse_json
from smarthole_actors.transcripts.recording import RecordedMessage, RecordedTurn, UnusableRecord

_PLACEHOLDERS = {
    "image_url": "image",
    "input_image": "image",
    "input_audio": "audio",
    "input_file": "file",
}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_PART_TYPES = (*_TEXT_PARTS, *_PLACEHOLDERS, *_PLACEHOLDERS.values())
_EXPECTED = {"model_type": "an object", "list_type": "a list", "string_type": "text"}
_ERROR_TEXT = re.compile(r"\s*(?:(?:Error|ERROR|Traceback)\b(?!-\w)|error:)")


class RecordPart(BaseModel):
    """Part of a record. Unknown keys are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


S = TypeVar("S", bound=RecordPart)


def validated(shape: type[S], value: Json) -> S:
    """Raises `UnusableRecord` with the first fault, such as `messages[2].role is missing.`"""
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        fault = error.errors()[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    subject = f"The record's {path.removeprefix('.')}" if path else "The record"
    if fault["type"] == "missing":
        raise UnusableRecord(f"{subject} is missing.")
    found = one_line(json.dumps(fault["input"], ensure_ascii=False), 40)
    expected = _EXPECTED.get(fault["type"]) or fault["msg"].partition("should be ")[2] or "valid"
    raise UnusableRecord(f"{subject} should be {expected}, not {found}.")


def _folded(role: Json) -> Json:
    return role.strip().lower() if isinstance(role, str) else role


def _flattened(content: Json) -> Json:
    """Content as one text. What is neither null nor parts is left for validation to judge."""
    if content is None:
        return ""
    parts = content if isinstance(content, list) else [content]
    texts = [_part_text(part) for part in parts]
    return content if None in texts else "\n".join(filter(None, texts))


def _part_text(part: Json) -> str | None:
    match part:
        case str():
            return part
        case {"text": str(text)} | {"text": {"value": str(text)}} | {"refusal": str(text)}:
            return text
        case {"type": str(kind)}:
            return "" if kind in _TEXT_PARTS else f"[{_PLACEHOLDERS.get(kind, kind)}]"
    return None


def _is_data(content: Json) -> bool:
    """Whether a tool's content is its return value as it was, rather than text or parts."""
    if isinstance(content, list) and content:
        return not all(isinstance(p, dict) and p.get("type") in _PART_TYPES for p in content)
    return content is not None and not isinstance(content, str)


def _anywhere(name: str, *others: str) -> AliasChoices:
    names = (name, *others)
    nested = (AliasPath(kind, key) for kind in ("function", "custom") for key in names)
    return AliasChoices(*nested, *names)


Role = Annotated[
    Literal["system", "developer", "user", "assistant", "tool", "function"],
    BeforeValidator(_folded),
]
Text = Annotated[str, BeforeValidator(_flattened)]


class ChatToolCall(RecordPart):
    """An element of `tool_calls`, or a legacy `function_call`."""

    id: str | None = None
    name: str = Field(validation_alias=_anywhere("name"))
    arguments: Json = Field(default=None, validation_alias=_anywhere("arguments", "input"))


class ChatMessage(RecordPart):
    role: Role
    content: Text = ""
    refusal: Text = ""
    tool_calls: list[ChatToolCall] | None = None
    function_call: ChatToolCall | None = None
    tools_used: list[str] | None = Field(default=None, validation_alias="toolsUsed")
    tool_call_id: str | None = None
    name: str | None = None
    is_error: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _spell_out_tool_data(cls, message: Json) -> Json:
        match message:
            case {"role": role, "content": content} if _folded(role) in ("tool", "function"):
                if _is_data(content):
                    text = json.dumps(content, ensure_ascii=False, sort_keys=True)
                    return {**message, "content": text}
        return message

    @model_validator(mode="after")
    def _require_some_content(self) -> Self:
        # Otherwise a format that keeps its text under another key would be read as silence.
        if self.role == "user" and "content" not in self.model_fields_set:
            raise ValueError('a user message should be an object with "content"')
        return self

    @property
    def calls(self) -> list[ChatToolCall]:
        """The calls that this message makes, in whichever of the three ways it lists them."""
        legacy = [self.function_call] if self.function_call else []
        by_name_only = [ChatToolCall(name=name) for name in self.tools_used or ()]
        return (self.tool_calls or legacy) + by_name_only


@dataclass(slots=True)
class _OpenCall:
    """A call, the position of the message that made it, and the result once that is found."""

    call: ChatToolCall
    made_at: int
    answer: ChatMessage | None = None

    def finished(self) -> ToolCall:
        name, arguments = self.call.name, _decoded(self.call.arguments)
        if self.answer is None:
            return ToolCall(name, arguments)
        if _is_failure(self.answer):
            return ToolCall(name, arguments, error=self.answer.content or "[empty error]")
        return ToolCall(name, arguments, result=self.answer.content)


@dataclass(slots=True)
class _OpenTurn:
    text: str
    calls: list[_OpenCall] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)

    def finished(self) -> RecordedTurn:
        calls = tuple(open_call.finished() for open_call in self.calls)
        return RecordedTurn(self.text, calls, "\n\n".join(self.replies) or None)


def steps_of(messages: Iterable[ChatMessage]) -> tuple[RecordedMessage | RecordedTurn, ...]:
    """Raises `UnusableRecord` if the user says nothing."""
    steps: list[RecordedMessage | _OpenTurn] = []
    turn: _OpenTurn | None = None
    unanswered: list[_OpenCall] = []
    for position, message in enumerate(messages):
        text = next(filter(str.strip, (message.content, message.refusal)), "")
        match message.role:
            case "user":
                turn = _OpenTurn(text or "[empty message]")
                steps.append(turn)
            case "system" | "developer" if text:
                steps.append(RecordedMessage("system", text))
            case "assistant" if turn is None:
                steps.extend(_greeting(text, message.calls))
            case "assistant" if turn is not None:
                calls = [_OpenCall(call, position) for call in message.calls]
                unanswered += calls
                turn.calls += calls
                turn.replies += filter(None, [text])
            case "tool" | "function" if turn is not None:
                if open_call := _take_caller(unanswered, message):
                    open_call.answer = message
                else:  # the call was not recorded, but its result still tells something
                    turn.calls.append(
                        _OpenCall(ChatToolCall(name=message.name or "unknown"), position, message)
                    )
    if turn is None:
        raise UnusableRecord("The record has no user message.")
    return tuple(step.finished() if isinstance(step, _OpenTurn) else step for step in steps)


def _greeting(text: str, calls: list[ChatToolCall]) -> list[RecordedMessage]:
    """Before the first turn there is nowhere to keep a call, so it is only named."""
    lines = [text, *(f"[called {call.name}]" for call in calls)]
    greeting = "\n".join(filter(None, lines))
    return [RecordedMessage("assistant", greeting)] if greeting else []


def _take_caller(unanswered: list[_OpenCall], answer: ChatMessage) -> _OpenCall | None:
    """Ids repeat in real files, so prefer the latest message's calls, and of those the first."""

    def fits(call: ChatToolCall) -> bool:
        if call.id and answer.tool_call_id:
            return call.id == answer.tool_call_id
        return not answer.name or answer.name == call.name

    fitting = (index for index, open_call in enumerate(unanswered) if fits(open_call.call))
    best = max(fitting, key=lambda index: unanswered[index].made_at, default=None)
    return None if best is None else unanswered.pop(best)


def _is_failure(answer: ChatMessage) -> bool:
    if answer.is_error or _ERROR_TEXT.match(answer.content):
        return True
    result = _decoded(answer.content) if '"error"' in answer.content else None
    return isinstance(result, dict) and bool(result.get("error"))


def _decoded(value: Json) -> Json:
    """The JSON inside a string. Models also write broken JSON, which is kept as it is."""
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value)
    except UnusableRecord:
        return value or None
