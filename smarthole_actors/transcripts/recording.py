"""What a reader hands back, whatever the format of the file."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from smarthole_actors.records import Json, ToolCall, TurnStatus


@dataclass(frozen=True, slots=True)
class RecordedMessage:
    """History that is no turn: a system prompt, or a greeting before the first user message."""

    role: Literal["system", "assistant"]
    text: str
    at: datetime | None = None


@dataclass(frozen=True, slots=True)
class RecordedTurn:
    """A user message, never blank, and all that the assistant did until the next one.

    `user`, `at` and `answered_at` are `None` where the log does not say. `status` and `error` tell
    how the turn ended.
    """

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    reply: str | None = None
    user: str | None = None
    at: datetime | None = None
    answered_at: datetime | None = None
    status: TurnStatus = "complete"
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Recording:
    """One conversation, with at least one turn.

    Attributes:
        where: `FILE:LINE`.
        identity: 24 hex digits, the same wherever and however the conversation is saved.
        score: The record's `reward`, `score` or `rating`, on the log's own scale.
        unread: The name of each piece of content that was not understood.
    """

    where: str
    identity: str
    title: str | None
    steps: tuple[RecordedMessage | RecordedTurn, ...]
    score: float | None = None
    unread: tuple[str, ...] = ()

    @property
    def turns(self) -> list[RecordedTurn]:
        return [step for step in self.steps if isinstance(step, RecordedTurn)]


@dataclass(frozen=True, slots=True)
class BadRecord:
    """Something that could not be used. `where` is `FILE:LINE`, or `FILE` for a whole file.

    `passed_over` marks a file that was only come across in a folder or a zip, and is no chat log.
    """

    where: str
    problem: str
    passed_over: bool = False


class UnusableRecord(Exception):
    """Becomes a `BadRecord`. `lines_down` counts from the record's first line to the fault."""

    def __init__(self, problem: str, lines_down: int = 0) -> None:
        super().__init__(problem)
        self.problem = problem
        self.lines_down = lines_down


def identity_of(*facts: Json) -> str:
    """Identities are stored: any change here makes every past replay count as new."""
    spelled = json.dumps(facts, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    canonical = unicodedata.normalize("NFC", spelled)
    return hashlib.sha256(canonical.encode()).hexdigest()[:24]


def identity_of_words(steps: Iterable[RecordedMessage | RecordedTurn]) -> str:
    """What was said and done, whoever said it and whenever."""
    return identity_of(*map(_facts, steps))


def _facts(step: RecordedMessage | RecordedTurn) -> Json:
    if isinstance(step, RecordedMessage):
        return [step.role, step.text]
    calls = [[call.name, call.arguments, call.result, call.error] for call in step.tool_calls]
    return ["user", step.text, calls, step.reply]
