"""ChatGPT's export. A conversation is a tree, of which the branch that was chosen last is read."""

from smarthole_actors.records import Json
from smarthole_actors.transcripts.items import (
    Call,
    Item,
    Record,
    Result,
    Unread,
    as_object,
    field_of,
    folded,
    listed,
)

_REASONING = ("thoughts", "reasoning_recap")


def record(value: Json) -> Record | None:
    nodes = as_object(as_object(value).get("mapping"))
    if not any("message" in as_object(node) for node in nodes.values()):
        return None
    messages = (as_object(node.get("message")) for node in _branch(nodes, value))
    items = [item for message in messages if message and (item := _item(message))]
    own_id = field_of(value, "conversation_id", "id")
    return Record(items, value.get("title"), at=value.get("create_time"), own_id=own_id)


def _branch(nodes: dict[str, Json], conversation: Json) -> list[dict[str, Json]]:
    id_ = str(conversation.get("current_node"))
    if id_ not in nodes:
        leaves = [each for each in nodes if not as_object(nodes[each]).get("children")]
        id_ = leaves[-1] if leaves else ""
    upward: dict[str, dict[str, Json]] = {}
    while id_ in nodes and id_ not in upward:
        upward[id_] = as_object(nodes[id_])
        id_ = str(upward[id_].get("parent"))
    return list(upward.values())[::-1]


def _item(message: dict[str, Json]) -> Item | None:
    author, content = as_object(message.get("author")), as_object(message.get("content"))
    role, kind = folded(author.get("role")), folded(content.get("content_type"))
    metadata, at = as_object(message.get("metadata")), message.get("create_time")
    if role not in ("system", "user", "assistant", "tool"):
        return Item("assistant", [Unread(f"speaker {role}", shown=False)])
    if instructions := as_object(metadata.get("user_context_message_data")):
        return Item("system", list(instructions.values()), at)
    if kind in _REASONING:
        return None
    if kind in ("user_editable_context", "model_editable_context"):
        notes = ("user_profile", "user_instructions", "model_set_context")
        return Item("system", [content.get(each) for each in notes], at)
    parts = [_part(each) for each in listed(field_of(content, "parts", "text", "result"))]
    if not parts and not content.keys() & {"parts", "text", "result"}:
        parts = [Unread(str(kind))]
    text = "\n".join(each for each in parts if isinstance(each, str))
    unread = [each._replace(shown=False) for each in parts if isinstance(each, Unread)]
    if role == "tool":
        run = as_object(metadata.get("aggregate_result"))
        failed = kind == "system_error" or str(run.get("status")).startswith("failed")
        return Item("assistant", [Result(text, None, author.get("name"), failed), *unread], at)
    if role == "assistant" and (tool := message.get("recipient")) not in (None, "all"):
        return Item("assistant", [Call(tool, text), *unread], at)
    if role == "system" or (
        role == "user" and metadata.get("is_visually_hidden_from_conversation")
    ):
        return Item("system", parts, at)
    return Item("user" if role == "user" else "assistant", parts, at)


def _part(part: Json) -> str | Unread:
    match part:
        case str(text) | {"text": str(text)}:
            return text
        case {"content_type": str(kind)} if kind.endswith("asset_pointer"):
            return "[image]" if kind.startswith("image") else "[audio]"
    return Unread(str(as_object(part).get("content_type", "part")))
