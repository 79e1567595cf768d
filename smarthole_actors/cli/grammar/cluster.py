from typing import Annotated

import typer

from smarthole_actors.cli.config import load_settings
from smarthole_actors.cli.grammar.options import BaseUrl, IdleTimeout, Model, Retrospection, Vault
from smarthole_actors.cli.running import run_command

commands = typer.Typer()

Cluster = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Use the workers behind this Restate ingress."),
]

_CODE = "MODULE:NAME"


@commands.command()
def worker(
    responder: Annotated[
        str | None, typer.Option(metavar=_CODE, help="By default, the built-in agent.")
    ] = None,
    reflection: Annotated[
        list[str] | None, typer.Option(metavar=_CODE, help="Run it on each ended conversation.")
    ] = None,
    deliver: Annotated[
        str | None, typer.Option(metavar=_CODE, help="Hand it every reply and turn failure.")
    ] = None,
    model_factory: Annotated[
        str | None, typer.Option(metavar=_CODE, help="Makes a model from an httpx client.")
    ] = None,
    vault: Vault = None,
    model: Model = None,
    base_url: BaseUrl = None,
    retrospection: Retrospection = None,
    idle_timeout: IdleTimeout = None,
    cluster: Annotated[
        str, typer.Option(metavar="URL", help="Restate's ingress.")
    ] = "http://127.0.0.1:8080",
    admin: Annotated[
        str, typer.Option(metavar="URL", help="Restate's admin API, to register with.")
    ] = "http://127.0.0.1:9070",
    register: Annotated[bool, typer.Option(help="Tell Restate of this worker's address.")] = True,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. See --identity-key.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65_535, metavar="N", help="0 takes any free port.")
    ] = 9080,
    share_port: Annotated[
        bool, typer.Option("--share-port", help="Let other workers here listen on it too.")
    ] = False,
    advertise: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where Restate finds the workers: their load balancer."),
    ] = None,
    identity_key: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Restate's public key. Needed beyond loopback."),
    ] = None,
) -> None:
    """Take turns and run reflections for a Restate cluster."""
    from smarthole_actors.cli.worker import Code, Network, worker

    flags = {"enable_conversation_retrospection": retrospection, "idle_timeout": idle_timeout}
    code = Code(responder, model_factory, reflection or [], deliver)
    network = Network(
        cluster, admin if register else None, host, port, share_port, advertise, identity_key or []
    )
    run_command(
        lambda: worker(
            load_settings(None, vault=vault, model=model, base_url=base_url, **flags), code, network
        ),
        log_jobs=True,
    )
