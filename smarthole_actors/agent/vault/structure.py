"""A note's front matter, code blocks and tables, and whether a change leaves them whole.

It goes line by line, since a Markdown parser would hold the vault's lock for a minute on a large
note. What was broken before a change does not count against it.
"""

import re
from collections.abc import Iterator

from smarthole_actors.errors import InvalidInput
from smarthole_actors.vault.notes import BrokenFrontMatter, read_note

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(?P<fields>.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^[\w-][\w -]*+:(?: .*)?\r?$", re.MULTILINE)
_FENCE = re.compile(
    r"^[ \t>]*+(?:(?:[-*+]|\d+[.)]) ++)?"
    r"(?P<mark>`{3,}+(?!.*`)|~{3,}+|(?:\$\$|%%)(?=\s*?$))(?P<rest>.*)",
    re.MULTILINE,
)
_ROWS = re.compile(r"(?:^[ \t>]*+\|.*(?:\n|\Z))+", re.MULTILINE)
_UNDER_HEAD = re.compile(r".*\n[ \t>]*+\|[ \t:|]*+-[ \t:|-]*+\r?$", re.MULTILINE)
_BLOCK_NAMES = {"$": "formula", "%": "comment"}


def is_markdown(name: str) -> bool:
    return name.lower().endswith(".md")


def front_matter_lines(text: str) -> int:
    found = _FRONT_MATTER.match(text)
    return found[0].count("\n") + 1 if found else 0


def split_code(text: str) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is a block of code."""
    position = 0
    for mark, start, end in _blocks(text):
        if mark[0] not in _BLOCK_NAMES:
            yield text[position:start], False
            yield text[start:end], True
            position = len(text) if end is None else end
    yield text[position:], False


def check_written(before: str, after: str) -> None:
    if (problem := _front_matter_problem(after)) and not _front_matter_problem(before):
        raise InvalidInput(f"That would break the note's properties. {problem}")


def check_edited(before: str, after: str) -> None:
    check_written(before, after)
    if (old := _FRONT_MATTER.match(before)) and not _FRONT_MATTER.match(after):
        left = set(after.splitlines())
        if any(field.rstrip("\r") in left for field in _FIELD.findall(old["fields"])):
            raise InvalidInput(
                "That would turn the note's properties into text. They stand on top, between two "
                "lines of ---: keep both lines, and add text below them."
            )
    if (mark := _left_open(after)) and not _left_open(before):
        raise InvalidInput(
            f"That would leave a {_BLOCK_NAMES.get(mark[0], 'code block')} open, which would "
            f"swallow the rest of the note. Add or remove both of its {mark} lines in one edit."
        )
    if _headless_tables(after) > _headless_tables(before):
        raise InvalidInput(
            "That would cut rows off from their table. Keep its head, the |---| line and its rows "
            "together, and put other text below the last row."
        )


def _front_matter_problem(text: str) -> str | None:
    found = _FRONT_MATTER.match(text)
    try:
        if found and _FIELD.search(found["fields"]):  # Otherwise it is text between two rules.
            read_note(found[0] + "\n")
    except BrokenFrontMatter as error:
        return str(error)
    return None


def _blocks(text: str) -> Iterator[tuple[str, int, int | None]]:
    """Each fenced block's mark, start and end. One that is left open has no end."""
    opening = None
    for line in _FENCE.finditer(text):
        if opening is None:
            opening = line
        elif line["mark"].startswith(opening["mark"]) and not line["rest"].strip():
            yield opening["mark"], opening.start(), line.end()
            opening = None
    if opening:
        yield opening["mark"], opening.start(), None


def _left_open(text: str) -> str | None:
    return next((mark for mark, _, end in _blocks(text) if end is None), None)


def _headless_tables(text: str) -> int:
    prose = (piece for piece, is_code in split_code(text) if not is_code)
    return sum(not _UNDER_HEAD.match(rows) for piece in prose for rows in _ROWS.findall(piece))
