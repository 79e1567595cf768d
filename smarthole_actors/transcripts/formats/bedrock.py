"""Amazon Bedrock's Converse API. A block is an object whose one key names its kind."""

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import Call, Piece, Result, as_object, folded, listed


def part(value: Json) -> Piece | None:
    match value:
        case {"toolUse": {"name": name} as use}:
            return Call(name, use.get("input"), use.get("toolUseId"))
        case {"toolResult": dict(result)}:
            failed = folded(result.get("status")) == "error"
            return Result(_returned(result.get("content")), result.get("toolUseId"), None, failed)
        case {"guardContent": {"text": {"text": str(text)}}}:
            return text
        case {"citationsContent": {"content": list(cited)}}:
            return "".join(str(as_object(each).get("text", "")) for each in cited)
        case {"reasoningContent": dict()} | {"cachePoint": dict()}:
            return ""
    media = (kind for kind in ("image", "document", "video", "audio") if value.get(kind))
    return next((f"[{kind}]" for kind in media), None)


def _returned(content: Json) -> Json:
    match listed(content):
        case [{"json": data}]:
            return data
    return content
