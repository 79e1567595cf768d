"""One folder of memories, and the checks that it agrees with its index.

This is the only code that writes memories.
"""

import posixpath
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, NamedTuple

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.matching import Statement, digest
from smarthole_actors.reflection.memories.index import INDEX_LINE_LIMIT, INDEX_NAME, Index, folded
from smarthole_actors.reflection.memories.memory import (
    HISTORY_HEADING,
    Candidate,
    Memory,
    name_for,
    split_history,
)
from smarthole_actors.reflection.memories.placement import free_name, match_to_memory
from smarthole_actors.reflection.memories.vectors import drop_vectors
from smarthole_actors.reflection.proposals import Proposals
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.markdown import inline
from smarthole_actors.vault.notes import (
    Document,
    Shelf,
    edit_lines,
    edit_note,
    lines_of,
    read_note,
    read_shelf,
    stem_of,
)

PROPOSALS = ".proposals"
MAX_PROPOSALS = 200

_REMOVED = ".removed"


class MemoryFolder:
    """`path` is empty for the root of the files. `shelf` is what it holds, if that is known."""

    def __init__(self, files: Files, path: str, shelf: Shelf[Memory] | None = None) -> None:
        self.files = files
        self.path = path
        self.proposals = Proposals(files, posixpath.join(path, PROPOSALS), Candidate)
        self._shelf = shelf and Shelf(list(shelf.items), shelf.damaged)

    @cached_property
    def index(self) -> Index:
        return Index(self.files, self.path)

    def read(self) -> Shelf[Memory]:
        """The memories that are in use."""
        shelf = self.read_all()
        return Shelf(in_use(shelf.items), shelf.damaged)

    def read_all(self) -> Shelf[Memory]:
        """With those that were withdrawn."""
        return read_shelf(self.files, self.path, Memory.parse, but=INDEX_NAME)

    def apply(self, change: Candidate) -> Candidate:
        """Return the change as it turned out, since the folder may have changed since its plan.

        Raises:
            InvalidInput: if the memory's file is damaged.
        """
        change, memory = self._aimed(change)
        if change.skipped or change.action == "work_item":
            return change
        if memory is None:
            self._check_for_damage(change)
            name = free_name(change.name, self._held.items)
            change = change.replace(name=name, file=f"{change.type}_{name}.md")
        if change.action == "delete" and memory is not None:
            self._delete(memory)
        else:
            self._edit(str(change.file), lambda document: _reword(document, memory, change))
            if memory and memory.withdrawn:
                self._drop_deletions(memory.file)
        return change

    def withdraw(self, change: Candidate) -> Candidate:
        """Take a memory out of use, and leave the deletion of its file to a review."""
        change, memory = self._aimed(change)
        if memory is None or change.skipped:
            return change
        self._edit(memory.file, lambda document: document.set(withdrawn=_stamp(change.at)))
        self.proposals.put(change)
        return change

    def reject(self, change: Candidate) -> None:
        """Drop a proposal. If that was a user's request to forget, the memory is in use again."""
        if change.withdraws and any(
            m.withdrawn and m.file == change.file for m in self._held.items
        ):
            self._edit(str(change.file), lambda document: document.set(withdrawn=None))
        self.proposals.drop(change.id)

    def defer(self, change: Candidate) -> bool:
        """Keep it for review, if there is room."""
        waiting = self.files.names(posixpath.join(self.path, PROPOSALS))
        if has_room := len(waiting) < MAX_PROPOSALS or f"{change.id}.md" in waiting:
            self.proposals.put(change)
        return has_room

    def was_removed(self, change: Candidate) -> bool:
        """Whether a memory from the same message was deleted. Mining must not bring it back."""
        marks = lines_of(self.files.read(posixpath.join(self.path, _REMOVED)))
        return _mark(change.source, change.at) in marks

    @property
    def _held(self) -> Shelf[Memory]:
        """Read once, and then kept in step with this object's writes."""
        if self._shelf is None:
            self._shelf = self.read_all()
        return self._shelf

    def _aimed(self, change: Candidate) -> tuple[Candidate, Memory | None]:
        change = match_to_memory(change.replace(skipped=None), self._held.items)
        return change, next((each for each in self._held.items if each.file == change.file), None)

    def _edit(self, file: str, edit: Callable[[Document], None]) -> None:
        path, memories = posixpath.join(self.path, file), self._held.items
        edit_note(self.files, path, edit)
        memory = Memory.parse(path, read_note(self.files.read(path) or b""))
        memories[:] = [*(each for each in memories if each.file != file), memory]
        if memory.withdrawn:
            self.index.remove(file)
            drop_vectors(self.files, self.path, file)
        else:
            self.index.put(memory)
        self.index.fit(in_use(memories))

    def _delete(self, memory: Memory) -> None:
        if memory.source.startswith("conversation "):
            times = [memory.updated, *(each.at for each in memory.history)]
            marks = [_mark(memory.source, at) for at in times if at]
            path = posixpath.join(self.path, _REMOVED)
            edit_lines(self.files, path, lambda lines: list(dict.fromkeys(lines + marks)))
        self._held.items.remove(memory)
        self.index.remove(memory.file)
        self.index.fit(in_use(self._held.items))
        drop_vectors(self.files, self.path, memory.file)
        self._drop_deletions(memory.file)
        self.files.delete(memory.path)

    def _drop_deletions(self, file: str) -> None:
        for each in self.proposals.read().items:
            if each.action == "delete" and each.file == file:
                self.proposals.drop(each.id)

    def _check_for_damage(self, change: Candidate) -> None:
        for path, warning in zip(self._held.damaged, self._held.warnings(), strict=True):
            if name_for(stem_of(path)) in (change.name, free_name(change.name, self._held.items)):
                raise InvalidInput(warning)


def in_use(memories: Iterable[Memory]) -> list[Memory]:
    return [each for each in memories if not each.withdrawn]


def _reword(document: Document, old: Memory | None, change: Candidate) -> None:
    """The old wording becomes history. What the user had withdrawn does not come back as that."""
    history = split_history(document.body)[1]
    if old is None:
        document.set(name=change.name)
    elif old.withdrawn:
        document.set(withdrawn=None)
        history = ""
    elif not old.is_counted and (old.description, old.body) != (change.description, change.text):
        wording = f"{old.text} {old.reasons}"
        when = _stamp(old.updated) if old.updated else "undated"
        history = f"{history}\n- {when} — {inline(wording, sys.maxsize)}".strip()
    document.set(description=change.description, type=change.type)
    document.set(source=change.source, quote=change.quote, updated=_stamp(change.at))
    document.body = f"\n{change.text}\n" + (
        f"\n{HISTORY_HEADING}\n\n{history}\n" if history else ""
    )


def _stamp(at: datetime) -> str:
    return at.astimezone(UTC).isoformat()


def _mark(source: str, at: datetime) -> str:
    return digest(f"{source} {_stamp(at)}", 16)


class Fault(NamedTuple):
    check: Literal["missing file", "not indexed", "index too long", "duplicate", "damaged"]
    path: str
    detail: str


def faults_in(folder: MemoryFolder) -> list[Fault]:
    shelf, index = folder.read(), folder.index
    paths = [*(memory.path for memory in shelf.items), *shelf.damaged]
    present = {folded(posixpath.basename(path)): path for path in paths}
    entries = index.entries()
    listed = Counter(map(folded, entries))
    faults = [
        Fault("missing file", posixpath.join(folder.path, file), "The index links to it.")
        for file in dict.fromkeys(entries)
        if folded(file) not in present and not _exists(folder, file)
    ]
    for file, path in present.items():
        if not listed[file] and not index.is_full():
            faults.append(Fault("not indexed", path, "The index has no entry for it."))
        elif listed[file] > 1:
            faults.append(Fault("duplicate", path, f"The index lists it {listed[file]} times."))
    if (lines := len(index.lines())) >= INDEX_LINE_LIMIT:
        detail = f"It has {lines:,} lines, and must have fewer than {INDEX_LINE_LIMIT}."
        faults.append(Fault("index too long", index.path, detail))
    for older, newer in duplicates(shelf.items):
        detail = f"{posixpath.basename(newer.path)} is on the same topic."
        faults.append(Fault("duplicate", older.path, detail))
    return faults + [Fault("damaged", path, why) for path, why in shelf.damaged.items()]


def mend_index(folder: MemoryFolder) -> None:
    """Give each memory one entry, and drop the entries of files that are gone."""
    index, memories = folder.index, folder.read().items
    for fault in faults_in(folder):
        if fault.check == "missing file":
            index.remove(fault.path.removeprefix(f"{folder.path}/" if folder.path else ""))
    listed = Counter(map(folded, index.entries()))
    for memory in memories:
        if listed[folded(memory.file)] > 1:
            index.put(memory)
    index.fit(memories)


def duplicates(memories: list[Memory]) -> Iterator[tuple[Memory, Memory]]:
    """Each memory that a newer one repeats by name or by description, with that one."""
    newest: dict[object, Memory] = {}
    for memory in sorted(memories, key=lambda each: each.usefulness[1])[::-1]:
        keys: list[object] = [memory.names[0]]
        if not memory.is_counted:
            is_cut = memory.description.endswith("…")
            keys.append((memory.statement if is_cut else Statement.of(memory.description)).words)
        if newer := next((newest[key] for key in keys if key in newest), None):
            yield memory, newer
        newest.update({key: newest.get(key, memory) for key in keys})


def _exists(folder: MemoryFolder, file: str) -> bool:
    """For a link into another folder. One that leaves the files cannot be checked."""
    try:
        return folder.files.read(posixpath.normpath(posixpath.join(folder.path, file))) is not None
    except InvalidInput:
        return True
    except StorageError:
        return False
