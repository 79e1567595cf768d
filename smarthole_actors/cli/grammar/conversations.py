from pathlib import Path
from typing import Annotated

import typer

from smarthole_actors.cli.config import load_settings
from smarthole_actors.cli.grammar.cluster import Cluster
from smarthole_actors.cli.grammar.options import (
    AsJson,
    BaseUrl,
    IdleTimeout,
    Model,
    Retrospection,
    Vault,
)
from smarthole_actors.cli.running import run_command

commands = typer.Typer()
jobs_app = typer.Typer(invoke_without_command=True)
commands.add_typer(jobs_app, name="jobs")


@commands.command()
def demo(vault: Vault = None, model: Model = None, base_url: BaseUrl = None) -> None:
    """Play three short conversations and show their retrospections. Needs no key or network."""
    from smarthole_actors.cli.demo import demo

    default = Path("smarthole-demo")
    run_command(lambda: demo(load_settings(default, vault=vault, model=model, base_url=base_url)))


@commands.command()
def replay(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            readable=False,
            help="OpenAI-style JSON Lines or JSON, or the SmartHole plugin's data.json.",
        ),
    ],
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    lessons: Annotated[
        bool | None, typer.Option(help="Also draw lessons, and log struggle signals.")
    ] = None,
    memories: Annotated[
        bool | None, typer.Option(help="Also keep memories of each record's user.")
    ] = None,
) -> None:
    """Write one retrospection for each recorded conversation."""
    from smarthole_actors.cli.replay import replay

    flags = {"vault": vault, "model": model, "base_url": base_url}
    switches = {"enable_lessons": lessons, "enable_memories": memories}
    run_command(lambda: replay(files, load_settings(None, **flags, **switches)))


@commands.command()
def chat(
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    retrospection: Retrospection = None,
    idle_timeout: IdleTimeout = None,
    cluster: Cluster = None,
    key: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --cluster, the chat to join.")
    ] = None,
) -> None:
    """Talk to the built-in agent, or to a cluster's responder."""
    from smarthole_actors.cli.chat import chat
    from smarthole_actors.cli.chat_cluster import chat_with_cluster

    flags: dict[str, object] = {
        "vault": vault,
        "model": model,
        "base_url": base_url,
        "enable_conversation_retrospection": retrospection,
        "idle_timeout": idle_timeout,
    }
    if cluster is not None:
        run_command(lambda: chat_with_cluster(cluster, key, flags))
    if key is not None:
        raise typer.BadParameter("it needs --cluster.", param_hint="--key")
    run_command(lambda: chat(load_settings(None, **flags)), log_jobs=True)


@commands.command()
def history(
    which: Annotated[
        str | None, typer.Argument(metavar="KEY_OR_ID", help="A key to list, or an id to show.")
    ] = None,
    vault: Vault = None,
    limit: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the latest to list.")
    ] = 100,
    as_json: AsJson = False,
) -> None:
    """List conversations, or show one."""
    from smarthole_actors.cli.history import history

    run_command(lambda: history(load_settings(vault=vault), which, limit, as_json))


@jobs_app.callback()
def jobs(context: typer.Context, vault: Vault = None, as_json: AsJson = False) -> None:
    """List the jobs that are owed or have failed."""
    from smarthole_actors.cli.jobs import list_jobs

    context.obj = vault
    if context.invoked_subcommand is None:
        run_command(lambda: list_jobs(load_settings(vault=vault), as_json))


@jobs_app.command()
def retry(
    context: typer.Context,
    job_ids: Annotated[
        list[int] | None, typer.Argument(metavar="ID", help="By default, all failed jobs.")
    ] = None,
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
) -> None:
    """Run failed jobs again."""
    from smarthole_actors.cli.jobs import retry_jobs

    flags = {"vault": vault or context.obj, "model": model, "base_url": base_url}
    run_command(lambda: retry_jobs(load_settings(None, **flags), job_ids or ()))
