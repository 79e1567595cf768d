"""Finds, locks, checks and opens the journal's SQLite file."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from smarthole_actors.errors import StateLocked, StorageError
from smarthole_actors.journal import schema, search_index
from smarthole_actors.journal.retention import Retention
from smarthole_actors.journal.store import Store, damage_error, storage_error
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import (
    STATE_FOLDER,
    Files,
    Folder,
    make_private_folder,
    without_authority,
)

FILE_NAME = "journal.sqlite3"

_OLDEST_SQLITE = (3, 35)
_BUSY_SECONDS = 10.0
_CHECKED_WHOLE_UP_TO_BYTES = 16 * 1024 * 1024
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # A plain fsync on macOS does not reach the disk.
    "journal_size_limit = 8388608",
    "foreign_keys = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "cache_size = -32768",  # KiB
)


class Storage(NamedTuple):
    """Where a runtime keeps things: its journal, and its vault's files if it has any."""

    store: Store
    files: Files | None = None


def state_folder(vault: Path, settings: Settings) -> Path:
    return (settings.state_dir or vault / STATE_FOLDER).absolute()


def open_storage(settings: Settings, owner: str = "") -> Storage:
    """`owner` names the program. It takes up only the mail and deadlines that it left itself."""
    if settings.vault is None:
        return Storage(Store(open_memory_database(), Retention.of(settings), durable=False))
    files = Folder(settings.vault)
    files.prepare()
    state = state_folder(settings.vault, settings)
    if not state.is_dir() or not any(state.iterdir()):  # Never hide someone's own files from git.
        make_private_folder(state)
    return Storage(open_store(state, Retention.of(settings), owner), files)


def open_store(folder: Path, retention: Retention, owner: str = "") -> Store:
    """Open the journal for a runtime, which holds the folder's lock until the store is closed."""
    path = folder / FILE_NAME
    with ExitStack() as held:
        held.callback(_lock(folder).release)
        try:
            if path.exists():
                _check(path, verify=path.stat().st_size <= _CHECKED_WHOLE_UP_TO_BYTES)
            else:
                _create(path)
            database = held.enter_context(closing(_connect(str(path))))
            schema.migrate(database)
            store = _on_disk(Store(database, retention, owner=owner, name=str(path)), path)
        except (sqlite3.Error, OSError) as error:
            raise storage_error(path, error) from error
        store.close = held.pop_all().close
    return store


def share_store(folder: Path) -> Store:
    """Open the journal for short transactions beside a live runtime. It creates no file."""
    path = folder / FILE_NAME
    if not path.exists():
        return Store(open_memory_database(), Retention())
    try:
        if _check(path, verify=False) < schema.FORMAT:
            _migrate_unless_in_use(folder)
        with ExitStack() as held:
            database = held.enter_context(closing(_connect(str(path))))
            store = _on_disk(Store(database, Retention(), name=str(path)), path)
            held.pop_all()
    except (sqlite3.Error, OSError) as error:
        raise storage_error(path, error) from error
    return store


def open_memory_database() -> sqlite3.Connection:
    database = _connect(":memory:")
    schema.migrate(database)
    return database


def back_up(folder: Path, target: Path) -> None:
    """Copy the journal as of one instant to the new folder `target`, and check the copy."""
    copy = target / FILE_NAME
    try:
        _check(folder / FILE_NAME, verify=False)
        make_private_folder(target)
        unfinished = copy.with_suffix(".new")
        unfinished.touch(mode=0o600)
        with (
            closing(read_only(folder / FILE_NAME)) as source,
            closing(_connect(str(unfinished))) as destination,
        ):
            source.backup(destination)
            if (verdict := _verdict(destination)) != "ok":
                raise damage_error(folder / FILE_NAME, verdict)
        unfinished.replace(copy)
    except (sqlite3.Error, OSError) as error:
        raise storage_error(f"{folder / FILE_NAME}, or its copy in {target},", error) from error


def _on_disk(store: Store, path: Path) -> Store:
    """Keep this store's writes apart from those of other processes, and see that its file stays.

    Before SQLite 3.51.3, a write that meets another connection's checkpoint can corrupt the file:
    see https://sqlite.org/wal.html#walresetbug. Checkpoints happen inside commits, so a lock of our
    own around each transaction keeps the two apart.
    """
    lock, opened = FileLock(path.with_name("write.lock"), thread_local=False), path.stat()

    @contextmanager
    def exclusive() -> Iterator[None]:
        try:
            if not (path.exists() and os.path.samestat(opened, path.stat())):
                raise StorageError(
                    f"The journal {path} was removed or replaced while it was in use, so nothing "
                    "more can be kept. Start the program again."
                )
            held = lock.acquire(_BUSY_SECONDS, poll_interval=0.002)
        except OSError as error:
            raise storage_error(path, error) from error
        with held:
            yield

    store.exclusive, store.path = exclusive, path
    return store


def _migrate_unless_in_use(folder: Path) -> None:
    try:
        open_store(folder, Retention()).close()
    except StateLocked:
        raise StateLocked(
            f"An earlier release of smarthole-actors is running on {folder}, and its journal has "
            "to be migrated for this one. Stop or upgrade that program first."
        ) from None


def _lock(folder: Path) -> FileLock:
    """The system drops the lock if the process dies."""
    lock = FileLock(folder / "runtime.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StateLocked(
            f"Another runtime is using {folder}. Only one process can hold a vault's "
            "conversations, so run one worker, not 'uvicorn --workers 2'; for more, use a cluster. "
            "To wait for a process that is stopping, set lock_timeout. A program with "
            "conversations of its own needs its own state_dir."
        ) from None
    except OSError as error:
        raise storage_error(folder, error) from error
    return lock


def _connect(target: str) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StorageError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the journal needs 3.35 or later."
        )
    database = sqlite3.connect(
        target,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
    )
    try:
        for pragma in _PRAGMAS:
            database.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _create(path: Path) -> None:
    """Build it under another name, so that a crash leaves a whole journal or none."""
    draft = path.with_suffix(".new")
    leftovers = [*path.parent.glob(f"{draft.name}*"), *path.parent.glob(f"{path.name}-*")]
    leftovers += path.parent.glob(f"{search_index.FILE_NAME}*")
    for leftover in leftovers:
        leftover.unlink()
    draft.touch(mode=0o600)
    with closing(_connect(str(draft))) as database:
        schema.migrate(database)
        database.execute("PRAGMA journal_mode = WAL")
    draft.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _check(path: Path, *, verify: bool) -> int:
    """Returns the journal's format. `verify` reads the whole file to look for damage."""
    if not path.stat().st_size:
        raise damage_error(path, "the file is empty")
    with closing(read_only(path)) as probe:
        if probe.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
            raise damage_error(path, "it is some other program's database")
        if (found := schema.format_of(probe)) > schema.FORMAT:
            raise StorageError(
                f"The journal {path} has format {found}, newer than the {schema.FORMAT} that "
                "this release reads, and was left as it is. Upgrade smarthole-actors."
            )
        if verify and (verdict := _verdict(probe)) != "ok":
            raise damage_error(path, verdict)
    return found


def read_only(path: Path) -> sqlite3.Connection:
    """Closing any other connection would fold the log into the file."""
    address = f"{without_authority(path.resolve().as_uri())}?mode=ro"
    return sqlite3.connect(address, uri=True, timeout=_BUSY_SECONDS, check_same_thread=False)


def _verdict(database: sqlite3.Connection) -> str:
    return " ".join(database.execute("PRAGMA integrity_check(1)").fetchone()[0].split())
