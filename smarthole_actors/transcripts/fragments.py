"""From a file to its JSON values, each with its line number, before any is parsed.

A parser forgets line numbers, and gives up on a whole file for one bad value. Matching brackets
first keeps both the place of each record and the records after a bad one.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

from smarthole_actors.records import Json
from smarthole_actors.text import decode_stream, well_formed
from smarthole_actors.transcripts.recording import BadRecord, UnusableRecord

MAX_DEPTH = 100

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_VALUE_START = re.compile(rf"[\[{{]|{_STRING}|[^\s,:][^,\n]*")
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|(?P<open>[\[{{])|(?P<close>[\]}}])")
_NEXT_IN_LIST = re.compile(rf"[\[\]{{]|{_STRING}|[^\s,][^,\]\n]*")
_CUT_OFF = "The JSON ends before the record does; it may have been cut off."
_NOT_UTF_8 = "The text is not valid UTF-8; save the file as UTF-8."
_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."
SIZE_LIMIT = 64 * 1024 * 1024
"""The most characters in one record, or in a document that is no list of records."""
_LONG_LIST = 1024 * 1024
_LINES_TO_JUDGE_BY = 100


@dataclass(frozen=True, slots=True)
class Fragment:
    """The source of one JSON value, valid or not, and the line on which it starts."""

    file: str
    line: int
    text: str

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def bad(self, fault: UnusableRecord) -> BadRecord:
        return BadRecord(f"{self.file}:{self.line + fault.lines_down}", fault.problem)

    def parse(self) -> Json:
        # An invalid byte spoils only the record that it is in.
        if (invalid := self.text.find("\udcff")) >= 0:
            raise UnusableRecord(_NOT_UTF_8, self.text.count("\n", 0, invalid))
        return parse_json(self.text)

    def values(self) -> Iterator[Self]:
        """The values that follow each other here. From any stray text on, the rest is one."""
        for start, end, line in self._spans(0, len(self.text)):
            if self.text[start] not in "[{":
                yield type(self)(self.file, line, self.text[start:])
                return
            yield type(self)(self.file, line, self.text[start:end])

    def elements(self) -> list[Self]:
        """The elements of an array; none for any other value."""
        return self._inside("[", "]")

    def members(self) -> dict[str, Self]:
        """The members of an object by name; none for any other value."""
        inside = self._inside("{", "}")
        pairs = zip(inside[::2], inside[1::2], strict=False)
        return {name.text.strip('"'): value for name, value in pairs}

    def _inside(self, opening: str, closing: str) -> list[Self]:
        if not self.text.startswith(opening):
            return []
        spans = self._spans(1, len(self.text.removesuffix(closing)))
        return [type(self)(self.file, line, self.text[start:end]) for start, end, line in spans]

    def _spans(self, position: int, stop: int) -> Iterator[tuple[int, int, int]]:
        line, counted_to = self.line, 0
        while value := _VALUE_START.search(self.text, position, stop):
            start = value.start()
            position = _closing(self.text, start, stop) if value[0] in ("[", "{") else value.end()
            line += self.text.count("\n", counted_to, start)
            counted_to = start
            yield start, position, line


def _closing(text: str, start: int, stop: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start, stop):
        if token.lastgroup:
            depth += 1 if token.lastgroup == "open" else -1
            if depth == 0:
                return token.end()
    return stop


def parse_json(text: str) -> Json:
    """Parse into values that are safe to store, or raise `UnusableRecord`."""
    try:
        # Data frames export a missing value as NaN, and people type real tabs into strings.
        value = json.loads(text, parse_constant=lambda _: None, strict=False)
    except json.JSONDecodeError as error:
        raise _syntax_fault(text, error) from None
    except RecursionError:
        raise UnusableRecord(_TOO_DEEP) from None
    except ValueError:
        raise UnusableRecord("The JSON holds a number that is too long to read.") from None
    return _cleaned(value, depth=0)


def _syntax_fault(text: str, error: json.JSONDecodeError) -> UnusableRecord:
    if "\0" in text[:4]:  # UTF-32, or UTF-16 without a byte order mark
        return UnusableRecord(_NOT_UTF_8)
    if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated string"):
        return UnusableRecord(_CUT_OFF, text.rstrip().count("\n"))
    cause = error.msg.removesuffix(" at").lower()
    nearby = text[error.pos : error.pos + 20].partition("\n")[0]
    return UnusableRecord(f"This is not valid JSON: {cause} at {nearby!r}.", error.lineno - 1)


def _cleaned(value: Json, depth: int) -> Json:
    if depth > MAX_DEPTH:
        raise UnusableRecord(_TOO_DEEP)
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {well_formed(key): _cleaned(item, depth + 1) for key, item in value.items()}
    return value


def read_fragments(
    file: str, chunks: Iterable[bytes], holds_records: Callable[[Fragment], bool]
) -> Iterator[Fragment | BadRecord]:
    """JSON Lines are read one at a time, and so are the elements of a long list of records."""
    pieces = decode_stream(chunks)
    head = ""
    for piece in pieces:
        head += piece
        if head.lstrip()[:1] not in ("", "[") or len(head) > _LONG_LIST or _is_closed(head):
            break
    opening = Fragment(file, 1, head.lstrip())
    if len(head) > _LONG_LIST and not _is_closed(head) and holds_records(opening):
        yield from _each_element(file, head, pieces)
        return
    lines = _lines(chain([head], pieces))
    start, is_json_lines = _look_ahead(lines)
    read = _each_line if is_json_lines else _whole_document
    yield from read(file, chain(start, lines))


def _is_closed(head: str) -> bool:
    """Whether the first line is a whole list, as in JSON Lines."""
    first, line_end, _ = head.lstrip().partition("\n")
    return bool(line_end) and first.rstrip().endswith("]")


def _each_element(file: str, text: str, pieces: Iterator[str]) -> Iterator[Fragment | BadRecord]:
    """An export is one list on one line, of any length. Lists that follow it are read too."""
    line, position, in_list, at_end = 1, 0, False, False
    while True:
        found = _NEXT_IN_LIST.search(text, position)
        start = found.start() if found else len(text)
        line, position = line + text.count("\n", position, start), start
        if found and found[0] == ("]" if in_list else "["):
            in_list, position = not in_list, start + 1
            continue
        end = start
        if found:
            end = _closing(text, start, len(text)) if found[0] in ("[", "{") else found.end()
        if end < len(text) or (found and at_end):
            yield Fragment(file, line, text[start:end])
            line, position = line + text.count("\n", start, end), end
        elif at_end:
            if in_list:
                yield BadRecord(f"{file}:{line}", _CUT_OFF)
            return
        elif end - start > SIZE_LIMIT:
            problem = f"A record has over {SIZE_LIMIT:,} characters, so the rest was not read."
            yield BadRecord(f"{file}:{line}", problem)
            return
        else:  # Doubling keeps the work on one long record linear.
            more = _take(pieces, max(_LONG_LIST, end - start))
            text, position, at_end = text[start:] + more, 0, not more


def _take(pieces: Iterator[str], characters: int) -> str:
    taken = io.StringIO()
    for piece in pieces:
        if taken.write(piece) and taken.tell() >= characters:
            break
    return taken.getvalue()


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    """Lines without their ends. Of one that is too long, only enough is kept to show that."""
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    line = io.StringIO()
    for piece in pieces:
        *ends, start = line_ends.decode(piece).split("\n")
        for end in ends:
            # Files that were joined end to end have a BOM at each seam.
            yield (line.getvalue() + end).removeprefix("\ufeff")
            line = io.StringIO()
        if line.tell() <= SIZE_LIMIT + 1:
            line.write(start)
    if line.tell():
        yield line.getvalue().removeprefix("\ufeff")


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
