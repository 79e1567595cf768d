"""The operator's verdicts. Run them on `Staged` files to see their diff first."""

import difflib
from dataclasses import dataclass
from datetime import UTC, date, datetime

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.lessons.destinations import (
    Destination,
    Destinations,
    LessonDraft,
    drafts_in,
)
from smarthole_actors.reflection.lessons.lesson import (
    LOG,
    PROCEDURE,
    Lesson,
    add_to_section,
    lesson_path,
    read_lessons,
)
from smarthole_actors.reflection.lessons.recording import is_due, summary_line, supersede
from smarthole_actors.reflection.matching import digest, slug, subject
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.markdown import inline
from smarthole_actors.vault.notes import Document, edit_note, stem_of


@dataclass(frozen=True)
class LessonSummary:
    """Where a lesson is, or is drafted to go."""

    lesson: Lesson
    state: str
    destination: str
    draft: LessonDraft | None


def list_lessons(files: Files, settings: Settings) -> tuple[list[LessonSummary], list[str]]:
    """Every lesson, the most frequent first, and a warning for each damaged file."""
    lessons, drafts = read_lessons(files), drafts_in(files).read()
    places = Destinations(files, settings)
    drafted, in_reference = (
        {each.id: each for each in drafts.items},
        places.bullets(places.reference),
    )

    def summarize(lesson: Lesson) -> LessonSummary:
        draft, destination = drafted.get(lesson.slug), lesson.promoted_to
        if draft is not None:
            state = "pending advisor" if is_due(lesson.recurrence, draft) else "proposed"
            destination = places.path(draft.destination, lesson.slug)
        elif lesson.status == "PROMOTED":
            state = "promoted"
        elif lesson.slug in in_reference:
            state, destination = "auto-applied", places.reference
        elif lesson.rejected or lesson.superseded_by:
            state = "rejected" if lesson.rejected else "superseded"
        else:
            state = "learning"
        return LessonSummary(lesson, state, destination, draft)

    ordered = sorted(lessons.items, key=lambda lesson: (-lesson.recurrence, lesson.slug))
    return list(map(summarize, ordered)), lessons.warnings() + drafts.warnings()


def find(files: Files, name: str) -> Lesson:
    shelf, wanted = read_lessons(files), slug(name.removesuffix(".md"), 250)
    lessons = {lesson.slug: lesson for lesson in shelf.items}
    if wanted in lessons:
        return lessons[wanted]
    for path, warning in zip(shelf.damaged, shelf.warnings(), strict=True):
        if slug(stem_of(path), 250) == wanted:
            raise InvalidInput(warning)
    alike = difflib.get_close_matches(wanted, lessons, n=1)
    advice = f"Did you mean {alike[0]}?" if alike else "'smarthole-actors lessons list' lists them."
    raise InvalidInput(f"There is no lesson {name}. {advice}")


def approve(
    files: Files,
    settings: Settings,
    name: str,
    to: Destination | None = None,
    now: datetime | None = None,
    text: str | None = None,
) -> str:
    """Write the lesson to its destination, retire what that replaces, and mark it PROMOTED."""
    lesson, places, drafts = find(files, name), Destinations(files, settings), drafts_in(files)
    draft = _to_apply(lesson, drafts.get(lesson.slug), to, text)
    if lesson.is_held:
        lesson = _published(files, lesson, draft.text.partition("\n\n## ")[0])
        draft = draft.model_copy(update={"id": lesson.slug, "why": lesson.why})
    path = places.path(draft.destination, lesson.slug)
    if draft.destination == "skill":
        places.write_skill(draft)
    else:
        places.set_bullet(path, lesson.slug, draft.text.partition("\n\n## ")[0])
    places.retire(lesson.slug, f"moved to {path}.", but=path)
    for old in read_lessons(files).items:
        if old.slug == draft.supersedes != lesson.slug:
            supersede(files, places, old, lesson.slug)
    fields: dict[str, object] = {"status": "PROMOTED", "promoted_to": path}
    # `findings` compares the conversations before this moment with those after it.
    fields["promoted_at"] = (now or datetime.now(UTC)).isoformat()
    fields |= {each: None for each in ("rejected", "superseded_by") if getattr(lesson, each)}
    edit_note(files, lesson.path, lambda document: document.set(**fields))
    drafts.drop(lesson.slug)
    return summary_line(lesson.slug, path, "advisor APPROVED")


def reject(files: Files, settings: Settings, name: str, today: date) -> str:
    """Drop the lesson's draft, or else withdraw the lesson. It is counted but not raised again."""
    lesson, drafts = find(files, name), drafts_in(files)
    fields: dict[str, object] = {"rejected": today}
    if files.read(drafts.path(lesson.slug)) is None:
        Destinations(files, settings).retire(lesson.slug, "withdrawn by the operator.")
        fields |= {"status": "LEARNING", "promoted_to": None}
    edit_note(files, lesson.path, lambda document: document.set(**fields))
    drafts.drop(lesson.slug)
    return summary_line(lesson.slug, lesson.path, "rejected")


def _published(files: Files, held: Lesson, procedure: str) -> Lesson:
    """Move it among the shared entries. If it was reworded, none of the old words go along."""
    name, content = held.slug, files.read(held.path)
    if procedure != held.procedure:
        name, document = slug(" ".join(subject(procedure)[:6]) or procedure), Document()
        if files.read(lesson_path(name)) is not None:
            name += f"-{digest(procedure, 6)}"
        document.set(concept=name, kind=held.kind, status="LEARNING")
        document.set(first_learned=held.first_learned, recurrence=held.recurrence, promoted_to=None)
        add_to_section(document, PROCEDURE, procedure)
        for each in held.log:
            add_to_section(document, LOG, each._replace(quote="").line(held.first_learned))
        content = document.render()
    rewrite(files, lesson_path(name), lambda there: there or content)
    files.delete(held.path)
    drafts_in(files).drop(held.slug)
    return find(files, name)


def _to_apply(
    lesson: Lesson, draft: LessonDraft | None, to: Destination | None, text: str | None
) -> LessonDraft:
    if draft is None:
        if to is None:
            where = f" It is in {lesson.promoted_to} already." if lesson.promoted_to else ""
            raise InvalidInput(
                f"The lesson {lesson.slug} has no draft.{where} To promote it as it is worded, "
                "name its destination with --to."
            )
        draft = LessonDraft(
            id=lesson.slug, text=lesson.procedure, destination="reference", why=lesson.why
        )
    if text is not None and text.strip() != draft.text:
        paragraphs = (inline(each, len(text)) for each in text.split("\n\n"))
        worded = (
            "\n\n".join(paragraphs)
            if (to or draft.destination) == "skill"
            else inline(text, len(text))
        )
        draft = draft.model_copy(update={"text": worded})
    if not draft.text.strip():
        raise InvalidInput(f"The lesson {lesson.slug} has no text to promote. Write it first.")
    return draft.model_copy(update={"destination": to or draft.destination})
