"""Puts a transcript of any length before a model, as quoted material, and gets a typed answer."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel

from smarthole_actors.errors import InvalidModelOutput
from smarthole_actors.llm.protocol import Model, Request, UserMessage
from smarthole_actors.llm.structured import complete_json
from smarthole_actors.records import Conversation, Message, ToolCall
from smarthole_actors.text import counted, shorten, well_formed
from smarthole_actors.vault.markdown import clipped

T = TypeVar("T", bound=BaseModel)

MAX_PARTS = 10
_LONGEST_ITEM = 1_000

_OWN_TAG = re.compile(
    r"<(?=\s*/?\s*(?:transcript|setup|known|signals|audit|commits)\b)", re.IGNORECASE
)
_ENDINGS = {"explicit": "[The conversation was ended.]", "idle": "[The user did not write again.]"}
_ROOM_FOR_NOTES = 120


async def ask(model: Model, system: str, blocks: list[str], answer_type: type[T]) -> T:
    """An answer of the wrong form gets one more try, in which the model is told its fault."""
    prompt = well_formed("\n\n".join(filter(None, blocks)))
    try:
        return await complete_json(model, Request([UserMessage(prompt)], system), answer_type)
    except InvalidModelOutput as fault:
        prompt += f"\n\nYour first answer failed. {fault}\nAnswer again, briefly, in valid JSON."
    return await complete_json(model, Request([UserMessage(prompt)], system), answer_type)


def language_rule(language: str | None) -> str:
    return (
        f"Write in {f'this language: {language}' if language else 'the language of the user'}. "
        "Copy each quote word for word, untranslated."
    )


def listing(tag: str, items: Iterable[str], budget: int) -> str:
    """A block with an item a line, as many as fit in half the budget; or nothing."""
    lines: list[str] = []
    room = budget // 2
    for item in items:
        line = clipped(item, _LONGEST_ITEM)
        if lines and len(line) >= room:
            break
        lines.append(line)
        room -= len(line) + 1
    return quote_block(tag, "\n".join(lines)) if lines else ""


def transcript_parts(conversation: Conversation, budget: int) -> tuple[list[str], list[str]]:
    """The transcript in parts that each fit the budget, and a warning if some are left out."""
    groups: list[list[Message]] = [[]]
    room = budget
    for message in conversation.messages:
        alone = replace(conversation, messages=(message,), end_reason=None)
        size = len(quote_transcript(alone, budget))
        if size > room and groups[-1]:
            groups.append([])
            room = budget
        groups[-1].append(message)
        room -= size
    warnings = []
    if len(groups) > MAX_PARTS:
        warnings.append(
            f"Conversation {conversation.id} has {len(groups):,} parts of transcript_budget, and "
            f"only the first and last {MAX_PARTS // 2} were read."
        )
        del groups[MAX_PARTS // 2 : -(MAX_PARTS // 2)]
    parts = [replace(conversation, messages=tuple(group), end_reason=None) for group in groups]
    return [quote_transcript(part, budget) for part in parts], warnings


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
        files = [f"[Attached: {f.name or 'a file'} ({f.media_type})]" for f in message.attachments]
        if said := "\n".join(filter(None, [message.text, *files])):
            yield _item(_speaker(message, conversation.key), said)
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
