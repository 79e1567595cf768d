"""The four checks of a memory folder."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.index import LINE_LIMIT, folded
from smarthole_actors.reflection.memories.memory import Memory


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
        if not listed[file]:
            faults.append(Fault("not indexed", path, "The index has no entry for it."))
        elif listed[file] > 1:
            faults.append(Fault("duplicate", path, f"The index lists it {listed[file]} times."))
    if (lines := len(index.lines())) >= LINE_LIMIT:
        detail = f"It has {lines:,} lines, and must have fewer than {LINE_LIMIT}."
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
    listed = Counter(map(folded, index.entries()))
    for path, memory in memories.items():
        times = listed[folded(posixpath.basename(path))]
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
