"""Whose memories are where: `.smarthole/memory/<user>/<chat>/`, each name as a digest."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

from smarthole_actors.jobs.forget import Erasure
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.matching import digest
from smarthole_actors.reflection.memories.folder import PROPOSALS, MemoryFolder
from smarthole_actors.reflection.memories.index import INDEX_NAME
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import OWN_FOLDER, Files, rewrite
from smarthole_actors.vault.notes import text_of

ROOT = f"{OWN_FOLDER}/memory"

_LABEL = "scope.json"
_EVERY_CHAT = "all"
_DIGITS = 24
_REPLAYED = re.compile("replay-[0-9a-f]{24}")
_FOLDER = re.compile(f"[0-9a-f]{{{_DIGITS}}}|{_EVERY_CHAT}")


class Scope(NamedTuple):
    """`key` is `None` for memories that follow the user into every chat."""

    user: str
    key: str | None

    @classmethod
    def of(cls, settings: Settings, key: str, user: str) -> Self:
        # No live turn has a replayed record's key, so it counts as the user's own chat.
        key = user if _REPLAYED.fullmatch(key) else key
        return cls(user, key if settings.memory_scope == "key" else None)

    @property
    def path(self) -> str:
        chat = _EVERY_CHAT if self.key is None else digest(self.key, _DIGITS)
        return f"{_folder_of(self.user)}/{chat}"

    def label(self, files: Files) -> None:
        """Note the names that the digests stand for."""
        content = f"{json.dumps(self._asdict())}\n".encode()
        rewrite(files, f"{self.path}/{_LABEL}", lambda there: there or content)

    def __str__(self) -> str:
        return self.user if self.key in (None, self.user) else f"{self.user} in {self.key}"


def scope_folders(files: Files, user: str | None = None) -> Iterator[tuple[str, Scope | None]]:
    """The folders of one user or of all, each with its scope if its label can be read."""
    for parent in _subfolders(files, ROOT) if user is None else [_folder_of(user)]:
        for path in _subfolders(files, parent):
            if any(not name.startswith(".") for name in files.names(path)):
                try:
                    yield path, Scope(**json.loads(text_of(files.read(f"{path}/{_LABEL}"))))
                except (ValueError, TypeError):
                    yield path, None


def users_in(conversation: Conversation) -> list[str]:
    said = (message for message in conversation.messages if message.role == "user")
    return list(dict.fromkeys(message.user or conversation.key for message in said))


def recallable(files: Files, settings: Settings, conversation: Conversation) -> list[str]:
    """Every memory that the assistant may have been given, and so may only be repeating."""
    scopes = [Scope.of(settings, conversation.key, user) for user in users_in(conversation)]
    shelves = (MemoryFolder(files, scope.path).read_all() for scope in scopes)
    return [f"{each.description}\n{each.body}" for shelf in shelves for each in shelf.items]


def erase_memories(files: Files, user: str, erasure: Erasure) -> None:
    """Remove all of a user's files, damaged ones too."""
    for path in _subfolders(files, _folder_of(user)):
        for folder in (f"{path}/{PROPOSALS}", path):
            for name in files.names(folder):
                if name != PROPOSALS:
                    with erasure.reporting("Memories"):
                        files.delete(f"{folder}/{name}")
                        erasure.memories += (
                            folder == path and name.endswith(".md") and name != INDEX_NAME
                        )


def _folder_of(user: str) -> str:
    return f"{ROOT}/{digest(user, _DIGITS)}"


def _subfolders(files: Files, parent: str) -> list[str]:
    return [f"{parent}/{name}" for name in files.names(parent) if _FOLDER.fullmatch(name)]
