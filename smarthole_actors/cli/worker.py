"""`worker`: the host's code behind Restate."""

import ipaddress
import logging
import socket
from importlib.util import find_spec
from typing import Annotated

import anyio
import typer

from smarthole_actors.agent.assistant import assistant
from smarthole_actors.cli.command import ExitStatus, command, until_terminated
from smarthole_actors.cli.display import say
from smarthole_actors.cli.options import (
    BaseUrlOption,
    IdleTimeoutOption,
    ModelOption,
    RetrospectionOption,
    VaultOption,
    load_code,
    load_settings,
)
from smarthole_actors.cli.serve import listen
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.runtime import Blueprint

_CODE = "MODULE:NAME"


@command(log_jobs=True)
async def worker(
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
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    retrospection: RetrospectionOption = None,
    idle_timeout: IdleTimeoutOption = None,
    cluster: Annotated[
        str, typer.Option(metavar="URL", help="Restate's ingress.")
    ] = "http://127.0.0.1:8080",
    admin: Annotated[
        str, typer.Option(metavar="URL", help="Restate's admin API, to register with.")
    ] = "http://127.0.0.1:9070",
    register: Annotated[bool, typer.Option(help="Tell Restate of this worker's address.")] = True,
    application: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The same on all workers. By default, the responder's."),
    ] = None,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Change the cluster's application or vault.")
    ] = False,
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
) -> ExitStatus:
    settings = load_settings(
        vault=vault,
        model=model,
        base_url=base_url,
        enable_conversation_retrospection=retrospection,
        idle_timeout=idle_timeout,
    )
    if not all(map(find_spec, ("restate", "uvicorn", "zttp"))):
        raise InvalidSettings(
            'worker needs the extra "cluster". In the checkout: pip install ".[cluster]"'
        )
    from smarthole_actors.cluster import worker as workers

    logging.getLogger("smarthole_actors.conversation").disabled = False
    keys = [key.strip() for key in identity_key or ()]
    _check_address(host, is_signed=bool(keys), registers_it=register and not advertise)
    if responder is None and model_factory is None and settings.model == "offline":
        raise InvalidSettings(
            "A worker needs --responder module:function, or a --model for the built-in agent."
        )
    blueprint = Blueprint(
        settings,
        load_code("--responder", responder) or assistant(settings),
        load_code("--model-factory", model_factory),
        tuple(load_code("--reflection", each) for each in reflection or ()),
        load_code("--deliver", deliver),
    )
    with listen(host, port, shared=share_port) as listener:
        opening = workers.open_worker(
            blueprint,
            listener,
            url=advertise or _url_of(listener),
            ingress_url=cluster,
            admin_url=admin if register else None,
            application=application or responder or "agent",
            takes_over=take_over,
            identity_keys=keys,
        )
        async with opening as url:
            with until_terminated():
                say(f"Working at {url}" + (", and registered." if register else "."), "bold")
                await anyio.sleep_forever()
    return ExitStatus.TERMINATED


def _check_address(host: str, *, is_signed: bool, registers_it: bool) -> None:
    try:
        address = ipaddress.ip_address(host.strip("[]") or "0.0.0.0")
        loopback, everywhere = address.is_loopback, address.is_unspecified
    except ValueError:
        loopback, everywhere = host.lower() == "localhost", False
    if not (loopback or is_signed):
        raise InvalidSettings(
            "Whoever reaches this port could run turns and write in the vault. Have Restate sign "
            "its requests, and pass its public key as --identity-key."
        )
    if everywhere and registers_it:
        raise InvalidSettings("Say with --advertise at which URL Restate finds this worker.")


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
