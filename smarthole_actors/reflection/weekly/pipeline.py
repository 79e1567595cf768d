"""The public functions, and the stages from a vault's notes to a report.

None of them takes a runtime's lock, so all work beside one.
"""

import functools
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import date, datetime

from smarthole_actors.actors import Supervisor, open_supervisor
from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.reflection.weekly import writes
from smarthole_actors.reflection.weekly.digest import digest
from smarthole_actors.reflection.weekly.model_calls import (
    EXTRACTION_TOKENS,
    BatchResult,
    CallBudget,
    ModelCalls,
    actors_per_batch,
    language_instruction,
)
from smarthole_actors.reflection.weekly.observations import Observation, extract_observations
from smarthole_actors.reflection.weekly.period import REPORTS, Period, reported_periods
from smarthole_actors.reflection.weekly.report import (
    NEEDS_MODEL,
    NO_DATA,
    NO_JOURNAL,
    ReportContents,
    ReportFile,
)
from smarthole_actors.reflection.weekly.results import Contradiction, OnProgress, Review, Warnings
from smarthole_actors.reflection.weekly.survey import NoteReader, Survey, stale_workspaces
from smarthole_actors.reflection.weekly.themes import Theme, extract_stances, group_themes
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.markdown import plain
from smarthole_actors.vault.writer import VaultWriter

_STEPS_AT_A_TIME = 50


async def review(
    settings: Settings,
    period: str | date = "weekly",
    *,
    rerun: bool = False,
    model: ModelFactory | None = None,
    on_progress: OnProgress | None = None,
    now: datetime | None = None,
) -> Review:
    """Write the report of a week or a month, unless it exists.

    Args:
        period: `weekly` or `monthly` for the last whole one, a day for its week, or `YYYY-MM`.
        rerun: Write it again. `created` is kept, and so are ticks on what comes up again.
            The old report is copied to `.smarthole/versions/`.
        model: Makes a model from an httpx client, in place of `settings.model`.
        on_progress: Gets the stage (`reading` or `asking`), the steps done, and their total.
        now: The time to go by, in place of the local clock.

    Raises:
        InvalidInput: if there is no such vault or period, or the period has not begun.
        InvalidSettings: if no vault is named, or the model lacks its key.
        StorageError: if a file cannot be written. Running again finishes the work.
    """
    moment, warn = _moment(now), Warnings()
    chosen = Period.chosen(period, today := moment.date())
    async with _opened(settings) as (supervisor, folder, writer):
        report, written = None, False
        if not rerun:
            report = await writer.run(lambda files: writes.mend_review(files, chosen, moment, warn))
        if report is None:
            if chosen.start > today:
                raise InvalidInput(f"{chosen.id} has not begun: today is {today}.")
            models = Models(model or model_factory(settings))
            if chosen.end >= today:
                warn(f"{chosen.id} is not over. Rerun its review after {chosen.end}.")
            await supervisor.run_blocking(folder.prepare)
            notes, progress = NoteReader(folder, warn), on_progress or (lambda *_: None)
            contents = await _report_contents(
                supervisor, models, settings, notes, chosen, today, progress
            )
            report, written = await writer.run(
                lambda _: writes.save_review(folder, contents, moment, warn, rerun=rerun)
            )
    return Review(
        period=chosen.id,
        path=folder.root / chosen.path,
        written=written,
        themes=report.count_themes(),
        contradictions=len(report.contradictions()),
        stale_workspaces=report.count_stale(),
        decisions=len(report.decisions()),
        observations=len(report.candidates()),
        partial=report.is_partial,
        warnings=tuple(warn.given),
    )


async def finalize(settings: Settings, period: str | date, *, now: datetime | None = None) -> int:
    """Add a report's ticked observations to `observations.md`, and return how many were new.

    Raises:
        InvalidInput: if the period has no report.
    """
    moment = _moment(now)
    chosen = Period.chosen(period, moment.date())
    async with _opened(settings) as (_, _, writer):
        return await writer.run(
            lambda files: writes.finalize_review(files, chosen, moment, Warnings())
        )


async def nudge(settings: Settings, *, now: datetime | None = None) -> str | None:
    """The reminder to review last week, if one is due. It is counted once a day."""
    moment = _moment(now)
    week = Period.chosen("weekly", moment.date())
    async with _opened(settings) as (_, _, writer):
        if not writes.is_nudge_day(moment) or not await writer.run(
            lambda files: writes.count_nudge(files, week, moment, Warnings())
        ):
            return None
    when = "is due today" if moment.isoweekday() == 4 else "has been due since Thursday"
    return f"The review of {week.start} to {week.end} {when}. Run: smarthole-actors weekly"


async def latest_contradictions(settings: Settings) -> list[Contradiction]:
    """Those in the report whose period ends last, as it is on disk now. It writes nothing."""

    def read() -> list[Contradiction]:
        periods = reported_periods(folder.names(REPORTS))
        return ReportFile(folder.read(periods[-1].path) or b"").contradictions() if periods else []

    async with _opened(settings) as (supervisor, folder, _):
        return await supervisor.run_blocking(read)


def vault_of(settings: Settings) -> Folder:
    """A review never creates its vault, since a mistyped path would get an empty report."""
    if settings.vault is None:
        raise InvalidSettings("A review needs a vault: name its folder in the vault setting.")
    if not settings.vault.is_dir():
        raise InvalidInput(f"There is no vault at {settings.vault}. Check the path.")
    return Folder(settings.vault)


@asynccontextmanager
async def _opened(settings: Settings) -> AsyncIterator[tuple[Supervisor, Folder, VaultWriter]]:
    async with open_supervisor() as supervisor:
        folder = await supervisor.run_blocking(lambda: vault_of(settings))
        yield supervisor, folder, VaultWriter(supervisor, folder)


def _moment(now: datetime | None) -> datetime:
    return now if now and now.tzinfo else (now or datetime.now().astimezone()).astimezone()


async def _report_contents(
    supervisor: Supervisor,
    models: Models,
    settings: Settings,
    notes: NoteReader,
    period: Period,
    today: date,
    on_progress: OnProgress,
) -> ReportContents:
    blocking = supervisor.run_blocking
    survey = Survey(notes, period, settings)
    steps = await blocking(survey.steps)
    for done in range(0, len(steps), _STEPS_AT_A_TIME):
        on_progress("reading", done, len(steps))
        await blocking(functools.partial(_do_all, steps[done : done + _STEPS_AT_A_TIME]))
    on_progress("reading", len(steps), len(steps))

    entries = await blocking(lambda: digest(notes, survey.decisions))
    stale = stale_workspaces(survey.workspaces, min(period.end, today))
    themes: BatchResult[Theme] = BatchResult(absent=NEEDS_MODEL if survey.workspaces else NO_DATA)
    observations: BatchResult[Observation] = BatchResult(
        absent=NEEDS_MODEL if survey.journal else NO_JOURNAL
    )
    contents = ReportContents(period, themes, stale, entries, observations)
    if not models.configured or not (survey.workspaces or survey.journal):
        return contents
    await models.prepare()
    language = await blocking(lambda: language_instruction(settings, notes))
    calls = ModelCalls(supervisor, models, settings, notes, language, on_progress)
    return await _with_model(calls, survey, contents)


def _do_all(steps: Sequence[Callable[[], None]]) -> None:
    for step in steps:
        step()


async def _with_model(
    calls: ModelCalls, survey: Survey, contents: ReportContents
) -> ReportContents:
    """Both batches run at once, and share the tokens evenly."""
    notes, period = survey.notes, survey.period
    actors = actors_per_batch(len(survey.workspaces))
    batches = bool(survey.workspaces) + bool(survey.journal)
    tokens = EXTRACTION_TOKENS // batches
    budget = CallBudget.of(tokens // actors, calls.settings)
    themes, observations = contents.themes, contents.observations

    async def find_themes() -> None:
        nonlocal themes
        stances = await extract_stances(calls, period, survey.workspaces, actors, budget)
        themes = await group_themes(calls, stances, survey.daily_reports)

    async def find_observations() -> None:
        nonlocal observations
        before = await calls.blocking(lambda: _approved(notes, _previous(notes, period)))
        ticked = await calls.blocking(lambda: _approved(notes, period))
        observations = await extract_observations(calls, survey, actors, tokens, before, ticked)

    async with open_nursery() as nursery:
        if survey.workspaces:
            nursery.start_soon(find_themes)
        if survey.journal:
            nursery.start_soon(find_observations)
    return contents._replace(themes=themes, observations=observations)


def _previous(notes: NoteReader, period: Period) -> Period | None:
    """The latest report that ended before this period began."""
    earlier = [each for each in reported_periods(notes.names(REPORTS)) if each.end < period.start]
    return earlier[-1] if earlier else None


def _approved(notes: NoteReader, period: Period | None) -> list[str]:
    report = ReportFile((notes.content(period.path) or b"") if period else b"")
    return [plain(each.text) for each in report.candidates() if each.mark]
