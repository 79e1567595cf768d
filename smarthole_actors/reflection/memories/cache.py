"""The memories of the scopes used last, for turns. A look at a folder tells if it has changed."""

import os
import threading
from collections import OrderedDict
from typing import NamedTuple

from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.vault.files import Files, Folder

CAPACITY = 16 * 1024 * 1024
_OVERHEAD_PER_FILE = 2_000


class _Version(NamedTuple):
    name: str
    inode: int
    size: int
    changed_ns: int


class MemoryCache:
    """Holds about `CAPACITY` bytes. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folders: OrderedDict[str, tuple[frozenset[_Version], list[Memory]]] = OrderedDict()
        self._weight = 0

    def read(self, files: Files, path: str) -> list[Memory]:
        versions = _versions(files, path)
        with self._lock:
            kept = self._take(path)
        if kept is None or kept[0] != versions:
            memories = MemoryFolder(files, path).read().items
        else:
            memories = kept[1]
        if versions and memories:
            with self._lock:
                self._take(path)
                self._folders[path] = versions, memories
                self._weight += _weight(versions)
                while self._weight > CAPACITY:
                    self._take(next(iter(self._folders)))
        return memories

    def clear(self) -> None:
        with self._lock:
            self._folders.clear()
            self._weight = 0

    def _take(self, path: str) -> tuple[frozenset[_Version], list[Memory]] | None:
        if kept := self._folders.pop(path, None):
            self._weight -= _weight(kept[0])
        return kept


def _versions(files: Files, path: str) -> frozenset[_Version] | None:
    """`None` if they cannot be told. Reading the folder then says what is wrong, if anything."""
    if not isinstance(files, Folder):
        return None
    try:
        with os.scandir(files.root / path) as entries:
            found = [(entry.name, entry.stat()) for entry in entries]
    except OSError:
        return None
    return frozenset(_Version(name, s.st_ino, s.st_size, s.st_mtime_ns) for name, s in found)


def _weight(versions: frozenset[_Version]) -> int:
    return sum(each.size + _OVERHEAD_PER_FILE for each in versions)
