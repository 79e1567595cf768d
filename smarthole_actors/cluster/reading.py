"""Reads a key's events back, and folds them into conversations."""

from dataclasses import dataclass, replace

from smarthole_actors.cluster.ingress import Ingress
from smarthole_actors.cluster.wire import CHAT, Excerpt, Reading, Target, address_of
from smarthole_actors.events import StoredEvent
from smarthole_actors.journal.transcript import conversation_of
from smarthole_actors.records import Conversation


async def read(ingress: Ingress, key: str, reading: Reading) -> Excerpt:
    return await ingress.call(Target(CHAT, address_of(key), "read"), reading, Excerpt)


async def conversations(ingress: Ingress, key: str, reading: Reading) -> list[Conversation]:
    found: dict[str, list[StoredEvent]] = {}
    while True:
        excerpt = await read(ingress, key, reading)
        for stored in excerpt.events:
            event = stored.event()
            if event.type not in ("retrospection", "rated"):
                found.setdefault(event.conversation_id, [])
            events = found.get(event.conversation_id)
            # A review may outlast its conversation, and one that was run again comes twice.
            if events is not None and not (event.type == "retrospection" and _is_reviewed(events)):
                events.append(event)
        if not excerpt.more:
            break
        reading = Reading(after=excerpt.read_to, until=reading.until)
    folded = [conversation_of(events) for events in found.values()]
    return [each if each.ended_at else replace(each, idle_at=excerpt.idle_at) for each in folded]


def _is_reviewed(events: list[StoredEvent]) -> bool:
    return any(event.type == "retrospection" for event in events)


@dataclass(frozen=True)
class ClusterReader:
    ingress: Ingress

    async def conversations(self, key: str, limit: int | None) -> list[Conversation]:
        wanted = Reading(after=0) if limit is None else Reading(newest=limit)
        return (await conversations(self.ingress, key, wanted))[-(limit or 0) :]

    async def conversation(self, key: str, conversation_id: str) -> Conversation | None:
        found = await self.conversations(key, None)
        return next((replace(it, idle_at=None) for it in found if it.id == conversation_id), None)

    async def attachment(self, key: str, attachment_id: str) -> bytes | None:
        """A cluster takes no attachments."""
        return None
