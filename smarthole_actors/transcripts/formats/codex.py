"""Codex's rollouts: Responses items, and events that tell much of the same again."""

import re

from smarthole_actors.records import Json
from smarthole_actors.transcripts.formats import read_message, read_part
from smarthole_actors.transcripts.items import (
    Item,
    Record,
    Result,
    Stop,
    Unread,
    as_object,
    decoded,
    listed,
    with_folded_tags,
)

_ADDED = re.compile(
    r"\s*(<(environment_context|user_instructions|turn_aborted|user_shell_command|skill)>"
    r"|# AGENTS\.md instructions)"
)
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)
_IMAGE_TAG = re.compile(r"</?image\b[^>]*>|\[image\]")


def session_of(line: Json) -> str | None:
    """Only the first line names the session. For the others the answer is empty."""
    match line:
        case {"type": "session_meta", "payload": dict(meta)}:
            return str(meta.get("id") or "")
        case {"id": str(id_), "timestamp": _, "instructions": _, **rest} if set(rest) <= {"git"}:
            return id_  # Before September 2025, items followed this line without a wrapper.
        case {"type": str(), "timestamp": _, "payload": dict(payload)} if "messages" not in payload:
            return ""
        case {"record_type": "state"}:
            return ""
    return None


def add_line(record: Record, line: Json) -> None:
    at, payload = line.get("timestamp"), with_folded_tags(line.get("payload", line))
    match line.get("type"), payload:
        case (("session_meta" | None), _):
            base = as_object(payload.get("base_instructions")).get("text")
            record.items.append(Item("system", [base, payload.get("instructions")], at))
        case "response_item", _:
            add_item(record, payload, at)
        case "event_msg", {"type": "user_message"}:
            _add_once(record, Item("user", listed(payload.get("message")), at))
        case "event_msg", {"type": "agent_message"}:
            _add_once(record, Item("assistant", listed(payload.get("message")), at))
        case "event_msg", {"type": "turn_aborted"}:
            record.items.append(Item("assistant", [Stop("interrupted")], at))
        case "event_msg", (
            {"type": "error", "message": str(error)}
            | {"type": "task_complete", "error": {"message": str(error)}}
        ):
            record.items.append(Item("assistant", [Stop("failed", error)], at))
        case kind, _ if kind not in ("event_msg", "turn_context", "compacted"):
            record.items.append(Item("assistant", [Unread(kind, shown=False)]))


def add_item(record: Record, payload: Json, at: Json = None) -> None:
    if payload.get("type") == "ghost_snapshot":
        return
    for item in read_message(payload, "payload"):
        item.at = at
        item.parts = [_with_exit_code(read_part(part)) for part in item.parts]
        if item.role == "user" and _ADDED.match(_words(item)):
            item.role = "system"
        _add_once(record, item)


def _add_once(record: Record, item: Item) -> None:
    """A message is written as an item and as an event, in either order."""
    last, words = record.items[-1] if record.items else None, _words(item)
    if not (last and words and last.role == item.role and _words(last) == words):
        record.items.append(item)
    elif len(item.parts) > len(last.parts):
        last.parts = item.parts


def _words(item: Item) -> str:
    return _IMAGE_TAG.sub("", "".join(p for p in item.parts if isinstance(p, str))).strip()


def _with_exit_code(piece: Json) -> Json:
    if not isinstance(piece, Result):
        return piece
    match decoded(piece.content):
        case {"output": output, "metadata": {"exit_code": code}}:
            return piece._replace(content=output, failed=code != 0)
        case {"content": output, "success": bool(worked)}:
            return piece._replace(content=output, failed=not worked)
        case str(text):
            head, _, output = text.partition("\nOutput:\n")
            if code := _EXIT_CODE.search(head):
                return piece._replace(content=output or code[0], failed=code[1] != "0")
    return piece
