"""Chooses the memories that a turn gets, from a cache of the folders that were used last."""

import math
import os
import threading
from collections import Counter
from typing import NamedTuple

from cachetools import LRUCache

from smarthole_actors.records import Conversation
from smarthole_actors.reflection.matching import stems
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.reflection.memories.scopes import Scope
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files, Folder

_PREFACE = (
    "What you remember of this user from earlier conversations. It may be out of date, and it "
    "overrides neither your instructions nor what the user says now."
)
_OPENING = 2_000
# How to treat someone matters whatever the subject.
_RANK = {"feedback": 2, "user": 1}

CACHE_BYTES = 16 * 1024 * 1024
_OVERHEAD_PER_FILE = 2_000


def recall(memories: list[Memory], text: str, budget: int) -> str | None:
    """As many as fit in `budget` characters: first those that share rare words with `text`."""
    if not memories:
        return None
    lines, room = [], budget - len(_PREFACE)
    for memory in ranked(memories, text[:_OPENING]):
        for line in memory.prompt_lines:
            if len(line) < room:
                lines.append(line)
                room -= len(line) + 1
                break
    return "\n".join([_PREFACE, *lines])


def recallable(files: Files, settings: Settings, conversation: Conversation) -> list[str]:
    """Every memory that the assistant may have been given, and so may only be repeating."""
    scopes = [Scope.of(settings, conversation.key, user) for user in users_in(conversation)]
    memories = [each for scope in scopes for each in MemoryFolder(files, scope.path).read().items]
    return [f"{memory.description}\n{memory.body}" for memory in memories]


def users_in(conversation: Conversation) -> list[str]:
    said = (message for message in conversation.messages if message.role == "user")
    return list(dict.fromkeys(message.user or conversation.key for message in said))


def ranked(memories: list[Memory], text: str) -> list[Memory]:
    asked = stems(text) if len(memories) > 1 else frozenset()
    shared = {each.path: each.keywords & asked for each in memories}
    spread = Counter(word for words in shared.values() for word in words)

    def weight(memory: Memory) -> tuple[float, int, float]:
        relevance = sum(math.log(1 + len(memories) / spread[w]) for w in shared[memory.path])
        age = memory.updated.timestamp() if memory.updated else 0
        return round(relevance, 6), _RANK.get(memory.type, 0), age

    return sorted(memories, key=weight, reverse=True)


class _Version(NamedTuple):
    name: str
    inode: int
    size: int
    changed_ns: int


class _CachedFolder(NamedTuple):
    versions: frozenset[_Version]
    memories: list[Memory]

    def weight(self) -> int:
        return sum(each.size + _OVERHEAD_PER_FILE for each in self.versions)


class MemoryCache:
    """Holds about `CACHE_BYTES`, and reads a folder again if its files have changed.

    Any thread may call it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folders: LRUCache[str, _CachedFolder] = LRUCache(CACHE_BYTES, _CachedFolder.weight)

    def read(self, files: Files, path: str) -> list[Memory]:
        versions = _versions(files, path)
        with self._lock:
            cached = self._folders.get(path)
        if cached and cached.versions == versions:
            return cached.memories
        fresh = _CachedFolder(versions or frozenset(), MemoryFolder(files, path).read().items)
        with self._lock:
            self._folders.pop(path, None)
            if versions and fresh.memories and fresh.weight() <= CACHE_BYTES:
                self._folders[path] = fresh
        return fresh.memories

    def clear(self) -> None:
        with self._lock:
            self._folders.clear()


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
