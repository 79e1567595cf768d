"""JSON as the API sends it: records, events and errors."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta

from starlette.exceptions import HTTPException
from starlette.responses import Response

from smarthole_actors import errors
from smarthole_actors.events import MessageAdded, TurnOutcome
from smarthole_actors.records import Json, Message

_STATUS_OF: dict[type[Exception], int] = {
    errors.InvalidInput: 422,
    errors.InvalidSettings: 422,
    errors.MailboxFull: 429,
    errors.TurnFailed: 502,
    errors.RuntimeClosed: 503,
    errors.StorageError: 503,
}
_HEADERS_OF = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


def dumps(value: object) -> str:
    """On one line and in ASCII, so that no text can break an event stream or its encoding."""
    return json.dumps(value, default=_plain, separators=(",", ":"))


def json_reply(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(dumps(value) + "\n", status, headers, "application/json")


def error_reply(error: HTTPException | errors.SmartHoleError) -> Response:
    if isinstance(error, HTTPException):
        status, cause, headers = error.status_code, error.detail, dict(error.headers or {})
    else:
        status = next((code for kind, code in _STATUS_OF.items() if isinstance(error, kind)), 500)
        cause, headers = str(error), {}
    return json_reply({"error": cause}, status, _HEADERS_OF.get(status, {}) | headers)


def _plain(value: object) -> Json:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        return int(seconds) if seconds.is_integer() else seconds
    if not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    record = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Message):
        del record["data"]  # It is the host's own, and may be private.
    elif isinstance(value, MessageAdded):
        record |= {"role": value.role, "text": value.text, "user": value.user}
    elif isinstance(value, TurnOutcome):
        record["message_id"] = value.message_id
    return record
