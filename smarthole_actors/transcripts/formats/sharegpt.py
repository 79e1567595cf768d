"""ShareGPT and its relatives: LLaMA-Factory's roles and parts, Hermes' tags, and Alpaca."""

import re

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import (
    Call,
    Item,
    Piece,
    Result,
    Speaker,
    Unread,
    as_object,
    decoded,
    field_of,
    folded,
    listed,
)

_SPEAKERS: dict[str, Speaker] = {
    **dict.fromkeys(("human", "user", "prompter", "customer"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "bot", "model", "ai", "agent"), "assistant"),
    **dict.fromkeys(("bard", "bing", "chatbot"), "assistant"),
    "system": "system",
}
_CALLERS = ("function_call", "tool_call", "function-call")
_TOOLS = ("observation", "tool", "function", "tool_response", "function_response", "ipython")
_OPENAI_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_TAGGED = re.compile(r"<(tool_call|tool_response)>((?:(?!<\1>).)*?)</\1>", re.DOTALL)


def message(value: Json) -> list[Item] | None:
    if not isinstance(value, dict):
        return None
    key = next((key for key in ("from", "role", "speaker", "sender") if value.get(key)), None)
    said = [value[key] for key in ("value", "content", "text", "message") if key in value]
    if key is None or not said or not isinstance(who := folded(value[key]), str):
        return None
    content = next(filter(None, said), None)
    has_tags = isinstance(content, str) and content.lstrip().startswith("<tool_")
    is_openai = key == "role" and who in _OPENAI_ROLES and "content" in value
    if is_openai and (not has_tags or value.get("tool_calls") or value.get("tool_call_id")):
        return None
    if who in _CALLERS:
        return [Item("assistant", _untagged(content) if has_tags else _calls(content))]
    if who in _TOOLS:
        return [Item("assistant", _untagged(content) if has_tags else [Result(content)])]
    if who not in _SPEAKERS:
        return (
            [Item("assistant", [Unread(f"speaker {who}", shown=False)])] if key != "role" else None
        )
    # A system prompt explains the tags, and a user may ask about them.
    reads_tags = has_tags or (_SPEAKERS[who] == "assistant" and isinstance(content, str))
    parts = _untagged(content) if reads_tags else listed(content)
    calls = [call for each in listed(value.get("tool_calls")) for call in _calls(each)]
    return [Item(_SPEAKERS[who], [*parts, *calls])]


def part(value: Json) -> Piece | None:
    match value:
        case {"type": "text", "value": str(text)}:
            return text
        case {"type": "reasoning"}:
            return ""
        case {"type": "tool_call", "value": call}:
            return _call(decoded(call))
    return None


def alpaca_messages(record: Json) -> list[Json] | None:
    """An instruction and its answer, behind the pairs of its `history`."""
    match record:
        case {"instruction": str(asked), "output": str(answer)}:
            asked = "\n".join(str(each) for each in (asked, record.get("input")) if each)
            pairs = [*map(listed, listed(record.get("history"))), [asked, answer]]
            return [
                {"from": who, "value": text}
                for pair in pairs
                for who, text in zip(("human", "gpt"), pair, strict=False)
            ]
    return None


def _calls(content: Json) -> list[Json]:
    return [_call(each) for each in listed(decoded(content))]


def _call(value: Json) -> Piece:
    call = as_object(as_object(value).get("function") or value)
    if "name" not in call:  # The model wrote broken JSON, which a review should see.
        return Call("unknown", value)
    return Call(call["name"], field_of(call, "arguments", "parameters", "args"), value.get("id"))


def _untagged(text: Json) -> list[Json]:
    pieces: list[Json] = []
    position = 0
    for tag in _TAGGED.finditer(text):
        pieces.append(text[position : tag.start()].strip())
        inside, position = tag[2].strip(), tag.end()
        match tag[1], decoded(inside):
            case "tool_call", call:
                pieces.append(_call(call))
            case _, {"name": name, "content": content}:
                pieces.append(Result(content, name=name))
            case _:
                pieces.append(Result(inside))
    return [*pieces, text[position:].strip() if position else text]
