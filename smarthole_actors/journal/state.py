"""The state folder: the journal's file, and the lock that lets one runtime hold conversations."""

import sqlite3
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from smarthole_actors.errors import StateLocked
from smarthole_actors.journal.database import (
    FILE_NAME,
    open_database,
    open_scratch_database,
    storage_error,
)
from smarthole_actors.journal.sqlite import SqliteStore
from smarthole_actors.journal.store import Retention

S = TypeVar("S", bound=SqliteStore)


class _LockedStore(SqliteStore):
    lock: FileLock

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.lock.release()


def open_store(folder: Path, retention: Retention, owner: str) -> SqliteStore:
    """Open the journal for a runtime. The system drops the lock if the process dies."""
    lock = FileLock(folder / "runtime.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StateLocked(
            f"Another runtime is using {folder}. Stop it, or give this one its own state_dir."
        ) from None
    except OSError as error:
        raise storage_error(folder, error) from error
    try:
        store = _open(_LockedStore, folder, retention, owner, verify=True)
    except BaseException:
        lock.release()
        raise
    store.lock = lock
    return store


def visit_store(folder: Path) -> SqliteStore:
    """Open the journal for short transactions beside a live runtime. It creates no file."""
    if not (folder / FILE_NAME).exists():
        return SqliteStore(open_scratch_database(), Retention())
    return _open(SqliteStore, folder, Retention(), "", verify=False)


def _open(kind: type[S], folder: Path, retention: Retention, owner: str, *, verify: bool) -> S:
    database = open_database(folder / FILE_NAME, verify=verify)
    try:
        return kind(database, retention, owner)
    except sqlite3.Error as error:
        database.close()
        raise storage_error(folder / FILE_NAME, error) from error
