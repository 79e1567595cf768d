"""Everything that the review changes. It runs in the vault writer, one function at a time.

Other tools write to the state file as well, and what is not ours in it is kept as it is.
"""

import itertools
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, Self

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.weekly import ledgers
from smarthole_actors.reflection.weekly.markup import link
from smarthole_actors.reflection.weekly.period import Period, read_day, stamp
from smarthole_actors.reflection.weekly.report import ReportContents, ReportFile, render_report
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.text import decode
from smarthole_actors.vault.files import Files, Folder, keep_version, rewrite
from smarthole_actors.vault.markdown import plain
from smarthole_actors.vault.notes import content_of
from smarthole_actors.vault.staging import all_or_nothing, finish_saved_plan, saved_plan

STATE = ".claude/state/retrospective.json"
NUDGES_BEFORE_SKIPPING = 3

_THURSDAY, _SUNDAY = 3, 6


class ReviewState:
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
        return _as_count(self.fields.get("run_count"))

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
        count = _as_count(nudged.get("nudge_count"))
        if read_day(str(nudged.get("last_nudge_at"))) != now.date():
            count += 1
            nudged.update(nudge_count=count, last_nudge_at=stamp(now))
        if now.weekday() == _SUNDAY and count >= NUDGES_BEFORE_SKIPPING:
            self._include("skipped_periods", week)
            return False
        return True

    def _include(self, name: str, period: Period) -> None:
        periods = self.periods(name)
        self.fields[name] = periods if period.id in periods else [*periods, period.id]


def is_nudge_day(now: datetime) -> bool:
    return now.weekday() >= _THURSDAY


def _as_count(value: object) -> int:
    try:
        return max(0, int(value)) if isinstance(value, int | float | str) else 0
    except (ValueError, OverflowError):
        return 0


def _change_state(files: Files, warn: Warnings, edit: Callable[[ReviewState], object]) -> None:
    """A file that is no JSON object is moved aside, and an empty state takes its place."""

    def change(content: bytes | None) -> bytes | None:
        state = ReviewState.parse(content)
        before = None if state is None else json.dumps(state.fields)
        if state is None:
            warn(f"{STATE} is no JSON object. It was moved to {_copy_aside(files, content)}.")
            state, content = ReviewState({}), None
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


def save_review(
    files: Folder, contents: ReportContents, now: datetime, warn: Warnings, *, rerun: bool
) -> tuple[ReportFile, bool]:
    """The report, and whether it is ours: another process may have been quicker."""
    period = contents.period
    if not rerun and (existing := mend_review(files, period, now, warn)):
        return existing, False

    def replace(old: bytes | None) -> bytes:
        if old:
            keep_version(files, files.root, period.path, old, now)
        return render_report(files, contents, old, now, warn)

    # The plan is this run's number, so that mending counts the run once. The report has the rest.
    number = ReviewState.read(files).run_count + 1
    with saved_plan(files, _plan_name(period), str(number)):
        report = ReportFile(rewrite(files, period.path, replace) or b"")
        _record(files, period, report, now, warn, number)
    return report, True


def mend_review(files: Files, period: Period, now: datetime, warn: Warnings) -> ReportFile | None:
    """The period's report if there is one, after any writes that were to follow it."""
    if (content := files.read(period.path)) is None:
        return None
    report = ReportFile(content)

    def record(number: str) -> None:
        _record(files, period, report, now, warn, _as_count(number))

    if finish_saved_plan(files, _plan_name(period), record):
        return report
    if (state := ReviewState.read(files)).last_period < period.id:
        _record(files, period, report, now, warn, state.run_count + 1)
    elif files.read(ledgers.DECISIONS) is None:
        _add_decisions(files, period, report, now)
    return report


def finalize_review(files: Files, period: Period, now: datetime, warn: Warnings) -> int:
    """Observations, then ticks, then state: whichever is cut off, the next try finishes it."""
    if (report := mend_review(files, period, now, warn)) is None:
        raise InvalidInput(f"There is no report {period.path} to finalize. Run the review first.")
    if period.id in ReviewState.read(files).periods("pending_finalize"):
        finalized = [each for each in report.candidates() if each.mark == "X"]
        for candidate in ledgers.unlisted(files, finalized):
            warn(
                f"{plain(candidate.text)!r} is marked [X], which means already finalized, but is "
                f"not in {ledgers.OBSERVATIONS}. To add it, mark it [x] and finalize again."
            )

    def approve(staged: Files) -> int:
        report = ReportFile(staged.read(period.path) or b"")
        # A line that the owner wrote without sources has the report for one.
        approved = [
            each._replace(sources=each.sources or link(period.id, period.path))
            for each in report.candidates()
            if each.mark == "x"
        ]
        added = 0
        if approved:
            added = ledgers.add_observations(staged, period, approved, now.date())
            rewrite(staged, period.path, lambda _: report.with_finalized(approved))
        _change_state(staged, warn, lambda state: state.record_finalized(period))
        return added

    return all_or_nothing(files, approve)


def count_nudge(files: Files, week: Period, now: datetime, warn: Warnings) -> bool:
    """Whether a reminder is due. A week that has a report is never nudged or skipped."""
    if ReviewState.parse(files.read(STATE)) is None:
        warn(f"{STATE} is no JSON object, so there is no reminder. The next review replaces it.")
        return False
    due = [False]
    if files.read(week.path) is None:
        _change_state(files, warn, lambda state: due.append(state.record_nudge(week, now)))
    return due[-1]


def _plan_name(period: Period) -> str:
    return f"{period.id}.unfinished"


def _record(
    files: Files, period: Period, report: ReportFile, now: datetime, warn: Warnings, number: int
) -> None:
    _add_decisions(files, period, report, now)
    _change_state(files, warn, lambda state: state.record_run(period, now, number))


def _add_decisions(files: Files, period: Period, report: ReportFile, now: datetime) -> None:
    latest = max(ReviewState.read(files).last_period, period.id)
    ledgers.add_decisions(files, period, report.decisions(), now.date(), latest)
