from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from smarthole_actors.cli.config import load_settings
from smarthole_actors.cli.grammar.options import AsJson, BaseUrl, Model, Vault
from smarthole_actors.cli.running import run_command

commands = typer.Typer()
lessons_app = typer.Typer(help="Lessons for the operator.", no_args_is_help=True)
memory_app = typer.Typer(help="Memories about each user.", no_args_is_help=True)
commands.add_typer(lessons_app, name="lessons")
commands.add_typer(memory_app, name="memory")


class To(StrEnum):
    reference = "reference"
    rule = "rule"
    skill = "skill"


Slug = Annotated[str, typer.Argument(metavar="SLUG", help="As 'lessons list' shows it.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask at a terminal.")]
Language = Annotated[
    str | None, typer.Option(metavar="NAME", help="The language that the model writes in.")
]
User = Annotated[str | None, typer.Option(metavar="NAME", help="Whose memories.")]
Key = Annotated[str | None, typer.Option(metavar="NAME", help="In which chat.")]
Directory = Annotated[
    Path | None,
    typer.Option("--dir", metavar="FOLDER", help="An existing folder of memories, anywhere."),
]
Headless = Annotated[bool, typer.Option("--headless", help="Never ask, even at a terminal.")]


@lessons_app.command("list")
def list_lessons(vault: Vault = None, as_json: AsJson = False) -> None:
    """List the lessons, the most frequent first."""
    from smarthole_actors.cli.lessons import list_lessons

    run_command(lambda: list_lessons(load_settings(vault=vault), as_json))


@lessons_app.command()
def show(slug: Slug, vault: Vault = None) -> None:
    """Show a lesson, and the diff that approving it would apply."""
    from smarthole_actors.cli.lessons import show

    run_command(lambda: show(load_settings(vault=vault), slug))


@lessons_app.command()
def approve(
    slug: Slug,
    vault: Vault = None,
    to: Annotated[
        To | None, typer.Option(case_sensitive=False, help="In place of its draft's destination.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Show a lesson's diff, apply it, and mark the lesson PROMOTED."""
    from smarthole_actors.cli.lessons import approve

    run_command(lambda: approve(load_settings(vault=vault), slug, to.value if to else None, yes))


@lessons_app.command()
def reject(slug: Slug, vault: Vault = None, yes: Yes = False) -> None:
    """Drop a lesson's draft or, if it has none, withdraw the lesson."""
    from smarthole_actors.cli.lessons import reject

    run_command(lambda: reject(load_settings(vault=vault), slug, yes))


@lessons_app.command()
def run(
    which: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY_OR_ID",
            help="By default, the conversations whose job failed, or else the latest that ended.",
        ),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every conversation that ended.")] = False,
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    language: Language = None,
) -> None:
    """Draw lessons from conversations, here and now."""
    from smarthole_actors.cli.lessons_run import run

    flags = {"vault": vault, "model": model, "base_url": base_url, "language": language}
    run_command(lambda: run(load_settings(None, **flags), which or (), every))


@memory_app.command()
def mine(
    request: Annotated[
        list[str] | None,
        typer.Argument(metavar="REQUEST", help="'cleanup', or a track's name, chooses full mode."),
    ] = None,
    user: User = None,
    key: Key = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="By default, the user's latest.")
    ] = None,
    directory: Directory = None,
    audit: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default, .smarthole/audit-history.jsonl."),
    ] = None,
    track: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read one track of the audit history.")
    ] = None,
    full: Annotated[
        bool | None, typer.Option("--full/--quick", help="In place of the automatic choice.")
    ] = None,
    headless: Headless = False,
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    language: Language = None,
) -> None:
    """Find what is worth remembering in a conversation, the git log and the audit history."""
    from smarthole_actors.cli.memory_mine import Request, mine
    from smarthole_actors.cli.memory_places import Whose

    flags = {"vault": vault, "model": model, "base_url": base_url, "language": language}
    asked = Request(" ".join(request or ()), conversation, audit, track, full, headless)
    run_command(lambda: mine(load_settings(None, **flags), Whose(user, key, directory), asked))


@memory_app.command()
def review(
    approve: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Apply this one, or 'all'.")
    ] = None,
    reject: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Discard this one, or 'all' the rest.")
    ] = None,
    user: User = None,
    key: Key = None,
    directory: Directory = None,
    headless: Headless = False,
    vault: Vault = None,
) -> None:
    """Decide on what was deferred."""
    from smarthole_actors.cli.memory_places import Whose
    from smarthole_actors.cli.memory_review import review

    whose, verdicts = Whose(user, key, directory), (approve or [], reject or [])
    run_command(lambda: review(load_settings(vault=vault), whose, *verdicts, headless=headless))


@memory_app.command("list")
def list_memories(
    user: User = None,
    key: Key = None,
    directory: Directory = None,
    vault: Vault = None,
    as_json: AsJson = False,
) -> None:
    """List the memories and their files."""
    from smarthole_actors.cli.memory import list_memories
    from smarthole_actors.cli.memory_places import Whose

    whose = Whose(user, key, directory)
    run_command(lambda: list_memories(load_settings(vault=vault), whose, as_json))


@memory_app.command()
def check(
    user: User = None,
    key: Key = None,
    directory: Directory = None,
    mend: Annotated[
        bool, typer.Option("--mend", help="First bring the index in line with the files.")
    ] = False,
    vault: Vault = None,
) -> None:
    """Check each index against its files. Exits with 1 if anything is wrong."""
    from smarthole_actors.cli.memory import check
    from smarthole_actors.cli.memory_places import Whose

    run_command(lambda: check(load_settings(vault=vault), Whose(user, key, directory), mend))
