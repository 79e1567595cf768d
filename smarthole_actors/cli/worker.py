"""`worker`: the host's code behind Restate."""

import ipaddress
import logging
import pkgutil
import socket
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from smarthole_actors.blueprint import Blueprint
from smarthole_actors.cli.assistant import assistant
from smarthole_actors.cli.display import say
from smarthole_actors.cli.running import until_terminated
from smarthole_actors.cli.serve import listen
from smarthole_actors.cli.status import Status
from smarthole_actors.errors import InvalidSettings, describe
from smarthole_actors.settings import Settings


class Code(NamedTuple):
    """The arguments of `open_runtime`, each as `module:name`."""

    responder: str | None
    model_factory: str | None
    reflections: Sequence[str]
    deliver: str | None


class Network(NamedTuple):
    ingress: str
    admin: str | None
    host: str
    port: int
    share_port: bool
    advertise: str | None
    identity_keys: Sequence[str]


async def worker(settings: Settings, code: Code, network: Network) -> Status:
    if not all(map(find_spec, ("restate", "uvicorn", "zttp"))):
        raise InvalidSettings(
            'worker needs the extra "cluster". In the checkout: pip install ".[cluster]"'
        )
    from smarthole_actors.cluster.worker import open_worker, register

    logging.getLogger("smarthole_actors.conversation").disabled = False
    _refuse_unsafe(network)
    blueprint = _blueprint(settings, code)
    with listen(network.host, network.port, shared=network.share_port) as listener:
        url = network.advertise or _url_of(listener)
        keys = [key.strip() for key in network.identity_keys]
        async with open_worker(
            blueprint, listener, ingress_url=network.ingress, identity_keys=keys
        ):
            with until_terminated():
                if network.admin is not None:
                    await register(network.admin, url)
                say(f"Working at {url}" + (", and registered." if network.admin else "."), "bold")
                await anyio.sleep_forever()
    return Status.TERMINATED


def _blueprint(settings: Settings, code: Code) -> Blueprint:
    if code.responder is None and code.model_factory is None and settings.model == "offline":
        raise InvalidSettings(
            "A worker needs --responder module:function, or a --model for the built-in agent."
        )
    sys.path.insert(0, str(Path.cwd()))
    return Blueprint(
        settings,
        _load("--responder", code.responder) or assistant(settings),
        _load("--model-factory", code.model_factory),
        tuple(_load("--reflection", each) for each in code.reflections),
        _load("--deliver", code.deliver),
    )


def _load(flag: str, name: str | None) -> Any:
    if name is None:
        return None
    module, _, attribute = name.strip().partition(":")
    if not (module and attribute) or "/" in module or module.endswith(".py"):
        raise InvalidSettings(f"{flag} takes module:name, such as bot:respond, not {name!r}.")
    try:
        found = pkgutil.resolve_name(name.strip())
    except Exception as error:
        raise InvalidSettings(f"{flag} {name} cannot be loaded. {describe(error)}") from error
    if not callable(found) or (isinstance(found, type) and flag != "--model-factory"):
        raise InvalidSettings(f"{flag} {name} must be a function, or an object to call as one.")
    return found


def _refuse_unsafe(network: Network) -> None:
    try:
        address = ipaddress.ip_address(network.host.strip("[]") or "0.0.0.0")
        loopback, everywhere = address.is_loopback, address.is_unspecified
    except ValueError:
        loopback, everywhere = network.host.lower() == "localhost", False
    if not (loopback or network.identity_keys):
        raise InvalidSettings(
            "Whoever reaches this port could run turns and write in the vault. Have Restate sign "
            "its requests, and pass its public key as --identity-key."
        )
    if everywhere and network.admin and not network.advertise:
        raise InvalidSettings("Say with --advertise at which URL Restate finds this worker.")


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
