"""The report's file: how it is written, and how it is read after its owner has edited it.

Other tools parse its headings, lines and placeholders.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.weekly import markup
from smarthole_actors.reflection.weekly.digest import DigestEntry
from smarthole_actors.reflection.weekly.markup import gist, linked_paths, spaced
from smarthole_actors.reflection.weekly.model_calls import BatchResult
from smarthole_actors.reflection.weekly.observations import MAX_CANDIDATES, Observation
from smarthole_actors.reflection.weekly.period import Period, stamp
from smarthole_actors.reflection.weekly.results import Contradiction, Warnings
from smarthole_actors.reflection.weekly.survey import StaleWorkspace
from smarthole_actors.reflection.weekly.themes import Theme
from smarthole_actors.text import counted, decode, encode, lines_with_ends
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.markdown import plain
from smarthole_actors.vault.notes import BrokenFrontMatter, Document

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

MAX_THEMES = MAX_CONTRADICTIONS = 5

NO_DATA = "(no data this period)"
NO_JOURNAL = "(no journal data this period)"
NEEDS_MODEL = "(needs a model — the offline model cannot write this section)"

_NO_CONTRADICTIONS = "(no contradictions this period)"
_TABLE_HEAD = "| WS | Last updated | Days stale | Suggestion |\n|---|---|---|---|"

_CREATED = re.compile(r"""^created: *["']?(\d[\w:.+ -]*\w)""", re.MULTILINE | re.IGNORECASE)


class Checkbox(NamedTuple):
    """A checkbox. `text` and `sources` are Markdown, and `mark` is empty, `x` or `X`."""

    line: int
    mark: str
    text: str
    sources: str

    @property
    def gist(self) -> str:
        return gist(plain(self.text))


class ReportFile:
    def __init__(self, content: bytes) -> None:
        self._original = content
        self._typed = lines_with_ends(decode(content))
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
        return [_parse_contradiction(theme, points) for theme, points in entries]

    def candidates(self) -> list[Checkbox]:
        candidates = []
        section = self._section(OBSERVATIONS)
        for number, line in section.items():
            if found := _CANDIDATE.fullmatch(line):
                rest = " ".join([found["rest"], *self._continuation(number, section)])
                candidates.append(Checkbox(number, found["mark"], *_split_sources(rest)))
        return candidates

    def with_finalized(self, candidates: Iterable[Checkbox]) -> bytes:
        """The file with these ticks in upper case, and every other byte as it was."""
        lines = self._typed.copy()
        for candidate in candidates:
            lines[candidate.line] = lines[candidate.line].replace("x", "X", 1)
        return encode("".join(lines), like=self._original)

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


def _parse_contradiction(theme: str, points: list[re.Match[str]]) -> Contradiction:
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


class ReportContents(NamedTuple):
    period: Period
    themes: BatchResult[Theme]
    stale: Sequence[StaleWorkspace]
    digest: Sequence[DigestEntry]
    observations: BatchResult[Observation]


def _render_body(contents: ReportContents, marks: dict[str, str]) -> str:
    """The report below its front matter. `marks` has the tick of each ticked text's `gist`."""
    sections = {
        THEMES: _themes(contents.themes),
        CONTRADICTIONS: _contradictions(contents.themes),
        STALE: [_table(contents.stale) or "(no stale workspaces)"],
        DIGEST: [
            "\n".join(map(_decision, contents.digest)) or "(no decisions recorded this period)"
        ],
        OBSERVATIONS: _observations(contents.observations, contents.period, marks),
    }
    blocks = [f"# Retrospective — {contents.period.id}"]
    for heading, section in sections.items():
        blocks += [f"## {heading}", *section]
    return "\n" + "\n\n".join(filter(None, blocks)) + "\n"


def _caveats(batch: BatchResult[Any], unit: str) -> list[str]:
    left_out = counted(batch.left_out, unit)
    return [
        f"(partial — {batch.failed} agents failed)" if batch.failed else "",
        f"(partial — {left_out} beyond the token budget)" if batch.left_out else "",
    ]


def _themes(batch: BatchResult[Theme]) -> list[str]:
    blocks = []
    for theme in batch.items[:MAX_THEMES]:
        lines = [
            f"- {markup.link(each.workspace.name, each.workspace.path)}: "
            + markup.text(each.summary or each.conclusion)
            for each in theme.stances
        ]
        heading = f"### Theme: {markup.title(theme.name)}"
        blocks += [heading, markup.paragraph(theme.summary), "\n".join(["Multi-WS:", *lines])]
    empty = batch.absent or "(no cross-WS themes detected this period)"
    return [*_caveats(batch, "workspace"), *(blocks or [empty])]


def _contradictions(batch: BatchResult[Theme]) -> list[str]:
    found = [theme.contradiction for theme in batch.items if theme.contradiction]
    blocks = [_contradiction(n, each) for n, each in enumerate(found[:MAX_CONTRADICTIONS], 1)]
    empty = NEEDS_MODEL if batch.absent == NEEDS_MODEL else _NO_CONTRADICTIONS
    return [*_caveats(batch, "workspace"), *(blocks or [empty])]


def _contradiction(number: int, contradiction: Contradiction) -> str:
    sides = zip("AB", contradiction.conclusions, contradiction.sources, strict=True)
    return "\n".join(
        [
            f"### Contradiction {number}: {markup.title(contradiction.theme)}\n",
            *(
                f"- **WS {letter}**: {markup.text(conclusion)} — {markup.link('source', path)}"
                for letter, conclusion, path in sides
            ),
            f"- **Proposed action**: {contradiction.action}",
        ]
    )


def _table(stale: Sequence[StaleWorkspace]) -> str:
    rows = [
        f"| {markup.link(workspace.name, workspace.path)} | {updated} | {days}d | {suggestion} |"
        for workspace, updated, days, suggestion in stale
    ]
    return "\n".join([_TABLE_HEAD, *rows]) if rows else ""


def _decision(entry: DigestEntry) -> str:
    source = markup.link(entry.name, entry.path)
    return f"- {entry.day}: [{entry.kind}] {markup.text(entry.summary)} (source {source})"


def _observations(
    batch: BatchResult[Observation], period: Period, marks: dict[str, str]
) -> list[str]:
    lines = []
    for text, sources in batch.items:
        links = "; ".join(markup.link(posixpath.basename(path)[:-3], path) for path in sources)
        whole = markup.text(text, len(text))  # The owner's own wording may be of any length.
        mark = marks.get(gist(plain(whole)), " ")
        lines.append(f"- [{mark}] {whole} (sources: {links})")
    advice = (
        f"Candidates below — mark `[x]` to approve, then run `smarthole-actors {period.kind} "
        f"--finalize {period.id}`. Unmarked items are dropped at finalize."
    )
    blocks = [advice, "\n".join(lines)] if lines else []
    return [*_caveats(batch, "note"), batch.absent, *blocks]


def render_report(
    files: Files, contents: ReportContents, old: bytes | None, now: datetime, warn: Warnings
) -> bytes:
    period = contents.period
    ticked = [each for each in ReportFile(old or b"").candidates() if each.mark]
    body = _render_body(
        _with_kept(files, contents, ticked), {each.gist: each.mark for each in ticked}
    )
    again = {each.gist for each in ReportFile(body.encode()).candidates()}
    for each in ticked:
        if each.mark == "x" and each.gist not in again:
            warn(
                f"A ticked observation did not come up again, and was left out: {plain(each.text)}"
            )
    fields = {
        "created": stamp(now),
        "type": "retrospective",
        "date": now.date(),
        "period": period.id,
    }
    if old is None:
        return _document(None, fields, body)
    fields["updated"] = stamp(now)
    try:
        return _document(old, fields, body)
    except BrokenFrontMatter as error:
        warn(f"The front matter of {period.path} was written anew. {error}")
        if created := _CREATED.search(decode(old)):
            fields["created"] = created[1]
        return _document(None, fields, body)


def _with_kept(files: Files, contents: ReportContents, ticked: list[Checkbox]) -> ReportContents:
    """A ticked observation stays if it is the owner's, or had no full chance to come up again."""
    found = contents.observations
    is_incomplete = found.failed or found.left_out or found.absent
    the_report = (contents.period.path,)
    kept = {}
    for candidate in ticked:
        cited = tuple(linked_paths(candidate.sources))
        if is_incomplete or cited in ((), the_report):
            sources = tuple(path for path in cited if _exists(files, path))
            kept[candidate.gist] = Observation(plain(candidate.text), sources or the_report)
    items = kept | {gist(each.text): each for each in found.items}
    # The limit is for the model's proposals, and pushes out no tick.
    ticks = {each.gist for each in ticked}
    listed = [
        each for n, (key, each) in enumerate(items.items()) if n < MAX_CANDIDATES or key in ticks
    ]
    return contents._replace(observations=found._replace(items=listed))


def _exists(files: Files, path: str) -> bool:
    try:
        return files.read(path) is not None
    except (InvalidInput, StorageError):
        return False


def _document(old: bytes | None, fields: dict[str, object], body: str) -> bytes:
    """Of the fields that a note has, only `updated` changes."""
    document = Document(old)
    kept = document.note.fields.keys() - {"updated"}
    document.set(**{name: value for name, value in fields.items() if name not in kept})
    document.body = body
    return document.render()
