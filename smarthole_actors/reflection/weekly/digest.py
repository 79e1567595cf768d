"""The period's weightiest decisions and finished tasks, each in one line."""

import itertools
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain, product
from typing import NamedTuple

from markdown_it import MarkdownIt

from smarthole_actors.reflection.weekly.markup import gist
from smarthole_actors.reflection.weekly.survey import DecisionNote, NoteReader
from smarthole_actors.vault.markdown import plain
from smarthole_actors.vault.notes import Note

_BLOCKS = MarkdownIt().enable("table").disable("inline")

MAX_ENTRIES = 7

_DECISION = (
    r"(?:d[eé]cisi[oó]n(?:s|es|e|i)?|decided|decis(?:ão|ões)|entscheidung(?:en)?|beschluss|besluit"
    r"|beslut(?:ning)?|decyzja|rozhodnutí|päätös|karar|keputusan|quyết định|решени[ея]|рішення"
    r"|απόφαση|القرار|قرار|החלטה|निर्णय|การตัดสินใจ|(?:意思)?[決决][定策](?:事項|事项|内容)?"
    r"|결정(?: ?사항)?)"
)
_NUMBERING = r"[\W\d]*(?:(?:the|our|final|key|what we) +|最終|最终|최종 ?)*"
_NOT_YET = (
    r"criteri|driver|factor|context|background|option|maker|matrix|process|pending|open|needed"
    r"|before|to be|to make|基準|基准|背景"
)
_BARE = re.compile(rf"{_NUMBERING}{_DECISION}(?: outcome| made)?[\W\d]*(?:\(.*\))?$")
_STATED = re.compile(rf"{_NUMBERING}{_DECISION}[ \d]*[:—\u2013] *(?P<first>\S)")
# From the surest to the least sure.
_DECISION_HEADINGS = [
    _BARE,
    _STATED,
    re.compile(rf"(?!.*(?:{_NOT_YET})).*(?<![a-z]){_DECISION}(?![a-z])"),
    re.compile(
        rf"{_NUMBERING}(?:conclusi[oó]n|verdict|resolution|outcome|chosen|fazit|結論|结论|결론)"
    ),
]
_GOAL = re.compile(
    rf"{_NUMBERING}(?:goals?|objectives?|ziel|objectif|objetivo|цель|目[標标的]|ゴール|목표)\W*$"
)
_REJECTED = (
    r"reject|discard|dismiss|declined|ruled out|abandon|supersed|dropped|why not|against|❌"
    r"|not (?:chosen|taken|selected|adopted|picked)|verworfen|abgelehnt|rejet|écart|rechazad"
    r"|descartad|отклон|却下|不採用|見送|否决|기각"
)
_OPTIONS = (
    r"\boption|alternati|considered|candidates|choices|possibilit|\bpros\b|\bcons\b|compar"
    r"|looked at|evaluated|shortlist|trade-?off|opcion|opzion|opç|möglichkeit|вариант|альтернатив"
    r"|選択肢|代替|候補|検討|备选|选项|대안|선택지|후보"
)
_CHOSEN = re.compile(r"chosen|selected|accepted|adopted|winner|picked|✅|採用")
_ABOUT_REJECTED, _ABOUT_OPTIONS = re.compile(_REJECTED), re.compile(_OPTIONS)
_MARKED_REJECTED = re.compile(
    rf"~~.*~~|\W*❌|\W*(?:{_REJECTED})\w*(?: \w+)?\W*:|.*[(—\u2013:-] *(?:{_REJECTED})\w*\W*$"
)
_CHECKBOX = re.compile(r"^\[[ xX]\] +|^\[![\w-]+\][-+]? *")


@dataclass(slots=True)
class Section:
    """`blocks` has a list of lines for each paragraph and list. Code and tables are left out."""

    level: int
    heading: str
    blocks: list[list[str]] = field(default_factory=list)


def _outline(body: str) -> list[Section]:
    """The first section is what stands above all headings, and has level 0."""
    sections = [Section(0, "")]
    item_depth = 0
    block: list[str] = []
    for token, following in itertools.pairwise(_BLOCKS.parse(body)):
        if token.type.startswith("list_item"):
            item_depth += token.nesting
        elif token.type == "heading_open" and token.level == 0:
            sections.append(Section(int(token.tag[1]), plain(following.content)))
        elif token.level == 0 and token.nesting == 1:
            block = []
        # A nested item is a detail of the one above it.
        if token.type == "paragraph_open" and item_depth < 2:
            if not block:
                sections[-1].blocks.append(block)
            block.append(following.content)
    return sections


def _title_of(path: str, note: Note, sections: list[Section]) -> str:
    folder, name = posixpath.split(path)
    file_name = posixpath.basename(folder) if name.startswith("_") else name[: -len(".md")]
    heading = next((section.heading for section in sections if section.level == 1), "")
    return heading or note.text("title") or note.text("name") or file_name


class DigestEntry(NamedTuple):
    day: date
    kind: str
    summary: str
    name: str
    path: str


def digest(notes: NoteReader, decisions: Iterable[DecisionNote]) -> list[DigestEntry]:
    """By score, then by weight, then the newest first. It blocks."""

    def rank(each: DecisionNote) -> tuple[int, int, int, str]:
        return -each.weight * each.mentions, -each.weight, -each.day.toordinal(), each.path

    entries, ranked = [], sorted(decisions, key=rank)
    beyond = [each.path for each in ranked[MAX_ENTRIES:]]
    notes.warn.of_all(f"The digest holds {MAX_ENTRIES} entries, and had no room for", beyond)
    for decision in ranked[:MAX_ENTRIES]:
        if (note := notes.read(decision.path)) is None:
            continue
        sections = _outline(note.body)
        name = _title_of(decision.path, note, sections)
        summary = _goal(name, sections) if decision.kind == "task" else _decision(_chosen(sections))
        entries.append(
            DigestEntry(decision.day, decision.kind, summary or name, name, decision.path)
        )
    return entries


def _decision(sections: list[Section]) -> str:
    titles = [index for index, section in enumerate(sections) if section.level == 1][:1]
    below_title = [index for index in range(1, len(sections)) if index not in titles]
    named = list(_under_headings(sections, below_title, _DECISION_HEADINGS))
    in_title = _under_headings(sections, titles, [_BARE, _STATED])
    words = next(filter(None, chain(named, _labelled(sections), in_title)), "")
    # If the decision's own section has only a table or code, another section would mislead.
    if words or named:
        return words
    first = [index for index in below_title if sections[index].level == 2][:1]
    # A list under a heading that we cannot read may be the options, so an opening line goes first.
    first = [index for index in first if all(len(each) == 1 for each in sections[index].blocks[:1])]
    leads = (_lead(sections, index) for index in [*first, *range(len(sections))])
    return next(filter(None, leads), "")


def _chosen(sections: list[Section]) -> list[Section]:
    """Without the sections and lines on what was only considered, or was turned down."""
    kept: list[Section] = []
    above: list[tuple[int, str]] = []
    for section in sections:
        above = [(level, kind) for level, kind in above if level < section.level]
        kind = _kind_of(section, above[-1][1] if above else "other")
        above.append((section.level, kind))
        if kind == "chosen":
            # It says what was decided, as a heading "Decision: ..." does.
            section = replace(section, heading=f"Decision: {section.heading}")
        if kind not in ("rejected", "options"):
            kept.append(replace(section, blocks=list(_chosen_blocks(section.blocks, kind))))
        elif section.level == 2:
            kept.append(Section(2, ""))  # Or the next would pass for the note's first.
    return kept


def _kind_of(section: Section, parent: str) -> str:
    heading = gist(section.heading[:200])
    if section.level < 2 or parent == "rejected":
        return parent
    if _BARE.match(heading) or _STATED.match(heading):
        return (
            "rejected" if heading.endswith(")") and _ABOUT_REJECTED.search(heading) else "decision"
        )
    if _ABOUT_REJECTED.search(heading):
        return "rejected"
    if _CHOSEN.search(heading):
        return "chosen" if parent == "options" else "decision"
    is_one_option = parent == "decision" and not re.search(
        "considered|options|alternatives", heading
    )
    return "options" if _ABOUT_OPTIONS.search(heading) and not is_one_option else parent


def _chosen_blocks(blocks: list[list[str]], kind: str) -> Iterable[list[str]]:
    after_label = False
    for block in blocks:
        label, colon, rest = gist(block[0][:200].replace("*", "")).partition(":")
        is_label = (
            bool(colon)
            and len(block) == 1
            and not (_CHOSEN.search(label) and not _ABOUT_REJECTED.search(label))
            and re.match(rf"\W*(?:\w+ ){{0,2}}(?:{_REJECTED}|{_OPTIONS})\w*(?: \w+)?\W*$", label)
            and (kind != "decision" or not re.match(r"\W*option \w+$", label))
        )
        if not is_label and not after_label:
            has_tick = any(line.lower().startswith("[x]") for line in block)
            lines = [line for line in block if not (has_tick and line.startswith("[ ]"))]
            if lines := [line for line in lines if not _MARKED_REJECTED.match(gist(line[:200]))]:
                yield lines
        after_label = bool(is_label) and not rest.strip()


def _under_headings(
    sections: list[Section], indexes: list[int], patterns: list[re.Pattern[str]]
) -> Iterable[str]:
    for pattern, index in product(patterns, indexes):
        heading = sections[index].heading
        if pattern.match(gist(heading[:200])):
            yield _joined([heading if pattern is _STATED else "", _lead(sections, index)])


def _labelled(sections: list[Section]) -> Iterable[str]:
    """Paragraphs from a line such as `**Decision:** Buy` on. `Decided: 2026-01-13` is none."""
    for paragraph in (each for section in sections for block in section.blocks for each in block):
        lines = paragraph[:2_000].split("\n")
        for number, line in enumerate(lines):
            found = _STATED.match(gist(line[:200].replace("*", "")))
            if found and not found["first"].isdigit():
                yield _words("\n".join(lines[number:]))


def _goal(name: str, sections: list[Section]) -> str:
    for section in sections:
        if section.level > 1 and section.blocks and _GOAL.match(gist(section.heading[:200])):
            first_line = section.blocks[0][0].partition("\n")[0]
            return f"{name} — {_words(first_line)}"
    return name


def _lead(sections: list[Section], index: int) -> str:
    """A section's first paragraph or list; that of its first subsection if it has none."""
    section = sections[index]
    if not section.blocks:
        has_subsection = index + 1 < len(sections) and sections[index + 1].level > section.level > 1
        if not has_subsection:
            return ""
        return _joined([sections[index + 1].heading, _lead(sections, index + 1)])
    first, *rest = (_joined(map(_words, block[:20])) for block in section.blocks[:2])
    return " ".join([first, *rest]) if first.endswith((":", "\uff1a")) or not first else first


def _words(markdown: str) -> str:
    return plain(_CHECKBOX.sub("", markdown[:2_000]))


def _joined(parts: Iterable[str]) -> str:
    line = ""
    for part in filter(None, parts):
        line += part if not line else f" {part}" if line[-1] in ".!?:;。" else f"; {part}"
    return line
