"""OpenAI's Responses API and Agents SDK. Calls and results are items beside the messages."""

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import Call, Item, Piece, Result, Unread, field_of

_LEFT_OUT = ("reasoning", "compaction", "mcp_list_tools", "additional_tools")


def message(value: Json) -> list[Item] | None:
    """An item of the type `message` is read as one of Chat Completions."""
    match value:
        case {"type": str(kind)} if kind in _LEFT_OUT:
            return []
        case {"type": str(kind)} if kind.endswith("_call_output"):
            id_ = field_of(value, "call_id", "id")
            result = Result(value.get("output"), id_, value.get("name"), _has_failed(value))
            return [Item("assistant", [result])]
        case {"type": str(kind)} if kind.endswith("_call") and "role" not in value:
            return [Item("assistant", _call(kind, value))]
    return None


def unknown_item(value: Json) -> list[Item] | None:
    """New kinds of item appear all the time, and must not spoil the conversation around them."""
    match value:
        case {"type": str(kind)} if kind != "message" and "role" not in value:
            return [Item("assistant", [Unread(kind, shown=False)])]
    return None


def _call(kind: str, value: Json) -> list[Piece]:
    name, id_ = value.get("name") or kind.removesuffix("_call"), field_of(value, "call_id", "id")
    given = field_of(value, "arguments", "input", "action", "operation", "queries", "code")
    # A tool that OpenAI runs has its outcome in the same item.
    outcome = field_of(value, "error", "output", "outputs", "results")
    if outcome is None and not _has_failed(value):
        return [Call(name, given, id_)]
    return [Call(name, given, id_), Result(outcome, id_, name, _has_failed(value))]


def _has_failed(value: Json) -> bool:
    return value.get("status") == "failed" or bool(value.get("error"))
