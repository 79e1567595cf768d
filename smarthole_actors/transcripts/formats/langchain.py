"""LangChain's and LangGraph's messages, from `messages_to_dict`, `dumpd` or `model_dump`."""

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import (
    Call,
    Item,
    Piece,
    Result,
    Speaker,
    as_object,
    field_of,
    folded,
    listed,
)

_ROLES: dict[str, Speaker] = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "system": "system",
}
# `tool_calls` lists again the calls that a provider put in the content.
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk")


def message(value: Json) -> list[Item] | None:
    match value:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            pass
        case {"type": str(kind), "data": {"content": _} as fields}:
            pass
        case {"type": str(kind), "content": _} if "role" not in value:
            fields = value
        case _:
            return None
    kind = kind.lower().removesuffix("chunk").removesuffix("message")
    kind = str(fields.get("role")).lower() if kind == "chat" else kind
    content = fields.get("content")
    if kind in ("tool", "function"):
        failed = folded(fields.get("status")) == "error"
        result = Result(content, fields.get("tool_call_id"), fields.get("name"), failed)
        return [Item("assistant", [result])]
    if kind not in _ROLES:
        return None
    parts = listed(content)
    if calls := _calls(fields):
        parts = [each for each in parts if as_object(each).get("type") not in _CALL_BLOCKS]
    return [Item(_ROLES[kind], [*parts, *calls], user=fields.get("name"))]


def part(value: Json) -> Piece | None:
    match value:
        case {"type": "tool_call" | "server_tool_call", "name": name}:
            return Call(name, value.get("args"), value.get("id"))
    return None


def _calls(fields: Json) -> list[Call]:
    invalid = listed(fields.get("invalid_tool_calls"))
    made = [*listed(fields.get("tool_calls")), *invalid]
    if not made:  # Older versions kept only the provider's own spelling.
        made = listed(field_of(fields.get("additional_kwargs"), "tool_calls", "function_call"))
    calls = []
    for each in map(as_object, made):
        call = as_object(each.get("function")) or each
        fault = str(each.get("error") or "The arguments are invalid.") if each in invalid else None
        arguments = field_of(call, "args", "arguments")
        calls.append(Call(call.get("name"), arguments, each.get("id"), fault))
    return calls
