"""The report's text. Other tools parse its headings, lines and placeholders."""

import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from smarthole_actors.reflection.weekly import markup
from smarthole_actors.reflection.weekly.clustering import Theme
from smarthole_actors.reflection.weekly.digest import DigestEntry
from smarthole_actors.reflection.weekly.observations import Observation
from smarthole_actors.reflection.weekly.panel import Findings
from smarthole_actors.reflection.weekly.period import Period
from smarthole_actors.reflection.weekly.report import (
    CONTRADICTIONS,
    DIGEST,
    OBSERVATIONS,
    STALE,
    THEMES,
)
from smarthole_actors.reflection.weekly.results import Contradiction
from smarthole_actors.reflection.weekly.stale import Stale
from smarthole_actors.text import counted

MAX_THEMES = MAX_CONTRADICTIONS = 5

NO_DATA = "(no data this period)"
NO_JOURNAL = "(no journal data this period)"
NEEDS_MODEL = "(needs a model — the offline model cannot write this section)"

_NO_CONTRADICTIONS = "(no contradictions this period)"
_TABLE_HEAD = "| WS | Last updated | Days stale | Suggestion |\n|---|---|---|---|"


class Contents(NamedTuple):
    period: Period
    themes: Findings[Theme]
    stale: Sequence[Stale]
    digest: Sequence[DigestEntry]
    observations: Findings[Observation]


def render(contents: Contents, marks: dict[str, str]) -> str:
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


def _caveats(findings: Findings[Any], unit: str) -> list[str]:
    left_out = counted(findings.left_out, unit)
    return [
        f"(partial — {findings.failed} agents failed)" if findings.failed else "",
        f"(partial — {left_out} beyond the token budget)" if findings.left_out else "",
    ]


def _themes(findings: Findings[Theme]) -> list[str]:
    blocks = []
    for theme in findings.items[:MAX_THEMES]:
        lines = [
            f"- {markup.link(each.workspace.name, each.workspace.path)}: "
            + markup.text(each.summary or each.conclusion)
            for each in theme.stances
        ]
        heading = f"### Theme: {markup.title(theme.name)}"
        blocks += [heading, markup.paragraph(theme.summary), "\n".join(["Multi-WS:", *lines])]
    empty = findings.absent or "(no cross-WS themes detected this period)"
    return [*_caveats(findings, "workspace"), *(blocks or [empty])]


def _contradictions(findings: Findings[Theme]) -> list[str]:
    found = [theme.contradiction for theme in findings.items if theme.contradiction]
    blocks = [_contradiction(n, each) for n, each in enumerate(found[:MAX_CONTRADICTIONS], 1)]
    empty = NEEDS_MODEL if findings.absent == NEEDS_MODEL else _NO_CONTRADICTIONS
    return [*_caveats(findings, "workspace"), *(blocks or [empty])]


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


def _table(stale: Sequence[Stale]) -> str:
    rows = [
        f"| {markup.link(workspace.name, workspace.path)} | {updated} | {days}d | {suggestion} |"
        for workspace, updated, days, suggestion in stale
    ]
    return "\n".join([_TABLE_HEAD, *rows]) if rows else ""


def _decision(entry: DigestEntry) -> str:
    source = markup.link(entry.name, entry.path)
    return f"- {entry.day}: [{entry.kind}] {markup.text(entry.summary)} (source {source})"


def _observations(
    findings: Findings[Observation], period: Period, marks: dict[str, str]
) -> list[str]:
    lines = []
    for text, sources in findings.items:
        links = "; ".join(markup.link(posixpath.basename(path)[:-3], path) for path in sources)
        whole = markup.text(text, len(text))  # The owner's own wording may be of any length.
        mark = marks.get(markup.gist(markup.plain(whole)), " ")
        lines.append(f"- [{mark}] {whole} (sources: {links})")
    advice = (
        f"Candidates below — mark `[x]` to approve, then run `smarthole-actors {period.kind} "
        f"--finalize {period.id}`. Unmarked items are dropped at finalize."
    )
    blocks = [advice, "\n".join(lines)] if lines else []
    return [*_caveats(findings, "note"), findings.absent, *blocks]
