"""The flags that several commands share, and how they become settings.

Flags win over `SMARTHOLE_*` variables, which win over the vault's `settings.toml`.
"""

import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from smarthole_actors.cli.display import complain
from smarthole_actors.errors import InvalidSettings, describe
from smarthole_actors.settings import Settings
from smarthole_actors.settings_file import (
    Given,
    Layer,
    checked,
    keeping_keys_at_home,
    most_like,
    read_layer,
)

VaultOption = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="The folder that holds .smarthole/.")
]
ModelOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="offline, anthropic:NAME or openai:NAME."),
]
BaseUrlOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Your own model server. For openai, end it with /v1."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RetrospectionOption = Annotated[
    bool | None, typer.Option(help="Review each conversation when it ends.")
]
IdleTimeoutOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The silence that ends a conversation: 90s, 30m."),
]


ClusterOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Use the workers behind this Restate ingress."),
]
McpOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COMMAND_OR_URL", help="An MCP server whose tools the agent gets."),
]
LanguageOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The language that the model writes in.")
]

_PREFIX = "SMARTHOLE_"
_FLAG_FOR = {"enable_conversation_retrospection": "retrospection"}


def load_settings(default_vault: Path | None = None, **flags: object) -> Settings:
    """Flags that are `None` were not given."""
    _warn_of_misspelled_variables()
    layer = _over_the_file(flags)
    vault = checked("vault", layer["vault"], None) if "vault" in layer else default_vault
    if vault is not None:
        layer = read_layer(vault, complain) | layer
    values = {name: checked(name, given, vault) for name, given in layer.items()}
    settings = Settings(**{"vault": vault, **values})
    if "base_url" in layer and "base_url" not in _over_the_file(flags):
        return keeping_keys_at_home(settings)
    return settings


def fixed_settings(**flags: object) -> dict[str, str]:
    """The flag or variable behind each setting on which the vault's file has no say."""
    return {name: given.source for name, given in _over_the_file(flags).items()}


def leave_to_workers(flags: dict[str, object], mcp: list[str] | None = None) -> None:
    """With `--cluster`, a flag is refused. A variable may be meant for a worker beside us."""
    if mcp:
        raise InvalidSettings("With --cluster, tools are the workers': --mcp cannot add any.")
    for source in fixed_settings(**flags).values():
        if not source.startswith(_PREFIX):
            raise InvalidSettings(
                f"With --cluster, {source} is the workers' to set: pass it there."
            )
        complain(f"{source} has no effect with --cluster: the workers' settings count.", "yellow")


def load_code(flag: str, name: str | None) -> Any:
    """The host's `module:name`. The working folder is searched first."""
    if name is None:
        return None
    module, _, attribute = name.strip().partition(":")
    if not (module and attribute) or "/" in module or module.endswith(".py"):
        raise InvalidSettings(f"{flag} takes module:name, such as bot:respond, not {name!r}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name.strip())
    except Exception as error:
        raise InvalidSettings(f"{flag} {name} cannot be loaded. {describe(error)}") from error
    if not callable(found) or (isinstance(found, type) and flag != "--model-factory"):
        raise InvalidSettings(f"{flag} {name} must be a function, or an object to call as one.")
    return found


def required_vault(settings: Settings) -> Path:
    if settings.vault is None:
        raise InvalidSettings("Name a vault folder with --vault or SMARTHOLE_VAULT.")
    return settings.vault


def _over_the_file(flags: dict[str, object]) -> Layer:
    layer = {name: given for name, given in _variables().items() if name in Settings.model_fields}
    for name, value in flags.items():
        if value is not None:
            flag = _FLAG_FOR.get(name, name).replace("_", "-")
            layer[name] = Given(value, f"--no-{flag}" if value is False else f"--{flag}")
    return layer


def _variables() -> Layer:
    return {
        variable.removeprefix(_PREFIX).lower(): Given(value, variable)
        for variable, value in os.environ.items()
        if variable.startswith(_PREFIX) and value.strip()
    }


def _warn_of_misspelled_variables() -> None:
    for name, given in _variables().items():
        if name not in Settings.model_fields and (alike := most_like(name)):
            complain(f"{given.source} was passed over. Did you mean {_PREFIX}{alike.upper()}?")
