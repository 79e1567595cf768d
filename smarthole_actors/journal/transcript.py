"""Folds stored events into transcripts."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

from smarthole_actors.events import Ended, Outcome, Retrospection, StoredEvent
from smarthole_actors.records import Conversation, Message, TurnStatus

_MESSAGE_OVERHEAD = 400


def fold(messages: list[Message], event: StoredEvent) -> None:
    if event.type == "message":
        messages.append(event.message)
    elif event.type == "reply":
        _close_turn(messages, event, event.status, None)
    elif event.type == "turn_failed":
        _close_turn(messages, event, "failed", event.error)


def _close_turn(
    messages: list[Message], outcome: Outcome, status: TurnStatus, error: str | None
) -> None:
    if status != "complete":
        asked = slice(-len(outcome.message_ids), None)
        messages[asked] = [replace(each, status=status, error=error) for each in messages[asked]]
    text, calls = outcome.text, outcome.tool_calls
    if text or calls:
        id_ = f"{outcome.message_ids[-1]}:reply"
        messages.append(
            Message(id_, "assistant", text, outcome.at, None, None, calls, status, error)
        )


def conversation_of(events: Sequence[StoredEvent]) -> Conversation:
    messages: list[Message] = []
    for event in events:
        fold(messages, event)
    first = events[0]
    conversation = Conversation(first.conversation_id, first.key, first.at, tuple(messages))
    for event in events[-2:]:
        if isinstance(event, Ended):
            conversation = replace(
                conversation, ended_at=event.at, end_reason=event.reason, title=event.title
            )
        elif isinstance(event, Retrospection):
            conversation = replace(conversation, title=event.title, retrospection=event.text)
    return conversation


def user_of(event: StoredEvent) -> str | None:
    """Who said this, or was answered by it."""
    return None if event.type == "ended" or event.type == "retrospection" else event.user


class TranscriptCache:
    """The transcripts of the open conversations used last, up to about `capacity` bytes."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._transcripts: OrderedDict[str, list[Message]] = OrderedDict()
        self._weights: dict[str, int] = {}
        self._total = 0

    def get(self, conversation_id: str) -> list[Message] | None:
        messages = self._transcripts.get(conversation_id)
        if messages is not None:
            self._transcripts.move_to_end(conversation_id)
        return messages

    def put(self, conversation_id: str, messages: list[Message]) -> None:
        self.drop(conversation_id)
        self._transcripts[conversation_id] = messages
        self._weigh(conversation_id, messages)

    def drop(self, conversation_id: str) -> None:
        self._transcripts.pop(conversation_id, None)
        self._total -= self._weights.pop(conversation_id, 0)

    def follow(self, events: Sequence[StoredEvent]) -> None:
        for event in events:
            messages = self._transcripts.get(event.conversation_id)
            if messages is None:
                continue
            if event.type == "ended":
                self.drop(event.conversation_id)
            else:
                known = len(messages)
                fold(messages, event)
                self._weigh(event.conversation_id, messages[known:])

    def _weigh(self, conversation_id: str, added: list[Message]) -> None:
        weight = 0
        for message in added:
            weight += _MESSAGE_OVERHEAD + len(message.text)
            if message.data is not None or message.tool_calls:
                weight += len(repr((message.data, message.tool_calls)))
        self._weights[conversation_id] = self._weights.get(conversation_id, 0) + weight
        self._total += weight
        while self._total > self._capacity:
            self.drop(next(iter(self._transcripts)))
