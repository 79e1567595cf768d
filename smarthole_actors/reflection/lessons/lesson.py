"""A lesson's file. It is read in both of Groundwork's dialects, and only ever added to."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.matching import slug, tokens
from smarthole_actors.vault.files import OWN_FOLDER, Files
from smarthole_actors.vault.markdown import QUOTE_LIMIT, inline
from smarthole_actors.vault.notes import Document, Note, Shelf, read_shelf, stem_of

LESSONS_FOLDER = ".groundwork/learnings"
# Where an entry waits for approval if it may hold what a user asked to have remembered.
HELD_FOLDER = f"{OWN_FOLDER}/lessons"
PROMOTION_AT = 2

PROCEDURE = "Distilled procedure"
WHY = "Why the naive path fails"
INVALIDATED_BY = "Conditions that would invalidate this"
LOG = "Recurrence log"

_HEADING = re.compile(r" {0,3}##\s+(.*)")
_DASH = r"\s(?:[\u2013\u2014]|--?)\s"
_LOG_LINE = re.compile(
    rf"[-*+]\s.+?{_DASH}\s*(?:session\s+)?(?P<id>\S+)(?:\s*{_DASH}\s*(?P<note>.*))?", re.IGNORECASE
)
_OUR_NOTE = re.compile(r'([\w+]+): "(.*)"')


class Occurrence(NamedTuple):
    """A line of the log. The origin is empty in those that other programs wrote.

    It ends in `+tool` if the quote is someone else's, but the lesson repeats a tool's words.
    """

    conversation_id: str
    origin: str
    quote: str

    @classmethod
    def of(cls, line: str) -> Self | None:
        found = _LOG_LINE.fullmatch(line.strip())
        if found is None:
            return None
        ours = _OUR_NOTE.fullmatch(found["note"] or "")
        return cls(unquote(found["id"]), *(ours.groups() if ours else ("", found["note"] or "")))

    @property
    def rests_on_a_tool(self) -> bool:
        return "tool" in self.origin

    def line(self, day: date | str) -> str:
        session = quote(self.conversation_id, ":@/", errors="replace")
        return f'- {day} — session {session} — {self.origin}: "{inline(self.quote, QUOTE_LIMIT)}"'


@dataclass(frozen=True)
class Lesson:
    path: str
    slug: str
    kind: str
    status: str
    first_learned: str
    recurrence: int
    promoted_to: str
    rejected: bool
    superseded_by: str
    procedure: str
    why: str
    invalidated_by: str
    log: tuple[Occurrence, ...]

    @property
    def wording(self) -> str:
        return f"{self.procedure}\n{self.why}\n{self.invalidated_by}"

    @property
    def rests_on_a_tool(self) -> bool:
        """The first occurrence gave it its wording."""
        return bool(self.log) and self.log[0].rests_on_a_tool

    @property
    def is_held(self) -> bool:
        return self.path.startswith(f"{HELD_FOLDER}/")

    def counts(self, conversation_id: str) -> bool:
        return any(each.conversation_id == conversation_id for each in self.log)


def lesson_path(name: str, *, held: bool = False) -> str:
    return f"{HELD_FOLDER if held else LESSONS_FOLDER}/{name}.md"


def read_lessons(files: Files) -> Shelf[Lesson]:
    held, shared = (read_shelf(files, each, parse_lesson) for each in (HELD_FOLDER, LESSONS_FOLDER))
    return Shelf(held.items + shared.items, held.damaged | shared.damaged)


def parse_lesson(path: str, note: Note) -> Lesson:
    status = note.text("status").upper()
    if status not in ("LEARNING", "PROMOTED"):
        raise InvalidInput("Its front matter needs a status of LEARNING or PROMOTED.")
    count = re.fullmatch(r"(\d{1,9})(\.0*)?", note.text("recurrence"))
    lines = note.body.split("\n")

    def section(heading: str) -> str:
        return "\n".join(lines[_span(lines, heading)]).strip()

    return Lesson(
        path,
        slug(stem_of(path), 250),
        note.text("kind").lower(),
        status,
        note.text("first_learned"),
        max(1, int(count[1])) if count else 1,
        note.text("promoted_to"),
        note.text("rejected").lower() not in ("", "false", "no"),
        note.text("superseded_by"),
        section(PROCEDURE),
        section(WHY),
        section(INVALIDATED_BY),
        tuple(filter(None, map(Occurrence.of, lines[_span(lines, LOG)]))),
    )


def add_to_section(document: Document, heading: str, text: str) -> None:
    """Behind what the section holds. A missing section is added, in front of the log."""
    lines = document.body.rstrip("\n").split("\n")
    span = _span(lines, heading)
    if not span.start:
        at = log.start - 1 if (log := _span(lines, LOG)).start else len(lines)
        gap = [""] if at and lines[at - 1].strip() else []
        lines[at:at] = [*gap, f"## {heading}", "", text, *([""] if log.start else [])]
    elif filled := [at for at in range(span.start, span.stop) if lines[at].strip()]:
        lines.insert(filled[-1] + 1, text)
    else:
        lines[span] = ["", text, *([""] if span.stop < len(lines) else [])]
    document.body = "\n".join(lines) + "\n"


def remove_from_log(document: Document, conversation_ids: Collection[str]) -> None:
    lines = document.body.split("\n")
    span = _span(lines, LOG)
    lines[span] = [
        line
        for line in lines[span]
        if not ((seen := Occurrence.of(line)) and seen.conversation_id in conversation_ids)
    ]
    document.body = "\n".join(lines)


def mark_as_from_a_tool(document: Document, occurrence: Occurrence) -> None:
    label = f' {occurrence.origin}: "'
    document.body = "\n".join(
        line.replace(label, f' {occurrence.origin}+tool: "', 1)
        if Occurrence.of(line) == occurrence
        else line
        for line in document.body.split("\n")
    )


def _span(lines: list[str], heading: str) -> slice:
    """The lines under a heading. It starts at 0 if there is no such heading."""
    start, in_code = 0, False
    for at, line in enumerate(lines):
        in_code ^= re.fullmatch(r"\s*(```+[^`]*|~~~.*)", line) is not None
        if found := None if in_code else _HEADING.fullmatch(line):
            if start:
                return slice(start, at)
            start = at + 1 if tokens(found[1]) == tokens(heading) else 0
    return slice(start, len(lines) if start else 0)
