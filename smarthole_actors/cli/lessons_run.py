"""`lessons run`: the lessons job in the foreground, beside a live runtime or without one."""

import itertools
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

from smarthole_actors.cli.display import complain, say
from smarthole_actors.cli.status import Status
from smarthole_actors.cli.visiting import existing_vault, own_model, visit, writing_to
from smarthole_actors.errors import InvalidInput, ModelError, describe
from smarthole_actors.journal.sqlite import SqliteStore
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.lessons.step import LESSONS, LessonStep
from smarthole_actors.reflection.signals import read_signals
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.notes import time_of

_FAILURES_IN_A_ROW = 3


async def run(settings: Settings, which: Sequence[str], every: bool) -> Status:
    files, step = Folder(existing_vault(settings)), LessonStep(settings)
    sessions = _sessions_in_the_log(files)
    with visit(settings) as store:
        ids = _chosen(store, sessions, which, every)
    if not ids:
        say("No conversation has ended yet.")
    status, warned, failures = Status.DONE, set[str](), 0
    async with writing_to(files) as writer, own_model(settings) as model:
        for id_ in ids:
            with visit(settings) as store:
                conversation = store.conversation(id_) or sessions.get(id_)
            if conversation is None:  # It was forgotten meanwhile.
                continue
            say(f"Conversation {id_}", "dim")
            try:
                report, failures = await step.run(conversation, model, writer), 0
            except ModelError as error:
                complain(describe(error))
                status, failures = Status.FAILED, failures + 1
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
                status = Status.FAILED
            else:
                _close_failed_jobs(settings, id_)
    return status


def _chosen(
    store: SqliteStore, sessions: dict[str, Conversation], which: Sequence[str], every: bool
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
    failed = [job.conversation_id for job in store.jobs("failed", [LESSONS])]
    return list(dict.fromkeys(ids)) or failed or ended(None, 1)


def _has_ended(store: SqliteStore, id_: str) -> bool:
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
    with visit(settings) as store:
        jobs = [j for j in store.jobs("failed", [LESSONS]) if j.conversation_id == conversation_id]
        if jobs and "model" not in settings.model_fields_set:
            say("Its job stays failed, since no model was named ('offline' is one).")
        elif jobs:
            with store.transaction():
                for job in jobs:
                    store.finish_job(job.id)
