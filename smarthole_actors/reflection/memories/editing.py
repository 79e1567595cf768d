"""Adds, rewords and removes one user's memories at a person's request. Hold the vault's lock."""

import difflib
from datetime import datetime

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.memories.changes import (
    AppliedChanges,
    apply_chosen,
    apply_headless,
)
from smarthole_actors.reflection.memories.folder import MemoryFolder, in_use
from smarthole_actors.reflection.memories.memory import (
    TYPES,
    Candidate,
    Memory,
    MemoryType,
    verbatim,
    withdrawal,
)
from smarthole_actors.reflection.memories.placement import named
from smarthole_actors.reflection.memories.scopes import Scope
from smarthole_actors.reflection.phrases import REQUEST_LIMIT, is_instruction
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.notes import Shelf, read_note

BY_HAND = "added by hand"


class MemoryEditor:
    """Make one for each change. `shelf` is what the folder holds, if that is known."""

    def __init__(
        self, files: Files, path: str, scope: Scope | None, shelf: Shelf[Memory] | None = None
    ) -> None:
        self._files = files
        self._path = path
        self._scope = scope
        self._shelf = shelf or MemoryFolder(files, path).read_all()

    def add(self, text: str, at: datetime, kind: MemoryType | None = None) -> Memory:
        _check_text(text)
        if kind is not None and kind not in TYPES:
            raise InvalidInput(f"A memory's type is one of {', '.join(TYPES)}, not {kind!r:.40}.")
        kind = kind or ("feedback" if is_instruction(text) else "user")
        return self.save(verbatim(text, kind, BY_HAND, at, quoted=False))

    def reword(self, name: str, text: str, at: datetime) -> Memory:
        _check_text(text)
        old = self.find(name)
        # With its source and quote, mining still knows that it has kept that message.
        change = verbatim(text, "user", old.source, at, quoted=False)
        if old.type in ("feedback", "project"):
            change = verbatim(text, "project", old.source, at, quoted=False)
        if old.reasons:
            change = change.replace(text=f"{change.text.splitlines()[0]}\n\n{old.reasons}")
        return self.save(change.replace(type=old.type, quote=old.quote), replaces=old)

    def save(self, change: Candidate, *, replaces: Memory | None = None) -> Memory:
        if replaces is not None:
            at = max(change.at, replaces.updated or change.at)
            change = change.replace(action="update", file=replaces.file, at=at)
        if self._scope is not None:
            self._scope.label(self._files)
        done = _only(apply_chosen(self._files, self._path, [change], self._shelf))
        path = f"{self._path}/{done.file}".lstrip("/")
        return Memory.parse(path, read_note(self._files.read(path) or b""))

    def remove(self, name: str, at: datetime) -> Memory | None:
        """Delete it with its history, even if it is withdrawn. `None` if there is none."""
        if (memory := named(_checked(name), self._shelf.items)) is not None:
            change = withdrawal(memory, "", BY_HAND, max(at, memory.updated or at))
            _only(apply_chosen(self._files, self._path, [change], self._shelf))
        return memory

    def withdraw(self, memory: Memory, quote: str, source: str, at: datetime) -> None:
        change = withdrawal(memory, quote, source, max(at, memory.updated or at))
        _only(apply_headless(self._files, self._path, [change], self._shelf))

    def find(self, name: str) -> Memory:
        """Raises `InvalidInput` unless a memory of that name is in use."""
        memories = in_use(self._shelf.items)
        if (memory := named(_checked(name), memories)) is None:
            alike = difflib.get_close_matches(name, [each.name for each in memories], n=1)
            advice = f" Did you mean {alike[0]}?" if alike else ""
            raise InvalidInput(f"There is no memory {name!r:.80}.{advice}")
        return memory


def _only(outcome: AppliedChanges) -> Candidate:
    if outcome.blocked:
        raise InvalidInput(outcome.blocked[0])
    (done,) = outcome.done or outcome.deferred
    if done.skipped:
        raise InvalidInput(f"Nothing was changed, because {done.skipped}.")
    return done


def _checked(name: object) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"A memory is named by a str that is not empty, not by {name!r:.40}.")
    return name.strip()


def _check_text(text: object) -> None:
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput(f"A memory's text is a str that is not empty, not {text!r:.40}.")
    if len(text) > REQUEST_LIMIT:
        raise InvalidInput(f"A memory has at most {REQUEST_LIMIT:,} characters. Split it.")
