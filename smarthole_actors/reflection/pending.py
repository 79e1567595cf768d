"""What waits for the operator, lessons and memories alike: each with its diff, and the verdicts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.lessons import approval
from smarthole_actors.reflection.lessons.destinations import Destination
from smarthole_actors.reflection.matching import digest
from smarthole_actors.reflection.memories.changes import apply_chosen
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.memory import Candidate, verbatim
from smarthole_actors.reflection.memories.scopes import scope_folders
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.staging import Staged, all_or_nothing


@dataclass(frozen=True, slots=True)
class PendingChange:
    """A lesson or a deferred change of a memory.

    Attributes:
        id: Changes with the wording, so a verdict applies only to what was shown.
        kind: `lesson` or `memory`.
        name: The lesson's slug, or the memory's name.
        action: A lesson's destination, or `create`, `update`, `delete` or `work_item`.
        text: The wording, which the operator may replace when approving.
        diff: What approving it as it is would change. Empty if that cannot be done.
        user: Whose memory it is.
        key: In which chat, unless it is in all.
    """

    id: str
    kind: Literal["lesson", "memory"]
    name: str
    action: str
    text: str
    diff: str
    user: str | None = None
    key: str | None = None


def pending_changes(files: Files, settings: Settings, reference: bool) -> list[PendingChange]:
    found = []
    for id_, (name, action, text) in _lessons(files, settings, reference):
        diff = _diff(files, lambda it: approval.approve(it, settings, name, action))  # noqa: B023
        found.append(PendingChange(id_, "lesson", name, action, text, diff))
    for path, scope in scope_folders(files):
        shelf = MemoryFolder(files, path).read_all()
        for id_, each in _deferred(files, path):
            diff = _diff(files, lambda it: apply_chosen(it, path, [each], shelf))  # noqa: B023
            text, (user, key) = each.text or each.description, scope or (None, None)
            found.append(
                PendingChange(id_, "memory", each.name, each.action, text, diff, user, key)
            )
    return found


def approve_change(
    files: Files,
    settings: Settings,
    id_: str,
    text: str | None,
    to: Destination | None,
    now: datetime,
) -> None:
    if text is not None and not (isinstance(text, str) and text.strip()):
        raise InvalidInput("The wording is a str that is not empty.")
    if to not in (None, "reference", "rule", "skill"):
        raise InvalidInput(f"A lesson goes to 'reference', 'rule' or 'skill', not {to!r:.40}.")
    if lesson := dict(_lessons(files, settings, True)).get(id_):
        name, action, _ = lesson
        all_or_nothing(
            files, lambda it: approval.approve(it, settings, name, to or action, now, text)
        )
        return
    path, change = _memory_change(files, id_)
    if text is not None:
        worded = verbatim(text, change.type, change.source, change.at, quoted=False)
        change = change.replace(description=worded.description, text=worded.text)
    if blocked := apply_chosen(files, path, [change]).blocked:
        raise InvalidInput(blocked[0])


def reject_change(files: Files, settings: Settings, id_: str, today: date) -> None:
    if lesson := dict(_lessons(files, settings, True)).get(id_):
        name = lesson[0]
        all_or_nothing(files, lambda staged: approval.reject(staged, settings, name, today))
        return
    path, change = _memory_change(files, id_)
    all_or_nothing(files, lambda staged: MemoryFolder(staged, path).reject(change))


def _lessons(
    files: Files, settings: Settings, reference: bool
) -> Iterator[tuple[str, tuple[str, Destination, str]]]:
    for each in approval.list_lessons(files, settings)[0]:
        lesson, draft = each.lesson, each.draft
        if draft or (reference and each.destination == settings.lesson_reference_file):
            action: Destination = draft.destination if draft else "rule"
            shown = lesson.slug, action, draft.text if draft else lesson.procedure
            yield digest(repr(shown), 24), shown


def _deferred(files: Files, path: str) -> Iterator[tuple[str, Candidate]]:
    for each in MemoryFolder(files, path).proposals.read().items:
        yield digest(f"{path} {each.model_dump()}", 24), each


def _memory_change(files: Files, id_: str) -> tuple[str, Candidate]:
    for path, _ in scope_folders(files):
        if change := dict(_deferred(files, path)).get(id_):
            return path, change
    raise InvalidInput(f"Nothing waits as {id_!r:.40}. It was decided or changed: list them again.")


def _diff(files: Files, verdict: Callable[[Files], object]) -> str:
    try:
        verdict(staged := Staged(files))
    except InvalidInput:
        return ""
    return staged.diff(lambda path: path.endswith(".md") and "proposals/" not in path)
