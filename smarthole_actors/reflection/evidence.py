"""Finds a quote in the material that it claims to come from, and tells whose words it is."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import anyio

from smarthole_actors.records import Conversation
from smarthole_actors.reflection.matching import subject, tokens

# In order of precedence: what the assistant only repeats counts as coming from where it read it.
Origin: TypeAlias = Literal[
    "user", "given", "bystander", "tool", "audit", "git", "signal", "assistant"
]

_LABEL = re.compile(r'\s*(?:User(?: "[^"]*")?|Assistant|Tool call):')
_ADDRESS = re.compile(r"https?://[^\s<>\"')\]`]+|[\w.+-]{1,64}@[\w-]+\.[\w.-]+")
_FEWEST_WORDS, _FEWEST_BYTES = 3, 12
_COPIED_BYTES = 32
_RELAYED_WORDS = 3


class NoEvidence(Exception):
    """Its message is the reason for which an item is skipped."""


@dataclass(frozen=True)
class Source:
    """`given` is what the assistant was told beforehand: its system prompt, rules and memories.

    A `bystander` is anyone in a group but the user whose memories are mined.
    """

    origin: Origin
    text: str
    where: str = ""
    at: datetime | None = None
    output: str | None = None
    """The part of the text that a tool wrote."""
    call: str = ""
    """The part that the assistant wrote, to call the tool."""

    @cached_property
    def words(self) -> str:
        return spaced(self.text)

    @cached_property
    def output_words(self) -> str:
        return spaced(self.output) if self.output else ""

    def holds(self, words: str) -> bool:
        """What stands in a call alone is the assistant's, and has a source of its own."""
        return words in self.words and (
            words in self.output_words or words not in spaced(self.call)
        )


class Evidence:
    def __init__(self, sources: Iterable[Source]) -> None:
        # Latest first: what a user said twice counts from the second time.
        self._sources = list(sources)[::-1]
        self._sources.sort(key=lambda each: get_args(Origin).index(each.origin))

    async def prepare(self) -> None:
        """Split the sources into words one by one, so that a long transcript holds up no reply."""
        for source in self._sources:
            _ = source.words, source.output_words
            await anyio.lowlevel.checkpoint()

    def find(self, quote: str) -> Source:
        """Letter case, punctuation and spacing may differ. Raises `NoEvidence`."""
        words = spaced(quote[label.end() :] if (label := _LABEL.match(quote)) else quote)
        if not words.strip():
            raise NoEvidence("it has no quote")
        found = [source for source in self._sources if source.holds(words)]
        if not found:
            raise NoEvidence("its quote is not in the material")
        if len(words.split()) < _FEWEST_WORDS and len(words.strip().encode()) < _FEWEST_BYTES:
            found = [source for source in found if words == source.words]
            if not found:
                raise NoEvidence("its quote is too short to show anything")
        if found[0].origin == "given":
            raise NoEvidence("it quotes the system prompt or a memory, which are not evidence")
        if found[0].origin == "bystander":
            raise NoEvidence("it quotes another user")
        return found[0]

    def copies_a_tool(self, text: str) -> bool:
        """Whether a phrase or an address in the text is a tool's, and not also a user's."""
        return self._copies(text, self._outputs())

    def copies_a_bystander(self, text: str) -> bool:
        return self._copies(text, self._words_of("bystander"))

    def is_hearsay(self, text: str) -> bool:
        """Whether it has words that the assistant passed on from a bystander or a tool.

        A tool shares a word or two with any text by chance, but hardly a number.
        """
        passed_on, own = self._words_of("assistant"), self._words_of("user", "given")
        heard = [w for w in map(spaced, subject(text)) if w in passed_on and w not in own]
        bystanders, outputs = self._words_of("bystander"), self._outputs()
        from_tools = [word for word in heard if word in outputs]
        return (
            any(word in bystanders for word in heard)
            or len(from_tools) >= _RELAYED_WORDS
            or any(map(str.isdigit, "".join(from_tools)))
        )

    def _copies(self, text: str, original: str) -> bool:
        pieces = [*_phrases(tokens(text)), *map(spaced, _ADDRESS.findall(text))]
        own = self._words_of("user")
        return any(piece in original and piece not in own for piece in pieces)

    def _words_of(self, *origins: Origin) -> str:
        return "".join(source.words for source in self._sources if source.origin in origins)

    def _outputs(self) -> str:
        return "".join(source.output_words for source in self._sources)


def sources_in(conversation: Conversation) -> Iterator[Source]:
    """The transcript. A retrospection is a model's opinion of it, and never a source."""
    where = f"conversation {conversation.id}"
    for message in conversation.messages:
        for call in message.tool_calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            made = f"{call.name}({'' if call.arguments is None else arguments})"
            # A quote may run from the call into its output, as the transcript shows them.
            outcome = f"failed {call.error}" if call.error else f"returned {call.result or ''}"
            output = call.error or call.result
            yield Source("tool", f"{made} {outcome}", where, message.at, output, made)
            yield Source("assistant", made, where, message.at)
        origin: Origin = "given" if message.role == "system" else message.role
        yield Source(origin, message.text, where, message.at)
        if message.error:
            yield Source("tool", message.error, where, message.at, message.error)


def spaced(text: str) -> str:
    """In this form, `in` finds whole words only."""
    return f" {' '.join(tokens(text))} "


def shares_a_phrase(one: str, other: str) -> bool:
    words = spaced(other)
    return any(
        phrase in words for phrase in [spaced(one), *_phrases(tokens(one))] if phrase.strip()
    )


def _phrases(words: list[str]) -> Iterator[str]:
    """Each run of words that is just too long to be written twice by chance."""
    for start in range(len(words)):
        size = 0
        for end in range(start, len(words)):
            size += len(words[end].encode()) + 1
            if size >= _COPIED_BYTES and end - start >= 4:
                yield f" {' '.join(words[start : end + 1])} "
                break
