"""Rewrites a note's links, so that after a move each leads to the file that it led to before.

Paths here start from the vault's top. A link that would still be right is left as it is.
"""

import json
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from smarthole_actors.agent.vault.structure import is_markdown, split_code

_LINK = re.compile(
    r"""
      \\[\[`] | (?P<ticks>`++) [^\n]*? (?<!`)(?P=ticks)(?!`)  # no links
    | \[\[ (?P<wiki>[^\[\]|\#\\\n]++) (?= (?:[\#|\\][^\[\]\n]*+)? \]\] )
    | (?: \]\( | ^\ {0,3}\[(?!\^)[^\[\]\n]++\]: ) \ *+
      (?: < (?P<spaced>[^<>\#\n]++) | (?P<encoded>(?:[^\s()<\#]|\([^\s()]*+\))++) )
    """,
    re.VERBOSE | re.MULTILINE,
)
_CARD = re.compile(r'(?P<field>"file"\s*:\s*)(?P<path>"(?:[^"\\\n]|\\["\\/]|\\u[0-9a-fA-F]{4})*+")')
_NEEDS_ENCODING = re.compile(r"[\s%()<>#]")


class _Index:
    """Finds a link's file as Obsidian does: by its path, else by the end of its path."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for path in paths:
            self._by_name[_plain(posixpath.basename(path))][_plain(path)] = path

    def find(self, link: str, note: str, *, is_wiki: bool) -> str | None:
        link, folder = _plain(link.strip()), _plain(posixpath.dirname(note))
        for wanted in (f"{link}.md", link):
            named = self._by_name.get(posixpath.basename(wanted), {})
            exact = [wanted.lstrip("/"), posixpath.normpath(posixpath.join(folder, wanted))]
            ends_so = sorted(
                (path for path in named if path.endswith(f"/{wanted}")),
                key=lambda path: (not path.startswith(f"{folder}/"), len(path), path),
            )
            for path in [*(exact if is_wiki else exact[::-1]), *ends_so]:
                if path in named:
                    return named[path]
        return None

    def is_unique(self, name: str) -> bool:
        return len(self._by_name[_plain(name)]) == 1


class Relinker:
    """`paths` are all the files before the move, and `moves` has the new path of some."""

    def __init__(self, paths: list[str], moves: Mapping[str, str]) -> None:
        self._moves = moves
        self._before = _Index(paths)
        self._after = _Index(moves.get(path, path) for path in paths)

    def relinked(self, text: str, note: str) -> str:
        """`note` is where the text stood before the move."""
        if not is_markdown(note):
            return _CARD.sub(self._card, text)
        if "[[" not in text and "](" not in text and "]:" not in text:
            return text
        return "".join(
            piece if is_code else _LINK.sub(lambda found: self._link(found, note), piece)
            for piece, is_code in split_code(text)
        )

    def _card(self, found: re.Match[str]) -> str:
        """A canvas names each file by its whole path."""
        new = self._moves.get(json.loads(found["path"], strict=False))
        return found["field"] + json.dumps(new, ensure_ascii=False) if new else found[0]

    def _link(self, found: re.Match[str], note: str) -> str:
        kind = found.lastgroup
        if kind not in ("wiki", "spaced", "encoded"):
            return found[0]
        is_wiki = kind == "wiki"
        link = found[kind] if is_wiki else unquote(found[kind])
        if (old := self._before.find(link, note, is_wiki=is_wiki)) is None:
            return found[0]
        target, new_note = self._moves.get(old, old), self._moves.get(note, note)
        # Other programs follow a relative link too, and do not search for its file.
        is_relative = (not is_wiki or link.startswith(".")) and _leads_to(link, note, old)
        if is_relative:
            is_right = _leads_to(link, new_note, target)
        elif "/" in link and _leads_to(link.lstrip("/"), "", old):
            is_right = _leads_to(link.lstrip("/"), "", target)
        else:
            is_right = self._after.find(link, new_note, is_wiki=is_wiki) == target
        if is_right and posixpath.basename(old) == posixpath.basename(target):
            return found[0]
        new = self._spelled(link, target, new_note if is_relative else None)
        if kind == "encoded":
            new = _NEEDS_ENCODING.sub(lambda each: quote(each[0]), new)
        return found[0].removesuffix(found[kind]) + new

    def _spelled(self, link: str, target: str, relative_to: str | None) -> str:
        """A link to the target, in the manner of the old one."""
        if relative_to is not None:
            new = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{relative_to}"))
            new = f"./{new}" if link.startswith("./") and not new.startswith(".") else new
        elif "/" not in link and self._after.is_unique(name := posixpath.basename(target)):
            new = name
        else:
            new = "/" * link.startswith("/") + target
        return new[:-3] if is_markdown(new) and not is_markdown(link.strip()) else new


def _leads_to(link: str, note: str, target: str) -> bool:
    path = _plain(posixpath.normpath(posixpath.join(posixpath.dirname(note), link)))
    return _plain(target) in (path, f"{path}.md")


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).lower()
