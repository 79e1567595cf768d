"""`lessons list`, `show`, `approve` and `reject`."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime

from smarthole_actors.cli.asking import confirm
from smarthole_actors.cli.display import complain, out, print_json, print_rows, say, write
from smarthole_actors.cli.keyboard import at_terminal
from smarthole_actors.cli.status import Status
from smarthole_actors.cli.visiting import existing_vault, writing_to
from smarthole_actors.errors import StorageError
from smarthole_actors.reflection.lessons import approval
from smarthole_actors.reflection.lessons.approval import LessonSummary
from smarthole_actors.reflection.lessons.destinations import DRAFTS, Destination, drafts_in
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Files, Folder
from smarthole_actors.vault.markdown import clipped
from smarthole_actors.vault.notes import text_of
from smarthole_actors.vault.staging import Staged, all_or_nothing

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


async def list_lessons(settings: Settings, as_json: bool) -> Status:
    summaries, warnings = approval.list_lessons(Folder(existing_vault(settings)), settings)
    if as_json:
        print_json([_as_record(each) for each in summaries])
    elif not summaries:
        say("No lessons yet.")
    elif out.is_terminal:
        for each in summaries:
            lesson, where = each.lesson, f" → {each.destination}" if each.destination else ""
            seen = counted(lesson.recurrence, "conversation")
            say(f"{lesson.slug} ({seen}, {each.state}{where})", "bold")
            say(f"  {clipped(lesson.procedure, 300)}")
    else:
        rows = [
            (each.lesson.slug, each.lesson.recurrence, each.state, each.destination)
            for each in summaries
        ]
        print_rows(("Lesson", "Recurrence", "State", "Destination"), rows)
    for warning in warnings:
        complain(warning)
    return Status.DONE


async def show(settings: Settings, name: str) -> Status:
    files = Folder(existing_vault(settings))
    lesson = approval.find(files, name)
    say(str(files.root / lesson.path), "dim")
    write(text_of(files.read(lesson.path)).rstrip() + "\n")
    if drafts_in(files).get(lesson.slug):
        say(
            f"\nDrafted in {files.root / drafts_in(files).path(lesson.slug)}. Approval would apply:"
        )
        _show_diff(_diff_of(files, lambda staged: approval.approve(staged, settings, name)))
    return Status.DONE


async def approve(settings: Settings, name: str, to: Destination | None, yes: bool) -> Status:
    return await _decide(settings, lambda files: approval.approve(files, settings, name, to), yes)


async def reject(settings: Settings, name: str, yes: bool) -> Status:
    today = datetime.now(UTC).date()
    return await _decide(settings, lambda files: approval.reject(files, settings, name, today), yes)


async def _decide(settings: Settings, verdict: Callable[[Files], str], yes: bool) -> Status:
    files = Folder(existing_vault(settings))
    shown = _diff_of(files, verdict)
    _show_diff(shown)
    if at_terminal() and not yes and not await confirm("Apply this?"):
        say("Nothing was changed.")
        return Status.DONE

    def as_shown(staged: Staged) -> str:
        line = verdict(staged)
        if _diff(staged) != shown:
            raise StorageError("The files have changed since that diff. Run the command again.")
        return line

    async with writing_to(files) as writer:
        say(await writer.run(functools.partial(all_or_nothing, work=as_shown)))
    return Status.DONE


def _diff_of(files: Files, verdict: Callable[[Files], str]) -> str:
    verdict(staged := Staged(files))
    return _diff(staged)


def _diff(staged: Staged) -> str:
    return staged.diff(lambda path: not path.startswith(f"{DRAFTS}/"))


def _show_diff(diff: str) -> None:
    for line in diff.split("\n")[:-1]:
        say(line, _DIFF_STYLES.get(line[:1], ""))


def _as_record(summary: LessonSummary) -> dict[str, object]:
    lesson = summary.lesson
    names = ("slug", "path", "kind", "status", "first_learned", "recurrence", "procedure", "why")
    return {
        **{name: getattr(lesson, name) for name in (*names, "invalidated_by")},
        "state": summary.state,
        "destination": summary.destination or None,
        "conversations": [each.conversation_id for each in lesson.log],
    }
