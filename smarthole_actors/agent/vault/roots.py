"""Which folder of the vault a key may work in."""

import hashlib
import re
from collections.abc import Callable
from typing import TypeAlias

from smarthole_actors.errors import InvalidSettings

Root: TypeAlias = str | Callable[[str], str]

WHOLE_VAULT = "."

_PLAIN_KEY = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def root_of(root: Root, key: str) -> tuple[str, ...]:
    """The names of the folders that lead from the vault to the key's root."""
    if root == WHOLE_VAULT:
        return ()
    folder = root(key) if callable(root) else root
    if not isinstance(folder, str):
        raise InvalidSettings(
            f"The root of the vault tools is a str such as 'users/{{key}}', not {folder!r:.60}."
        )
    if not callable(root):
        folder = folder.replace("{key}", _folder_name(key)).removesuffix("/")
    # Strict, since a host's function may put a key such as "." or "../bob" in as it is.
    names = tuple(re.split(r"[/\\]", folder))
    if any(not name.strip() or name.startswith(".") or re.search(r"[:\0]", name) for name in names):
        raise InvalidSettings(
            f"{folder!r:.80} cannot be the root of the vault tools. Name a folder from the "
            "vault's top, such as 'users/{key}', with no part that is empty or starts with a dot."
        )
    return names


def _folder_name(key: str) -> str:
    """A different name for each key, also on a disk that ignores letter case."""
    if _PLAIN_KEY.fullmatch(key):
        return key
    readable = re.sub(r"[^a-z0-9]+", "-", key.lower())[:32].strip("-") or "key"
    return f"{readable}+{hashlib.sha256(key.encode()).hexdigest()[:32]}"
