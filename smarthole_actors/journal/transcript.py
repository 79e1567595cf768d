"""Folds stored events into transcripts, and keeps those of the open conversations at hand."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from smarthole_actors.events import Outcome, StoredEvent
from smarthole_actors.records import Approval, Conversation, Message, TurnStatus, Usage

LARGE_TRANSCRIPT_BYTES = 1024 * 1024

_MESSAGE_OVERHEAD = 400


def fold(messages: list[Message], event: StoredEvent) -> None:
    if event.type == "message":
        messages.append(event.message)
    elif event.type == "reply":
        _close_turn(messages, event, event.status, None)
    elif event.type == "turn_failed":
        _close_turn(messages, event, "failed", event.error)


def start_of_turn(messages: Sequence[Message], first_id: str) -> int:
    """Where a turn's first message is. What was sent while the turn ran stands behind it."""
    for index in range(len(messages) - 1, -1, -1):
        if messages[index].id == first_id:
            return index
    return len(messages)


def _close_turn(
    messages: list[Message], outcome: Outcome, status: TurnStatus, error: str | None
) -> None:
    ids = outcome.message_ids
    if status != "complete":
        start = start_of_turn(messages, ids[0])
        asked = slice(start, start + len(ids))
        messages[asked] = [replace(each, status=status, error=error) for each in messages[asked]]
    approvals: tuple[Approval, ...] = ()
    data, kind = None, "reply"
    if outcome.type == "reply":
        data, approvals = outcome.data, outcome.approvals
        kind = "sent" if outcome.proactive else kind
    text, calls, private = outcome.text, outcome.tool_calls, outcome.private_data
    if text or calls or approvals or data is not None or private is not None:
        messages.append(
            Message(
                *(f"{ids[-1]}:{kind}", "assistant", text, outcome.at, None, data, calls),
                status=status,
                error=error,
                approvals=approvals,
                private_data=private,
            )
        )


def conversation_of(events: Sequence[StoredEvent]) -> Conversation:
    messages: list[Message] = []
    usage, more = Usage(), dict[str, Any]()
    approvals: dict[str, Approval] = {}
    for event in events:
        fold(messages, event)
        if event.type == "reply" or event.type == "turn_failed":
            usage += event.usage
        elif event.type == "approval":
            approvals[event.approval.id] = event.approval
            if event.state != "pending":
                del approvals[event.approval.id]
        elif event.type == "ended":
            more |= {"ended_at": event.at, "end_reason": event.reason, "title": event.title}
        elif event.type == "retrospection":
            more |= {"title": event.title, "retrospection": event.text}
        elif event.type == "rated":
            more |= {"score": event.score, "comment": event.comment}
    first = events[0]
    more |= {"usage": usage, "approvals": tuple(approvals.values())}
    return Conversation(first.conversation_id, first.key, first.at, tuple(messages), **more)


def user_of(event: StoredEvent) -> str | None:
    """Who said this, or was answered by it."""
    return getattr(event, "user", None)


class TranscriptCache:
    """The transcripts of the open conversations used last.

    Small ones share about `capacity` bytes, and are quick to read back. Large ones are not, so they
    have room of their own, for as long as they are in use.
    """

    def __init__(self, capacity: int, capacity_for_large: int) -> None:
        self._small, self._large = _Shelf(capacity), _Shelf(capacity_for_large)
        self._used_large: set[str] = set()

    @property
    def size(self) -> int:
        return self._small.total + self._large.total

    @property
    def has_large(self) -> bool:
        return bool(self._large.total)

    def get(self, conversation_id: str) -> list[Message] | None:
        shelf = self._shelf_of(conversation_id)
        if (messages := shelf.transcripts.get(conversation_id)) is not None:
            shelf.transcripts.move_to_end(conversation_id)
        return messages

    def put(self, conversation_id: str, messages: list[Message]) -> None:
        self.drop(conversation_id)
        self._small.transcripts[conversation_id] = messages
        self._weigh(self._small, conversation_id, messages)

    def drop(self, conversation_id: str) -> None:
        self._shelf_of(conversation_id).drop(conversation_id)

    def drop_unused_large(self) -> None:
        """Those that have not been used since the last call."""
        for conversation_id in self._large.transcripts.keys() - self._used_large:
            self._large.drop(conversation_id)
        self._used_large.clear()

    def follow(self, events: Sequence[StoredEvent]) -> None:
        for event in events:
            shelf = self._shelf_of(id_ := event.conversation_id)
            if event.type == "ended":
                shelf.drop(id_)
            elif (messages := shelf.transcripts.get(id_)) is not None:
                known = len(messages)
                fold(messages, event)
                self._weigh(shelf, id_, messages[known:])

    def _shelf_of(self, conversation_id: str) -> "_Shelf":
        if conversation_id in self._large.transcripts:
            self._used_large.add(conversation_id)
            return self._large
        return self._small

    def _weigh(self, shelf: "_Shelf", id_: str, added: list[Message]) -> None:
        weight = shelf.weights.get(id_, 0)
        for message in added:
            weight += _MESSAGE_OVERHEAD + len(message.text)
            if message.data is not None or message.tool_calls or message.private_data is not None:
                weight += len(repr((message.data, message.tool_calls, message.private_data)))
        if weight > LARGE_TRANSCRIPT_BYTES and shelf is self._small:
            self._large.transcripts[id_] = shelf.transcripts[id_]
            self._used_large.add(id_)
            shelf.drop(id_)
            shelf = self._large
        shelf.total += weight - shelf.weights.get(id_, 0)
        shelf.weights[id_] = weight
        while shelf.total > shelf.capacity:
            shelf.drop(next(iter(shelf.transcripts)))


class _Shelf:
    """Transcripts in the order of their last use, and about how many bytes each one takes."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.transcripts: OrderedDict[str, list[Message]] = OrderedDict()
        self.weights: dict[str, int] = {}
        self.total = 0

    def drop(self, conversation_id: str) -> None:
        self.transcripts.pop(conversation_id, None)
        self.total -= self.weights.pop(conversation_id, 0)
