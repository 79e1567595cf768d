"""Reads a report as it is on disk, where its owner may have edited it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from smarthole_actors.reflection.weekly.markup import gist, lines_of, linked_paths, plain, spaced
from smarthole_actors.reflection.weekly.results import Contradiction
from smarthole_actors.vault.encoding import TextFormat

THEMES = "Cross-WS Themes"
CONTRADICTIONS = "Contradictions"
STALE = "Stale Workspaces"
DIGEST = "Decision Digest"
OBSERVATIONS = "Self Observations"

_SECTION = re.compile(r" {0,3}##?[ \t]+(.*)")
_CANDIDATE = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+\[ *(?P<mark>[xX]?) *\]\s+(?P<rest>\S.*)")
_SOURCES = re.compile(r"(?P<text>.*\S)\s*\(sources?: *(?P<sources>\[.*\))\)", re.IGNORECASE)
_DECISION = re.compile(r"[-*+] +(\d{4}-\d\d-\d\d: .*\(source \[.*\)\))")
_CONTRADICTION = re.compile(r"###\s+(?:Contradiction\s*\d*\s*:)?(.*)", re.IGNORECASE)
_POINT = re.compile(r"[-*+] +\*\*(?P<label>[^*]*)\*\*:? *(?P<rest>.*)")
_SIDE = re.compile(r"(?P<conclusion>.*) [—\u2013-] (?P<source>\[.*\))")


class Candidate(NamedTuple):
    """A checkbox. `text` and `sources` are Markdown, and `mark` is empty, `x` or `X`."""

    line: int
    mark: str
    text: str
    sources: str

    @property
    def gist(self) -> str:
        return gist(plain(self.text))


class Report:
    def __init__(self, content: bytes) -> None:
        self._saved_as = TextFormat.of(content)
        self._typed = lines_of(self._saved_as.decode(content))
        self._lines = list(map(spaced, self._typed))

    @property
    def is_partial(self) -> bool:
        return any(line.startswith("(partial — ") for line in self._lines)

    def count_themes(self) -> int:
        return sum(line.startswith("### ") for line in self._section(THEMES).values())

    def count_stale(self) -> int:
        return sum(bool(re.match(r"\| *\[", line)) for line in self._section(STALE).values())

    def decisions(self) -> list[str]:
        """The digest's lines, without their bullets."""
        matches = map(_DECISION.fullmatch, self._section(DIGEST).values())
        return [found[1] for found in matches if found]

    def contradictions(self) -> list[Contradiction]:
        entries: list[tuple[str, list[re.Match[str]]]] = []
        for line in self._section(CONTRADICTIONS).values():
            if heading := _CONTRADICTION.fullmatch(line):
                entries.append((plain(heading[1]), []))
            elif entries and (point := _POINT.fullmatch(line)):
                entries[-1][1].append(point)
        return [_contradiction(theme, points) for theme, points in entries]

    def candidates(self) -> list[Candidate]:
        candidates = []
        section = self._section(OBSERVATIONS)
        for number, line in section.items():
            if found := _CANDIDATE.fullmatch(line):
                rest = " ".join([found["rest"], *self._continuation(number, section)])
                candidates.append(Candidate(number, found["mark"], *_split_sources(rest)))
        return candidates

    def with_finalized(self, candidates: Iterable[Candidate]) -> bytes:
        """The file with these ticks in upper case, and every other byte as it was."""
        lines = self._typed.copy()
        for candidate in candidates:
            lines[candidate.line] = lines[candidate.line].replace("x", "X", 1)
        return self._saved_as.encode("".join(lines))

    def _section(self, name: str) -> dict[int, str]:
        lines, is_inside = {}, False
        for number, line in enumerate(self._lines):
            if heading := _SECTION.match(line):
                is_inside = heading[1].strip("# \t\r").casefold() == name.casefold()
            elif is_inside:
                lines[number] = line.strip()
        return lines

    def _continuation(self, number: int, section: dict[int, str]) -> Iterable[str]:
        """The indented lines into which a formatter has wrapped an item."""
        while (line := section.get(number := number + 1)) and self._lines[number][0] in " \t":
            if re.match(r"[-*+] |\d+[.)] ", line):
                return
            yield line


def _split_sources(item: str) -> tuple[str, str]:
    """An observation's text, with any remark behind its sources, and their links."""
    if found := _SOURCES.match(item):
        return found["text"] + item[found.end() :], found["sources"]
    return item, ""


def _contradiction(theme: str, points: list[re.Match[str]]) -> Contradiction:
    conclusions, sources, action = [], [], ""
    for point in points:
        if point["label"].casefold().startswith("proposed action"):
            action = plain(point["rest"])
        elif side := _SIDE.fullmatch(point["rest"]):
            conclusions.append(plain(side["conclusion"]))
            sources.append(next(iter(linked_paths(side["source"])), ""))
        else:
            conclusions.append(plain(point["rest"]))
            sources.append("")
    return Contradiction(theme, tuple(conclusions), tuple(sources), action)
