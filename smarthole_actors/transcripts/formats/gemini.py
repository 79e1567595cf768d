"""Gemini's `contents`, as the REST API spells them and as the Python SDK does, with nulls."""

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
    "user": "user",
    "system": "system",
    **dict.fromkeys(("model", "assistant", "function", "tool"), "assistant"),
}


def message(value: Json) -> list[Item] | None:
    match value:
        case {"parts": list() | dict() | str() as parts} if not value.get("content"):
            if role := _ROLES.get(str(folded(value.get("role") or "user"))):
                return [Item(role, listed(parts))]
    return None


def part(value: Json) -> Piece | None:
    if "type" in value:
        return None
    if value.get("thought"):
        return ""
    if call := as_object(field_of(value, "function_call")):
        return Call(call.get("name"), call.get("args"), call.get("id"))
    if answer := as_object(field_of(value, "function_response")):
        return _result(answer)
    if code := field_of(value, "executable_code"):
        return Call("code_execution", code)
    if ran := as_object(field_of(value, "code_execution_result")):
        failed = ran.get("outcome") not in (None, "OUTCOME_OK")
        return Result(ran.get("output"), None, "code_execution", failed)
    if media := field_of(value, "inline_data", "file_data"):
        kind = str(field_of(media, "mime_type")).partition("/")[0]
        return f"[{kind if kind in ('image', 'audio', 'video') else 'file'}]"
    is_bare = not value.get("text") and field_of(value, "thought_signature")
    return "" if is_bare else None


def _result(answer: dict[str, Json]) -> Result:
    response, id_, name = answer.get("response"), answer.get("id"), answer.get("name")
    match list(as_object(response).items()):
        case [("error", error)] if error:
            return Result(error, id_, name, failed=True)
        case [("output" | "result", output)]:
            return Result(output, id_, name)
    return Result(response, id_, name)
