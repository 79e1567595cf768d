"""Quotes a transcript for a prompt, within a budget of characters."""

import json
import re
from collections.abc import Iterator

from smarthole_actors.records import Conversation, Message, ToolCall
from smarthole_actors.text import counted, shorten

_OWN_TAG = re.compile(
    r"<(?=\s*/?\s*(?:transcript|setup|known|signals|audit|commits)\b)", re.IGNORECASE
)
_ENDINGS = {"explicit": "[The conversation was ended.]", "idle": "[The user did not write again.]"}
_ROOM_FOR_NOTES = 120


def quote_block(tag: str, text: str) -> str:
    return f"<{tag}>\n{_OWN_TAG.sub('&lt;', text)}\n</{tag}>"


def quote_transcript(conversation: Conversation, budget: int) -> str:
    """Over budget, the start and the end are kept, and a note says what was cut between them."""
    items = list(_items(conversation))
    if sum(len(item) + 1 for item in items) > budget:
        items = _fit(items, budget)
    return quote_block("transcript", "\n".join(items))


def _items(conversation: Conversation) -> Iterator[str]:
    messages = conversation.messages
    for message, following in zip(messages, (*messages[1:], None), strict=True):
        yield from map(_tool_item, message.tool_calls)
        if message.text:
            yield _item(_speaker(message, conversation.key), message.text)
        reply_follows = following is not None and following.id == f"{message.id}:reply"
        if message.status != "complete" and not reply_follows:
            yield _item(f"[Turn {message.status}]", message.error or "")
    if conversation.end_reason:
        yield _ENDINGS[conversation.end_reason]


def _speaker(message: Message, key: str) -> str:
    named = message.role == "user" and message.user != key
    return (
        f"User {json.dumps(message.user, ensure_ascii=False)}:"
        if named
        else f"{message.role.title()}:"
    )


def _tool_item(call: ToolCall) -> str:
    arguments = "" if call.arguments is None else json.dumps(call.arguments, ensure_ascii=False)
    if call.error is not None:
        outcome = f" failed: {call.error}"
    else:
        outcome = "" if call.result is None else f" returned: {call.result}"
    return _item("Tool call:", f"{call.name}({arguments}){outcome}")


def _item(label: str, text: str) -> str:
    # Further lines are indented, so that no text can pass itself off as another speaker.
    return "\n  ".join(f"{label} {text}".rstrip().splitlines())


def _fit(items: list[str], budget: int) -> list[str]:
    # No one item may crowd out the rest.
    short = [shorten(item, budget // 5) for item in items]
    room = budget - _ROOM_FOR_NOTES
    head, tail = 0, len(items)
    head_size = tail_size = 0
    while head < tail:
        from_head = head_size <= tail_size
        size = len(short[head if from_head else tail - 1]) + 1
        if head_size + tail_size + size > room:
            break
        if from_head:
            head, head_size = head + 1, head_size + size
        else:
            tail, tail_size = tail - 1, tail_size + size
    if head == tail:
        return short
    cut = counted(tail - head, "message or tool call", "messages and tool calls")
    characters = sum(map(len, items[head:tail]))
    return [*short[:head], f"[… {cut} cut here, {characters:,} characters …]", *short[tail:]]
