"""The folders of memories that `--user`, `--key` and `--dir` select, and reports on them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from smarthole_actors.cli.command import ExitStatus
from smarthole_actors.cli.display import complain, out, plain, print_rows, say
from smarthole_actors.cli.vault_access import existing_vault
from smarthole_actors.conversation.validation import checked_name
from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.memories.changes import AppliedChanges
from smarthole_actors.reflection.memories.folder import MemoryFolder, faults_in
from smarthole_actors.reflection.memories.memory import Candidate
from smarthole_actors.reflection.memories.scopes import ROOT, Scope, scope_folders
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Folder

_ORDER = ("create", "update", "delete", "work item", "skipped")


class FolderFilter(NamedTuple):
    user: str | None
    key: str | None
    directory: Path | None

    def check(self) -> None:
        for kind, name in (("user", self.user), ("key", self.key)):
            if name is not None:
                checked_name(kind, name)


class SelectedFolder(NamedTuple):
    files: Folder
    path: str
    scope: Scope | None = None

    @property
    def folder(self) -> MemoryFolder:
        return MemoryFolder(self.files, self.path)

    def shown(self, path: str) -> Path:
        return self.files.root / path

    def __str__(self) -> str:
        return (
            f"{self.scope}: {self.shown(self.path)}" if self.scope else str(self.shown(self.path))
        )


def select_folders(settings: Settings, wanted: FolderFilter) -> list[SelectedFolder]:
    wanted.check()
    if wanted.directory is not None:
        return [folder_at(settings, wanted.directory)]
    files = Folder(existing_vault(settings))
    folders = [
        SelectedFolder(files, path, scope)
        for path, scope in scope_folders(files, wanted.user)
        if wanted.key is None or (scope and scope.key in (wanted.key, None))
    ]
    if not folders and (wanted.user or wanted.key):
        raise InvalidInput("No memories are kept for that user or key. Leave it out to see all.")
    return folders


def one_folder(settings: Settings, wanted: FolderFilter) -> SelectedFolder:
    wanted.check()
    if wanted.directory is not None:
        return folder_at(settings, wanted.directory)
    if wanted.user is None:
        raise InvalidInput("Name a user with --user, or a folder with --dir.")
    scope = Scope.of(settings, wanted.key or wanted.user, wanted.user)
    return SelectedFolder(Folder(existing_vault(settings)), scope.path, scope)


def folder_at(settings: Settings, directory: Path) -> SelectedFolder:
    """Within a vault, the vault's own lock must guard it."""
    directory = directory.expanduser().resolve()
    if not directory.is_dir():
        raise InvalidInput(f"There is no folder {directory}. Check --dir.")
    root = directory
    if directory.parent.parent.parts[-2:] == Path(ROOT).parts:
        root = directory.parents[3]
    elif settings.vault and directory.is_relative_to(vault := settings.vault.resolve()):
        root = vault
    return SelectedFolder(
        Folder(root), "" if root == directory else directory.relative_to(root).as_posix()
    )


def in_order(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: _ORDER.index(_action(each)))


def show_candidates(candidates: Sequence[Candidate], *, with_ids: bool = False) -> None:
    """At a terminal, with all that would be written."""
    labels = [each.id if with_ids else str(n) for n, each in enumerate(candidates, 1)]
    first = "Id" if with_ids else "#"
    if not out.is_terminal:
        rows = [
            (label, _action(c), c.type, c.name, c.description, _evidence(c), c.skipped or "")
            for label, c in zip(labels, candidates, strict=True)
        ]
        print_rows((first, "Action", "Type", "Name", "Description", "Evidence", "Reason"), rows)
        return
    table = Table(box=box.SIMPLE_HEAD, show_lines=True, pad_edge=False)
    for heading in (first, "Action", "Memory", "Evidence"):
        table.add_column(heading, overflow="fold", no_wrap=heading in (first, "Action"))
    for label, each in zip(labels, candidates, strict=True):
        text = each.text if each.description in each.text else f"{each.description}\n{each.text}"
        memory = [plain(each.file or f"{each.name} ({each.type})", "bold")]
        memory.append(plain(each.description if each.skipped else text.replace("\n\n", "\n")))
        evidence = [plain(_evidence(each))]
        if each.skipped:
            evidence.insert(0, plain(f"Skipped: {each.skipped}.", "yellow"))
        table.add_row(label, _action(each), Text("\n").join(memory), Text("\n").join(evidence))
    out.print(table)


def report(
    selected: SelectedFolder, outcome: AppliedChanges, passed_over: Sequence[Candidate]
) -> ExitStatus:
    """The table has told why the others were passed over, so they are only counted."""
    for each in outcome.done:
        if each.skipped:
            say(f"Skipped {each.name}: {each.skipped}.")
    for each in (*outcome.done, *outcome.deferred):
        if each.action == "work_item" and not each.skipped:
            say(f"Work item: {each.description}")
    for each in outcome.deferred:
        if each.action != "work_item":
            say(f"Deferred to 'memory review': {each.action} {each.name}")
    for problem in outcome.blocked:
        complain(problem)
    index = selected.folder.index
    entries = counted(len(index.entries()), "entry", "entries")
    summary = replace(outcome, done=[*outcome.done, *passed_over]).summary()
    say(f"{summary}. The index has {entries} in {counted(len(index.lines()), 'line')}.")
    return ExitStatus.FAILED if outcome.blocked else ExitStatus.DONE


def report_faults(selected: SelectedFolder) -> int:
    faults = faults_in(selected.folder)
    for fault in faults:
        say(f"{selected.shown(fault.path)}: {fault.check}. {fault.detail}", "red")
    return len(faults)


def _action(candidate: Candidate) -> str:
    return "skipped" if candidate.skipped else candidate.action.replace("_", " ")


def _evidence(candidate: Candidate) -> str:
    return f'"{candidate.quote}"' + (f" ({candidate.source})" if candidate.source else "")
