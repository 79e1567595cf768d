"""Reads the vault's `settings.toml`, and checks values so that an error names their source."""

import difflib
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.llm.anthropic import ANTHROPIC
from smarthole_actors.llm.openai import OPENAI
from smarthole_actors.settings import WITHHELD_KEY, Settings
from smarthole_actors.vault.files import OWN_FOLDER, Folder
from smarthole_actors.vault.notes import text_of

SETTINGS_FILE = f"{OWN_FOLDER}/settings.toml"

_MAY_BE_NONE = ("max_concurrent_turns", "retention_count", "retention_age")


class Given(NamedTuple):
    value: object
    source: str


Layer: TypeAlias = dict[str, Given]


def checked(name: str, given: Given, vault: Path | None) -> Any:
    """The value as a setting. Each is tried alone, so that an error can say where it came from."""
    unlimited = name in _MAY_BE_NONE and str(given.value).strip().lower() == "none"
    try:
        return getattr(Settings(**{"vault": vault, name: None if unlimited else given.value}), name)
    except InvalidSettings as error:
        raise InvalidSettings(f"In {given.source}: {error}") from None


def read_layer(vault: Path, warn: Callable[[str], object]) -> Layer:
    path = vault / SETTINGS_FILE
    layer: Layer = {}
    for key, value in parse(Folder(vault).read(SETTINGS_FILE) or b"", path).items():
        name = setting_named(key)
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
        if name is None and (alike := most_like(key)):
            raise InvalidSettings(f"In {path}: there is no setting {key}. Did you mean {alike}?")
        if name is None or name == "vault":
            warn(f"{key} in {path} is not a setting there, and was passed over.")
        else:
            layer[name] = Given(_beside(vault, value) if name == "state_dir" else value, str(path))
    return layer


def keeping_keys_at_home(settings: Settings) -> Settings:
    """For a `base_url` from the file, which anyone who shares the vault may have written.

    A stand-in takes the place of the environment's key, so a server that needs none still works.
    """
    providers = (ANTHROPIC, OPENAI)
    for provider in providers:
        confirmed = (provider.base_url, os.environ.get(provider.base_url_variable, "").strip())
        is_in_use = settings.model.startswith(f"{provider.name}:")
        if is_in_use and settings.base_url in [address.rstrip("/") for address in confirmed]:
            return settings
    if settings.api_key or any(os.environ.get(provider.key_variable) for provider in providers):
        return settings.replace(api_key=WITHHELD_KEY)
    return settings


def parse(content: bytes, path: Path | str) -> dict[str, Any]:
    try:
        text = text_of(content)
        text.encode()  # Bytes that could not be decoded are kept as surrogates, which fail here.
        return tomllib.loads(text)
    except UnicodeError:
        raise InvalidSettings(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidSettings(f"{path} is not valid TOML: {error}.") from None


def setting_named(key: str) -> str | None:
    return _NAMES.get(_bare(key))


def most_like(key: str) -> str | None:
    alike = difflib.get_close_matches(_bare(key), _NAMES, n=1, cutoff=0.8)
    return _NAMES[alike[0]] if alike else None


def _beside(vault: Path, folder: object) -> object:
    """A relative folder in the file starts from the vault, wherever the command is run."""
    if isinstance(folder, str) and folder.strip() and not folder.startswith("~"):
        return vault / folder
    return folder


def _bare(name: str) -> str:
    """The same for idle_timeout, idle-timeout and idleTimeout."""
    return name.replace("_", "").replace("-", "").lower()


_NAMES = {_bare(name): name for name in Settings.model_fields}
