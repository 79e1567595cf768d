"""The `data.json` of the SmartHole plugin for Obsidian."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import AwareDatetime, Field

from smarthole_actors.transcripts.fragments import Fragment
from smarthole_actors.transcripts.messages import ChatMessage, RecordPart, Text, steps_of, validated
from smarthole_actors.transcripts.recording import BadRecord, Recording, UnusableRecord, identity_of

_CURRENT = "conversationData"
_LEGACY = "conversationHistory"


class _Conversation(RecordPart):
    id: str
    started_at: AwareDatetime | None = Field(default=None, validation_alias="startedAt")
    title: str | None = None
    messages: list[ChatMessage]


class _LegacyExchange(RecordPart):
    id: str
    timestamp: AwareDatetime
    asked: Text = Field(validation_alias="userMessage")
    answered: Text = Field(default="", validation_alias="assistantResponse")
    tools_used: list[str] | None = Field(default=None, validation_alias="toolsUsed")

    def messages(self) -> list[ChatMessage]:
        answer = {"role": "assistant", "content": self.answered, "toolsUsed": self.tools_used}
        return [ChatMessage(role="user", content=self.asked), ChatMessage.model_validate(answer)]


def is_plugin_data(fragment: Fragment) -> bool:
    if _CURRENT not in fragment.text and _LEGACY not in fragment.text:
        return False  # spares nearly every other record a scan
    members = fragment.members()
    return "messages" not in members and (_CURRENT in members or _LEGACY in members)


def conversations(data: Fragment) -> list[Fragment]:
    """The source of each conversation, the open one included."""
    return _list_at(data, _CURRENT, "conversations")


def read_conversation(fragment: Fragment) -> Recording:
    conversation = validated(_Conversation, fragment.parse())
    identity = _identity(conversation.id, conversation.started_at)
    title = (conversation.title or "").strip() or None
    return Recording(fragment.where, identity, title, steps_of(conversation.messages))


def read_legacy_history(data: Fragment) -> Iterator[Recording | BadRecord]:
    """Old versions kept single exchanges. As in the plugin, they make one conversation."""
    fragments = _list_at(data, _LEGACY, "recentConversations")
    exchanges = []
    for fragment in fragments:
        try:
            exchanges.append(validated(_LegacyExchange, fragment.parse()))
        except UnusableRecord as fault:
            yield fragment.bad(fault)
    if exchanges:
        exchanges.sort(key=lambda exchange: exchange.timestamp)
        identity = _identity(exchanges[0].id, exchanges[0].timestamp)
        steps = steps_of(message for exchange in exchanges for message in exchange.messages())
        yield Recording(fragments[0].where, identity, None, steps)


def _identity(first_id: str, started_at: datetime | None) -> str:
    """Made of what stays the same while a conversation grows."""
    return identity_of("smarthole", first_id, started_at and round(started_at.timestamp()))


def _list_at(data: Fragment, section: str, name: str) -> list[Fragment]:
    holder = data.members().get(section)
    found = holder.members().get(name) if holder else None
    return found.elements() if found else []
