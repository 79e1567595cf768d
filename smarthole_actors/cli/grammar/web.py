from typing import Annotated

import typer

from smarthole_actors.cli.grammar.cluster import Cluster
from smarthole_actors.cli.grammar.options import BaseUrl, Model, Vault
from smarthole_actors.cli.running import run_command

commands = typer.Typer()


@commands.command()
def serve(
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65_535, metavar="N", help="0 takes any free port.")
    ] = 8765,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name under which this server is reached."),
    ] = None,
    retrospection: Annotated[
        bool | None, typer.Option(help="Fix the switch, which is otherwise on the settings page.")
    ] = None,
    idle_timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Fix the idle timeout: 90s, 30m.")
    ] = None,
    cluster: Cluster = None,
) -> None:
    """Serve the chat view, its settings page and the HTTP API."""
    from smarthole_actors.cli.serve import serve

    flags: dict[str, object] = {
        "vault": vault,
        "model": model,
        "base_url": base_url,
        "enable_conversation_retrospection": retrospection,
        "idle_timeout": idle_timeout,
    }
    run_command(lambda: serve(flags, host, port, allow_host or [], cluster), log_jobs=True)
