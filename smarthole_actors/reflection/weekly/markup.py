"""Text and links at the lengths and places that the review's files have, and how they compare."""

import posixpath
import re
import unicodedata

from smarthole_actors.vault import markdown

LINE_LIMIT = 400
NAME_LIMIT = 120

# Reports and the files of `knowledge/self/` are all two folders below the vault's root.
_TO_ROOT = "../../"
_NO_BREAK_SPACE = re.compile("[\xa0\u202f]")


def text(words: str, limit: int = LINE_LIMIT) -> str:
    return markdown.literal(markdown.clipped(words, limit))


def paragraph(words: str) -> str:
    return markdown.literal_paragraph(markdown.clipped(words, LINE_LIMIT))


def title(words: str) -> str:
    return markdown.literal_heading(markdown.clipped(words, NAME_LIMIT))


def link(name: str, path: str) -> str:
    """A link to a path of the vault."""
    return markdown.link(markdown.clipped(name, NAME_LIMIT), _TO_ROOT + path)


def linked_paths(line: str) -> list[str]:
    """The vault paths that a line links to."""
    paths = map(posixpath.normpath, markdown.link_targets(line))
    return [path.removeprefix(_TO_ROOT).lstrip("/") for path in paths]


def spaced(typed: str) -> str:
    """With plain spaces for no-break ones, which pasted text has even behind a `#` or a `-`."""
    return _NO_BREAK_SPACE.sub(" ", typed)


def gist(words: str) -> str:
    """The same for texts that differ only in case, spacing, or the stop at their end."""
    folded = unicodedata.normalize("NFKC", words).casefold()
    return " ".join(folded.split()).rstrip(".!。")
