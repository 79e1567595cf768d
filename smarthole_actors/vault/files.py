"""A vault's files, on disk or in memory, and the one way in which they are changed."""

import errno
import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Protocol

from filelock import FileLock, Timeout

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.vault import disk
from smarthole_actors.vault.encoding import TextFormat

OWN_FOLDER = ".smarthole"
STATE_FOLDER = f"{OWN_FOLDER}/state"
REWRITE_ATTEMPTS = 5
LOCK_TIMEOUT = 30.0

_READ_ONLY = "Make it and its folder writable for this user, or choose another vault."
_NOT_A_FOLDER = "A file is where a folder should be. Move it, or choose another vault."
_ADVICE: dict[int | None, str] = {
    errno.ENOSPC: "The disk is full. Free some space and try again.",
    errno.EDQUOT: "The disk quota is used up. Free some space and try again.",
    errno.EACCES: "Give this user access to it and its folder, or choose another vault.",
    errno.EPERM: _READ_ONLY,
    errno.EROFS: _READ_ONLY,
    errno.EEXIST: _NOT_A_FOLDER,
    errno.ENOTDIR: _NOT_A_FOLDER,
}


class Files(Protocol):
    """Files by vault-relative path, with `/` between folders. Failures are `StorageError`s."""

    def locked(self) -> AbstractContextManager[object]:
        """Keep the vault's other writers out. The thread that holds the lock may enter again."""

    def read(self, path: str) -> bytes | None:
        """The content, or `None` if there is no such file, and for no other reason."""

    def names(self, folder: str) -> list[str]:
        """The sorted names of what is in a folder; none if there is no such folder."""

    def replace(self, path: str, content: bytes, *, expected: bytes | None) -> bool:
        """Write atomically if the file still holds `expected`, and say whether it did."""

    def delete(self, path: str) -> None:
        """Remove the file if it is there."""


def rewrite(
    files: Files, path: str, change: Callable[[bytes | None], bytes | None]
) -> bytes | None:
    """Replace a file by `change(its content)`, and return what it then holds.

    `change` gets `None` for a missing file, and returns `None` to leave things as they are. It is
    called again if someone who takes no lock, such as an editor, saves the file meanwhile.
    """
    with files.locked():
        for _ in range(REWRITE_ATTEMPTS):
            before = files.read(path)
            after = change(before)
            if after is None or after == before:
                return before
            if files.replace(path, after, expected=before):
                return after
    raise StorageError(
        f"Cannot write {path}: it changed during each of {REWRITE_ATTEMPTS} attempts. "
        "Pause the program that keeps saving it and try again."
    )


def make_private_folder(path: Path, mode: int = 0o777) -> None:
    """Create a folder that git ignores, with any missing parents."""
    with _explained("create", path):
        path.mkdir(mode, parents=True, exist_ok=True)
        ignore = path / ".gitignore"
        patterns = disk.read(ignore) or b""
        if b"*" not in patterns.splitlines():
            with ignore.open("ab") as file:
                file.write(b"\n*\n" if patterns else b"*\n")


class Folder:
    """A vault on disk. Call `prepare` once, before anything else."""

    def __init__(self, root: str | os.PathLike[str], *, lock_timeout: float = LOCK_TIMEOUT) -> None:
        self.root = Path(os.path.realpath(root))
        self._lock_timeout = lock_timeout
        self._lock = FileLock(self.root / STATE_FOLDER / "vault.lock")
        # The lock lets every write use one name, so each clears what a killed one left behind.
        # The name is the vault's own, since symlinks may lead two vaults to the same folder.
        digest = hashlib.sha256(os.fsencode(self.root)).hexdigest()
        self._temporary_name = f".smarthole-{digest[:12]}.tmp"

    def prepare(self) -> None:
        """Create the vault if need be, and prove that it can be written to."""
        with _explained("create the vault", self.root):
            self.root.mkdir(parents=True, exist_ok=True)
        with self.locked(), _explained("write in", self.root / OWN_FOLDER):
            disk.probe(self.root / OWN_FOLDER / self._temporary_name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as held:
            with _explained("lock", self.root):
                if not self._lock.is_locked:
                    self._restore_state_folder()
                try:
                    held.enter_context(self._lock.acquire(self._lock_timeout, poll_interval=0.01))
                except Timeout:
                    raise StorageError(
                        f"Another process has been writing to the vault {self.root} for "
                        f"{self._lock_timeout:g} seconds. Try again, or stop it if it hangs."
                    ) from None
            yield

    def read(self, path: str) -> bytes | None:
        file = self.root / _inside_vault(path)
        with _explained("read", file):
            return disk.read(file)

    def read_start(self, path: str, limit: int) -> bytes | None:
        """As `read`, but no more than `limit` bytes."""
        file = self.root / _inside_vault(path)
        with _explained("read", file):
            return disk.read(file, limit)

    def is_folder(self, path: str) -> bool:
        directory = self.root / _inside_vault(path)
        with _explained("list", directory):
            return directory.is_dir()

    def names(self, folder: str) -> list[str]:
        directory = self.root / _inside_vault(folder)
        with _explained("list", directory):
            try:
                return sorted(child.name for child in directory.iterdir())
            except FileNotFoundError:
                return []

    def replace(self, path: str, content: bytes, *, expected: bytes | None) -> bool:
        file = self.root / _inside_vault(path)
        with self.locked(), _explained("write", file):
            file.parent.mkdir(parents=True, exist_ok=True)
            target = Path(os.path.realpath(file))
            return disk.replace(target, content, expected, target.with_name(self._temporary_name))

    def delete(self, path: str) -> None:
        file = self.root / _inside_vault(path)
        with _explained("delete", file):
            file.unlink(missing_ok=True)

    def _restore_state_folder(self) -> None:
        # The user may delete our folder at any time. A missing root is more likely an unplugged
        # drive, and notes written to its mount point would vanish when it returns.
        if not self.root.exists():
            raise StorageError(f"The vault {self.root} is gone. Put it back, or choose another.")
        make_private_folder(self.root / STATE_FOLDER)


class MemoryFiles:
    """A vault in a dict, for tests. `contents` maps each path to its bytes."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._lock = threading.RLock()

    def text(self, path: str) -> str:
        """The file as text; empty if there is none."""
        content = self.read(path) or b""
        return TextFormat.of(content).decode(content)

    def locked(self) -> AbstractContextManager[object]:
        return self._lock

    def read(self, path: str) -> bytes | None:
        return self.contents.get(_inside_vault(path))

    def names(self, folder: str) -> list[str]:
        directory = PurePosixPath(_inside_vault(folder))
        with self._lock:
            paths = [PurePosixPath(path) for path in self.contents]
        inside = (path.relative_to(directory) for path in paths if directory in path.parents)
        return sorted({path.parts[0] for path in inside})

    def replace(self, path: str, content: bytes, *, expected: bytes | None) -> bool:
        with self._lock:
            if self.read(path) != expected:
                return False
            self.contents[_inside_vault(path)] = content
            return True

    def delete(self, path: str) -> None:
        with self._lock:
            self.contents.pop(_inside_vault(path), None)


def _inside_vault(path: str) -> str:
    widest_reading = PureWindowsPath(path)  # knows both separators, and drives
    if widest_reading.anchor or ".." in widest_reading.parts or "\0" in path:
        raise InvalidInput(f"{path!r} is not a path inside the vault.")
    return PurePosixPath(path).as_posix()


@contextmanager
def _explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno, "Check the path and its disk, then try again.")
        raise StorageError(
            f"Cannot {action} {path}: {error.strerror or error}. {advice}"
        ) from error
