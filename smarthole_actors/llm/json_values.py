"""JSON on its way to and from a server."""

import json
from collections.abc import Mapping

import pydantic_core

from smarthole_actors.records import Json
from smarthole_actors.text import well_formed


def dump(value: Json) -> str:
    """Compact JSON that can be encoded as UTF-8."""
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain))


def load(text: str) -> Json:
    """As `json.loads`, in a third of the time."""
    try:
        return pydantic_core.from_json(text)
    except ValueError:
        return json.loads(text)  # Only this accepts half a surrogate pair, which servers do send.


def portable(value: Json) -> Json:
    """A copy that any parser accepts: no lone surrogates, and `None` for NaN and infinity."""
    return json.loads(dump(value), parse_constant=lambda _: None)


def string(value: Json) -> str:
    """A text field, which servers also leave out or set to null."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return value


def _plain(value: object) -> Json:
    return dict(value) if isinstance(value, Mapping) else str(value)
