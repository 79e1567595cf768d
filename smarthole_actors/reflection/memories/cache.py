"""Keeps the folders that were used last in memory, with their indexes, in step with the disk."""

import os
import threading
import time
from functools import cached_property
from typing import TypeAlias

from cachetools import LRUCache

from smarthole_actors.reflection.memories.folder import MemoryFolder, in_use
from smarthole_actors.reflection.memories.index import INDEX_NAME
from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.reflection.memories.search import WordIndex
from smarthole_actors.reflection.memories.vectors import VectorIndex
from smarthole_actors.vault.files import Files, Folder
from smarthole_actors.vault.notes import Shelf, read_shelf

CACHE_BYTES = 64 * 1024 * 1024
FILES_CHECKED_PER_TURN = 256

_OVERHEAD_PER_FILE = 6_000
# A folder's time is coarse, so a second change this soon after the first may not move it.
_SETTLED_NS = 50_000_000

_Version: TypeAlias = tuple[int, int, int]


class CachedFolder:
    """`memories` are those in use, the most useful first. `shelf` has all."""

    def __init__(self, shelf: Shelf[Memory], versions: dict[str, _Version]) -> None:
        self.shelf = shelf
        self.versions = versions
        self.vectors: dict[tuple[str, int], VectorIndex] = {}
        self.changed_ns: int | None = None
        self.checked = 0

    @cached_property
    def memories(self) -> list[Memory]:
        return sorted(in_use(self.shelf.items), key=lambda each: each.usefulness, reverse=True)

    @cached_property
    def words(self) -> WordIndex:
        return WordIndex(self.memories)

    @cached_property
    def prompt_size(self) -> int:
        return sum(len(each.prompt_lines[0]) + 1 for each in self.memories)

    def weight(self) -> int:
        return sum(size + _OVERHEAD_PER_FILE for _, size, _ in self.versions.values())


class MemoryCache:
    """Holds about `CACHE_BYTES`, and reads changed files again. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folders: LRUCache[str, CachedFolder] = LRUCache(CACHE_BYTES, CachedFolder.weight)

    def read(self, files: Files, path: str, *, thorough: bool = False) -> CachedFolder:
        """Unless `thorough`, a file that is written in place in a large folder may show late."""
        with self._lock:
            cached = self._folders.get(path)
        if isinstance(files, Folder):
            folder = os.path.join(files.root, path)  # noqa: PTH118
            try:
                if cached and not thorough and _seems_unchanged(cached, folder):
                    return cached
                return self._refreshed(files, path, folder, cached)
            except OSError:  # Reading the folder says what is wrong, if anything.
                pass
        return CachedFolder(MemoryFolder(files, path).read_all(), {})

    def clear(self) -> None:
        with self._lock:
            self._folders.clear()

    def _refreshed(
        self, files: Folder, path: str, folder: str, cached: CachedFolder | None
    ) -> CachedFolder:
        changed_ns = os.stat(folder).st_mtime_ns  # noqa: PTH116
        is_settled = time.time_ns() - changed_ns > _SETTLED_NS
        with os.scandir(folder) as entries:
            versions = {e.name: _version(e.stat()) for e in entries if _is_memory(e.name)}
        fresh = cached
        if fresh is None or fresh.versions != versions:
            same = {
                each.path: each
                for each in (cached.shelf.items if cached else ())
                if cached and cached.versions.get(each.file) == versions.get(each.file)
            }
            shelf = read_shelf(files, path, Memory.parse, but=INDEX_NAME, known=same)
            fresh = CachedFolder(shelf, versions)
        fresh.changed_ns = changed_ns if is_settled else None
        with self._lock:
            self._folders.pop(path, None)
            if versions and fresh.weight() <= CACHE_BYTES:
                self._folders[path] = fresh
        return fresh


def _seems_unchanged(cached: CachedFolder, folder: str) -> bool:
    """Looking at 2,000 files takes 10 ms, so in a large folder they take turns.

    Adding, deleting or replacing one, as the library always does, shows in the folder's time.
    """
    names = list(cached.versions)
    if len(names) <= FILES_CHECKED_PER_TURN or os.stat(folder).st_mtime_ns != cached.changed_ns:  # noqa: PTH116
        return False
    start = cached.checked if cached.checked < len(names) else 0
    cached.checked = start + FILES_CHECKED_PER_TURN
    return all(
        _version(os.stat(f"{folder}/{name}")) == cached.versions[name]  # noqa: PTH116
        for name in names[start : cached.checked]
    )


def _is_memory(name: str) -> bool:
    return name.lower().endswith(".md") and name[0] != "." and name.lower() != INDEX_NAME.lower()


def _version(status: os.stat_result) -> _Version:
    return status.st_ino, status.st_size, status.st_mtime_ns
