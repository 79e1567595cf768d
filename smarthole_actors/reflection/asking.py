"""Gets typed operations from a model, over a transcript of any length."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel

from smarthole_actors.errors import InvalidModelOutput
from smarthole_actors.llm.protocol import Model, Request, UserMessage
from smarthole_actors.llm.structured import complete_json
from smarthole_actors.records import Conversation, Message
from smarthole_actors.reflection.notes import clipped
from smarthole_actors.reflection.quoting import quote_block, quote_transcript
from smarthole_actors.text import well_formed

Answer = TypeVar("Answer", bound=BaseModel)

MAX_PARTS = 10
_LONGEST_ITEM = 1_000


async def ask(model: Model, system: str, blocks: list[str], answer_type: type[Answer]) -> Answer:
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
