"""The system calls behind an atomic write. Failures are plain `OSError`s."""

import errno
import os
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path


def read(path: Path, limit: int | None = None) -> bytes | None:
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


def probe(temporary: Path) -> None:
    """Fail unless a file can be written at this path, and leave none."""
    try:
        _write_new(temporary, b"\n", like=None)
    finally:
        _discard(temporary)


def replace(target: Path, content: bytes, expected: bytes | None, temporary: Path) -> bool:
    """Put `content` in the place of `target`, unless that no longer holds `expected`."""
    exists = target.exists()
    if exists:
        _refuse_if_read_only(target)
    try:
        _write_new(temporary, content, like=target if exists else None)
        if not _still_holds(target, expected):
            return False
        temporary.replace(target)
    finally:
        _discard(temporary)
    _sync_folder(target.parent)
    return True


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
    return read(path) == expected and _version(path) == version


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
