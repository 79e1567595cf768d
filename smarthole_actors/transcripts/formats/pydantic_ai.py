"""Pydantic AI's `all_messages_json()`: requests and responses, each a list of parts."""

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import (
    Call,
    Item,
    Piece,
    Result,
    Stop,
    Unread,
    as_object,
    listed,
    with_folded_tags,
)


def message(value: Json) -> list[Item] | None:
    match value:
        case {"kind": "request" | "response", "parts": list(parts)}:
            items = [_item(with_folded_tags(as_object(each))) for each in parts]
            if instructions := value.get("instructions"):
                items.insert(0, Item("system", [instructions], items[0].at if items else None))
            if value.get("state") == "interrupted":
                items.append(Item("assistant", [Stop("interrupted")]))
            return items
    return None


def part(value: Json) -> Piece | None:
    """What a user's prompt may hold beside text."""
    match value:
        case {"kind": "text-content", "content": str(text)}:
            return text
        case {"kind": "image-url" | "audio-url" | "video-url" | "document-url" as kind}:
            return f"[{kind.removesuffix('-url')}]"
        case {"kind": "binary" | "uploaded-file"}:
            return "[image]" if str(value.get("media_type")).startswith("image/") else "[file]"
        case {"kind": "cache-point"}:
            return ""
    return None


def _item(part: dict[str, Json]) -> Item:
    content, at = part.get("content"), part.get("timestamp")
    name, id_ = part.get("tool_name"), part.get("tool_call_id")
    match kind := part.get("part_kind"):
        case "user-prompt":
            return Item("user", listed(content), at)
        case "system-prompt":
            return Item("system", listed(content), at)
        case "text" | "file":
            return Item("assistant", listed(content), at)
        case "tool-call" | "builtin-tool-call":
            return Item("assistant", [Call(name, part.get("args"), id_)], at)
        case "tool-return" | "builtin-tool-return":
            failed = part.get("outcome") in ("failed", "denied", "interrupted", "retried")
            return Item("assistant", [Result(content, id_, name, failed)], at)
        case "retry-prompt" | "retry-feedback":  # Without a tool, the answer itself was refused.
            return Item("assistant", [Result(content, id_, name or "output validation", True)], at)
        case "thinking":
            return Item("assistant", [])
    return Item("assistant", [Unread(str(kind), shown=False)])
