"""Layers the command's settings: flags over `SMARTHOLE_*` variables over the vault's file."""

import difflib
import logging
import os
import tomllib
from pathlib import Path
from typing import Any

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.settings import Settings
from smarthole_actors.vault.encoding import TextFormat
from smarthole_actors.vault.files import OWN_FOLDER, Folder

SETTINGS_FILE = f"{OWN_FOLDER}/settings.toml"

logger = logging.getLogger("smarthole_actors.cli")


def _bare(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


_FIELDS = {_bare(name): name for name in Settings.model_fields}
_UNLIMITED = ("max_concurrent_turns", "retention_count", "retention_age")


def load_settings(default_vault: Path | None = None, **flags: object) -> Settings:
    """Flags that are `None` were not given."""
    variables = {
        name: value
        for name in Settings.model_fields
        if (value := os.environ.get(f"SMARTHOLE_{name.upper()}", "")).strip()
    }
    layers: list[tuple[str, dict[str, Any]]] = [
        (f"SMARTHOLE_{name.upper()}", {name: value}) for name, value in variables.items()
    ]
    given = {name: value for name, value in flags.items() if value is not None}
    vault = Settings(vault=given.get("vault", variables.get("vault", default_vault))).vault
    if vault is not None:
        layers.insert(0, (str(vault / SETTINGS_FILE), _read_file(vault)))
    layers.append(("the flags", given))

    values: dict[str, object] = {"vault": vault}
    sources: dict[str, str] = {}
    for source, layer in layers:
        for name, value in layer.items():
            unlimited = name in _UNLIMITED and str(value).strip().lower() == "none"
            values[name], sources[name] = None if unlimited else value, source
    for name, source in sources.items():
        try:
            Settings(**{"vault": vault, name: values[name]})
        except InvalidSettings as error:
            raise InvalidSettings(f"In {source}: {error}") from None
    return Settings(**values)


def required_vault(settings: Settings) -> Path:
    if settings.vault is None:
        raise InvalidSettings("Name a vault folder with --vault or SMARTHOLE_VAULT.")
    return settings.vault


def _read_file(vault: Path) -> dict[str, Any]:
    path = vault / SETTINGS_FILE
    content = Folder(vault).read(SETTINGS_FILE) or b""
    try:
        text = TextFormat.of(content).decode(content)
        text.encode()
        document = tomllib.loads(text)
    except UnicodeError:
        raise InvalidSettings(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidSettings(f"{path} is not valid TOML: {error}.") from None
    values: dict[str, Any] = {}
    for key, value in document.items():
        name = _FIELDS.get(_bare(key))
        if name == "api_key":
            raise InvalidSettings(
                f"Take {key} out of {path}, since vaults get synced and shared. "
                "Set SMARTHOLE_API_KEY, ANTHROPIC_API_KEY or OPENAI_API_KEY."
            )
        if name in values:
            raise InvalidSettings(f"{path} sets {name} twice. Keep one.")
        if name is None and (alike := difflib.get_close_matches(_bare(key), _FIELDS, 1, 0.8)):
            raise InvalidSettings(f"In {path}: no setting {key}. Did you mean {_FIELDS[alike[0]]}?")
        if name is None or name == "vault":
            logger.warning("%s in %s is not a setting there, and was passed over.", key, path)
        elif name == "state_dir" and isinstance(value, str):
            values[name] = vault / Path(value).expanduser()
        else:
            values[name] = value
    return values
