"""Claude Code's sessions: a line for each block of a message, between lines of its own."""

import re

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import Item, Record, Stop, Unread, as_object, listed

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}
_BOOKKEEPING = (
    "summary",
    "file-history-snapshot",
    "queue-operation",
    "progress",
    "system",
    "last-prompt",
    "permission-mode",
    "agent-name",
    "tag",
)
_ADDED = re.compile(
    r"<(system-reminder|local-command-\w+|bash-std\w+|ide_\w+|task-notification)>.*?(?:</\1>|\Z)",
    re.DOTALL,
)
_COMMAND = re.compile(r"<command-(name|args)>([^<]*)</command-\1>")


def session_of(line: Json) -> str | None:
    """The session that a line belongs to, which is empty if the line does not say."""
    match line:
        case {"type": str(), "sessionId": str(session)} if not line.keys() & {"messages", "role"}:
            # A subagent's user is the model, so its work is a conversation of its own.
            return f"{session} {line.get('agentId')}" if line.get("isSidechain") else session
        case {"type": "user" | "assistant", "message": {"content": _}}:
            return str(line.get("session_id") or "")
        case {"type": "summary", "leafUuid": _} | {"type": "file-history-snapshot"}:
            return ""
    return None


def add_line(record: Record, line: Json) -> None:
    kind, at = line["type"], line.get("timestamp")
    parts = listed(as_object(line.get("message")).get("content"))
    if kind in _TITLES:
        record.title = line.get(_TITLES[kind])
    elif kind == "assistant" and line.get("isApiErrorMessage"):
        error = "\n".join(filter(None, map(_text, parts)))
        record.items.append(Item("assistant", [Stop("failed", error)], at))
    elif kind == "assistant":
        record.items.append(Item("assistant", parts, at))
    elif kind == "user" and (line.get("isMeta") or line.get("isCompactSummary")):
        record.items.append(Item("system", parts, at))
    elif kind == "user":
        record.items += _from_user(parts, at)
    elif kind == "queue-operation" and line.get("operation") == "remove":
        # Typed during a turn, and handed to the model without a line of its own.
        record.items += _from_user(listed(line.get("content")), at)
    elif kind not in _BOOKKEEPING:
        record.items.append(Item("assistant", [Unread(kind, shown=False)]))


def summary_in(line: Json) -> dict[str, Json]:
    """A title by the id of the line that it is for, which is often in another session's file."""
    return {str(line.get("leafUuid")): line.get("summary")} if line["type"] == "summary" else {}


def _from_user(parts: list[Json], at: Json) -> list[Item]:
    """The program also speaks in the user's role."""
    added: list[Item] = []
    typed: list[Json] = []
    for part in parts:
        text = _text(part)
        if notes := [found[0] for found in _ADDED.finditer(text)]:
            added.append(Item("system", notes, at))
            typed += filter(None, [_ADDED.sub("", text).strip()])
        elif text.startswith("[Request interrupted by user"):
            added.append(Item("assistant", [Stop("interrupted")], at))
        elif text.lstrip().startswith("<command-"):
            typed.append(" ".join(found[2] for found in _COMMAND.finditer(text)).strip() or text)
        else:
            typed.append(part)
    return [*added, Item("user", typed, at)] if typed else added


def _text(part: Json) -> str:
    return part if isinstance(part, str) else str(as_object(part).get("text", ""))
