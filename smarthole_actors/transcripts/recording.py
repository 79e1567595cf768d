"""What a reader hands back, whatever the format of the file."""

import hashlib
import json
import unicodedata
from dataclasses import dataclass
from typing import Literal

from smarthole_actors.records import Json, ToolCall


@dataclass(frozen=True, slots=True)
class RecordedMessage:
    """History that is no turn: a system prompt, or a greeting before the first user message."""

    role: Literal["system", "assistant"]
    text: str


@dataclass(frozen=True, slots=True)
class RecordedTurn:
    """A user message, never blank, and all that the assistant did until the next one."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    reply: str | None = None


@dataclass(frozen=True, slots=True)
class Recording:
    """One conversation, with at least one turn.

    `where` is `FILE:LINE`. `identity` is 24 hex digits, and the same wherever and however the
    conversation is saved.
    """

    where: str
    identity: str
    title: str | None
    steps: tuple[RecordedMessage | RecordedTurn, ...]


@dataclass(frozen=True, slots=True)
class BadRecord:
    """Something that could not be used. `where` is `FILE:LINE`, or `FILE` for a whole file."""

    where: str
    problem: str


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
