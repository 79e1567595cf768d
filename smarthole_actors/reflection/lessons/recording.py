"""Applies a plan: counts each lesson, adds low-risk ones to the reference, and drafts the rest."""

import functools

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.lessons import entry
from smarthole_actors.reflection.lessons.destinations import Destinations, Draft, drafts_in
from smarthole_actors.reflection.lessons.entry import PROMOTION_AT, Lesson, Sighting
from smarthole_actors.reflection.lessons.findings import Finding, Plan
from smarthole_actors.reflection.matching import is_negative, say_the_same, slug
from smarthole_actors.reflection.notes import Shelf, edit_note, inline, stem_of
from smarthole_actors.reflection.staging import all_or_nothing
from smarthole_actors.reflection.steps import Report
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.front_matter import Document

NOTHING = "RETROSPECTIVE: no qualifying lessons this session — skipped"

_SAME_LESSON, _SAME_WORDING = 0.6, 0.75


class _Documented(Exception):
    pass


def record(files: Files, settings: Settings, plan: Plan) -> Report:
    def record_all(staged: Files) -> Report:
        report, skipped = Report(warnings=list(plan.warnings)), list(plan.skipped)
        for finding in plan.findings:
            try:
                line = all_or_nothing(staged, functools.partial(_record, settings, plan, finding))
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


def is_due(recurrence: int, draft: Draft) -> bool:
    return draft.flagged or recurrence >= PROMOTION_AT


def supersede(files: Files, places: Destinations, old: Lesson, new_slug: str) -> None:
    places.retire(old.slug, f"superseded by the lesson {new_slug}.")
    drafts_in(files).drop(old.slug)
    fields = {"status": "LEARNING", "promoted_to": None, "superseded_by": new_slug}
    edit_note(files, old.path, lambda document: document.set(**fields))


def _record(settings: Settings, plan: Plan, finding: Finding, files: Files) -> str:
    shelf, places = entry.read_lessons(files), Destinations(files, settings)
    lessons = {each.slug: each for each in shelf.items}
    finding = _told_apart(finding, lessons)
    known = _matching(finding, lessons)
    if known is None:
        _check_is_new(finding, shelf, places)
    path = known.path if known else entry.path_of(finding.slug)
    document = Document(files.read(path))
    is_new_sighting = known is None or not known.counts(plan.conversation_id)
    if is_new_sighting:
        _count(document, known, plan, finding)
    lesson = entry.parse(path, Document(document.render()).note)
    old = lessons.get(finding.supersedes or "") if finding.supersedes != lesson.slug else None
    if lesson.superseded_by and old and is_new_sighting:
        document.set(superseded_by=None)
    elif lesson.rejected or lesson.superseded_by:
        rewrite(files, path, lambda _: document.render())
        return summary_line(lesson.slug, path, "rejected" if lesson.rejected else "superseded")
    if places.is_approved(lesson):
        line = summary_line(lesson.slug, lesson.promoted_to, "advisor APPROVED")
    elif draft := _drafted(files, places, plan, finding, lesson.slug, old):
        tag = "pending advisor" if is_due(lesson.recurrence, draft) else "proposed"
        line = summary_line(lesson.slug, places.path(draft.destination, lesson.slug), tag)
    else:
        if is_new_sighting and lesson.status != "PROMOTED":
            _add_to_reference(files, places, lesson, old)
            if finding.flagged or lesson.recurrence >= PROMOTION_AT:
                document.set(status="PROMOTED", promoted_to=places.reference)
        line = _reference_line(places, lesson)
    # Last, since its log line is what tells a second try that the rest is done.
    rewrite(files, path, lambda _: document.render())
    return line


def _check_is_new(finding: Finding, shelf: Shelf[Lesson], places: Destinations) -> None:
    for path, warning in zip(shelf.damaged, shelf.warnings(), strict=True):
        if slug(stem_of(path), 250) == finding.slug:
            raise InvalidInput(warning)
    for path, text in places.documented():
        if say_the_same(finding.procedure, text, _SAME_WORDING):
            raise _Documented(path)


def _told_apart(finding: Finding, lessons: dict[str, Lesson]) -> Finding:
    """The opposite of a lesson is no recurrence of it, even under the same name."""
    same_name = lessons.get(finding.slug)
    if same_name is None or finding.author == "template":
        return finding
    opposite = is_negative(finding.procedure) != is_negative(same_name.procedure)
    if finding.supersedes == finding.slug or (opposite and finding.author == "user"):
        renamed = {"slug": f"{finding.slug}-revised", "supersedes": finding.slug}
        return finding.model_copy(update=renamed)
    revised = lessons.get(same_name.superseded_by)
    if revised and finding.author == "user":
        return finding.model_copy(update={"supersedes": revised.slug})
    return finding


def _matching(finding: Finding, lessons: dict[str, Lesson]) -> Lesson | None:
    if finding.slug in lessons or finding.author == "template":
        return lessons.get(finding.slug)
    for lesson in lessons.values():
        if lesson.slug != finding.supersedes and say_the_same(
            finding.procedure, lesson.procedure, _SAME_LESSON
        ):
            return lesson
    return None


def _count(document: Document, known: Lesson | None, plan: Plan, finding: Finding) -> None:
    if known is None:
        document.set(concept=finding.slug, kind=finding.kind, status="LEARNING")
        document.set(first_learned=plan.day, recurrence=1, promoted_to=None)
    else:
        document.set(recurrence=known.recurrence + 1)
    for heading, field in (
        (entry.PROCEDURE, "procedure"),
        (entry.WHY, "why"),
        (entry.INVALIDATED_BY, "invalidated_by"),
    ):
        if known is None or not getattr(known, field):
            entry.add_to_section(document, heading, inline(getattr(finding, field)))
    sighting = Sighting(plan.conversation_id, finding.origin, finding.quote)
    entry.add_to_section(document, entry.LOG, sighting.line(plan.day))


def _drafted(
    files: Files, places: Destinations, plan: Plan, finding: Finding, name: str, old: Lesson | None
) -> Draft | None:
    """The lesson's draft, if it needs one. Its text is the operator's once it is written."""
    drafts = drafts_in(files)
    draft = drafts.get(name)
    if draft is None:
        displaces = old is not None and (places.is_approved(old) or drafts.get(old.slug))
        if finding.destination != "reference" or displaces:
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


def _draft(plan: Plan, finding: Finding, name: str, old: Lesson | None) -> Draft:
    """In this finding's words. The entry's may go back to a tool's output."""
    text = inline(finding.procedure)
    if finding.destination == "skill":
        text += f"\n\n## Why\n\n{inline(finding.why)}"
        text += f"\n\n## When it does not apply\n\n{inline(finding.invalidated_by)}"
    return Draft(
        id=name,
        text=text,
        destination=finding.destination,
        conversation=plan.conversation_id,
        flagged=finding.flagged,
        supersedes=old.slug if old else None,
        why=finding.why,
    )
