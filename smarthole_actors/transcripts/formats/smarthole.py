"""The `data.json` of the SmartHole plugin for Obsidian."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from pydantic import AwareDatetime, Field

from smarthole_actors.records import Json
from smarthole_actors.transcripts.formats import read_message
from smarthole_actors.transcripts.fragments import Fragment
from smarthole_actors.transcripts.items import Call, Item, Record, RecordPart, listed, validated
from smarthole_actors.transcripts.recording import BadRecord, Recording, UnusableRecord, identity_of
from smarthole_actors.transcripts.turns import recording_of

_CURRENT = "conversationData"
_LEGACY = "conversationHistory"


class _Conversation(RecordPart):
    id: str
    started_at: AwareDatetime | None = Field(default=None, validation_alias="startedAt")
    title: str | None = None
    messages: list[Json]


class _LegacyExchange(RecordPart):
    id: str
    timestamp: AwareDatetime
    asked: Json = Field(validation_alias="userMessage")
    answered: Json = Field(default="", validation_alias="assistantResponse")
    tools_used: list[str] | None = Field(default=None, validation_alias="toolsUsed")

    def items(self) -> list[Item]:
        answer = [*listed(self.answered), *map(Call, self.tools_used or ())]
        at = self.timestamp
        return [Item("user", listed(self.asked), at), Item("assistant", answer, at)]


def is_plugin_data(fragment: Fragment) -> bool:
    if _CURRENT not in fragment.text and _LEGACY not in fragment.text:
        return False  # spares nearly every other record a scan
    members = fragment.members()
    sections = (members[name] for name in (_CURRENT, _LEGACY) if name in members)
    return "messages" not in members and any(each.text.startswith("{") for each in sections)


def conversations(data: Fragment) -> list[Fragment]:
    """The source of each conversation, the open one included."""
    return _list_at(data, _CURRENT, "conversations")


def read_conversation(fragment: Fragment) -> Iterator[Recording]:
    found = validated(_Conversation, fragment.parse())
    messages = enumerate(found.messages)
    items = [item for at, each in messages for item in read_message(each, f"messages[{at}]")]
    recording = recording_of(fragment.where, Record(items, found.title, at=found.started_at))
    yield replace(recording, identity=_identity(found.id, found.started_at))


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
        record = Record([item for exchange in exchanges for item in exchange.items()])
        identity = _identity(exchanges[0].id, exchanges[0].timestamp)
        yield replace(recording_of(fragments[0].where, record), identity=identity)


def _identity(first_id: str, started_at: datetime | None) -> str:
    """Made of what stays the same while a conversation grows."""
    return identity_of("smarthole", first_id, started_at and round(started_at.timestamp()))


def _list_at(data: Fragment, section: str, name: str) -> list[Fragment]:
    holder = data.members().get(section)
    found = holder.members().get(name) if holder else None
    return found.elements() if found else []
