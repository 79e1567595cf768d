"""From a file's bytes to its top-level JSON values, as JSON Lines or as one document."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from smarthole_actors.cli.recordings.fragments import Fragment
from smarthole_actors.cli.recordings.recording import BadRecord

SIZE_LIMIT = 64 * 1024 * 1024
"""The most characters in one line of JSON Lines, or in the whole of any other file."""

_LINES_TO_JUDGE_BY = 100


def read_fragments(path: Path) -> Iterator[Fragment | BadRecord]:
    """Raises `OSError`. JSON Lines are read one at a time, and a pipe works too."""
    with path.open("rb") as binary:
        encoding = json.detect_encoding(binary.peek(4)[:4])
        # An invalid byte is kept as a surrogate, so that it spoils only the record it is in.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(binary, encoding, errors) as file:
            lines = _lines(file)
            start, is_json_lines = _look_ahead(lines)
            read = _each_line if is_json_lines else _whole_document
            yield from read(str(path), chain(start, lines))


def _lines(file: TextIO) -> Iterator[str]:
    """Lines without their ends. One that is too long is cut just past the limit."""
    while line := file.readline(SIZE_LIMIT + 1):
        rest = line
        while len(rest) > SIZE_LIMIT and not rest.endswith("\n"):
            rest = file.readline(SIZE_LIMIT + 1)
        # Files that were joined end to end have a BOM at each seam.
        yield line if rest is not line else line.removesuffix("\n").removeprefix("\ufeff")


def _look_ahead(lines: Iterator[str]) -> tuple[list[str], bool]:
    """Read until it is clear whether these are JSON Lines. Return what was read, and the answer.

    They are if a line is a whole value where a document could have none: not after `[`, `,`
    or `:`, or at the very end. One such line is enough, so bad lines before it do not mislead.
    """
    seen: list[str] = []
    previous, judged, size = "", 0, 0
    for line in lines:
        seen.append(line)
        size += len(line) + 1
        if line.strip():
            if len(line) > SIZE_LIMIT or (
                not previous.endswith(("[", ",", ":"))
                and _is_whole_value(line if previous else line.lstrip())
            ):
                return seen, True
            previous, judged = line.rstrip(), judged + 1
        if judged == _LINES_TO_JUDGE_BY or size > SIZE_LIMIT:
            return seen, False
    return seen, _is_whole_value(previous)


def _is_whole_value(line: str) -> bool:
    if not line.startswith(("{", "[")):
        return False
    try:
        json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _each_line(file: str, lines: Iterable[str]) -> Iterator[Fragment | BadRecord]:
    for number, line in enumerate(lines, start=1):
        if len(line) > SIZE_LIMIT:
            yield BadRecord(f"{file}:{number}", _too_large("line"))
        elif text := line.strip():
            yield Fragment(file, number, text)


def _whole_document(file: str, lines: Iterable[str]) -> Iterator[Fragment | BadRecord]:
    document = io.StringIO()
    for line in lines:
        document.write(line + "\n")
        if document.tell() > SIZE_LIMIT:
            yield BadRecord(file, _too_large("file"))
            return
    yield from Fragment(file, 1, document.getvalue().rstrip()).values()


def _too_large(what: str) -> str:
    return f"The {what} has over {SIZE_LIMIT:,} characters; put each conversation on its own line."
