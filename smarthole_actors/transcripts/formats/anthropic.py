"""Anthropic's Messages API. Calls and their results are blocks of a message's content."""

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import Call, Piece, Result, as_object


def part(value: Json) -> Piece | None:
    match value:
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use", "name": name}:
            return Call(name, value.get("input"), value.get("id"))
        case {"type": str(kind)} if kind.endswith("tool_result") and "value" not in value:
            content = value.get("content")
            # A server's own tool reports its failure as the type of its content.
            failed = value.get("is_error") or str(as_object(content).get("type")).endswith("_error")
            return Result(content, value.get("tool_use_id"), value.get("name"), bool(failed))
        case {"type": "thinking" | "redacted_thinking"}:
            return ""
    return None
