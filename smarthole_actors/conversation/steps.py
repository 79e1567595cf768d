"""A turn's steps. A finished one is kept with what it did to the turn, for a rerun to restore."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import TypeAdapter

from smarthole_actors.events import Reply
from smarthole_actors.records import Approval, Json, Timer, ToolCall, Usage


class StepLog(Protocol):
    """Where the steps of one turn are kept: in the journal, or by Restate."""

    async def run(self, step_id: str, work: Callable[[], Awaitable[str]]) -> str:
        """The record that an earlier run kept. Or else call `work`, and keep its record."""


@dataclass(slots=True)
class Effects:
    """What the calls on a `Turn` add up to, for the whole turn or for one step."""

    pieces: list[str] = field(default_factory=list)
    tool_calls: tuple[ToolCall, ...] = ()
    timers: dict[str, Timer | None] | None = None
    sent: tuple[Reply, ...] = ()
    approvals: tuple[Approval, ...] = ()
    usage: Usage = Usage()
    ends: bool = False
    title: str | None = None

    def add(self, more: "Effects") -> None:
        self.pieces += more.pieces
        self.tool_calls += more.tool_calls
        self.sent += more.sent
        self.approvals += more.approvals
        self.usage += more.usage
        if more.timers:
            self.timers = (self.timers or {}) | more.timers
        if more.ends:
            self.ends, self.title = True, more.title


@dataclass(slots=True)
class Change:
    """How a JSON value changed: to another `value`, or for a dict in the entries named."""

    value: Json = None
    dropped: list[str] | None = None

    @classmethod
    def between(cls, before: Json, after: Json) -> "Change":
        if not (isinstance(before, dict) and isinstance(after, dict)):
            return cls(after)
        changed = {k: v for k, v in after.items() if k not in before or not same(before[k], v)}
        return cls(changed, [key for key in before if key not in after])

    def applied_to(self, current: Json) -> Json:
        if self.dropped is None or not isinstance(current, dict):
            return _overwritten(current, self.value)
        for key in self.dropped:
            current.pop(key, None)
        current |= {key: _overwritten(current.get(key), new) for key, new in self.value.items()}
        return current


@dataclass(slots=True)
class StepRecord:
    result: Json
    effects: Effects
    changes: dict[str, Change]


STEP_RECORD = TypeAdapter(StepRecord)


@dataclass(slots=True)
class OpenStep:
    """A step that is running. The steps inside it are counted apart from all others."""

    id: str
    effects: Effects = field(default_factory=Effects)
    occurrences: Counter[str] = field(default_factory=Counter)

    def inner(self, name: str) -> "OpenStep":
        self.occurrences[name] += 1
        return OpenStep(f"{self.id}{json.dumps(name)}{self.occurrences[name]}")


# A context variable, so that steps which run side by side each get their own effects.
open_steps: ContextVar[tuple[OpenStep, ...]] = ContextVar("open_steps", default=())


def same(one: Json, other: Json) -> bool:
    """Unlike `==`, it tells 1 from True."""
    return json.dumps(one) == json.dumps(other)


def _overwritten(current: Json, new: Json) -> Json:
    """In place where it can, since the responder may hold on to a part of its state."""
    if isinstance(current, dict) and isinstance(new, dict):
        entries = {key: _overwritten(current.get(key), value) for key, value in new.items()}
        current.clear()
        current.update(entries)
    elif isinstance(current, list) and isinstance(new, list):
        current[:] = [*map(_overwritten, current, new), *new[len(current) :]]
    else:
        return new
    return current
