"""What every format is translated to: items that hold text, tool calls and their results."""

import json
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from smarthole_actors.records import Json, TurnStatus
from smarthole_actors.text import one_line
from smarthole_actors.transcripts.fragments import parse_json
from smarthole_actors.transcripts.recording import UnusableRecord

Speaker: TypeAlias = Literal["system", "user", "assistant"]

HISTORIES = ("messages", "conversations", "conversation", "contents")

_TIME = TypeAdapter(datetime)
_TAGS = ("type", "role", "kind", "part_kind", "content_type", "status", "outcome")
_TIME_KEYS = ("timestamp", "created_at", "create_time", "started_at", "created", "time", "date")
_EXPECTED = {"model_type": "an object", "list_type": "a list", "string_type": "text"}


class Call(NamedTuple):
    """`fault` says why it could not be run. It is the call's error unless a result follows."""

    name: Json
    arguments: Json = None
    id: Json = None
    fault: str | None = None


class Result(NamedTuple):
    """`content` is text, parts, or the tool's return value as it was."""

    content: Json
    id: Json = None
    name: Json = None
    failed: bool = False


class Stop(NamedTuple):
    """The turn did not complete."""

    status: TurnStatus
    error: str | None = None


class Unread(NamedTuple):
    """Content that was not understood. If it is `shown`, `[kind]` stands in its place."""

    kind: str
    shown: bool = True


Piece: TypeAlias = str | Call | Result | Stop | Unread
"""The empty text stands for what is left out on purpose, such as a model's reasoning."""


@dataclass(slots=True)
class Item:
    """A message. Each of its `parts` is a `Piece`, or JSON that some format's `part` knows."""

    role: Speaker
    parts: list[Json]
    at: Json = None
    user: Json = None


@dataclass(slots=True)
class Record:
    """A conversation's items, and what the log says about it as a whole.

    `own_id` is given by a format whose conversations grow, so that a longer copy is known again.
    """

    items: list[Item]
    title: Json = None
    user: Json = None
    at: Json = None
    score: Json = None
    own_id: Json = None


def listed(content: Json) -> list[Json]:
    return content if isinstance(content, list) else [] if content is None else [content]


def as_object(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def is_wrapper(value: Json) -> bool:
    """Whether it holds a list of messages, whatever else it looks like."""
    return any(isinstance(as_object(value).get(name), list) for name in HISTORIES)


def folded(name: Json) -> Json:
    if not isinstance(name, str):
        return name
    return unicodedata.normalize("NFKC", name).strip().rstrip(".").lower()


def with_folded_tags(value: Json) -> Json:
    """An object whose `type` and the like are in lower case, without spaces around them."""
    tags = {name: folded(value[name]) for name in _TAGS if name in as_object(value)}
    return value | tags if tags else value


def field_of(holder: Json, *names: str) -> Json:
    """The first of these fields that is filled in, whether spelled `user_id` or `userId`."""
    fields = {key.lower().replace("_", ""): value for key, value in as_object(holder).items()}
    values = (fields.get(name.replace("_", "")) for name in names)
    return next((value for value in values if value not in (None, "")), None)


def time_in(holder: Json) -> Json:
    return field_of(holder, *_TIME_KEYS)


def parse_time(value: Json) -> datetime | None:
    """ISO 8601, or seconds or milliseconds since 1970. A time without a zone is in UTC."""
    try:
        moment = _TIME.validate_python(value.strip() if isinstance(value, str) else value)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
    # Smaller numbers are counters or durations.
    return moment if 1990 <= moment.year <= 2200 else None


def decoded(value: Json) -> Json:
    """The JSON inside a string. Models also write broken JSON, which is kept as it is."""
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value)
    except UnusableRecord:
        return value or None


class RecordPart(BaseModel):
    """Part of a record. Unknown keys are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


S = TypeVar("S", bound=RecordPart)


def validated(shape: type[S], value: Json, path: str = "") -> S:
    """Raises `UnusableRecord` with the first fault, such as `messages[2].role is missing.`"""
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        fault = error.errors()[0]
    path += "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    subject = f"The record's {path.removeprefix('.')}" if path else "The record"
    if fault["type"] == "missing":
        raise UnusableRecord(f"{subject} is missing.")
    found = one_line(json.dumps(fault["input"], ensure_ascii=False), 40)
    expected = _EXPECTED.get(fault["type"]) or fault["msg"].partition("should be ")[2] or "valid"
    raise UnusableRecord(f"{subject} should be {expected}, not {found}.")
