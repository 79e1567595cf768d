"""`serve`: the built-in agent behind the chat view and the HTTP API."""

import functools
import hashlib
import ipaddress
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import anyio
import typer

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.agent.assistant import assistant
from smarthole_actors.agent.mcp import open_mcp_tools
from smarthole_actors.cli.command import ExitStatus, command, until_terminated
from smarthole_actors.cli.display import complain, say
from smarthole_actors.cli.options import (
    BaseUrlOption,
    ClusterOption,
    McpOption,
    ModelOption,
    VaultOption,
    fixed_settings,
    leave_to_workers,
    load_settings,
)
from smarthole_actors.cluster import Cluster, connect
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.journal.database import open_storage
from smarthole_actors.runtime import Blueprint, Runtime, assemble
from smarthole_actors.settings import Settings

TOKEN_VARIABLE = "SMARTHOLE_TOKEN"
_FLAGS_TO_REPLACE = ("--vault", "--model", "--base-url")


@command(log_jobs=True)
async def serve(
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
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
    new_token: Annotated[
        bool, typer.Option("--new-token", help="Replace the kept token, and so sign everyone out.")
    ] = False,
    mcp: McpOption = None,
    cluster: ClusterOption = None,
) -> ExitStatus:
    flags: dict[str, object] = {
        "vault": vault,
        "model": model,
        "base_url": base_url,
        "enable_conversation_retrospection": retrospection,
        "idle_timeout": idle_timeout,
    }
    if not all(map(find_spec, ("anycorn", "platformdirs", "starlette", "tomlkit"))):
        raise InvalidSettings('serve needs the extra "web". In the checkout: pip install ".[web]"')
    from smarthole_actors.web import ChatApp

    opening: AbstractAsyncContextManager[Runtime | Cluster]
    if cluster is None:
        settings = load_settings(None, **flags)
        opening = _runtime(settings, mcp or [])
    else:
        leave_to_workers(flags, mcp)
        settings, opening = None, connect(cluster)
    given = os.environ.get(TOKEN_VARIABLE, "").strip()
    if given and new_token:
        raise InvalidSettings(f"--new-token cannot renew {TOKEN_VARIABLE}. Change or unset that.")
    folder = settings.vault.resolve() if settings and settings.vault else None
    token_file = _token_file(str(folder or cluster or ""))
    token = given or (None if new_token else _kept_token(token_file)) or secrets.token_urlsafe(24)
    app = ChatApp(
        token=token,
        hosts=[host, *(allow_host or ())],
        fixed=fixed_settings(**flags),
        needs_model=True,
        command=_command_without_model(folder),
        followed=Settings.model_fields,
    )
    # The server is outermost: a busy port is found before any waiting mail is taken up, and
    # whoever waits for a reply gets it while the runtime drains.
    async with (
        _serving(app, host, port) as address,
        opening as runtime,
        app.attach(runtime),
    ):
        with until_terminated():
            if not given:  # Only now, so that a start that fails replaces no token.
                _keep_token(token_file, token)
            _announce(*address, None if given else token, settings)
            await anyio.sleep_forever()
    return ExitStatus.TERMINATED


@asynccontextmanager
async def _runtime(settings: Settings, mcp: list[str]) -> AsyncIterator[Runtime]:
    storage = functools.partial(open_storage, owner="serve")
    async with (
        open_mcp_tools(mcp) as tools,
        assemble(Blueprint(settings, assistant(settings, tools), storage=storage)) as runtime,
    ):
        yield runtime


@asynccontextmanager
async def _serving(app: Any, host: str, port: int) -> AsyncIterator[tuple[str, int]]:
    import anycorn

    listener = listen(host, port)
    address = listener.getsockname()[:2]
    config = anycorn.Config.from_mapping(
        bind=[f"fd://{listener.detach()}"],
        loglevel="WARNING",
        include_server_header=False,
        graceful_timeout=1,
    )
    done = anyio.Event()
    async with open_nursery() as tasks:
        await tasks.start(functools.partial(anycorn.serve, app, config, shutdown_trigger=done.wait))
        yield address
        done.set()


def listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, reuse_port=shared)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InvalidSettings(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from error
    # Connections inherit it. asyncio leaves it off for such a socket, which delays small writes.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _token_file(served: str) -> Path:
    """One for each vault, and outside it, since vaults get synced and shared."""
    import platformdirs

    name = hashlib.sha256(os.fsencode(served)).hexdigest()[:16]
    return platformdirs.user_state_path("smarthole-actors", appauthor=False) / f"token-{name}"


def _kept_token(file: Path) -> str | None:
    try:
        token = file.read_text(encoding="ascii").strip()
    except (OSError, UnicodeError):
        return None
    return token if re.fullmatch(r"[\w-]{32,}", token) else None


def _keep_token(file: Path, token: str) -> None:
    if token == _kept_token(file):
        return
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.touch(mode=0o600, exist_ok=False)
        file.write_text(token, encoding="ascii")
    except OSError as error:
        complain(f"The token cannot be kept, and lasts only for this run. {error}", "yellow")


def _command_without_model(vault: Path | None) -> str:
    """As it was typed, but with a vault that is right from any folder."""
    program, *given = sys.argv
    words = _program(Path(program))
    arguments = iter(given)
    for argument in arguments:
        if argument in _FLAGS_TO_REPLACE:
            next(arguments, None)
        elif argument.partition("=")[0] not in (*_FLAGS_TO_REPLACE, "--new-token"):
            words.append(argument)
    words += ["--vault", str(vault or Path("notes").resolve())]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _program(started: Path) -> list[str]:
    """By its name alone only if the shell finds it so: its environment may not be active."""
    if started.name == "__main__.py":
        return [sys.executable, "-m", "smarthole_actors"]
    found = shutil.which(started.name)
    on_path = found is not None and Path(found).parent.resolve() == started.parent.resolve()
    return [started.name if on_path else str(started.absolute())]


def _announce(host: str, port: int, token: str | None, settings: Settings | None) -> None:
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    link = f"http://[{host}]:{port}/" if address.version == 6 else f"http://{host}:{port}/"
    if token is None:
        say(f"Open {link} and enter the token from {TOKEN_VARIABLE}.", "bold")
    else:  # Behind a "#", the token is never sent as part of an address, nor logged.
        say(f"Open {link}#token={quote(token)}", "bold")
    if settings and settings.vault is None:
        say("Nothing is saved. Name a folder with --vault to keep it.", "dim")
    if settings and settings.model == "offline":
        say("No model is set. Choose one on the settings page, or with --model.", "dim")
    if not address.is_loopback:
        complain(
            "Other machines can connect, and nothing is encrypted. Put HTTPS in front.", "yellow"
        )
