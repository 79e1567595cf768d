"""OpenAI's Chat Completions, whose messages most other programs also save."""

from typing import Annotated, Literal, Self

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field, model_validator

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import (
    Call,
    Item,
    Piece,
    RecordPart,
    Result,
    Speaker,
    Unread,
    as_object,
    folded,
    listed,
    validated,
)

_TEXT = ("text", "input_text", "output_text", "refusal")
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "[image]"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "[audio]"),
    **dict.fromkeys(("video", "video_url"), "[video]"),
    **dict.fromkeys(("file", "input_file"), "[file]"),
    "document": "[document]",
}
PART_TYPES = (*_TEXT, *_MEDIA)


def _anywhere(*names: str) -> AliasChoices:
    nested = (AliasPath(kind, key) for kind in ("function", "custom") for key in names)
    return AliasChoices(*nested, *names)


class _ToolCall(RecordPart):
    """An element of `tool_calls`, or a legacy `function_call`."""

    id: str | None = None
    name: str = Field(validation_alias=_anywhere("name"))
    arguments: Json = Field(default=None, validation_alias=_anywhere("arguments", "input", "args"))


class _Message(RecordPart):
    role: Annotated[
        Literal["system", "developer", "user", "assistant", "tool", "function"],
        BeforeValidator(folded),
    ]
    content: Json = None
    refusal: Json = None
    audio: Json = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _ToolCall | None = None
    tools_used: list[str] | None = Field(default=None, validation_alias="toolsUsed")
    tool_call_id: str | None = None
    name: str | None = Field(default=None, validation_alias=AliasChoices("name", "tool_name"))
    is_error: bool | None = None
    status: Json = None

    @model_validator(mode="after")
    def _require_some_content(self) -> Self:
        # Otherwise a format that keeps its text under another key would be read as silence.
        if self.role == "user" and "content" not in self.model_fields_set:
            raise ValueError('a user message should be an object with "content"')
        return self


def message(value: Json, path: str) -> Item:
    """Raises `UnusableRecord`, since no other format is left to try."""
    said = validated(_Message, value, path)
    # Some other key may hold its text, which must not pass for silence.
    has_content = "content" in said.model_fields_set
    missing = [] if has_content else [Unread(f'{said.role} message without "content"', shown=False)]
    if said.role == "tool" or said.role == "function":
        failed = bool(said.is_error) or said.status == "error"
        result = Result(said.content, said.tool_call_id, said.name, failed)
        return Item("assistant", [result, *missing])
    made = said.tool_calls or listed(said.function_call)
    calls = [Call(call.name, call.arguments, call.id) for call in made]
    calls += map(Call, said.tools_used or ())
    is_blank = not (said.content.strip() if isinstance(said.content, str) else said.content)
    spoken = said.audio and (as_object(said.audio).get("transcript") or "[audio]")
    content = (is_blank and (said.refusal or spoken)) or said.content
    role: Speaker = "system" if said.role == "developer" else said.role
    return Item(role, [*listed(content), *calls] or [*missing], user=said.name)


def part(value: Json) -> Piece | None:
    match value:
        case {"text": str(text)} | {"text": {"value": str(text)}} | {"refusal": str(text)}:
            return text
        case {"type": str(kind), "content": str(text)} if kind in _TEXT:
            return text
        case {"type": str(kind), **rest} if kind in _TEXT and not any(rest.values()):
            return ""
        case {"type": str(kind)}:
            return _MEDIA.get(kind)
    return None
