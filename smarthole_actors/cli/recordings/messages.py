"""The shapes of chat messages in a file, and plain words for what does not fit them."""

import json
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

from smarthole_actors.cli.recordings.recording import Unusable
from smarthole_actors.records import Json
from smarthole_actors.text import one_line

_PLACEHOLDERS = {
    "image_url": "image",
    "input_image": "image",
    "input_audio": "audio",
    "input_file": "file",
}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_PART_TYPES = (*_TEXT_PARTS, *_PLACEHOLDERS, *_PLACEHOLDERS.values())
_EXPECTED = {"model_type": "an object", "list_type": "a list", "string_type": "text"}


class Shape(BaseModel):
    """Part of a record. Unknown keys are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


S = TypeVar("S", bound=Shape)


def validated(shape: type[S], value: Json) -> S:
    """Raises `Unusable` with the first fault, such as `messages[2].role is missing.`"""
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        fault = error.errors()[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    subject = f"The record's {path.removeprefix('.')}" if path else "The record"
    if fault["type"] == "missing":
        raise Unusable(f"{subject} is missing.")
    found = one_line(json.dumps(fault["input"], ensure_ascii=False), 40)
    expected = _EXPECTED.get(fault["type"]) or fault["msg"].partition("should be ")[2] or "valid"
    raise Unusable(f"{subject} should be {expected}, not {found}.")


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


class Call(Shape):
    """An element of `tool_calls`, or a legacy `function_call`."""

    id: str | None = None
    name: str = Field(validation_alias=_anywhere("name"))
    arguments: Json = Field(default=None, validation_alias=_anywhere("arguments", "input"))


class ChatMessage(Shape):
    role: Role
    content: Text = ""
    refusal: Text = ""
    tool_calls: list[Call] | None = None
    function_call: Call | None = None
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
    def calls(self) -> list[Call]:
        """The calls that this message makes, in whichever of the three ways it lists them."""
        legacy = [self.function_call] if self.function_call else []
        by_name_only = [Call(name=name) for name in self.tools_used or ()]
        return (self.tool_calls or legacy) + by_name_only
