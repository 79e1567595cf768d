"""The public functions. None of them takes a runtime's lock, so all work beside one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import date, datetime

from smarthole_actors.actors import Supervisor, open_supervisor
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.reflection.weekly import writes
from smarthole_actors.reflection.weekly.notes import Notes
from smarthole_actors.reflection.weekly.period import REPORTS, Period, reported
from smarthole_actors.reflection.weekly.pipeline import gather
from smarthole_actors.reflection.weekly.report import Report
from smarthole_actors.reflection.weekly.results import Contradiction, OnProgress, Review, Warnings
from smarthole_actors.reflection.weekly.state import is_nudge_day
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.writer import VaultWriter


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
            notes, progress = Notes(folder, warn), on_progress or (lambda *_: None)
            contents = await gather(supervisor, models, settings, notes, chosen, today, progress)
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
        if not is_nudge_day(moment) or not await writer.run(
            lambda files: writes.count_nudge(files, week, moment, Warnings())
        ):
            return None
    when = "is due today" if moment.isoweekday() == 4 else "has been due since Thursday"
    return f"The review of {week.start} to {week.end} {when}. Run: smarthole-actors weekly"


async def latest_contradictions(settings: Settings) -> list[Contradiction]:
    """Those in the report whose period ends last, as it is on disk now. It writes nothing."""

    def read() -> list[Contradiction]:
        periods = reported(folder.names(REPORTS))
        return Report(folder.read(periods[-1].path) or b"").contradictions() if periods else []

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
