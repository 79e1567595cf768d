"""Decides which folder a key works in, what its tools may reach there, and what they may change."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TypeAlias

from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.journal import database, search_index
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import OWN_FOLDER

Root: TypeAlias = str | Callable[[str], str]

WHOLE_VAULT = "."
PATH_LIMIT = 1_024

# Agents obey files with these names, wherever they are.
_RULE_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
# Out of reach themselves, but people link them to notes, since their editor shows no dot folder.
_RULE_PLACES = (".claude/CLAUDE.md", ".claude/rules", ".claude/skills")
# Each makes its whole folder a skill or a store of memories.
_MARKER_FILES = ("SKILL.md", "MEMORY.md")
# A tick in a weekly report is what approves an observation.
_OBSERVATIONS = ("knowledge/self/observations.md", "reports/retrospective")
_DATABASES = (database.FILE_NAME, search_index.FILE_NAME)
_STATE_FILES = (
    "runtime.lock",
    "write.lock",
    *(name + end for name in _DATABASES for end in ("", "-wal", "-shm", "-journal")),
)

_PLAIN_KEY = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_NOT_IN_A_PATH = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|^[A-Za-z]:/")


def root_of(root: Root, key: str) -> tuple[str, ...]:
    """The names of the folders that lead from the vault to the key's root."""
    if root == WHOLE_VAULT:
        return ()
    folder = root(key) if callable(root) else root
    if not isinstance(folder, str):
        raise InvalidSettings(
            f"The root of the vault tools is a str such as 'users/{{key}}', not {folder!r:.60}."
        )
    if not callable(root):
        folder = folder.replace("{key}", _folder_name(key)).removesuffix("/")
    # Strict, since a host's function may put a key such as "." or "../bob" in as it is.
    names = tuple(re.split(r"[/\\]", folder))
    if any(not name.strip() or name.startswith(".") or re.search(r"[:\0]", name) for name in names):
        raise InvalidSettings(
            f"{folder!r:.80} cannot be the root of the vault tools. Name a folder from the "
            "vault's top, such as 'users/{key}', with no part that is empty or starts with a dot."
        )
    return names


def _folder_name(key: str) -> str:
    """A different name for each key, also on a disk that ignores letter case."""
    if _PLAIN_KEY.fullmatch(key):
        return key
    readable = re.sub(r"[^a-z0-9]+", "-", key.lower())[:32].strip("-") or "key"
    return f"{readable}+{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def folded(name: str) -> str:
    """The same for all spellings that some disk takes for one name."""
    return unicodedata.normalize("NFD", name).casefold().partition("::$")[0].rstrip(". ")


def _composed(name: str | Path) -> str:
    """The same for spellings that look the same. A Mac may store "é" as "e" and an accent."""
    return unicodedata.normalize("NFC", str(name))


_GUARDED_NAMES = frozenset(map(folded, _RULE_FILES + _MARKER_FILES))


class Fence:
    """One look at the vault, for one tool call. A path is judged as written and as it leads."""

    def __init__(self, vault: Path, root: Iterable[str], settings: Settings) -> None:
        self.vault = vault
        self.root = _real(vault.joinpath(*root))
        self._settings = settings
        self._is_marked = cache(_is_marked)  # Moving a folder asks once for each file in it.
        if not self.root.is_relative_to(vault) or self._is_hidden(self.root):
            raise InvalidInput("This chat's folder leads out of the vault's notes.")

    def to_read(self, path: str) -> Path:
        """A spelling that differs in letter case alone will do, if only one fits."""
        return self._reachable(self._as_on_disk(self._written(path), path), path)

    def to_change(self, path: str, *, renamed_from: Path | None = None) -> Path:
        written = self._reachable(self._written(path), path)
        existing = self._reachable(self._as_on_disk(written, path), path)
        if self.needs_approval(written) or self.needs_approval(existing):
            raise InvalidInput(
                f"{path} holds rules, skills, memories or observations, which change only when "
                "the user approves. Tell the user what you would change."
            )
        if written == self.root:
            raise InvalidInput("The path is empty. Name a file, such as Notes/Ideas.md.")
        if _composed(existing) == _composed(written):
            return existing
        if existing != renamed_from:
            raise InvalidInput(f"Mind the letter case: write {self.name(existing)}, not {path}.")
        return written

    def name(self, path: Path) -> str:
        """The path as the model knows it."""
        return path.relative_to(self.root).as_posix()

    def in_vault(self, path: Path) -> str:
        return path.relative_to(self.vault).as_posix()

    def admits(self, path: Path) -> bool:
        real = _real(path)
        return real.is_relative_to(self.root) and not any(map(self._is_hidden, {path, real}))

    def admits_entry(self, entry: os.DirEntry[str]) -> bool:
        """As `admits`, but quicker, for an entry of a folder that was admitted."""
        if entry.is_symlink():
            return self.admits(Path(entry.path))
        return not entry.name.startswith(".") and _identity(entry.path) not in self._hidden

    def needs_approval(self, path: Path) -> bool:
        for spelling in {path, _real(path)}:
            if _is_within(spelling, self._guarded_places):
                return True
            for step in self._steps(spelling):
                if folded(step.name) in _GUARDED_NAMES or self._is_marked(step):
                    return True
        return False

    def _written(self, path: str) -> Path:
        path = path.strip().replace("\\", "/")
        if len(path) > PATH_LIMIT or _NOT_IN_A_PATH.search(path):
            raise InvalidInput(f"{path!a:.80} is not a path. Write one like Notes/Ideas.md.")
        names = [name for name in path.split("/") if name not in ("", ".")]
        if any(name.startswith(".") for name in names):
            raise _out_of_reach(path)
        return self.root.joinpath(*names)

    def _reachable(self, path: Path, asked: str) -> Path:
        if not self.admits(path):
            raise _out_of_reach(asked)
        return path

    def _as_on_disk(self, path: Path, asked: str) -> Path:
        found = self.root
        for name in path.relative_to(self.root).parts:
            names = _names_in(self._reachable(found, asked))
            found /= _spelling_among(names, name)
        return found

    def _is_hidden(self, path: Path) -> bool:
        return _is_within(path, self._hidden_places) or any(
            step.name.startswith(".") or _identity(step) in self._hidden
            for step in self._steps(path)
        )

    def _steps(self, path: Path) -> Iterator[Path]:
        """Each folder between the vault and the path, and the path."""
        step = self.vault
        for name in path.relative_to(self.vault).parts:
            step /= name
            yield step

    @cached_property
    def _hidden_places(self) -> list[Path]:
        # The reference file quotes any user, with no approval.
        places = [self.vault / self._settings.lesson_reference_file]
        if state := self._settings.state_dir:
            is_the_vault = _real(state) == self.vault
            places += map(self.vault.joinpath, _STATE_FILES) if is_the_vault else [state.absolute()]
        return self._with_targets(places)

    @cached_property
    def _hidden(self) -> set[Hashable]:
        """By inode, since a link may lead from a hidden name to a file among the notes."""
        own = self.vault / OWN_FOLDER
        places = [
            *self._hidden_places,
            *(self.vault / name for name in _names_in(self.vault) if name.startswith(".")),
            *(own / name for name in _names_in(own)),
        ]
        return set(map(_identity, places)) - {None}

    @cached_property
    def _guarded_places(self) -> list[Path]:
        settings = self._settings
        paths = (settings.lesson_rules_file, settings.lesson_skills_folder, *_OBSERVATIONS)
        places = [
            self.vault / path for path in (*paths, *_RULE_FILES, *_RULE_PLACES, *_MARKER_FILES)
        ]
        inner = (each for place in places for level in ("*", "*/*") for each in place.glob(level))
        return self._with_targets([*places, *filter(Path.is_symlink, inner)])

    def _with_targets(self, places: list[Path]) -> list[Path]:
        both = {*places, *map(_real, places)}
        return [place for place in both if self.vault in place.parents]


def _out_of_reach(path: str) -> InvalidInput:
    return InvalidInput(
        f"{path} is out of reach. Stay inside the vault, and out of its private files and of "
        "anything whose name starts with a dot."
    )


def _spelling_among(names: list[str], name: str) -> str:
    if name not in names:
        for plain in (_composed, folded):
            wanted = plain(name)
            if len(alike := [each for each in names if plain(each) == wanted]) == 1:
                return alike[0]
    return name


def _is_marked(folder: Path) -> bool:
    """By exact names, so that a note called Memory.md does not freeze its folder."""
    is_folder = os.path.isdir(folder)  # noqa: PTH112 - `is_dir` fails on a name that is too long
    return is_folder and not set(_MARKER_FILES).isdisjoint(_names_in(folder))


def _is_within(path: Path, places: Iterable[Path]) -> bool:
    names = [folded(name) for name in path.parts]
    return any(names[: len(place.parts)] == list(map(folded, place.parts)) for place in places)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _names_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)  # noqa: PTH208 - a Path for each name is slow in a large folder
    return []


def _identity(path: str | Path) -> Hashable:
    """The same for all names of one file. Some of Windows' disks give every file the inode 0."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()
