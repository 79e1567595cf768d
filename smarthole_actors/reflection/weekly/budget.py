"""Keeps a review's model calls within its tokens. Sizes are bytes of JSON in UTF-8."""

import json
from collections.abc import Iterable
from typing import NamedTuple, Self, TypeAlias

from smarthole_actors.settings import Settings

Document: TypeAlias = dict[str, str]

CEILING_TOKENS = 175_000
EXTRACTION_TOKENS = 150_000
ACTOR_TOKENS = 30_000
THEME_MERGE_TOKENS = 15_000
OBSERVATION_MERGE_TOKENS = CEILING_TOKENS - EXTRACTION_TOKENS - THEME_MERGE_TOKENS
# No tokenizer fits every model. English takes about four bytes a token, and Japanese three.
BYTES_PER_TOKEN = 3
LANGUAGE_RULE_BYTES = 900

_INSTRUCTION_TOKENS = 1_100  # the prompt, the schema and the language rule
_ANSWER_TOKENS = 4_096
_LEAST_TEXT = 240


class Allowance(NamedTuple):
    """What one call may use: `room` for its material, and `answer_tokens`."""

    room: int
    answer_tokens: int

    @classmethod
    def of(cls, tokens: int, settings: Settings) -> Self:
        answer = min(settings.max_output_tokens, _ANSWER_TOKENS)
        room = (min(tokens, ACTOR_TOKENS) - answer - _INSTRUCTION_TOKENS) * BYTES_PER_TOKEN
        return cls(min(room, settings.transcript_budget), answer)


def actors_per_batch(workspaces: int) -> int:
    return 8 if workspaces > 60 else 5


def as_json(material: object) -> str:
    return json.dumps(material, ensure_ascii=False, separators=(",", ":"))


def size(material: object) -> int:
    return len(as_json(material).encode(errors="replace"))


def cut(text: str, limit: int) -> str:
    """The start of the text, in no more than `limit` bytes."""
    if len(text) <= limit and size(text) <= limit:
        return text
    text = text[:limit]
    while text and (needed := size(text + "…")) > limit:
        text = text[: min(len(text) - 1, len(text) * limit // needed)]
    return text and text + "…"


def packed(documents: Iterable[Document], room: int) -> list[Document]:
    """As many of the first documents as fit, with the longest of their `text`s cut short."""
    kept: list[Document] = []
    for_texts, promised = room, 0
    for document in documents:
        document = document | {"text": cut(document["text"], room)}
        frame = size(document | {"text": ""})
        promised += min(size(document["text"]), _LEAST_TEXT)
        if for_texts - frame < promised:
            break
        for_texts -= frame
        kept.append(document)
    # Shortest first, so that what one does not need goes to the longer ones.
    for done, document in enumerate(sorted(kept, key=lambda each: size(each["text"]))):
        document["text"] = cut(document["text"], for_texts // (len(kept) - done))
        for_texts -= size(document["text"])
    return kept
