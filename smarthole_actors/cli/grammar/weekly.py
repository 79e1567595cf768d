from typing import Annotated

import typer

from smarthole_actors.cli.config import load_settings
from smarthole_actors.cli.grammar.options import BaseUrl, Model, Vault
from smarthole_actors.cli.running import run_command

commands = typer.Typer()

View = Annotated[bool, typer.Option("--view", help="Print the path of the existing report.")]
Rerun = Annotated[bool, typer.Option("--rerun", help="Write the report again.")]
Finalize = Annotated[
    str | None,
    typer.Option(metavar="PERIOD", help="Add that report's ticked observations to your own."),
]
Language = Annotated[
    str | None, typer.Option(metavar="NAME", help="The language of the model's prose.")
]


@commands.command()
def weekly(
    day: Annotated[
        str | None,
        typer.Argument(metavar="DATE", help="Any day of the week. By default, last week."),
    ] = None,
    view: View = False,
    rerun: Rerun = False,
    finalize: Finalize = None,
    nudge: Annotated[
        bool, typer.Option("--nudge", help="Print the Thursday reminder, if one is due.")
    ] = False,
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    language: Language = None,
) -> None:
    """Review a week of the vault's notes."""
    from smarthole_actors.cli.weekly import Wish, run

    flags = {"vault": vault, "model": model, "base_url": base_url, "language": language}
    wish = Wish("weekly", day, view, rerun, finalize, nudge)
    run_command(lambda: run(wish, load_settings(None, **flags)))


@commands.command()
def monthly(
    month: Annotated[
        str | None, typer.Argument(metavar="YYYY-MM", help="By default, last month.")
    ] = None,
    view: View = False,
    rerun: Rerun = False,
    finalize: Finalize = None,
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    language: Language = None,
) -> None:
    """Review a calendar month of the vault's notes."""
    from smarthole_actors.cli.weekly import Wish, run

    flags = {"vault": vault, "model": model, "base_url": base_url, "language": language}
    wish = Wish("monthly", month, view, rerun, finalize)
    run_command(lambda: run(wish, load_settings(None, **flags)))
