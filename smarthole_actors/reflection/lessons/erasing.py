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
    wording = f"{lesson.procedure} {lesson.why} {lesson.invalidated_by}"
    is_quoted_by_them, is_quoted_by_others = (
        any("user" in each.origin and shares_a_phrase(each.quote, wording) for each in sightings)
        for sightings in (theirs, others)
    )
    is_approved = lesson.status == "PROMOTED" and lesson.promoted_to != places.reference
    stands_without_them = len(theirs) < max(lesson.recurrence, len(lesson.log))
    if is_approved:
        erasure.kept.append(f"The wording of {lesson.slug}, approved for {lesson.promoted_to}.")
    elif not stands_without_them or (is_quoted_by_them and not is_quoted_by_others):
        places.remove_bullet(places.reference, lesson.slug)
        drafts_in(files).drop(lesson.slug)
        files.delete(lesson.path)
        return
    elif lesson.log[0] in theirs:
        erasure.kept.append(f"The wording of {lesson.slug}, which other conversations bear out.")

    def strike(document: Document) -> None:
        entry.strike_from_log(document, ids)
        document.set(recurrence=max(1, lesson.recurrence - len(theirs)))

    edit_note(files, lesson.path, strike)


def _may_name(files: Files, path: str, conversation_ids: Collection[str]) -> bool:
    try:
        text = text_of(files.read(path))
    except StorageError:
        return True
    return any(each in text for each in conversation_ids)
