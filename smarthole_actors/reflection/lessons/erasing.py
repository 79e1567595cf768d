"""Takes a forgotten user's conversations out of the lessons."""

from collections.abc import Collection

from smarthole_actors.errors import StorageError
from smarthole_actors.reflection.evidence import shares_a_phrase
from smarthole_actors.reflection.lessons import entry
from smarthole_actors.reflection.lessons.destinations import Destinations, drafts_in
from smarthole_actors.reflection.lessons.entry import Lesson
from smarthole_actors.reflection.notes import edit_note, text_of
from smarthole_actors.reflection.steps import Erasure
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.front_matter import Document


def erase_lessons(
    files: Files, settings: Settings, conversation_ids: Collection[str], erasure: Erasure
) -> None:
    drafts = drafts_in(files)
    lessons, drafted = entry.read_lessons(files), drafts.read()
    for draft in drafted.items:
        if draft.conversation in conversation_ids:
            drafts.drop(draft.id)
            erasure.quotes += 1
    for lesson in lessons.items:
        if any(each.conversation_id in conversation_ids for each in lesson.log):
            _erase(files, Destinations(files, settings), lesson, conversation_ids, erasure)
    for path in lessons.damaged | drafted.damaged:
        if _may_name(files, path, conversation_ids):
            erasure.problems.append(f"Quotes in {path}, which is damaged.")


def _erase(
    files: Files, places: Destinations, lesson: Lesson, ids: Collection[str], erasure: Erasure
) -> None:
    theirs = [each for each in lesson.log if each.conversation_id in ids]
    others = [each for each in lesson.log if each.conversation_id not in ids]
    erasure.quotes += len(theirs)
    is_quoted_by_them, is_quoted_by_others = (
        any("user" in each.origin and shares_a_phrase(each.quote, lesson.wording) for each in seen)
        for seen in (theirs, others)
    )
    stands_without_them = len(theirs) < max(lesson.recurrence, len(lesson.log))
    if places.has_skill(lesson.slug) and not places.is_approved(lesson):
        erasure.kept.append(f"The retired skill {places.path('skill', lesson.slug)}.")
    if places.is_approved(lesson):
        erasure.kept.append(f"The wording of {lesson.slug}, approved for {lesson.promoted_to}.")
    elif not stands_without_them or (is_quoted_by_them and not is_quoted_by_others):
        _remove(files, places, lesson)
        return
    elif lesson.log[0] in theirs:
        erasure.kept.append(f"The wording of {lesson.slug}, which other conversations bear out.")

    def strike(document: Document) -> None:
        entry.strike_from_log(document, ids)
        if lesson.rests_on_a_tool and others and not others[0].rests_on_a_tool:
            entry.mark_as_a_tools(document, others[0])
        document.set(recurrence=max(1, lesson.recurrence - len(theirs)))

    edit_note(files, lesson.path, strike)


def _remove(files: Files, places: Destinations, lesson: Lesson) -> None:
    """Its name may be their words too. The entry goes last, so that a second try finds it."""
    drafts = drafts_in(files)
    for draft in drafts.read().items:
        if draft.supersedes == lesson.slug:
            drafts.amend(draft.id, supersedes=None)
    for old in entry.read_lessons(files).items:
        if old.superseded_by == lesson.slug:
            if not old.rejected:
                places.set_bullet(places.reference, old.slug, old.procedure)
            edit_note(files, old.path, lambda document: document.set(superseded_by=None))
    places.remove_bullet(places.reference, lesson.slug)
    drafts.drop(lesson.slug)
    files.delete(lesson.path)


def _may_name(files: Files, path: str, conversation_ids: Collection[str]) -> bool:
    try:
        text = text_of(files.read(path))
    except StorageError:
        return True
    return any(each in text for each in conversation_ids)
