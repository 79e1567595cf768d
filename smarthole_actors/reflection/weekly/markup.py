"""Text and links as the review's files spell them, and back."""

import posixpath
import re
import unicodedata
from urllib.parse import quote, unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from smarthole_actors.text import one_line
from smarthole_actors.vault.markdown import literal

LINE_LIMIT = 400
NAME_LIMIT = 120

# Reports and the files of `knowledge/self/` are all two folders below the vault's root.
_TO_ROOT = "../../"
_TARGET = re.compile(r"\\.|\]\((?:<([^<>]*)>|((?:[^()]|\([^()]*\))*+))\)")
_UNSAFE_IN_TARGET = re.compile(r"[^\w/.~-]")
_OPENS_A_BLOCK = re.compile(r"^(?:\d+(?=[.)])|(?=[-+>#=|:]))")
_NO_BREAK_SPACE = re.compile("[\xa0\u202f]")
_LINE = re.compile(r"(?!\Z)[^\r\n]*(?:\r\n?|\n)?")
_INLINE = MarkdownIt().enable("strikethrough")


def text(words: str, limit: int = LINE_LIMIT) -> str:
    """One line that reads as it was typed."""
    return literal(one_line(words, limit))


def paragraph(words: str) -> str:
    """As `text`, for the start of a line."""
    return _OPENS_A_BLOCK.sub(r"\g<0>\\", text(words))


def title(words: str) -> str:
    """As `text`, for the end of a heading, where a last `#` would vanish."""
    return re.sub(r"(?<!\S)#+$", r"\\\g<0>", text(words, NAME_LIMIT))


def link(name: str, path: str) -> str:
    """A link to a path of the vault that also works in a table. Letters stay readable."""
    target = _UNSAFE_IN_TARGET.sub(lambda found: _escaped(found[0]), path)
    label = text(name, NAME_LIMIT).replace("|", r"\|")
    return f"[{label}]({_TO_ROOT}{target})"


def linked_paths(markdown: str) -> list[str]:
    """The vault paths that a line links to, however their targets are spelled."""
    targets = filter(None, (found[1] or found[2] for found in _TARGET.finditer(markdown)))
    paths = (posixpath.normpath(unquote(each, errors="surrogateescape")) for each in targets)
    return [path.removeprefix(_TO_ROOT).lstrip("/") for path in paths]


def plain(markdown: str) -> str:
    """What a line of Markdown says, without its markup."""
    (line,) = _INLINE.parseInline(markdown)
    return " ".join("".join(map(_shown, line.children or ())).split())


def spaced(typed: str) -> str:
    """With plain spaces for no-break ones, which pasted text has even behind a `#` or a `-`."""
    return _NO_BREAK_SPACE.sub(" ", typed)


def lines_of(typed: str) -> list[str]:
    """Each with its own line end, so that joining them gives the text back."""
    return _LINE.findall(typed)


def gist(words: str) -> str:
    """The same for texts that differ only in case, spacing, or the stop at their end."""
    folded = unicodedata.normalize("NFKC", words).casefold()
    return " ".join(folded.split()).rstrip(".!。")


def _shown(token: Token) -> str:
    if token.type == "html_inline" and token.content.startswith("<!--"):
        return ""
    return " " if token.type.endswith("break") else token.content


def _escaped(character: str) -> str:
    is_accent = unicodedata.category(character).startswith("M")
    return character if is_accent else quote(character, errors="surrogateescape")
