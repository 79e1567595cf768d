"""From a vault's notes to the contents of a report. It writes nothing."""

import functools
from collections.abc import Callable, Sequence
from datetime import date

from smarthole_actors.actors import Supervisor
from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.llm.pool import Models
from smarthole_actors.reflection.weekly import budget
from smarthole_actors.reflection.weekly.clustering import Theme, cluster
from smarthole_actors.reflection.weekly.digest import digest
from smarthole_actors.reflection.weekly.markup import plain
from smarthole_actors.reflection.weekly.notes import Notes
from smarthole_actors.reflection.weekly.observations import Observation, observe
from smarthole_actors.reflection.weekly.panel import Findings, Panel, language_instruction
from smarthole_actors.reflection.weekly.period import REPORTS, Period, reported
from smarthole_actors.reflection.weekly.rendering import NEEDS_MODEL, NO_DATA, NO_JOURNAL, Contents
from smarthole_actors.reflection.weekly.report import Report
from smarthole_actors.reflection.weekly.results import OnProgress
from smarthole_actors.reflection.weekly.stale import stale_workspaces
from smarthole_actors.reflection.weekly.survey import Survey
from smarthole_actors.reflection.weekly.themes import extract_stances
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted

_STEPS_AT_A_TIME = 50


async def gather(
    supervisor: Supervisor,
    models: Models,
    settings: Settings,
    notes: Notes,
    period: Period,
    today: date,
    on_progress: OnProgress,
) -> Contents:
    blocking = supervisor.run_blocking
    survey = Survey(notes, period)
    steps = await blocking(survey.steps)
    if not steps:
        notes.warn("The vault has nothing in workspace/, tasks/ or inbox/journal/.")
    for done in range(0, len(steps), _STEPS_AT_A_TIME):
        on_progress("reading", done, len(steps))
        await blocking(functools.partial(_do_all, steps[done : done + _STEPS_AT_A_TIME]))
    on_progress("reading", len(steps), len(steps))

    entries = await blocking(lambda: digest(notes, survey.decisions))
    stale = stale_workspaces(survey.workspaces, min(period.end, today))
    themes: Findings[Theme] = Findings(absent=NEEDS_MODEL if survey.workspaces else NO_DATA)
    observations: Findings[Observation] = Findings(
        absent=NEEDS_MODEL if survey.journal else NO_JOURNAL
    )
    contents = Contents(period, themes, stale, entries, observations)
    if not models.configured or not (survey.workspaces or survey.journal):
        return contents
    await models.prepare()
    language = await blocking(lambda: language_instruction(settings, notes))
    panel = Panel(supervisor, models, settings, notes, language, on_progress)
    return await _with_model(panel, survey, contents)


def _do_all(steps: Sequence[Callable[[], None]]) -> None:
    for step in steps:
        step()


async def _with_model(panel: Panel, survey: Survey, contents: Contents) -> Contents:
    """Both batches run at once, and share the tokens evenly among their actors."""
    notes, period = survey.notes, survey.period
    actors = budget.actors_per_batch(len(survey.workspaces))
    batches = bool(survey.workspaces) + bool(survey.journal)
    allowed = budget.Allowance.of(budget.EXTRACTION_TOKENS // (actors * batches), panel.settings)
    themes, observations = contents.themes, contents.observations

    async def find_themes() -> None:
        nonlocal themes
        stances = await extract_stances(panel, period, survey.workspaces, actors, allowed)
        themes = await cluster(panel, stances, survey.daily_reports)
        if themes.left_out:
            notes.warn(f"The token budget left out {counted(themes.left_out, 'workspace')}.")

    async def find_observations() -> None:
        nonlocal observations
        before = await panel.blocking(lambda: _approved(notes, _previous(notes, period)))
        ticked = await panel.blocking(lambda: _approved(notes, period))
        observations = await observe(panel, survey, actors, allowed, before, ticked)
        if observations.left_out:
            left_out = counted(
                observations.left_out, "journal entry or decision", "journal entries and decisions"
            )
            notes.warn(f"The token budget left out {left_out}.")

    async with open_nursery() as nursery:
        if survey.workspaces:
            nursery.start_soon(find_themes)
        if survey.journal:
            nursery.start_soon(find_observations)
    return contents._replace(themes=themes, observations=observations)


def _previous(notes: Notes, period: Period) -> Period | None:
    """The latest report that ended before this period began."""
    earlier = [each for each in reported(notes.names(REPORTS)) if each.end < period.start]
    return earlier[-1] if earlier else None


def _approved(notes: Notes, period: Period | None) -> list[str]:
    report = Report((notes.content(period.path) or b"") if period else b"")
    return [plain(each.text) for each in report.candidates() if each.mark]
