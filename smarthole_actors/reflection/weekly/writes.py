"""Everything that the review changes. Each function is one piece of work for the vault writer."""

from datetime import datetime

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.weekly import ledgers
from smarthole_actors.reflection.weekly.markup import link
from smarthole_actors.reflection.weekly.period import Period
from smarthole_actors.reflection.weekly.report import ReportContents, ReportFile, render_report
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.reflection.weekly.state import STATE, State, as_count, change_state
from smarthole_actors.vault.files import Files, Folder, keep_version, rewrite
from smarthole_actors.vault.markdown import plain
from smarthole_actors.vault.staging import all_or_nothing, finish_saved_plan, saved_plan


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
    number = State.read(files).run_count + 1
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
        _record(files, period, report, now, warn, as_count(number))

    if finish_saved_plan(files, _plan_name(period), record):
        return report
    if (state := State.read(files)).last_period < period.id:
        _record(files, period, report, now, warn, state.run_count + 1)
    elif files.read(ledgers.DECISIONS) is None:
        _add_decisions(files, period, report, now)
    return report


def finalize_review(files: Files, period: Period, now: datetime, warn: Warnings) -> int:
    """Observations, then ticks, then state: whichever is cut off, the next try finishes it."""
    if (report := mend_review(files, period, now, warn)) is None:
        raise InvalidInput(f"There is no report {period.path} to finalize. Run the review first.")
    if period.id in State.read(files).periods("pending_finalize"):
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
        change_state(staged, warn, lambda state: state.record_finalized(period))
        return added

    return all_or_nothing(files, approve)


def count_nudge(files: Files, week: Period, now: datetime, warn: Warnings) -> bool:
    """Whether a reminder is due. A week that has a report is never nudged or skipped."""
    if State.parse(files.read(STATE)) is None:
        warn(f"{STATE} is no JSON object, so there is no reminder. The next review replaces it.")
        return False
    due = [False]
    if files.read(week.path) is None:
        change_state(files, warn, lambda state: due.append(state.record_nudge(week, now)))
    return due[-1]


def _plan_name(period: Period) -> str:
    return f"{period.id}.unfinished"


def _record(
    files: Files, period: Period, report: ReportFile, now: datetime, warn: Warnings, number: int
) -> None:
    _add_decisions(files, period, report, now)
    change_state(files, warn, lambda state: state.record_run(period, now, number))


def _add_decisions(files: Files, period: Period, report: ReportFile, now: datetime) -> None:
    latest = max(State.read(files).last_period, period.id)
    ledgers.add_decisions(files, period, report.decisions(), now.date(), latest)
