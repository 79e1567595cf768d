"""JSON that is cut into values before it is parsed.

A parser forgets line numbers, and gives up on a whole file for one bad value. Matching brackets
first keeps both the place of each record and the records after a bad one.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from smarthole_actors.cli.recordings.recording import BadRecord, Unusable
from smarthole_actors.records import Json
from smarthole_actors.text import well_formed

MAX_DEPTH = 100

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_VALUE_START = re.compile(rf"[\[{{]|{_STRING}|[^\s,:][^,\n]*")
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|(?P<open>[\[{{])|(?P<close>[\]}}])")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."


@dataclass(frozen=True, slots=True)
class Fragment:
    """The source of one JSON value, valid or not, and the line on which it starts."""

    file: str
    line: int
    text: str

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def bad(self, fault: Unusable) -> BadRecord:
        return BadRecord(f"{self.file}:{self.line + fault.lines_down}", fault.problem)

    def parse(self) -> Json:
        if not self.text.isascii() and (byte := _UNDECODED_BYTE.search(self.text)):
            lines_down = self.text.count("\n", 0, byte.start())
            raise Unusable("The text is not valid UTF-8; save the file as UTF-8.", lines_down)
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
            position = self._closing(start, stop) if value[0] in ("[", "{") else value.end()
            line += self.text.count("\n", counted_to, start)
            counted_to = start
            yield start, position, line

    def _closing(self, start: int, stop: int) -> int:
        depth = 0
        for token in _STRING_OR_BRACKET.finditer(self.text, start, stop):
            if token.lastgroup:
                depth += 1 if token.lastgroup == "open" else -1
                if depth == 0:
                    return token.end()
        return stop


def parse_json(text: str) -> Json:
    """Parse into values that are safe to store, or raise `Unusable`."""
    try:
        # Data frames export a missing value as NaN, and people type real tabs into strings.
        value = json.loads(text, parse_constant=lambda _: None, strict=False)
    except json.JSONDecodeError as error:
        raise _syntax_fault(text, error) from None
    except RecursionError:
        raise Unusable(_TOO_DEEP) from None
    except ValueError:
        raise Unusable("The JSON holds a number that is too long to read.") from None
    return _cleaned(value, depth=0)


def _syntax_fault(text: str, error: json.JSONDecodeError) -> Unusable:
    if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated string"):
        problem = "The JSON ends before the record does; it may have been cut off."
        return Unusable(problem, text.rstrip().count("\n"))
    cause = error.msg.removesuffix(" at").lower()
    nearby = text[error.pos : error.pos + 20].partition("\n")[0]
    return Unusable(f"This is not valid JSON: {cause} at {nearby!r}.", error.lineno - 1)


def _cleaned(value: Json, depth: int) -> Json:
    if depth > MAX_DEPTH:
        raise Unusable(_TOO_DEEP)
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {well_formed(key): _cleaned(item, depth + 1) for key, item in value.items()}
    return value
