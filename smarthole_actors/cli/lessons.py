"""`lessons list`, `show`, `approve`, `reject` and `run`."""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from smarthole_actors.cli.command import ExitStatus, command
from smarthole_actors.cli.display import (
    complain,
    out,
    print_json,
    print_rows,
    say,
    write,
)
from smarthole_actors.cli.options import (
    BaseUrlOption,
    JsonOption,
    LanguageOption,
    ModelOption,
    VaultOption,
    load_settings,
)
from smarthole_actors.cli.prompts import at_terminal, confirm
from smarthole_actors.cli.vault_access import existing_vault, open_journal, open_model, open_writer
from smarthole_actors.errors import InvalidInput, ModelError, StorageError, describe
from smarthole_actors.journal.store import Store
from smarthole_actors.records import Conversation, Job
from smarthole_actors.reflection.lessons import approval
from smarthole_actors.reflection.lessons.approval import LessonSummary
from smarthole_actors.reflection.lessons.destinations import DRAFTS, Destination, drafts_in
from smarthole_actors.reflection.lessons.learner import LESSONS, LessonLearner
from smarthole_actors.reflection.signals import read_signals
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Files, Folder
from smarthole_actors.vault.markdown import clipped
from smarthole_actors.vault.notes import text_of, time_of
from smarthole_actors.vault.staging import Staged, all_or_nothing

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_FAILURES_IN_A_ROW = 3


SlugArgument = Annotated[str, typer.Argument(metavar="SLUG", help="As 'lessons list' shows it.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask at a terminal.")]

commands = typer.Typer(no_args_is_help=True)


class DestinationName(StrEnum):
    reference = "reference"
    rule = "rule"
    skill = "skill"


@commands.command("list")
@command()
async def list_lessons(vault: VaultOption = None, as_json: JsonOption = False) -> ExitStatus:
    """List the lessons, the most frequent first."""
    settings = load_settings(vault=vault)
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
    return ExitStatus.DONE


@commands.command()
@command()
async def show(slug: SlugArgument, vault: VaultOption = None) -> ExitStatus:
    """Show a lesson, and the diff that approving it would apply."""
    settings = load_settings(vault=vault)
    files = Folder(existing_vault(settings))
    lesson = approval.find(files, slug)
    say(str(files.root / lesson.path), "dim")
    write(text_of(files.read(lesson.path)).rstrip() + "\n")
    if drafts_in(files).get(lesson.slug):
        say(
            f"\nDrafted in {files.root / drafts_in(files).path(lesson.slug)}. Approval would apply:"
        )
        _show_diff(_diff_of(files, lambda staged: approval.approve(staged, settings, slug)))
    return ExitStatus.DONE


@commands.command()
@command()
async def approve(
    slug: SlugArgument,
    vault: VaultOption = None,
    to: Annotated[
        DestinationName | None,
        typer.Option(case_sensitive=False, help="In place of its draft's destination."),
    ] = None,
    text: Annotated[str | None, typer.Option(help="In place of its wording.")] = None,
    yes: YesOption = False,
) -> ExitStatus:
    """Show a lesson's diff, apply it, and mark the lesson PROMOTED."""
    settings = load_settings(vault=vault)
    where: Destination | None = to.value if to else None
    now = datetime.now(UTC)
    if text is None and approval.find(Folder(existing_vault(settings)), slug).rests_on_a_tool:
        say("Its wording comes from a tool's output. Read it with care, or give --text.", "yellow")
    return await _decide(
        settings, lambda files: approval.approve(files, settings, slug, where, now, text), yes
    )


@commands.command()
@command()
async def reject(
    slug: SlugArgument, vault: VaultOption = None, yes: YesOption = False
) -> ExitStatus:
    """Drop a lesson's draft or, if it has none, withdraw the lesson."""
    settings = load_settings(vault=vault)
    today = datetime.now(UTC).date()
    return await _decide(settings, lambda files: approval.reject(files, settings, slug, today), yes)


async def _decide(settings: Settings, verdict: Callable[[Files], str], yes: bool) -> ExitStatus:
    files = Folder(existing_vault(settings))
    shown = _diff_of(files, verdict)
    _show_diff(shown)
    if at_terminal() and not yes and not await confirm("Apply this?"):
        say("Nothing was changed.")
        return ExitStatus.DONE

    def as_shown(staged: Staged) -> str:
        line = verdict(staged)
        if _diff(staged) != shown:
            raise StorageError("The files have changed since that diff. Run the command again.")
        return line

    async with open_writer(files) as writer:
        say(await writer.run(functools.partial(all_or_nothing, work=as_shown)))
    return ExitStatus.DONE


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


@commands.command()
@command()
async def run(
    which: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY_OR_ID",
            help="By default, the conversations whose job failed, or else the latest that ended.",
        ),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every conversation that ended.")] = False,
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    language: LanguageOption = None,
) -> ExitStatus:
    """Draw lessons from conversations, here and now."""
    settings = load_settings(vault=vault, model=model, base_url=base_url, language=language)
    files, step = Folder(existing_vault(settings)), LessonLearner(settings)
    sessions = _sessions_in_the_log(files)
    with open_journal(settings) as store:
        ids = _chosen(store, sessions, which or (), every)
    if not ids:
        say("No conversation has ended yet.")
    status, warned, failures = ExitStatus.DONE, set[str](), 0
    async with open_writer(files) as writer, open_model(settings) as chosen_model:
        for id_ in ids:
            with open_journal(settings) as store:
                conversation = store.conversation(id_) or sessions.get(id_)
            if conversation is None:  # It was forgotten meanwhile.
                continue
            say(f"Conversation {id_}", "dim")
            try:
                report, failures = await step.run(conversation, chosen_model, writer), 0
            except ModelError as error:
                complain(describe(error))
                status, failures = ExitStatus.FAILED, failures + 1
                if failures == _FAILURES_IN_A_ROW:
                    complain(f"Stopped after {failures} failures in a row.")
                    break
                continue
            for line in report.lines:
                say(line)
            for warning in dict.fromkeys([*report.warnings, *report.blocked]).keys() - warned:
                complain(warning)
                warned.add(warning)
            if report.blocked:
                status = ExitStatus.FAILED
            else:
                _close_failed_jobs(settings, id_)
    return status


def _chosen(
    store: Store, sessions: dict[str, Conversation], which: Sequence[str], every: bool
) -> list[str]:
    def ended(key: str | None, limit: int = sys.maxsize) -> list[str]:
        newest = store.newest_conversation_ids(key, sys.maxsize)
        found = (id_ for id_ in newest if _has_ended(store, id_))
        return list(itertools.islice(found, limit))[::-1]

    if every and which:
        raise InvalidInput("Name conversations or give --all, not both.")
    if every:
        return ended(None) + [id_ for id_ in sessions if store.conversation(id_) is None]
    ids = []
    for name in which:
        found = [name] if store.conversation(name) or name in sessions else ended(name)
        if not found:
            raise InvalidInput(
                f"No ended conversation has the id or the key {name!r}. "
                "'smarthole-actors history' lists them."
            )
        ids += found
    failed = [job.conversation_id for job in _failed_jobs(store)]
    return list(dict.fromkeys(ids)) or failed or ended(None, 1)


def _has_ended(store: Store, id_: str) -> bool:
    conversation = store.conversation(id_)
    return conversation is not None and conversation.ended_at is not None


def _sessions_in_the_log(files: Folder) -> dict[str, Conversation]:
    """Another program's session has signals and no transcript."""
    now = datetime.now(UTC)
    return {
        each.session_id: Conversation(each.session_id, each.session_id, time_of(each.ts) or now, ())
        for each in read_signals(files)
    }


def _close_failed_jobs(settings: Settings, conversation_id: str) -> None:
    with open_journal(settings) as store:
        jobs = [j for j in _failed_jobs(store) if j.conversation_id == conversation_id]
        if jobs and "model" not in settings.model_fields_set:
            say("Its job stays failed, since no model was named ('offline' is one).")
        elif jobs:
            with store.transaction():
                for job in jobs:
                    store.finish_job(job.id)


def _failed_jobs(store: Store) -> list[Job]:
    return [job for job in store.jobs.all() if job.kind == LESSONS and job.error]
