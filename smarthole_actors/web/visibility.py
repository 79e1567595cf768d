"""Records as JSON, with no more in them than one visitor may see. Every answer passes through here.

The fields that anyone may see are listed, so one that is added later is `null` until it is too.
"""

import json
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from smarthole_actors import events, records
from smarthole_actors.web.access import Access

HIDDEN_ERROR = "Something went wrong on the server."

_HOSTS_OWN = ("data", "private_data", "traceparent")
_EVENT = "key conversation_id at cursor type"
_OUTCOME = f"{_EVENT} user message_ids text tool_calls"
_FOR_ANYONE: dict[type, str] = {
    events.ApprovalChanged: f"{_EVENT} user approval state",
    events.Delta: f"{_EVENT} text",
    events.Ended: f"{_EVENT} reason title",
    events.MemorySaved: f"{_EVENT} user",
    events.MessageAdded: f"{_EVENT} message",
    events.Rated: f"{_EVENT} score",
    events.Reply: f"{_OUTCOME} status approvals proactive",
    events.Retrospection: f"{_EVENT} title text",
    events.ToolUsed: f"{_EVENT} call",
    events.TurnFailure: _OUTCOME,
    records.Approval: "id tool",
    records.AttachmentRef: "id media_type name size",
    records.Conversation: "id key started_at messages title ended_at end_reason retrospection "
    "idle_at score approvals",
    records.Decision: "id tool approved",
    records.Message: "id role text at user tool_calls status attachments decision approvals",
    records.Receipt: "key message_id duplicate",
    records.Timer: "name at cron zone unless_message",
    records.ToolCall: "name",
}


def dumps(value: object, access: Access | None) -> str:
    """On one line and in ASCII, so that no text can break an event stream or its encoding."""
    return json.dumps(value, default=partial(_plain, access), separators=(",", ":"))


def shows_event(access: Access, event: events.Event) -> bool:
    if event.type == "retrospection":
        return access.has("retrospections")
    if event.type == "message":
        return shows_message(access, event.message)
    if event.type == "memory_saved":
        return event.user == (access.user or event.key) or access.operator
    return type(event) in _FOR_ANYONE or access.has("internals")


def shows_message(access: Access, message: records.Message) -> bool:
    return message.role != "system" or message.decision is not None or access.has("internals")


def title_and_review(access: Access, of: records.Conversation) -> tuple[str | None, str | None]:
    """A review writes the title too, so the two are hidden together."""
    is_hidden = of.retrospection is not None and not access.has("retrospections")
    return (None, None) if is_hidden else (of.title, of.retrospection)


def _plain(access: Access | None, value: object) -> records.Json:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        return int(seconds) if seconds.is_integer() else seconds
    if access is None or not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    names = [field.name for field in fields(value) if field.name not in _HOSTS_OWN]
    record = {name: getattr(value, name) for name in names}
    if not access.has("internals"):
        record = _without_internals(access, value, record)
    if isinstance(value, records.Conversation):
        record["messages"] = [each for each in value.messages if shows_message(access, each)]
        record["title"], record["retrospection"] = title_and_review(access, value)
    elif isinstance(value, events.MessageAdded):
        message = _plain(access, value.message)
        record |= {name: message[name] for name in ("role", "text", "user")}
    elif isinstance(value, events.TurnOutcome):
        record["message_id"] = value.message_id
    return record


def _without_internals(access: Access, value: object, record: dict[str, Any]) -> dict[str, Any]:
    public = _FOR_ANYONE.get(type(value), "").split()
    if isinstance(value, records.Approval | records.Decision) and access.has("approvals"):
        public += ["arguments", "reason"]  # Nobody can decide on a call unseen.
    shown = {name: each if name in public else None for name, each in record.items()}
    if record.get("error") is not None:
        shown["error"] = HIDDEN_ERROR
    if isinstance(value, records.Message) and value.role == "system":
        shown["text"] = ""
    return shown
