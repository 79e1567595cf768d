"""Layers the command's settings: flags over `SMARTHOLE_*` variables over the vault's file."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from smarthole_actors.cli.display import complain
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.settings import Settings
from smarthole_actors.vault.encoding import TextFormat
from smarthole_actors.vault.files import OWN_FOLDER, Folder

SETTINGS_FILE = f"{OWN_FOLDER}/settings.toml"

_PREFIX = "SMARTHOLE_"
_MAY_BE_NONE = ("max_concurrent_turns", "retention_count", "retention_age")


class _Given(NamedTuple):
    value: object
    source: str


_Layer: TypeAlias = dict[str, _Given]


def load_settings(default_vault: Path | None = None, **flags: object) -> Settings:
    """Flags that are `None` were not given."""
    layer = _from_variables() | _from_flags(flags)
    vault = default_vault
    if "vault" in layer:
        vault = _checked("vault", layer["vault"], None).vault
    if vault is not None:
        layer = _from_file(vault) | layer
    values = {name: getattr(_checked(name, given, vault), name) for name, given in layer.items()}
    return Settings(**{"vault": vault, **values})


def required_vault(settings: Settings) -> Path:
    if settings.vault is None:
        raise InvalidSettings("Name a vault folder with --vault or SMARTHOLE_VAULT.")
    return settings.vault


def _checked(name: str, given: _Given, vault: Path | None) -> Settings:
    """Each value is tried alone, so that an error can say where it came from."""
    unlimited = name in _MAY_BE_NONE and str(given.value).strip().lower() == "none"
    try:
        return Settings(**{"vault": vault, name: None if unlimited else given.value})
    except InvalidSettings as error:
        raise InvalidSettings(f"In {given.source}: {error}") from None


def _from_flags(flags: dict[str, object]) -> _Layer:
    return {
        name: _Given(value, f"--{name.replace('_', '-')}")
        for name, value in flags.items()
        if value is not None
    }


def _from_variables() -> _Layer:
    layer: _Layer = {}
    for variable, value in os.environ.items():
        if variable.startswith(_PREFIX) and value.strip():
            key = variable.removeprefix(_PREFIX).lower()
            if key in Settings.model_fields:
                layer[key] = _Given(value, variable)
            elif alike := _most_like(key):
                complain(f"{variable} was passed over. Did you mean {_PREFIX}{alike.upper()}?")
    return layer


def _from_file(vault: Path) -> _Layer:
    path = vault / SETTINGS_FILE
    layer: _Layer = {}
    for key, value in _read_toml(vault).items():
        name = _NAMES.get(_bare(key))
        # Checked first and never quoted, since a table may hold an API key.
        if isinstance(value, dict):
            raise InvalidSettings(f"{path} has a table [{key}]. Put each setting at the top level.")
        if _bare(key).endswith("apikey"):
            raise InvalidSettings(
                f"Take {key} out of {path}, since vaults get synced and shared. "
                "Set SMARTHOLE_API_KEY, ANTHROPIC_API_KEY or OPENAI_API_KEY."
            )
        if name in layer:
            raise InvalidSettings(f"{path} sets {name} twice. Keep one.")
        if name is None and (alike := _most_like(key)):
            raise InvalidSettings(f"In {path}: there is no setting {key}. Did you mean {alike}?")
        if name is None or name == "vault":
            complain(f"{key} in {path} is not a setting there, and was passed over.")
        else:
            layer[name] = _Given(_beside(vault, value) if name == "state_dir" else value, str(path))
    return layer


def _read_toml(vault: Path) -> dict[str, Any]:
    path = vault / SETTINGS_FILE
    content = Folder(vault).read(SETTINGS_FILE) or b""
    try:
        text = TextFormat.of(content).decode(content)
        text.encode()  # Bytes that could not be decoded are kept as surrogates, which fail here.
        return tomllib.loads(text)
    except UnicodeError:
        raise InvalidSettings(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidSettings(f"{path} is not valid TOML: {error}.") from None


def _beside(vault: Path, folder: object) -> object:
    """A relative folder in the file starts from the vault, wherever the command is run."""
    if isinstance(folder, str) and folder.strip() and not folder.startswith("~"):
        return vault / folder
    return folder


def _most_like(key: str) -> str | None:
    alike = difflib.get_close_matches(_bare(key), _NAMES, n=1, cutoff=0.8)
    return _NAMES[alike[0]] if alike else None


def _bare(name: str) -> str:
    """The same for idle_timeout, idle-timeout and idleTimeout."""
    return name.replace("_", "").replace("-", "").lower()


_NAMES = {_bare(name): name for name in Settings.model_fields}
