"""Changes values in `settings.toml`, and leaves the rest of the file as its owner wrote it."""

import json
from collections.abc import Collection, Mapping
from datetime import timedelta
from pathlib import Path

import tomlkit
from tomlkit.items import Item

from smarthole_actors.settings_file import SETTINGS_FILE, parse, setting_named
from smarthole_actors.text import decode, encode, line_end
from smarthole_actors.vault.files import Folder, rewrite

_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def save(vault: Path, values: Mapping[str, object], reset: Collection[str]) -> None:
    """Those in `reset` are at their default, and so are taken out."""
    rewrite(Folder(vault), SETTINGS_FILE, lambda content: edited(content or b"", values, reset))


def edited(content: bytes, values: Mapping[str, object], reset: Collection[str]) -> bytes:
    spellings = {setting_named(key): key for key in parse(content, SETTINGS_FILE)}
    text = decode(content)
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    for name, value in values.items():
        key = spellings.get(name, name)
        # A line that carries a comment stays, or the comment would go with it.
        old = document.item(key) if key in document else None
        if name not in reset or (isinstance(old, Item) and old.trivia.comment):
            document[key] = _as_toml(value)
        elif old is not None:
            del document[key]
    return encode(document.as_string().replace("\n", line_end(text)), like=content)


def _as_toml(value: object) -> Item:
    if isinstance(value, bool):
        return tomlkit.item(value)
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        whole = [f"{seconds // size:.0f}{unit}" for unit, size in _UNITS if not seconds % size]
        return tomlkit.item(whole[0] if whole else seconds)
    return _as_string("" if value is None else str(value))


def _as_string(text: str) -> Item:
    """Over several lines where it has them, so that a prompt can be edited in the file."""
    # JSON's escapes are valid in every version of TOML.
    lines = [json.dumps(line, ensure_ascii=False)[1:-1] for line in text.split("\n")]
    escaped = "\n".join(lines).replace("\x7f", r"\u007f")
    return tomlkit.value(f'"""\n{escaped}"""' if len(lines) > 1 else f'"{escaped}"')
