"""`weekly` and `monthly`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, NamedTuple

import typer

from smarthole_actors.cli.command import ExitStatus, command, until_terminated
from smarthole_actors.cli.display import complain, err, progress_bar, say
from smarthole_actors.cli.options import (
    BaseUrlOption,
    LanguageOption,
    ModelOption,
    VaultOption,
    load_settings,
    required_vault,
)
from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.weekly import Review, finalize, ledgers, nudge, review
from smarthole_actors.reflection.weekly.period import Period
from smarthole_actors.reflection.weekly.pipeline import vault_of
from smarthole_actors.reflection.weekly.results import OnProgress
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import VERSIONS_FOLDER

_STAGES = {"reading": "Reading notes", "asking": "Asking the model"}


ViewOption = Annotated[bool, typer.Option("--view", help="Print the path of the existing report.")]
RerunOption = Annotated[bool, typer.Option("--rerun", help="Write the report again.")]
FinalizeOption = Annotated[
    str | None,
    typer.Option(metavar="PERIOD", help="Add that report's ticked observations to your own."),
]


class ReviewFlags(NamedTuple):
    """What the command line asks for."""

    kind: str
    when: str | None
    view: bool
    rerun: bool
    finalize: str | None
    nudge: bool = False


@command()
async def weekly(
    day: Annotated[
        str | None,
        typer.Argument(metavar="DATE", help="Any day of the week. By default, last week."),
    ] = None,
    view: ViewOption = False,
    rerun: RerunOption = False,
    finalize: FinalizeOption = None,
    nudge: Annotated[
        bool, typer.Option("--nudge", help="Print the Thursday reminder, if one is due.")
    ] = False,
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    language: LanguageOption = None,
) -> ExitStatus:
    settings = load_settings(vault=vault, model=model, base_url=base_url, language=language)
    return await run(ReviewFlags("weekly", day, view, rerun, finalize, nudge), settings)


@command()
async def monthly(
    month: Annotated[
        str | None, typer.Argument(metavar="YYYY-MM", help="By default, last month.")
    ] = None,
    view: ViewOption = False,
    rerun: RerunOption = False,
    finalize: FinalizeOption = None,
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    language: LanguageOption = None,
) -> ExitStatus:
    settings = load_settings(vault=vault, model=model, base_url=base_url, language=language)
    return await run(ReviewFlags("monthly", month, view, rerun, finalize), settings)


async def run(flags: ReviewFlags, settings: Settings) -> ExitStatus:
    _refuse_mixtures(flags)
    required_vault(settings)
    with until_terminated():
        if flags.nudge:
            if reminder := await nudge(settings):
                say(reminder)
        elif flags.finalize is not None:
            # An id says itself whether it is a week or a month, so either command takes both.
            is_month = flags.kind == "monthly" and not flags.finalize.lower().startswith("weekly")
            period = _period(flags.kind, flags.finalize).id if is_month else flags.finalize
            added = counted(await finalize(settings, period), "observation")
            say(f"Added {added} to {vault_of(settings).root / ledgers.OBSERVATIONS}")
        elif flags.view:
            return _view(settings, _period(flags.kind, flags.when))
        else:
            return await _review(settings, _period(flags.kind, flags.when), flags.rerun)
        return ExitStatus.DONE
    return ExitStatus.TERMINATED


def _refuse_mixtures(flags: ReviewFlags) -> None:
    given = {
        "--view": flags.view,
        "--rerun": flags.rerun,
        "--finalize": flags.finalize is not None,
        "--nudge": flags.nudge,
    }
    named = [flag for flag, is_given in given.items() if is_given]
    if len(named) > 1:
        raise InvalidInput(f"Give only one of {' and '.join(named)}.")
    if flags.when is not None and (flags.nudge or flags.finalize is not None):
        raise InvalidInput(f"Leave out {flags.when!r:.60}: it does not go with {named[0]}.")


def _period(kind: str, when: str | None) -> Period:
    if when is None or when == kind:
        return Period.chosen(kind, datetime.now().astimezone().date())
    period = Period.named(f"{kind}-{when.strip().lower().removeprefix(f'{kind}-')}")
    if period is None:
        form = "a day of it as YYYY-MM-DD" if kind == "weekly" else "it as YYYY-MM"
        raise InvalidInput(f"{when!r:.60} names no {kind.removesuffix('ly')}. Give {form}.")
    return period


def _view(settings: Settings, period: Period) -> ExitStatus:
    path = vault_of(settings).root / period.path
    if not path.is_file():
        complain(f"There is no report {path} yet. Leave out --view to write it.")
        return ExitStatus.FAILED
    say(str(path))
    return ExitStatus.DONE


async def _review(settings: Settings, period: Period, rerun: bool) -> ExitStatus:
    root = vault_of(settings).root
    existed = (root / period.path).is_file()
    with _progress() as on_progress:
        result = await review(settings, period.id, rerun=rerun, on_progress=on_progress)
    if not result.written:
        say(f"{period.id}.md already exists. Use --rerun to overwrite or --view to display.")
        return ExitStatus.DONE
    say(f"Wrote [{period.id}]({period.path}) in {root}")
    say(_counts(result))
    if existed:
        say(f"The report as it was is kept in {VERSIONS_FOLDER}/.")
    if settings.model == "offline":
        say("Themes, contradictions and observations need a model: add --model and --rerun.")
    elif result.partial:
        complain("The report is partial, for the reasons above. To try again, add --rerun.")
    if result.observations:
        line = f"smarthole-actors {period.kind} --finalize {period.id}"
        vault = shlex.quote(str(required_vault(settings)))
        say(f"Tick the observations that you agree with, then run: {line} --vault {vault}")
    is_fruitless = result.partial and not (result.themes or result.observations)
    return ExitStatus.FAILED if is_fruitless else ExitStatus.DONE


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
    begun: set[str] = set()
    with progress_bar() as bar:
        task = bar.add_task("", total=None, visible=False)

        def show(stage: str, done: int, total: int) -> None:
            if stage not in begun:
                begun.add(stage)
                bar.reset(task, description=_STAGES[stage], visible=True)
                if not err.is_terminal:
                    complain(f"{_STAGES[stage]}...", style="")
            bar.update(task, completed=done, total=total)

        yield show
