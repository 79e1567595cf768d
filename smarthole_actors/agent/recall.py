"""The tool that looks up a chat's earlier conversations."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import TITLE_LIMIT, Conversation, Json, Message
from smarthole_actors.text import one_line


async def get_conversation(
    turn: Turn,
    conversation_id: str | None = None,
    list_recent: Annotated[int, Field(ge=1, le=100)] = 10,
) -> Json:
    """List this chat's ended conversations, newest first, or give one's messages by its id."""
    wanted = (conversation_id or "").strip()
    if not wanted:
        latest = await turn.conversations(limit=list_recent + 1)
        ended = [each for each in reversed(latest) if each.ended_at is not None]
        return {"conversations": [_outline(each) for each in ended[:list_recent]]}
    found = await turn.conversation(wanted)
    if found is None or found.ended_at is None:
        raise InvalidInput(
            f"This chat has no ended conversation {wanted!r:.80}. Leave the id out to list them."
        )
    return _outline(found) | {"messages": [_said(message) for message in _dialogue(found)]}


def _outline(conversation: Conversation) -> dict[str, Json]:
    messages = _dialogue(conversation)
    # A reviewed conversation's title was written by its retrospection, which no model may read.
    title = conversation.title if conversation.retrospection is None else None
    return {
        "id": conversation.id,
        "title": title or one_line(messages[0].text if messages else "", TITLE_LIMIT),
        "started_at": _local(conversation.started_at),
        "ended_at": _local(conversation.ended_at or conversation.started_at),
        "message_count": len(messages),
    }


def _dialogue(conversation: Conversation) -> list[Message]:
    return [message for message in conversation.messages if message.role != "system"]


def _said(message: Message) -> dict[str, Json]:
    said = {"role": message.role, "at": _local(message.at), "text": message.text}
    tools = list(dict.fromkeys(call.name for call in message.tool_calls))
    details = {"user": message.user, "tools_used": tools}
    return said | {name: value for name, value in details.items() if value}


def _local(when: datetime) -> str:
    return when.astimezone().isoformat(timespec="minutes")
