"""The state file, which other tools write to as well. What is not ours is kept as it is."""

import itertools
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, Self

from smarthole_actors.reflection.weekly.period import Period, read_day, stamp
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.text import decode
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.notes import content_of

STATE = ".claude/state/retrospective.json"
STRIKES = 3

_THURSDAY, _SUNDAY = 3, 6


class State:
    """A field that is missing, or has a type that makes no sense, counts as empty."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    @classmethod
    def parse(cls, content: bytes | None) -> Self | None:
        """`None` if the file is no JSON object."""
        text = decode(content)
        try:
            fields = json.loads(text.strip() or "{}")
        except (ValueError, RecursionError):
            return None
        return cls(fields) if isinstance(fields, dict) else None

    @classmethod
    def read(cls, files: Files) -> Self:
        return cls.parse(files.read(STATE)) or cls({})

    @property
    def last_period(self) -> str:
        """Ids sort by date, and every week after every month: so a month never hides a week."""
        period = Period.named(self.fields.get("last_period"))
        return period.id if period else ""

    @property
    def run_count(self) -> int:
        return as_count(self.fields.get("run_count"))

    def periods(self, name: str) -> list[Any]:
        value = self.fields.get(name)
        return value if isinstance(value, list) else [value] if isinstance(value, str) else []

    def record_run(self, period: Period, now: datetime, number: int) -> None:
        self.fields["last_run_at"] = stamp(now)
        self.fields["last_period"] = max(self.last_period, period.id)
        self._include("pending_finalize", period)
        self.fields["run_count"] = max(self.run_count, number)

    def record_finalized(self, period: Period) -> None:
        if period.id in (pending := self.periods("pending_finalize")):
            self.fields["pending_finalize"] = [each for each in pending if each != period.id]

    def record_nudge(self, week: Period, now: datetime) -> bool:
        """Count today's reminder of a week without a report, and say whether to show it."""
        if not is_nudge_day(now) or week.id in (self.last_period, *self.periods("skipped_periods")):
            return False
        nudges = self.fields["nudge_state"] = _mapping(self.fields.get("nudge_state"))
        nudged = nudges[week.id] = _mapping(nudges.get(week.id))
        count = as_count(nudged.get("nudge_count"))
        if read_day(str(nudged.get("last_nudge_at"))) != now.date():
            count += 1
            nudged.update(nudge_count=count, last_nudge_at=stamp(now))
        if now.weekday() == _SUNDAY and count >= STRIKES:
            self._include("skipped_periods", week)
            return False
        return True

    def _include(self, name: str, period: Period) -> None:
        periods = self.periods(name)
        self.fields[name] = periods if period.id in periods else [*periods, period.id]


def is_nudge_day(now: datetime) -> bool:
    return now.weekday() >= _THURSDAY


def as_count(value: object) -> int:
    try:
        return max(0, int(value)) if isinstance(value, int | float | str) else 0
    except (ValueError, OverflowError):
        return 0


def change_state(files: Files, warn: Warnings, edit: Callable[[State], object]) -> None:
    """A file that is no JSON object is moved aside, and an empty state takes its place."""

    def change(content: bytes | None) -> bytes | None:
        state = State.parse(content)
        before = None if state is None else json.dumps(state.fields)
        if state is None:
            warn(f"{STATE} is no JSON object. It was moved to {_copy_aside(files, content)}.")
            state, content = State({}), None
        edit(state)
        if json.dumps(state.fields) == before:
            return None
        text = json.dumps(state.fields, indent=2, ensure_ascii=False) + "\n"
        # A lone surrogate goes back into the escape that it came from.
        text = text.encode(errors="backslashreplace").decode()
        return content_of(text, like=content)

    rewrite(files, STATE, change)


def _copy_aside(files: Files, content: bytes | None) -> str:
    names = (f"{STATE}.broken{'' if n == 1 else f'-{n}'}" for n in itertools.count(1))
    name = next(name for name in names if files.read(name) in (None, content))
    rewrite(files, name, lambda _: content)
    return name


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
