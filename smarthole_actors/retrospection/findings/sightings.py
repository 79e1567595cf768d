"""What one transcript shows without a model, in a form that is equal across conversations."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from smarthole_actors.masking import mask_secrets
from smarthole_actors.records import Conversation, Json, Message, ToolCall
from smarthole_actors.reflection.matching import stems, tokens
from smarthole_actors.reflection.phrases import OPENING_CHARACTERS, correction_in
from smarthole_actors.retrospection.findings import fixes
from smarthole_actors.retrospection.findings.results import Kind, Topic
from smarthole_actors.text import shorten
from smarthole_actors.vault.markdown import clipped

QUOTE_CHARACTERS = 200

# The guessed chance that each costs its conversation. Scores correct the guess.
FAILED_TURN = 0.8
LASTING_ERROR = 0.5
CORRECTION = 0.4
REVIEWED = 0.3
OVERCOME_ERROR = FAILURE_SENT_AGAIN = 0.2
NEEDLESS_CALL = STOPPED_TURN = 0.1

_ERROR_CHARACTERS = 8_000
_TELLING_WORDS = 4
_LABEL = re.compile(r"^\W*(?:tool_use_error>\s*)?(?:error\b\s*[:-]\s*)*|</tool_use_error>$", re.I)
_TELLING_LINE = re.compile(r"error|fail|fatal|not found|denied|cannot|no such|invalid", re.I)
_MESSAGE_IN_JSON = re.compile(r'"(?:message|msg|detail|error)":\s*"((?:[^"\\]|\\.)+)"')
_STATUS = re.compile(r"(?:^|\b(?:http|status|code|error|returned)\W{1,3})([45]\d\d)\b", re.I)
_VALUE = r"""
      (?<!\w) (?: '[^']*' | "[^"]*" | `[^`]*` ) (?!\w)
    | (?a: [\w$#~.:=?&%+-]* (?: [\d/\\@] | \w\.[a-z]{2,4}\b ) (?: [\w/\\@$#~.,:=?&%+-]* [\w/] )? )
    | (?<=[a-z]\ ) [A-Z][a-z]+ (?:\ [A-Z][a-z]+)* \b (?= \ [a-z] | \W*$ ) (?<!Found) (?<!Error)
"""
_VALUES = re.compile(_VALUE, re.VERBOSE)
_SLOT = "\0"
_SLOTS = re.compile(r"\0(?:[\s,]*\0)*")
_WORDS_OF_CORRECTING = stems(
    "wrong incorrect right correct mistake misunderstanding asked meant told already what still "
    "there seems think believe quite sorry that's"
)


class Wording(NamedTuple):
    """A finding's row. `{tools}` and `{text}` in its title stand for what its sightings share."""

    kind: Kind
    topic: Topic
    title: str
    fix: str


@dataclass(frozen=True, slots=True)
class Sighting:
    """One finding in one conversation. Those with the same `key` make one row.

    Attributes:
        weight: The guessed chance that it spoiled the conversation.
        text: The words that the title is made from.
        otherwise: What it counts as if no other conversation has its key.
        words: Those of a tool's error, by which another wording of it is known.
    """

    key: str
    wording: Wording
    weight: float
    quote: str
    tool: str = ""
    text: str = ""
    otherwise: "Sighting | None" = None
    words: frozenset[str] = frozenset()

    @property
    def fallbacks(self) -> int:
        return 0 if self.otherwise is None else 1 + self.otherwise.fallbacks


def sightings_in(conversation: Conversation) -> list[Sighting]:
    messages = conversation.messages
    calls = [call for message in messages for call in message.tool_calls]
    return [*_tool_errors(calls), *_repeats(calls), *_corrections(messages), *_unfinished(messages)]


def quotable(text: str, limit: int = QUOTE_CHARACTERS) -> str:
    return clipped(mask_secrets(text), limit)


def _tool_errors(calls: Sequence[ToolCall]) -> Iterator[Sighting]:
    last_success = {call.name: at for at, call in enumerate(calls) if call.error is None}
    for at, call in enumerate(calls):
        if call.error is not None:
            line = _telling_line(call.error)
            text, tool = _LABEL.sub("", line) or line, quotable(call.name, 60)
            pattern = _pattern(text, call.arguments)
            # "Timed out" says nothing without its tool. A longer error has one cause in any tool.
            owner = "" if len(tokens(pattern)) >= _TELLING_WORDS else tool
            wording = Wording("tool_error", "tools", "{tools} failed: {text}", fixes.for_tool(text))
            weight = OVERCOME_ERROR if last_success.get(call.name, -1) > at else LASTING_ERROR
            words = frozenset([*filter(str.isalpha, stems(text)), *_STATUS.findall(text)])
            key = f"error {owner} {pattern}"
            yield Sighting(
                key, wording, weight, line, tool, text, words=frozenset() if owner else words
            )


def _repeats(calls: Sequence[ToolCall]) -> Iterator[Sighting]:
    """A call that got another answer the second time was a poll or a check, and had its use."""
    answers: dict[tuple[str, str], tuple[str | None, str | None]] = {}
    for call in calls:
        asked = (call.name, json.dumps(call.arguments or {}, sort_keys=True, ensure_ascii=False))
        answer = (call.result, call.error)
        if answers.get(asked) == answer != (None, None):
            tool, quote = quotable(call.name, 60), quotable(" ".join(asked))
            if call.error is None:
                title = "{tools} was called again, for an answer that it had already given"
                wording = Wording("repeat", "workflow", title, fixes.NEEDLESS_CALL)
                yield Sighting(f"repeat {tool}", wording, NEEDLESS_CALL, quote, tool)
            else:
                title = "A failed call of {tools} was sent again unchanged"
                wording = Wording("repeat", "workflow", title, fixes.FAILURE_SENT_AGAIN)
                yield Sighting(f"retry {tool}", wording, FAILURE_SENT_AGAIN, quote, tool)
        answers[asked] = answer


def _corrections(messages: Sequence[Message]) -> Iterator[Sighting]:
    """Users who say the same make a row. The others are grouped by what the assistant had done."""
    answer: Message | None = None
    for message in messages:
        if message.role == "assistant":
            answer = message
        elif message.role == "user" and answer and (sentence := correction_in(message.text)):
            said = quotable(message.text.lstrip()[: 2 * OPENING_CHARACTERS], OPENING_CHARACTERS)
            quote = quotable(said[max(0, said.find(mask_secrets(sentence))) :])
            yield _correction(quote, answer)


def _correction(quote: str, answer: Message) -> Sighting:
    """From the most general row to the most particular."""
    wording = Wording("correction", "prompt", "Users corrected an answer", fixes.ANY_CORRECTION)
    found = Sighting("corrected", wording, CORRECTION, quote)
    if answer.tool_calls:
        tool = quotable(answer.tool_calls[-1].name, 60)
        title = "Users corrected an answer that rested on {tools}"
        wording = Wording("correction", "prompt", title, fixes.MISREAD_TOOL)
        found = Sighting(f"corrected {tool}", wording, CORRECTION, quote, tool, otherwise=found)
    subject = sorted(filter(str.isalpha, stems(quote) - _WORDS_OF_CORRECTING))
    if len(subject) >= 2:
        wording = Wording("correction", "prompt", "Users said: {text}", fixes.SAME_CORRECTION)
        key = f"correction {' '.join(subject)}"
        found = Sighting(key, wording, CORRECTION, quote, text=quote, otherwise=found)
    return found


def _unfinished(messages: Sequence[Message]) -> Iterator[Sighting]:
    for message in messages:
        if message.status == "failed":
            line = _telling_line(message.error or "")
            wording = Wording(
                "failed_turn", "workflow", "Turns failed: {text}", fixes.for_turn(line)
            )
            yield Sighting(f"failed {_pattern(line, None)}", wording, FAILED_TURN, line, text=line)
        elif message.status != "complete" and message.role == "user":
            title = f"Turns were {message.status} before their answer"
            wording = Wording("failed_turn", "workflow", title, fixes.STOPPED_TURN)
            yield Sighting(message.status, wording, STOPPED_TURN, quotable(message.text))


def _telling_line(error: str) -> str:
    """The part of an error that names its cause, word for word."""
    error = mask_secrets(shorten(error, _ERROR_CHARACTERS)).strip()
    if error.startswith(("{", "[")) and (inside := _MESSAGE_IN_JSON.search(error)):
        return clipped(inside[1], QUOTE_CHARACTERS)
    lines = [line for line in error.splitlines() if tokens(_LABEL.sub("", line))] or [error]
    if "Traceback (most recent call last)" in error:
        lines.reverse()
    line = next(filter(_TELLING_LINE.search, lines), lines[0])
    return clipped(line, QUOTE_CHARACTERS) or "(no message)"


def _pattern(text: str, arguments: Json) -> str:
    """An error without what varies: the call's own arguments, numbers, ids, paths and names."""
    status = " ".join(_STATUS.findall(text))
    for value in sorted(
        {each for each in _texts(arguments) if each in text}, key=len, reverse=True
    ):
        text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", _SLOT, text)
    fixed = _SLOTS.split(_VALUES.sub(_SLOT, text))
    return " ".join([status, *(word for part in fixed for word in tokens(part))])


def _texts(arguments: Json) -> Iterator[str]:
    if isinstance(arguments, str) and len(arguments) > 1:
        yield arguments
    elif isinstance(arguments, dict | list):
        for each in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _texts(each)
