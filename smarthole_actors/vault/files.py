"""A vault's files, on disk or in memory, and the one way in which they are changed."""

import errno
import hashlib
import os
import shutil
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Protocol, TypeVar

from filelock import FileLock, Timeout

from smarthole_actors.backoff import Backoff
from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.text import decode

T = TypeVar("T")

OWN_FOLDER = ".smarthole"
STATE_FOLDER = f"{OWN_FOLDER}/state"
VERSIONS_FOLDER = f"{OWN_FOLDER}/versions"
REWRITE_ATTEMPTS = 5
LOCK_TIMEOUT = 30.0
RENAME_ATTEMPTS = 10

_RENAME_BACKOFF = Backoff(first=0.01, longest=0.5)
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


def keep_version(files: Files, vault: Path, path: str, content: bytes, now: datetime) -> None:
    """Keep a copy of a note. Call it under the vault's lock, before the note is replaced."""
    versions = vault / VERSIONS_FOLDER
    if not versions.exists():
        # The note may have been for its owner's eyes alone.
        make_private_folder(versions, mode=0o700)
    digest = hashlib.sha256(content).hexdigest()[:8]
    rewrite(files, f"{VERSIONS_FOLDER}/{now:%Y-%m-%d/%H%M%S}-{digest}/{path}", lambda _: content)


def make_private_folder(path: Path, mode: int = 0o777) -> None:
    """Create a folder that git ignores, with any missing parents."""
    with _explained("create", path):
        path.mkdir(mode, parents=True, exist_ok=True)
        ignore = path / ".gitignore"
        patterns = _read_regular(ignore) or b""
        if b"*" not in patterns.splitlines():
            with ignore.open("ab") as file:
                file.write(b"\n*\n" if patterns else b"*\n")


def once_closed(rename: Callable[[], T]) -> T:
    """Try for about 2 s. Windows denies a rename while a scanner or sync client has a file open."""
    for failures in range(1, RENAME_ATTEMPTS):
        try:
            return rename()
        except PermissionError as error:
            if error.errno != errno.EACCES:
                raise
            time.sleep(_RENAME_BACKOFF.pause_after(failures))
    return rename()


def without_authority(file_uri: str) -> str:
    """A network path's server belongs in the URI's path, since SQLite refuses an authority."""
    return file_uri if file_uri.startswith("file:///") else file_uri.replace("//", "////", 1)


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
            _probe(self.root / OWN_FOLDER / self._temporary_name)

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
            return _read_regular(file)

    def read_start(self, path: str, limit: int) -> bytes | None:
        """As `read`, but no more than `limit` bytes."""
        file = self.root / _inside_vault(path)
        with _explained("read", file):
            return _read_regular(file, limit)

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
            return _replace_atomically(
                target, content, expected, target.with_name(self._temporary_name)
            )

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
        return decode(self.read(path))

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


# The system calls behind an atomic write. Their failures are plain `OSError`s.


def _read_regular(path: Path, limit: int | None = None) -> bytes | None:
    """The content of a regular file, up to `limit` bytes, or `None` if it is not found."""
    try:
        # Reading a pipe would hang, and a device must never be replaced.
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "It is not a regular file")
        if limit is None or status.st_size <= limit:
            return path.read_bytes()
        with path.open("rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        return None


def _probe(temporary: Path) -> None:
    """Fail unless a file can be written at this path, and leave none."""
    try:
        _write_new(temporary, b"\n", like=None)
    finally:
        _discard(temporary)


def _replace_atomically(
    target: Path, content: bytes, expected: bytes | None, temporary: Path
) -> bool:
    """Put `content` in the place of `target`, unless that no longer holds `expected`."""

    def replace_if_unchanged() -> bool:
        if unchanged := _still_holds(target, expected):
            temporary.replace(target)
        return unchanged

    exists = target.exists()
    if exists:
        _refuse_if_read_only(target)
    try:
        _write_new(temporary, content, like=target if exists else None)
        replaced = once_closed(replace_if_unchanged)
    finally:
        _discard(temporary)
    if replaced:
        _sync_folder(target.parent)
    return replaced


def _refuse_if_read_only(path: Path) -> None:
    # A rename needs no right to the file, and `access` allows root anything: so look at the bits.
    if not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
        raise PermissionError(errno.EPERM, "The file is read-only")


def _write_new(path: Path, content: bytes, like: Path | None) -> None:
    path.unlink(missing_ok=True)
    # The copy of a private note must not be readable by others, even for a moment.
    mode = 0o666 if like is None else 0o600
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if like is not None:
            _copy_access(like, path)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _copy_access(source: Path, copy: Path) -> None:
    """Copy owner, group, mode and extended attributes, as far as this user and disk allow."""
    if sys.platform != "win32":
        with suppress(OSError):
            status = source.stat()
            os.chown(copy, -1, status.st_gid)
            os.chown(copy, status.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(source, copy)
    with suppress(OSError):
        os.utime(copy)  # `copystat` took the old times too


def _still_holds(path: Path, expected: bytes | None) -> bool:
    # Times are too coarse to trust alone. But reading a large file takes a while, and they
    # do catch a save that lands during the read.
    version = _version(path)
    return _read_regular(path) == expected and _version(path) == version


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _discard(path: Path) -> None:
    with suppress(OSError):  # an error here must not hide the one that led here
        path.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system has a way to."""
    if sys.platform == "win32":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
