"""`memory mine`."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from smarthole_actors.cli.asking import choose
from smarthole_actors.cli.display import complain, say
from smarthole_actors.cli.keyboard import at_terminal
from smarthole_actors.cli.memory import report_faults
from smarthole_actors.cli.memory_places import Place, Whose, place_at
from smarthole_actors.cli.memory_table import in_order, report, show_candidates
from smarthole_actors.cli.status import Status
from smarthole_actors.cli.visiting import existing_vault, own_model, visit, writing_to
from smarthole_actors.conversation.inputs import checked_name
from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.memories import audit, mining
from smarthole_actors.reflection.memories.changes import (
    AppliedChanges,
    apply_chosen,
    apply_headless,
)
from smarthole_actors.reflection.memories.commits import read_commits
from smarthole_actors.reflection.memories.memory import Candidate
from smarthole_actors.reflection.memories.recall import users_in
from smarthole_actors.reflection.memories.scopes import Scope
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Files, Folder

_WARNINGS_SHOWN = 10


class Request(NamedTuple):
    words: str
    conversation_id: str | None
    audit: Path | None
    track: str | None
    full: bool | None
    headless: bool


async def mine(settings: Settings, whose: Whose, request: Request) -> Status:
    whose.check()
    place, conversation, user = _what_to_mine(settings, whose, request.conversation_id)
    sources = await _gather(settings, request, conversation, user)
    say(f"Memories of {place}" if place.scope else f"Memories in {place}", "dim")
    shelf = place.folder.read()
    async with own_model(settings) as model:
        found, warnings = await mining.mine(sources, shelf.items, model, settings)
    for warning in warnings if sources.full else shelf.warnings() + warnings:
        complain(warning)
    if found := in_order(found):
        show_candidates(found)
        status = await _carry_out(place, found, asks=at_terminal() and not request.headless)
    else:
        say("Nothing to remember.")
        status = Status.DONE
    return Status.FAILED if sources.full and report_faults(place) else status


async def _carry_out(place: Place, found: list[Candidate], *, asks: bool) -> Status:
    numbered = dict(enumerate(found, 1))
    offered = {number for number, each in numbered.items() if not each.skipped}
    allowed = offered | {number for number, each in numbered.items() if each.revivable}
    numbers = await choose("Apply which?", offered, allowed) if asks and allowed else offered
    passed_over = [c.skip(c.skipped or "declined") for n, c in numbered.items() if n not in numbers]

    def write(files: Files) -> AppliedChanges:
        if place.scope is not None:
            place.scope.label(files)
        apply = apply_chosen if asks else apply_headless
        return apply(files, place.path, [numbered[number] for number in sorted(numbers)])

    outcome = AppliedChanges()
    if numbers:
        async with writing_to(place.files) as writer:
            outcome = await writer.run(write)
    return report(place, outcome, passed_over)


async def _gather(
    settings: Settings, request: Request, conversation: Conversation | None, user: str
) -> mining.Sources:
    history = _history(settings, request)
    track = request.track or (history.track_named(request.words) if history else None)
    wants_full = bool(track or request.audit) or mining.asks_for_full_mode(request.words)
    if request.full is False and (request.track or request.audit):
        raise InvalidInput("Quick mode reads no audit history. Leave out --quick.")
    if request.track and not (history and history.track_named(request.track)):
        raise InvalidInput(f"No audit history has a track {request.track}. Check --audit.")
    full, now = wants_full if request.full is None else request.full, datetime.now(UTC)
    commits = await read_commits(settings.vault) if settings.vault else []
    read = [f"conversation {conversation.id}" if conversation else "no conversation"]
    read.append(counted(len(commits), "commit"))
    counts: list[Candidate] = []
    if full and history is not None:
        counts = audit.audit_candidates(history, track, now)
        read.append(history.name + (f" for the track {track}" if track else ""))
        for warning in history.warnings[:_WARNINGS_SHOWN]:
            complain(warning)
        if rest := len(history.warnings[_WARNINGS_SHOWN:]):
            complain(f"And {counted(rest, 'more line')}.")
    elif full:
        read.append("no audit history")
    say(f"{'Full' if full else 'Quick'} mode: {', '.join(read)}.", "dim")
    return mining.Sources(now, conversation, user, commits, counts, full)


def _history(settings: Settings, request: Request) -> audit.History | None:
    file = request.audit or (settings.vault / audit.PATH if settings.vault else None)
    if file is None or not file.is_file():
        if request.audit is not None:
            raise InvalidInput(f"There is no file {request.audit}. Check --audit.")
        return None
    if file.stat().st_size > audit.MAX_BYTES:
        raise InvalidInput(f"{file} is larger than {audit.MAX_BYTES // 2**20} MiB. Split it.")
    return audit.read_history(file.name, file.read_bytes())


def _what_to_mine(
    settings: Settings, whose: Whose, conversation_id: str | None
) -> tuple[Place, Conversation | None, str]:
    """A folder of no known owner takes no conversation that was not asked for."""
    place = place_at(settings, whose.directory) if whose.directory else None
    if place and not (whose.user or whose.key or conversation_id):
        return place, None, ""
    conversation = _conversation(settings, whose, conversation_id)
    users = users_in(conversation) if conversation else []
    if whose.user is None and len(users) != 1:
        found = "No conversation was found"
        if conversation is not None:
            found = f"Conversation {conversation.id} has {counted(len(users), 'user')}"
        raise InvalidInput(f"{found}. Name a user with --user, or a folder with --dir.")
    user = whose.user or users[0]
    if conversation and user not in users:
        raise InvalidInput(f"{user!r} did not write in conversation {conversation.id}.")
    scope = Scope.of(settings, conversation.key if conversation else whose.key or user, user)
    place = place or Place(Folder(existing_vault(settings)), scope.path, scope)
    return place, conversation, user


def _conversation(settings: Settings, whose: Whose, id_: str | None) -> Conversation | None:
    with visit(settings) as store:
        if id_ is None:
            theirs = {each.conversation_id for each in store.traces(whose.user or "")}
            newest = store.newest_conversation_ids(whose.key, sys.maxsize if whose.user else 1)
            found = next((each for each in newest if not whose.user or each in theirs), None)
            return store.conversation(found) if found else None
        conversation = store.conversation(checked_name("id", id_))
    if conversation is None or whose.key not in (None, conversation.key):
        where = " under that key" if conversation else ""
        raise InvalidInput(
            f"There is no conversation {id_}{where}. 'smarthole-actors history' lists them."
        )
    return conversation
