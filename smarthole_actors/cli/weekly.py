"""`weekly` and `monthly`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from smarthole_actors.cli.config import required_vault
from smarthole_actors.cli.display import complain, err, say
from smarthole_actors.cli.running import until_terminated
from smarthole_actors.cli.status import Status
from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.weekly import Review, finalize, ledgers, nudge, review
from smarthole_actors.reflection.weekly.period import Period
from smarthole_actors.reflection.weekly.pipeline import vault_of
from smarthole_actors.reflection.weekly.results import OnProgress
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import VERSIONS_FOLDER

_STAGES = {"reading": "Reading notes", "asking": "Asking the model"}


class Wish(NamedTuple):
    """What the command line asks for."""

    kind: str
    when: str | None
    view: bool
    rerun: bool
    finalize: str | None
    nudge: bool = False


async def run(wish: Wish, settings: Settings) -> Status:
    _refuse_mixtures(wish)
    required_vault(settings)
    with until_terminated():
        if wish.nudge:
            if reminder := await nudge(settings):
                say(reminder)
        elif wish.finalize is not None:
            # An id says itself whether it is a week or a month, so either command takes both.
            is_month = wish.kind == "monthly" and not wish.finalize.lower().startswith("weekly")
            period = _period(wish.kind, wish.finalize).id if is_month else wish.finalize
            added = counted(await finalize(settings, period), "observation")
            say(f"Added {added} to {vault_of(settings).root / ledgers.OBSERVATIONS}")
        elif wish.view:
            return _view(settings, _period(wish.kind, wish.when))
        else:
            return await _review(settings, _period(wish.kind, wish.when), wish.rerun)
        return Status.DONE
    return Status.TERMINATED


def _refuse_mixtures(wish: Wish) -> None:
    given = {
        "--view": wish.view,
        "--rerun": wish.rerun,
        "--finalize": wish.finalize is not None,
        "--nudge": wish.nudge,
    }
    flags = [flag for flag, is_given in given.items() if is_given]
    if len(flags) > 1:
        raise InvalidInput(f"Give only one of {' and '.join(flags)}.")
    if wish.when is not None and (wish.nudge or wish.finalize is not None):
        raise InvalidInput(f"Leave out {wish.when!r:.60}: it does not go with {flags[0]}.")


def _period(kind: str, when: str | None) -> Period:
    if when is None or when == kind:
        return Period.chosen(kind, datetime.now().astimezone().date())
    period = Period.named(f"{kind}-{when.strip().lower().removeprefix(f'{kind}-')}")
    if period is None:
        form = "a day of it as YYYY-MM-DD" if kind == "weekly" else "it as YYYY-MM"
        raise InvalidInput(f"{when!r:.60} names no {kind.removesuffix('ly')}. Give {form}.")
    return period


def _view(settings: Settings, period: Period) -> Status:
    path = vault_of(settings).root / period.path
    if not path.is_file():
        complain(f"There is no report {path} yet. Leave out --view to write it.")
        return Status.FAILED
    say(str(path))
    return Status.DONE


async def _review(settings: Settings, period: Period, rerun: bool) -> Status:
    root = vault_of(settings).root
    existed = (root / period.path).is_file()
    with _progress() as on_progress:
        result = await review(settings, period.id, rerun=rerun, on_progress=on_progress)
    if not result.written:
        say(f"{period.id}.md already exists. Use --rerun to overwrite or --view to display.")
        return Status.DONE
    say(f"Wrote [{period.id}]({period.path}) in {root}")
    say(_counts(result))
    if existed:
        say(f"The report as it was is kept in {VERSIONS_FOLDER}/.")
    if settings.model == "offline":
        say("Themes, contradictions and observations need a model: add --model and --rerun.")
    elif result.partial:
        complain("The report is partial, for the reasons above. To try again, add --rerun.")
    if result.observations:
        command = f"smarthole-actors {period.kind} --finalize {period.id}"
        vault = shlex.quote(str(required_vault(settings)))
        say(f"Tick the observations that you agree with, then run: {command} --vault {vault}")
    is_fruitless = result.partial and not (result.themes or result.observations)
    return Status.FAILED if is_fruitless else Status.DONE


def _counts(result: Review) -> str:
    counts = (
        counted(result.themes, "theme"),
        counted(result.contradictions, "contradiction"),
        counted(result.stale_workspaces, "stale workspace"),
        counted(result.decisions, "decision"),
        counted(result.observations, "observation candidate"),
    )
    return ", ".join(counts)


@contextmanager
def _progress() -> Iterator[OnProgress]:
    """A bar on a terminal. Elsewhere, a line as each stage begins."""
    label = TextColumn("{task.description}")
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    begun: set[str] = set()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("", total=None, visible=False)

        def show(stage: str, done: int, total: int) -> None:
            if stage not in begun:
                begun.add(stage)
                bar.reset(task, description=_STAGES[stage], visible=True)
                if not err.is_terminal:
                    complain(f"{_STAGES[stage]}...", style="")
            bar.update(task, completed=done, total=total)

        yield show
