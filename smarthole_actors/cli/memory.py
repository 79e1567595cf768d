"""`memory mine`, `review`, `add`, `remove`, `list` and `check`."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from smarthole_actors.cli.command import ExitStatus, command
from smarthole_actors.cli.display import complain, out, print_json, print_rows, say
from smarthole_actors.cli.memory_folders import (
    FolderFilter,
    SelectedFolder,
    folder_at,
    in_order,
    one_folder,
    report,
    report_faults,
    select_folders,
    show_candidates,
)
from smarthole_actors.cli.options import (
    BaseUrlOption,
    JsonOption,
    LanguageOption,
    ModelOption,
    VaultOption,
    load_settings,
)
from smarthole_actors.cli.prompts import at_terminal, choose
from smarthole_actors.cli.vault_access import existing_vault, open_journal, open_model, open_writer
from smarthole_actors.conversation.validation import checked_name
from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.memories import mining
from smarthole_actors.reflection.memories.changes import (
    AppliedChanges,
    apply_chosen,
    apply_headless,
    decide,
)
from smarthole_actors.reflection.memories.editing import MemoryEditor
from smarthole_actors.reflection.memories.folder import MemoryFolder, mend_index
from smarthole_actors.reflection.memories.memory import Candidate
from smarthole_actors.reflection.memories.scopes import Scope, users_in
from smarthole_actors.reflection.memories.work_history import (
    AUDIT_HISTORY,
    MAX_AUDIT_BYTES,
    AuditHistory,
    audit_candidates,
    read_audit_history,
    read_commits,
)
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Files, Folder
from smarthole_actors.vault.staging import all_or_nothing

_WARNINGS_SHOWN = 10
_FIELDS = ("name", "type", "description", "body", "source", "quote", "updated")


UserOption = Annotated[str | None, typer.Option(metavar="NAME", help="Whose memories.")]
KeyOption = Annotated[str | None, typer.Option(metavar="NAME", help="In which chat.")]
DirectoryOption = Annotated[
    Path | None,
    typer.Option("--dir", metavar="FOLDER", help="An existing folder of memories, anywhere."),
]
HeadlessOption = Annotated[bool, typer.Option("--headless", help="Never ask, even at a terminal.")]


commands = typer.Typer(no_args_is_help=True)


class _MiningFlags(NamedTuple):
    words: str
    audit: Path | None
    track: str | None
    full: bool | None


@commands.command()
@command()
async def mine(
    request: Annotated[
        list[str] | None,
        typer.Argument(metavar="REQUEST", help="'cleanup', or a track's name, chooses full mode."),
    ] = None,
    user: UserOption = None,
    key: KeyOption = None,
    conversation_id: Annotated[
        str | None,
        typer.Option("--conversation", metavar="ID", help="By default, the user's latest."),
    ] = None,
    directory: DirectoryOption = None,
    audit_file: Annotated[
        Path | None,
        typer.Option("--audit", metavar="FILE", help="By default, .smarthole/audit-history.jsonl."),
    ] = None,
    track: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read one track of the audit history.")
    ] = None,
    full: Annotated[
        bool | None, typer.Option("--full/--quick", help="In place of the automatic choice.")
    ] = None,
    headless: HeadlessOption = False,
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    language: LanguageOption = None,
) -> ExitStatus:
    """Find what is worth remembering in a conversation, the git log and the audit history."""
    settings = load_settings(vault=vault, model=model, base_url=base_url, language=language)
    wanted = FolderFilter(user, key, directory)
    asked = _MiningFlags(" ".join(request or ()), audit_file, track, full)
    wanted.check()
    selected, conversation, author = _what_to_mine(settings, wanted, conversation_id)
    sources = await _gather(settings, asked, conversation, author)
    say(f"Memories of {selected}" if selected.scope else f"Memories in {selected}", "dim")
    shelf = selected.folder.read_all()
    async with open_model(settings) as chosen_model:
        found, warnings = await mining.mine(sources, shelf.items, chosen_model, settings)
    for warning in warnings if sources.full else shelf.warnings() + warnings:
        complain(warning)
    if found := in_order(found):
        show_candidates(found)
        status = await _carry_out(selected, found, asks=at_terminal() and not headless)
    else:
        say("Nothing to remember.")
        status = ExitStatus.DONE
    return ExitStatus.FAILED if sources.full and report_faults(selected) else status


async def _carry_out(selected: SelectedFolder, found: list[Candidate], *, asks: bool) -> ExitStatus:
    numbered = dict(enumerate(found, 1))
    offered = {number for number, each in numbered.items() if not each.skipped}
    allowed = offered | {number for number, each in numbered.items() if each.revivable}
    numbers = await choose("Apply which?", offered, allowed) if asks and allowed else offered
    passed_over = [c.skip(c.skipped or "declined") for n, c in numbered.items() if n not in numbers]

    def write(files: Files) -> AppliedChanges:
        if selected.scope is not None:
            selected.scope.label(files)
        apply = apply_chosen if asks else apply_headless
        return apply(files, selected.path, [numbered[number] for number in sorted(numbers)])

    outcome = AppliedChanges()
    if numbers:
        async with open_writer(selected.files) as writer:
            outcome = await writer.run(write)
    return report(selected, outcome, passed_over)


async def _gather(
    settings: Settings, flags: _MiningFlags, conversation: Conversation | None, user: str
) -> mining.Sources:
    history = _history(settings, flags)
    track = flags.track or (history.track_named(flags.words) if history else None)
    wants_full = bool(track or flags.audit) or mining.asks_for_full_mode(flags.words)
    if flags.full is False and (flags.track or flags.audit):
        raise InvalidInput("Quick mode reads no audit history. Leave out --quick.")
    if flags.track and not (history and history.track_named(flags.track)):
        raise InvalidInput(f"No audit history has a track {flags.track}. Check --audit.")
    full, now = wants_full if flags.full is None else flags.full, datetime.now(UTC)
    commits = await read_commits(settings.vault) if settings.vault else []
    read = [f"conversation {conversation.id}" if conversation else "no conversation"]
    read.append(counted(len(commits), "commit"))
    counts: list[Candidate] = []
    if full and history is not None:
        counts = audit_candidates(history, track, now)
        read.append(history.name + (f" for the track {track}" if track else ""))
        for warning in history.warnings[:_WARNINGS_SHOWN]:
            complain(warning)
        if rest := len(history.warnings[_WARNINGS_SHOWN:]):
            complain(f"And {counted(rest, 'more line')}.")
    elif full:
        read.append("no audit history")
    say(f"{'Full' if full else 'Quick'} mode: {', '.join(read)}.", "dim")
    return mining.Sources(now, conversation, user, commits, counts, full)


def _history(settings: Settings, flags: _MiningFlags) -> AuditHistory | None:
    file = flags.audit or (settings.vault / AUDIT_HISTORY if settings.vault else None)
    if file is None or not file.is_file():
        if flags.audit is not None:
            raise InvalidInput(f"There is no file {flags.audit}. Check --audit.")
        return None
    if file.stat().st_size > MAX_AUDIT_BYTES:
        raise InvalidInput(f"{file} is larger than {MAX_AUDIT_BYTES // 2**20} MiB. Split it.")
    return read_audit_history(file.name, file.read_bytes())


def _what_to_mine(
    settings: Settings, wanted: FolderFilter, conversation_id: str | None
) -> tuple[SelectedFolder, Conversation | None, str]:
    """A folder of no known owner takes no conversation that was not asked for."""
    selected = folder_at(settings, wanted.directory) if wanted.directory else None
    if selected and not (wanted.user or wanted.key or conversation_id):
        return selected, None, ""
    conversation = _conversation(settings, wanted, conversation_id)
    users = users_in(conversation) if conversation else []
    if wanted.user is None and len(users) != 1:
        found = "No conversation was found"
        if conversation is not None:
            found = f"Conversation {conversation.id} has {counted(len(users), 'user')}"
        raise InvalidInput(f"{found}. Name a user with --user, or a folder with --dir.")
    user = wanted.user or users[0]
    if conversation and user not in users:
        raise InvalidInput(f"{user!r} did not write in conversation {conversation.id}.")
    scope = Scope.of(settings, conversation.key if conversation else wanted.key or user, user)
    selected = selected or SelectedFolder(Folder(existing_vault(settings)), scope.path, scope)
    return selected, conversation, user


def _conversation(settings: Settings, wanted: FolderFilter, id_: str | None) -> Conversation | None:
    with open_journal(settings) as store:
        if id_ is None:
            theirs = {each.conversation_id for each in store.eraser.traces(wanted.user or "")}
            newest = store.newest_conversation_ids(wanted.key, sys.maxsize if wanted.user else 1)
            found = next((each for each in newest if not wanted.user or each in theirs), None)
            return store.conversation(found) if found else None
        conversation = store.conversation(checked_name("id", id_))
    if conversation is None or wanted.key not in (None, conversation.key):
        where = " under that key" if conversation else ""
        raise InvalidInput(
            f"There is no conversation {id_}{where}. 'smarthole-actors history' lists them."
        )
    return conversation


@commands.command()
@command()
async def review(
    approve: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Apply this one, or 'all'.")
    ] = None,
    reject: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Discard this one, or 'all' the rest.")
    ] = None,
    user: UserOption = None,
    key: KeyOption = None,
    directory: DirectoryOption = None,
    headless: HeadlessOption = False,
    vault: VaultOption = None,
) -> ExitStatus:
    """Decide on what was deferred."""
    settings = load_settings(vault=vault)
    wanted = FolderFilter(user, key, directory)
    approve, reject = approve or [], reject or []
    shelves = [
        (selected, selected.folder.proposals.read())
        for selected in select_folders(settings, wanted)
    ]
    for warning in (warning for _, shelf in shelves for warning in shelf.warnings()):
        complain(warning)
    waiting = [(selected, in_order(shelf.items)) for selected, shelf in shelves if shelf.items]
    _check_ids([each.id for _, found in waiting for each in found], approve, reject)
    if not waiting:
        say("Nothing waits for review.")
    asks = at_terminal() and not (headless or approve or reject)
    statuses = [ExitStatus.DONE]
    for selected, found in waiting:
        approved = [
            c for c in found if c.id in approve or ("all" in approve and c.id not in reject)
        ]
        rejected = [c for c in found if c not in approved and {c.id, "all"} & set(reject)]
        if not (approve or reject) or approved or rejected:
            say(str(selected), "bold")
            show_candidates(approved + rejected or found, with_ids=not asks)
        if asks:
            approved, rejected = await _ask(found)
        if approved or rejected:
            statuses.append(await _apply_decisions(selected, approved, rejected))
    if waiting and not (asks or approve or reject):
        say("Decide with --approve ID and --reject ID, or run this at a terminal.", "dim")
    return max(statuses)


def _check_ids(known: list[str], approve: Sequence[str], reject: Sequence[str]) -> None:
    for id_ in (*approve, *reject):
        if id_ in approve and id_ in reject:
            raise InvalidInput(f"Approve or reject {id_}, not both.")
        if id_ != "all" and id_ not in known:
            raise InvalidInput(f"No proposal has the id {id_}. 'memory review' lists them.")
        if id_ != "all" and known.count(id_) > 1:
            raise InvalidInput(f"Several folders have a proposal {id_}. Add --user or --key.")


async def _ask(found: list[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
    numbers = set(range(1, len(found) + 1))
    approved = await choose("Apply which?", numbers, numbers)
    rest = numbers - approved
    rejected = await choose("Discard which? The rest go on waiting.", rest, rest) if rest else rest
    return [found[n - 1] for n in sorted(approved)], [found[n - 1] for n in sorted(rejected)]


async def _apply_decisions(
    selected: SelectedFolder, approved: list[Candidate], rejected: list[Candidate]
) -> ExitStatus:
    async with open_writer(selected.files) as writer:
        outcome = await writer.run(lambda files: decide(files, selected.path, approved, rejected))
    return report(selected, outcome, [each.skip("rejected") for each in rejected])


@commands.command()
@command()
async def add(
    text: Annotated[str, typer.Argument(help="It is kept word for word.")],
    user: UserOption = None,
    key: KeyOption = None,
    directory: DirectoryOption = None,
    standing: Annotated[bool, typer.Option("--standing", help="Put it in every turn.")] = False,
    vault: VaultOption = None,
) -> ExitStatus:
    """Add a memory."""
    to = one_folder(load_settings(vault=vault), FolderFilter(user, key, directory))
    async with open_writer(to.files) as writer:
        memory = await writer.run(
            lambda files: MemoryEditor(files, to.path, to.scope).add(
                text, datetime.now(UTC), "feedback" if standing else None
            )
        )
    say(f"Saved {memory.name} in {to.shown(memory.path)}")
    return ExitStatus.DONE


@commands.command()
@command()
async def remove(
    name: Annotated[str, typer.Argument(help="As 'memory list' shows it.")],
    user: UserOption = None,
    key: KeyOption = None,
    directory: DirectoryOption = None,
    vault: VaultOption = None,
) -> ExitStatus:
    """Delete a memory, with its history."""
    at = one_folder(load_settings(vault=vault), FolderFilter(user, key, directory))
    async with open_writer(at.files) as writer:
        memory = await writer.run(
            lambda files: MemoryEditor(files, at.path, at.scope).remove(name, datetime.now(UTC))
        )
    if memory is None:
        raise InvalidInput(f"There is no memory {name}. 'memory list' lists them.")
    say(f"Removed {memory.name}.")
    return ExitStatus.DONE


@commands.command("list")
@command()
async def list_memories(
    user: UserOption = None,
    key: KeyOption = None,
    directory: DirectoryOption = None,
    vault: VaultOption = None,
    as_json: JsonOption = False,
) -> ExitStatus:
    """List the memories and their files."""
    settings = load_settings(vault=vault)
    wanted = FolderFilter(user, key, directory)
    shelves = [(selected, selected.folder.read()) for selected in select_folders(settings, wanted)]
    records = [
        {
            **(selected.scope._asdict() if selected.scope else {"user": None, "key": None}),
            **{name: getattr(memory, name) for name in _FIELDS},
            "file": str(selected.shown(memory.path)),
        }
        for selected, shelf in shelves
        for memory in shelf.items
    ]
    if as_json:
        print_json(records)
    elif not records:
        say("No memories yet.")
    elif out.is_terminal:
        for selected, shelf in shelves:
            say(str(selected), "bold")
            for memory in shelf.items:
                say(f"  {memory.name} ({memory.type}): {memory.description}")
    else:
        columns = ("user", "key", "name", "type", "description", "file")
        rows = ([record[name] or "" for name in columns] for record in records)
        print_rows([name.title() for name in columns], rows)
    for warning in (warning for _, shelf in shelves for warning in shelf.warnings()):
        complain(warning)
    return ExitStatus.DONE


@commands.command()
@command()
async def check(
    user: UserOption = None,
    key: KeyOption = None,
    directory: DirectoryOption = None,
    mend: Annotated[
        bool, typer.Option("--mend", help="First bring the index in line with the files.")
    ] = False,
    vault: VaultOption = None,
) -> ExitStatus:
    """Check each index against its files. Exits with 1 if anything is wrong."""
    settings = load_settings(vault=vault)
    wanted = FolderFilter(user, key, directory)
    folders = select_folders(settings, wanted)
    if mend:
        for selected in folders:
            await _mend(selected)
    faults = sum(map(report_faults, folders))
    say(f"Checked {counted(len(folders), 'folder')}: {counted(faults, 'fault')}.")
    return ExitStatus.FAILED if faults else ExitStatus.DONE


async def _mend(selected: SelectedFolder) -> None:
    async with open_writer(selected.files) as writer:
        await writer.run(
            lambda files: all_or_nothing(
                files, lambda it: mend_index(MemoryFolder(it, selected.path))
            )
        )
