from typing import Annotated

import typer

from smarthole_actors.cli.grammar import bench, cluster, conversations, learning, web, weekly

app = typer.Typer(
    help="Hold many LLM conversations, and learn from each one that ends.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for part in (conversations, web, learning, weekly, cluster, bench):
    app.add_typer(part.commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("smarthole-actors"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
