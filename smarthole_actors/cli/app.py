"""The list of commands. Only the one that runs is imported, so `--help` is quick."""

import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

# The name, where in this package its function or its group of commands is, and its help.
COMMANDS = {
    "demo": (
        "demo:demo",
        "Play three short conversations and show their retrospections. Needs no key or network.",
    ),
    "replay": ("replay:replay", "Write one retrospection for each recorded conversation."),
    "findings": ("findings:findings", "Rank what to fix first, across all conversations."),
    "chat": ("chat:chat", "Talk to the built-in agent, your own responder or a cluster."),
    "history": ("history:history", "List conversations, or show one."),
    "serve": ("serve:serve", "Serve the chat view, its settings page and the HTTP API."),
    "weekly": ("weekly:weekly", "Review a week of the vault's notes."),
    "monthly": ("weekly:monthly", "Review a calendar month of the vault's notes."),
    "worker": ("worker:worker", "Take turns and run reflections for a Restate cluster."),
    "bench": ("bench:bench", "Measure how many conversations this machine can hold."),
    "jobs": ("jobs:commands", "List the jobs that are owed or have failed."),
    "backup": ("backup:backup", "Copy the journal, even while a runtime is using it."),
    "lessons": ("lessons:commands", "Lessons for the operator."),
    "memory": ("memory:commands", "Memories about each user."),
}


def run(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default those of this process, and exit."""
    named = sys.argv[1:] if arguments is None else arguments
    app = typer.Typer(
        help="Hold many LLM conversations, and learn from each one that ends.",
        callback=_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, (source, summary) in COMMANDS.items():
        # A command that is not named cannot run, so it only needs its line in the help.
        target = pkgutil.resolve_name(f"{__package__}.{source}") if name in named else _unused
        if isinstance(target, typer.Typer):
            app.add_typer(target, name=name, help=summary)
        else:
            app.command(name, help=summary)(target)
    app(arguments, prog_name="smarthole-actors")


def _unused() -> None:
    raise AssertionError("a command ran without being named")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("smarthole-actors"))
        raise typer.Exit


def _global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
