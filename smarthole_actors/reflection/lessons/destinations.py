"""The three places that a lesson can go to. A comment marks each thing that we wrote there."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, TypeAlias

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.lessons.lesson import Lesson
from smarthole_actors.reflection.proposals import Proposal, Proposals
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import OWN_FOLDER, Files
from smarthole_actors.vault.markdown import clipped, inline
from smarthole_actors.vault.notes import (
    Document,
    edit_lines,
    edit_note,
    lines_of,
    read_note,
    text_of,
)

Destination: TypeAlias = Literal["reference", "rule", "skill"]

DRAFTS = f"{OWN_FOLDER}/proposals"
RULES_BUDGET = 20_000

_BULLET = re.compile(r"\s*(?:[-*+]|\d+\.)\s+(.*)")
_MARKED = re.compile(r"(.*)<!--\s*lesson:\s*([a-z0-9-]+)\s*-->(.*)")
_HEADING = "## Lessons"
_LONGEST_BULLET = 4_000


class LessonDraft(Proposal):
    """A rule or a skill that waits for approval. Its id is its lesson's slug."""

    destination: Destination
    conversation: str = ""
    flagged: bool = False
    supersedes: str | None = None
    why: str = ""


def drafts_in(files: Files) -> Proposals[LessonDraft]:
    return Proposals(files, DRAFTS, LessonDraft)


class Destinations:
    def __init__(self, files: Files, settings: Settings) -> None:
        self._files = files
        self._skills = settings.lesson_skills_folder
        self.reference = settings.lesson_reference_file
        self.rules = settings.lesson_rules_file

    def path(self, destination: Destination, slug: str) -> str:
        if destination == "skill":
            return f"{self._skills}/{slug}/SKILL.md"
        return self.rules if destination == "rule" else self.reference

    def is_approved(self, lesson: Lesson) -> bool:
        """Promotion to the reference needs no approval."""
        return lesson.status == "PROMOTED" and lesson.promoted_to != self.reference

    def bullets(self, path: str) -> dict[str, str]:
        """The text of each lesson in a file, by slug."""
        lines = lines_of(self._files.read(path))
        return {slug: text for slug, text, _ in _bullets(lines) if slug}

    def documented(self) -> Iterator[tuple[str, str]]:
        """What others wrote in these places, each with its path."""
        folder = posixpath.dirname(self.reference)
        beside = [f"{folder}/{name}" for name in self._files.names(folder)] if folder else []
        for path in {
            self.rules,
            self.reference,
            *(each for each in beside if each.endswith(".md")),
        }:
            with suppress(StorageError):
                bullets = _bullets(lines_of(self._files.read(path)))
                yield from ((path, text) for slug, text, _ in bullets if not slug)
        for name in self._files.names(self._skills):
            with suppress(StorageError, InvalidInput):
                path = self.path("skill", name)
                if content := self._files.read(path):
                    yield path, read_note(content).text("description")

    def set_bullet(self, path: str, slug: str, text: str) -> None:
        bullet = f"- {inline(text, _LONGEST_BULLET)} <!-- lesson: {slug} -->"

        def edit(lines: list[str]) -> list[str]:
            marked = {each: span for each, _, span in _bullets(lines) if each}
            if slug in marked:
                lines[marked[slug]] = [bullet]
            elif marked:
                lines.insert(max(span.stop for span in marked.values()), bullet)
            else:
                written = [line.strip() for line in lines if line.strip()]
                gap = [""] if lines and lines[-1].strip() else []
                lines += [*gap, *([] if written[-1:] == [_HEADING] else [_HEADING, ""]), bullet]
            return lines

        edit_lines(self._files, path, edit)

    def remove_bullet(self, path: str, slug: str) -> None:
        def edit(lines: list[str]) -> list[str]:
            for each, _, span in reversed(list(_bullets(lines))):
                if each == slug:
                    del lines[span]
            return lines

        edit_lines(self._files, path, edit)

    def write_skill(self, draft: LessonDraft) -> None:
        path, marker = self.path("skill", draft.id), f"<!-- lesson: {draft.id} -->"
        if self._files.read(path) and not self.has_skill(draft.id):
            raise InvalidInput(f"{path} exists already. Move it, or reject the lesson.")

        def skill(document: Document) -> None:
            document.set(name=draft.id, description=clipped(draft.text.partition("\n\n")[0], 300))
            document.body = f"\n# {draft.id}\n\n{draft.text}\n\n{marker}\n"

        edit_note(self._files, path, skill)
        evaluation = [
            *("# Evaluation", "", "## Without this skill", "", inline(draft.why), ""),
            *("## With it", "", inline(draft.text.partition("\n\n")[0])),
        ]
        beside = f"{posixpath.dirname(path)}/reference/evaluation.md"
        edit_lines(self._files, beside, lambda lines: lines or evaluation)

    def retire(self, slug: str, reason: str, *, but: str = "") -> None:
        """Bullets are removed. A skill may have grown since, so it is only marked."""
        for path in (self.reference, self.rules):
            if path != but:
                self.remove_bullet(path, slug)
        path, notice = self.path("skill", slug), "\n> Retired: "

        def mark(document: Document) -> None:
            document.body = f"{notice}{reason}\n{document.body}"

        if path != but and self.has_skill(slug) and notice not in text_of(self._files.read(path)):
            edit_note(self._files, path, mark)

    def has_skill(self, slug: str) -> bool:
        """Whether one that we wrote is there, retired or not."""
        return f"<!-- lesson: {slug} -->" in text_of(self._files.read(self.path("skill", slug)))


def promoted_rules(files: Files, settings: Settings) -> str | None:
    """The approved rules as they now stand in the file, for a prompt."""
    lines, room = [], RULES_BUDGET
    for rule in Destinations(files, settings).bullets(settings.lesson_rules_file).values():
        if len(rule) < room:
            lines.append(f"- {clipped(rule, _LONGEST_BULLET)}")
            room -= len(rule)
    return "\n".join(["Standing rules from the operator:", *lines]) if lines else None


def _bullets(lines: list[str]) -> Iterator[tuple[str, str, slice]]:
    """Each bullet's slug if it has one, its text, and its lines, which may have been wrapped."""
    for start, line in enumerate(lines):
        if bullet := _BULLET.fullmatch(line):
            text, end = bullet[1], start + 1
            while end < len(lines) and _continues(lines[end]):
                text, end = f"{text} {lines[end].strip()}", end + 1
            marked = _MARKED.fullmatch(text)
            slug, text = (marked[2], marked[1] + marked[3]) if marked else ("", text)
            yield slug, " ".join(text.split()), slice(start, end)


def _continues(line: str) -> bool:
    return line[:1].isspace() and bool(line.strip()) and not _BULLET.fullmatch(line)
