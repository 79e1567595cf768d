"""One folder of memories, its `MEMORY.md` index, and the checks that the two agree.

This is the only code that writes memories.
"""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.memories.memory import Candidate, Memory, Topic, name_for
from smarthole_actors.reflection.proposals import Proposals
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.markdown import inline, literal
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

INDEX_NAME = "MEMORY.md"
INDEX_LINE_LIMIT = 200

_ENTRY = re.compile(
    r"""\s*(?:[-*+]|\d+\.)\s+[*_`]*(?:
        \[\[ (?P<wiki>[^\]|\#]+)
      | \[ (?:\\.|[^\]\\])* \]
        \( \s* (?: <(?P<angled>[^>]+)> | (?P<plain>.+?\.md) ) (?:\#[^\s)]*)? (?:\s+"[^"]*")? \s* \)
    )""",
    re.VERBOSE | re.IGNORECASE,
)

PROPOSALS = ".proposals"
MAX_PROPOSALS = 200


class Index:
    """A line `- [name](file.md) — description` for each memory. Other lines stay as they are."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files = files
        name = next(
            (each for each in files.names(folder) if each.lower() == INDEX_NAME.lower()), INDEX_NAME
        )
        self.path = posixpath.join(folder, name)

    def lines(self) -> list[str]:
        return lines_of(self._files.read(self.path))

    def entries(self) -> list[str]:
        """The file that each entry links to."""
        return list(filter(None, map(_target, self.lines())))

    def is_full(self) -> bool:
        return len(self.lines()) + 1 >= INDEX_LINE_LIMIT

    def put(self, memory: Memory) -> None:
        file = posixpath.basename(memory.path)
        link = quote(file, errors="surrogateescape")
        self._replace(file, f"- [{literal(memory.name)}]({link}) — {inline(memory.description)}")

    def remove(self, file: str) -> None:
        self._replace(file, None)

    def _replace(self, file: str, entry: str | None) -> None:
        def edit(lines: list[str]) -> list[str]:
            found = [at for at, line in enumerate(lines) if _folded(_target(line)) == _folded(file)]
            kept = [line for at, line in enumerate(lines) if at not in found]
            if entry is not None:
                kept.insert(found[0] if found else len(kept), entry)
            return kept

        edit_lines(self._files, self.path, edit)


def _folded(file: str) -> str:
    """As a disk that ignores letter case and Unicode form sees a name."""
    return unicodedata.normalize("NFC", file).casefold()


def _target(line: str) -> str:
    link = _ENTRY.match(line)
    if link is None:
        return ""
    file = link["angled"] or link["plain"] or f"{link['wiki'].strip().removesuffix('.md')}.md"
    return "" if "://" in file else posixpath.normpath(unquote(file).replace("\\", "/"))


class IndexFull(InvalidInput):
    pass


class MemoryFolder:
    """`path` is empty for the root of the files."""

    def __init__(self, files: Files, path: str) -> None:
        self.files = files
        self.path = path
        self.proposals = Proposals(files, posixpath.join(path, PROPOSALS), Candidate)

    @property
    def index(self) -> Index:
        return Index(self.files, self.path)

    def read(self) -> Shelf[Memory]:
        return read_shelf(self.files, self.path, Memory.parse, but=INDEX_NAME)

    def apply(self, change: Candidate) -> Candidate:
        """Return the change as it turned out, since the folder may have changed since its plan.

        Raises:
            IndexFull, InvalidInput: if there is no room, or the memory's file is damaged.
        """
        shelf = self.read()
        change = match_to_memory(change.replace(skipped=None), shelf.items)
        if change.skipped or change.action == "work_item":
            return change
        if change.file is None:
            self._check_room(change, shelf)
        file = change.file or f"{change.type}_{change.name}.md"
        path = posixpath.join(self.path, file)
        if change.action == "delete":
            self.index.remove(file)
            self.files.delete(path)
            return change

        def write(document: Document) -> None:
            if change.file is None:
                document.set(name=change.name)
            document.set(description=change.description, type=change.type)
            document.set(source=change.source, quote=change.quote)
            document.set(updated=change.at.astimezone(UTC).isoformat())
            document.body = f"\n{change.text}\n"

        edit_note(self.files, path, write)
        self.index.put(Memory.parse(path, read_note(self.files.read(path) or b"")))
        return change

    def defer(self, change: Candidate) -> bool:
        """Keep it for review, if there is room."""
        waiting = self.files.names(posixpath.join(self.path, PROPOSALS))
        if has_room := len(waiting) < MAX_PROPOSALS or f"{change.id}.md" in waiting:
            self.proposals.put(change)
        return has_room

    def _check_room(self, change: Candidate, shelf: Shelf[Memory]) -> None:
        for path, warning in zip(shelf.damaged, shelf.warnings(), strict=True):
            if change.topic.is_named(Topic(name_for(stem_of(path)))):
                raise InvalidInput(warning)
        if self.index.is_full():
            raise IndexFull(
                f"{self.index.path} must stay under {INDEX_LINE_LIMIT} lines. "
                "Delete a memory first."
            )


def match_to_memory(change: Candidate, memories: Iterable[Memory]) -> Candidate:
    """Update before create: the change, aimed at the memory of its topic if there is one."""
    if change.skipped or change.action == "work_item":
        return change
    memory = _memory_of(change, list(memories))
    if memory is None and change.action == "delete":
        return change.skip("there is no such memory")
    if memory is None:
        return change.replace(action="create", file=None)
    if memory.updated and memory.updated > change.at:
        return change.skip(f"{posixpath.basename(memory.path)} is newer")
    action = "delete" if change.action == "delete" else "update"
    return change.replace(action=action, file=posixpath.basename(memory.path))


def _memory_of(change: Candidate, memories: list[Memory]) -> Memory | None:
    if change.file and change.action == "delete":  # Never a twin in the place of a file that went.
        return next((m for m in memories if posixpath.basename(m.path) == change.file), None)
    topic = change.topic
    matches = [
        *(each for each in memories if name_for(stem_of(each.path)) == change.name),
        *(each for each in memories if topic.is_named(each.topic)),
        *(each for each in memories if topic.is_described(each.topic)),
    ]
    return matches[0] if matches else None


class Fault(NamedTuple):
    check: Literal["missing file", "not indexed", "index too long", "duplicate", "damaged"]
    path: str
    detail: str


def faults_in(folder: MemoryFolder) -> list[Fault]:
    shelf, index = folder.read(), folder.index
    paths = [*(memory.path for memory in shelf.items), *shelf.damaged]
    present = {_folded(posixpath.basename(path)): path for path in paths}
    entries = index.entries()
    listed = Counter(map(_folded, entries))
    faults = [
        Fault("missing file", posixpath.join(folder.path, file), "The index links to it.")
        for file in dict.fromkeys(entries)
        if _folded(file) not in present and not _exists(folder, file)
    ]
    for file, path in present.items():
        if not listed[file]:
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
    index, memories = folder.index, {memory.path: memory for memory in folder.read().items}
    for fault in faults_in(folder):
        if fault.check == "missing file":
            index.remove(fault.path.removeprefix(f"{folder.path}/" if folder.path else ""))
    listed = Counter(map(_folded, index.entries()))
    for path, memory in memories.items():
        times = listed[_folded(posixpath.basename(path))]
        if times > 1 or (times == 0 and not index.is_full()):
            index.put(memory)


def duplicates(memories: list[Memory]) -> Iterator[tuple[Memory, Memory]]:
    """Each memory that has a newer one on its topic, with that one."""
    by_age = sorted(memories, key=lambda each: each.updated.timestamp() if each.updated else 0)
    for at, older in enumerate(by_age):
        for newer in reversed(by_age[at + 1 :]):
            if older.topic.is_same(newer.topic):
                yield older, newer
                break


def _exists(folder: MemoryFolder, file: str) -> bool:
    """For a link into another folder. One that leaves the files cannot be checked."""
    try:
        return folder.files.read(posixpath.normpath(posixpath.join(folder.path, file))) is not None
    except InvalidInput:
        return True
    except StorageError:
        return False
