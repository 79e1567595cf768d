"""The offline reviewer: what can be counted in a transcript, with quotes, and with no model."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import dropwhile, islice
from typing import TypeVar

from smarthole_actors.records import Conversation, Message, ToolCall
from smarthole_actors.reflection.phrases import correction_in, topic_of
from smarthole_actors.text import counted, one_line, shorten, well_formed

MAX_FINDINGS = 50  # distinct ones, of each kind
MAX_ERROR_CHARACTERS = 2_000
MAX_QUOTE_CHARACTERS = 200
MAX_TITLE_CHARACTERS = 60

Finding = TypeVar("Finding", bound=Hashable)

_SIGNATURE = "The offline reviewer"
_BACKTICKS = re.compile(r"`+")
_MARKUP = re.compile(r"[`*#<>\[\]\\\x00-\x1f\x7f-\x9f]")


def review(conversation: Conversation) -> str:
    """A line `Title: …`, a blank line, and the findings in Markdown."""
    messages = conversation.messages
    calls = [call for message in messages for call in message.tool_calls]
    findings = [
        *_failed_calls(calls),
        *_repeated_calls(calls),
        *_corrections(messages),
        *_unfinished_turns(messages),
    ]
    scope = f"{counted(len(messages), 'message')} and {counted(len(calls), 'tool call')}"
    if findings:
        summary = f"{_SIGNATURE} checked {scope} by rule, without a model."
    else:
        summary = (
            f"{_SIGNATURE} found nothing to report in {scope}. It looks only for failed "
            "or repeated tool calls, corrections and unfinished turns."
        )
    title = f"Title: {_title(messages)}"
    return well_formed("\n\n".join([title, summary + _attached(messages), *findings]))


def wrote(text: str) -> bool:
    """Whether a review is this reviewer's, and so holds nothing that the transcript does not."""
    return text.startswith(f"{_SIGNATURE} ")


def _title(messages: Sequence[Message]) -> str:
    said = [message.text for message in messages if message.role == "user" and message.text.strip()]
    topic = next(filter(None, map(topic_of, said)), said[0] if said else "")
    topic = topic or next((f.name for each in messages for f in each.attachments if f.name), "")
    return one_line(_MARKUP.sub(" ", topic), MAX_TITLE_CHARACTERS).rstrip(".") or "Untitled"


def _attached(messages: Sequence[Message]) -> str:
    files = [file for message in messages for file in message.attachments]
    names = [_quoted(file.name or file.media_type) for file in files[:MAX_FINDINGS]]
    if len(files) > MAX_FINDINGS:
        names.append(f"and {len(files) - MAX_FINDINGS:,} more")
    return f" Attached, and not read: {', '.join(names)}." if names else ""


def _failed_calls(calls: Sequence[ToolCall]) -> list[str]:
    def describe(failure: tuple[str, str], times: int) -> str:
        name, error = failure
        return f"{_quoted(name)} failed {_times(times)}{_with_error(error)}"

    failures = Counter((call.name, call.error) for call in calls if call.error is not None)
    return _section("Failed tool calls", failures, describe)


def _repeated_calls(calls: Sequence[ToolCall]) -> list[str]:
    def describe(call: tuple[str, str], times: int) -> str:
        name, arguments = call
        return f"{_quoted(name)} was called {_times(times)} with {_quoted(arguments)}"

    made = Counter(
        (
            call.name,
            json.dumps(call.arguments or {}, sort_keys=True, ensure_ascii=False, default=str),
        )
        for call in calls
    )
    repeated = Counter({call: times for call, times in made.items() if times > 1})
    return _section("Repeated tool calls", repeated, describe)


def _corrections(messages: Sequence[Message]) -> list[str]:
    def describe(sentence: str, times: int) -> str:
        return f"The user said{_if_repeated(times)}: {_quoted(sentence)}"

    # Until the assistant has spoken, there is nothing to correct.
    answered = dropwhile(lambda message: message.role != "assistant", messages)
    sentences = (correction_in(message.text) for message in answered if message.role == "user")
    return _section("Corrections", Counter(filter(None, sentences)), describe)


def _unfinished_turns(messages: Sequence[Message]) -> list[str]:
    def describe(turn: tuple[str, str, str], times: int) -> str:
        status, text, error = turn
        subject = f"The turn for {_quoted(text)}" if text.strip() else "A turn"
        outcome = status if status == "failed" else f"was {status}"
        return f"{subject} {outcome}{_if_repeated(times)}{_with_error(error)}"

    turns: Counter[tuple[str, str, str]] = Counter()
    # A turn marks both its user's message and its reply, and is counted by the first of them.
    counted_already: set[str] = set()
    for message in messages:
        if message.status == "complete":
            continue
        if message.role == "user":
            turns[message.status, message.text, message.error or ""] += 1
            counted_already.add(message.status)
        elif message.status not in counted_already:
            turns[message.status, "", message.error or ""] += 1
    return _section("Unfinished turns", turns, describe)


def _section(
    heading: str, findings: Counter[Finding], describe: Callable[[Finding, int], str]
) -> list[str]:
    """Paragraphs rather than a list, whose indentation would alter an error of several lines."""
    if not findings:
        return []
    paragraphs = [describe(*found) for found in islice(findings.items(), MAX_FINDINGS)]
    if len(findings) > MAX_FINDINGS:
        paragraphs.append(f"And {len(findings) - MAX_FINDINGS:,} more, not shown.")
    return [f"### {heading} ({findings.total():,})", *paragraphs]


def _times(number: int) -> str:
    return "once" if number == 1 else counted(number, "time")


def _if_repeated(number: int) -> str:
    return f" {_times(number)}" if number > 1 else ""


def _with_error(error: str) -> str:
    """The end of a sentence, with the error word for word so that a search finds it."""
    if not error.strip():
        return "."
    error = shorten(error, MAX_ERROR_CHARACTERS)
    if "\n" not in error and "\r" not in error:
        return f": {_code_span(error)}"
    fence = _longer_than_any_in(error).ljust(3, "`")
    return f":\n\n{fence}text\n{error}\n{fence}"


def _quoted(text: str) -> str:
    return _code_span(one_line(text, MAX_QUOTE_CHARACTERS) or " ")


def _code_span(line: str) -> str:
    ticks = _longer_than_any_in(line)
    padding = " " if len(ticks) > 1 else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def _longer_than_any_in(text: str) -> str:
    return max(_BACKTICKS.findall(text), key=len, default="") + "`"
