"""Adds a conversation's lessons to the vault, and takes them out when its user is forgotten.

Each lesson is counted. A low-risk one goes to the reference file, and the rest become drafts.
"""

import functools
from collections.abc import Collection
from contextlib import suppress

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.jobs.forget import Erasure
from smarthole_actors.reflection.evidence import shares_a_phrase
from smarthole_actors.reflection.learner import Report
from smarthole_actors.reflection.lessons.destinations import Destinations, LessonDraft, drafts_in
from smarthole_actors.reflection.lessons.extraction import LessonFinding, LessonPlan
from smarthole_actors.reflection.lessons.lesson import (
    HELD_FOLDER,
    INVALIDATED_BY,
    LESSONS_FOLDER,
    LOG,
    PROCEDURE,
    PROMOTION_AT,
    WHY,
    Lesson,
    Occurrence,
    add_to_section,
    lesson_path,
    mark_as_from_a_tool,
    parse_lesson,
    read_lessons,
    remove_from_log,
)
from smarthole_actors.reflection.lessons.overflow import (
    LINES_IN_AN_ENTRY,
    add_to_overflow,
    erase_overflow,
    has_overflowed,
)
from smarthole_actors.reflection.matching import Statement, contradict, digest, say_the_same, slug
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.markdown import inline
from smarthole_actors.vault.notes import Document, Shelf, edit_note, read_note, stem_of, text_of
from smarthole_actors.vault.staging import all_or_nothing

NOTHING = "RETROSPECTIVE: no qualifying lessons this session — skipped"


class _Documented(Exception):
    pass


def record_lessons(files: Files, settings: Settings, plan: LessonPlan) -> Report:
    def record_all(staged: Files) -> Report:
        report, skipped = Report(warnings=list(plan.warnings)), list(plan.skipped)
        for finding in plan.findings:
            try:
                shelf = _related(staged, finding)
                report.warnings += [w for w in shelf.warnings() if w not in report.warnings]
                record = functools.partial(_record, settings, plan, finding, shelf)
                line = all_or_nothing(staged, record)
                report.lines += [] if line in report.lines else [line]
            except _Documented as where:
                skipped.append((finding.slug, f"{where} says it already"))
            except InvalidInput as damage:
                report.blocked.append(str(damage))
        if not report.lines and not report.blocked:
            report.lines.append(NOTHING)
        report.lines += [f"Skipped {name}: {reason}." for name, reason in skipped]
        return report

    return all_or_nothing(files, record_all)


def summary_line(name: str, destination: str, tag: str) -> str:
    return f"RETROSPECTIVE: {name} → {destination} [{tag}]"


def is_due(recurrence: int, draft: LessonDraft) -> bool:
    return draft.flagged or recurrence >= PROMOTION_AT


def supersede(files: Files, places: Destinations, old: Lesson, new_slug: str) -> None:
    places.retire(old.slug, f"superseded by the lesson {new_slug}.")
    drafts_in(files).drop(old.slug)
    fields = {"status": "LEARNING", "promoted_to": None, "superseded_by": new_slug}
    edit_note(files, old.path, lambda document: document.set(**fields))


def _record(
    settings: Settings, plan: LessonPlan, finding: LessonFinding, shelf: Shelf[Lesson], files: Files
) -> str:
    places = Destinations(files, settings)
    lessons = {each.slug: each for each in shelf.items}
    finding = _told_apart(finding, lessons)
    known = _matching(finding, lessons)
    if known is None:
        _check_is_new(finding, shelf, places)
    is_private = finding.private or finding.flagged
    path = known.path if known else lesson_path(finding.slug, held=is_private)
    document = Document(files.read(path))
    is_new_occurrence = known is None or not (
        known.counts(plan.conversation_id)
        or has_overflowed(files, known.slug, plan.conversation_id)
    )
    if is_new_occurrence:
        _count(files, document, known, plan, finding)
    lesson = parse_lesson(path, Document(document.render()).note)
    old = lessons.get(finding.supersedes or "") if finding.supersedes != lesson.slug else None
    if lesson.superseded_by and old and is_new_occurrence:
        document.set(superseded_by=None)
    elif lesson.rejected or lesson.superseded_by:
        rewrite(files, path, lambda _: document.render())
        return summary_line(lesson.slug, path, "rejected" if lesson.rejected else "superseded")
    if places.is_approved(lesson):
        line = summary_line(lesson.slug, lesson.promoted_to, "advisor APPROVED")
    elif draft := _drafted(files, places, plan, finding, lesson, old):
        tag = "pending advisor" if is_due(lesson.recurrence, draft) else "proposed"
        line = summary_line(lesson.slug, places.path(draft.destination, lesson.slug), tag)
    else:
        if is_new_occurrence and lesson.status != "PROMOTED":
            _add_to_reference(files, places, lesson, old)
            if finding.flagged or lesson.recurrence >= PROMOTION_AT:
                document.set(status="PROMOTED", promoted_to=places.reference)
        line = _reference_line(places, lesson)
    # Last, since its log line is what tells a second try that the rest is done.
    rewrite(files, path, lambda _: document.render())
    return line


def _related(files: Files, finding: LessonFinding) -> Shelf[Lesson]:
    """A template's lesson is found by its file's name, so the other entries need not be read."""
    if finding.author != "template":
        return read_lessons(files)
    path = lesson_path(finding.slug)
    with suppress(InvalidInput, StorageError):  # The whole shelf says what is wrong.
        if content := files.read(path):
            return Shelf([parse_lesson(path, read_note(content))], {})
    names = [*files.names(HELD_FOLDER), *files.names(LESSONS_FOLDER)]
    is_new = all(slug(stem_of(name), 250) != finding.slug for name in names)
    return Shelf([], {}) if is_new else read_lessons(files)


def _check_is_new(finding: LessonFinding, shelf: Shelf[Lesson], places: Destinations) -> None:
    for path, warning in zip(shelf.damaged, shelf.warnings(), strict=True):
        if slug(stem_of(path), 250) == finding.slug:
            raise InvalidInput(warning)
    for path, text in places.documented():
        if say_the_same(finding.procedure, text):
            raise _Documented(path)


def _told_apart(finding: LessonFinding, lessons: dict[str, Lesson]) -> LessonFinding:
    """The opposite of a lesson is no recurrence of it, even under the same name."""
    same_name = lessons.get(finding.slug)
    if same_name is None or finding.author == "template":
        return finding
    said, known = Statement.of(finding.procedure), Statement.of(same_name.procedure)
    if finding.author == "user" and not said.is_same_but_for_stance(known):
        return finding.model_copy(update={"slug": f"{finding.slug}-{digest(str(said.words), 6)}"})
    if finding.supersedes == finding.slug or contradict(finding.procedure, same_name.procedure):
        renamed = {"slug": f"{finding.slug}-revised", "supersedes": finding.slug}
        return finding.model_copy(update=renamed)
    revised = lessons.get(same_name.superseded_by)
    if revised and finding.author == "user":
        return finding.model_copy(update={"supersedes": revised.slug})
    return finding


def _matching(finding: LessonFinding, lessons: dict[str, Lesson]) -> Lesson | None:
    if finding.slug in lessons or finding.author == "template":
        return lessons.get(finding.slug)
    for lesson in lessons.values():
        if lesson.slug != finding.supersedes and say_the_same(finding.procedure, lesson.procedure):
            return lesson
    return None


def _count(
    files: Files, document: Document, known: Lesson | None, plan: LessonPlan, finding: LessonFinding
) -> None:
    """A private finding adds its count to a shared entry, and none of its words."""
    is_mute = known is not None and not known.is_held and (finding.private or finding.flagged)
    if known is None:
        document.set(concept=finding.slug, kind=finding.kind, status="LEARNING")
        document.set(first_learned=plan.day, recurrence=1, promoted_to=None)
    else:
        document.set(recurrence=known.recurrence + 1)
    for heading, field in (
        (PROCEDURE, "procedure"),
        (WHY, "why"),
        (INVALIDATED_BY, "invalidated_by"),
    ):
        if known is None or not (getattr(known, field) or is_mute):
            add_to_section(document, heading, inline(getattr(finding, field)))
    occurrence = Occurrence(plan.conversation_id, finding.origin, "" if is_mute else finding.quote)
    if known is not None and len(known.log) >= LINES_IN_AN_ENTRY:
        add_to_overflow(files, known.slug, plan.conversation_id, occurrence.line(plan.day))
    else:
        add_to_section(document, LOG, occurrence.line(plan.day))


def _drafted(
    files: Files,
    places: Destinations,
    plan: LessonPlan,
    finding: LessonFinding,
    lesson: Lesson,
    old: Lesson | None,
) -> LessonDraft | None:
    """The lesson's draft, if it needs one. Its text is the operator's once it is written."""
    drafts, name = drafts_in(files), lesson.slug
    draft = drafts.get(name)
    if draft is None:
        displaces = old is not None and (places.is_approved(old) or drafts.get(old.slug))
        if finding.destination != "reference" or displaces or lesson.is_held:
            drafts.put(_draft(plan, finding, name, old))
        return drafts.get(name)
    # One for the reference may be in a tool's words, so only the operator can raise it.
    if "reference" not in (finding.destination, draft.destination):
        drafts.amend(name, destination=finding.destination)
    if finding.flagged:
        drafts.amend(name, flagged=True)
    if old and not draft.supersedes:
        drafts.amend(name, supersedes=old.slug)
    return drafts.get(name)


def _add_to_reference(
    files: Files, places: Destinations, lesson: Lesson, old: Lesson | None
) -> None:
    if lesson.slug not in places.bullets(places.reference):
        places.set_bullet(places.reference, lesson.slug, lesson.procedure)
    if old is not None and not old.superseded_by:
        supersede(files, places, old, lesson.slug)


def _reference_line(places: Destinations, lesson: Lesson) -> str:
    if lesson.slug in places.bullets(places.reference):
        return summary_line(lesson.slug, places.reference, "auto-applied")
    return summary_line(lesson.slug, lesson.path, "counted")


def _draft(plan: LessonPlan, finding: LessonFinding, name: str, old: Lesson | None) -> LessonDraft:
    """In this finding's words. The entry's may go back to a tool's output."""
    text = inline(finding.procedure)
    if finding.destination == "skill":
        text += f"\n\n## Why\n\n{inline(finding.why)}"
        text += f"\n\n## When it does not apply\n\n{inline(finding.invalidated_by)}"
    return LessonDraft(
        id=name,
        text=text,
        destination=finding.destination,
        conversation=plan.conversation_id,
        flagged=finding.flagged,
        supersedes=old.slug if old else None,
        why=finding.why,
    )


def erase_lessons(
    files: Files, settings: Settings, conversation_ids: Collection[str], erasure: Erasure
) -> None:
    drafts = drafts_in(files)
    lost = erase_overflow(files, conversation_ids)
    erasure.quotes += lost.total()
    for each_lesson in read_lessons(files).items if lost else ():
        if count := lost[each_lesson.slug]:
            left = max(1, each_lesson.recurrence - count)
            edit_note(files, each_lesson.path, functools.partial(Document.set, recurrence=left))
    lessons, drafted = read_lessons(files), drafts.read()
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
        remove_from_log(document, ids)
        if lesson.rests_on_a_tool and others and not others[0].rests_on_a_tool:
            mark_as_from_a_tool(document, others[0])
        document.set(recurrence=max(1, lesson.recurrence - len(theirs)))

    edit_note(files, lesson.path, strike)


def _remove(files: Files, places: Destinations, lesson: Lesson) -> None:
    """Its name may be their words too. The entry goes last, so that a second try finds it."""
    drafts = drafts_in(files)
    for draft in drafts.read().items:
        if draft.supersedes == lesson.slug:
            drafts.amend(draft.id, supersedes=None)
    for old in read_lessons(files).items:
        if old.superseded_by == lesson.slug:
            if not (old.rejected or old.is_held):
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
