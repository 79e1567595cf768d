"""The journal's SQLite file: its schema, and how it is created, checked and opened."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from smarthole_actors.errors import StorageError

FILE_NAME = "journal.sqlite3"
SCHEMA_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"SHol")
_BUSY_SECONDS = 10.0
_PRAGMAS = (
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "cache_size = -32768",  # KiB
)

# Times are microseconds since 1970 in UTC, and bodies are JSON. `owner` names the program that
# answers a row, so that one program never takes up another's mail or deadlines.
_SCHEMA = """
CREATE TABLE conversations (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    owner TEXT NOT NULL,
    deadline INTEGER NOT NULL,
    ended_at INTEGER
);
CREATE INDEX conversations_by_key ON conversations (key, owner, ended_at);
CREATE INDEX conversations_by_end ON conversations (owner, ended_at);

CREATE TABLE events (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id TEXT NOT NULL
        REFERENCES conversations (id) ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    key TEXT NOT NULL,
    type TEXT NOT NULL,
    user TEXT,
    body TEXT NOT NULL
);
CREATE INDEX events_by_conversation ON events (conversation_id);

CREATE TABLE mail (
    number INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    user TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    body TEXT NOT NULL,
    UNIQUE (key, message_id)
);

CREATE TABLE outcomes (
    key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    user TEXT NOT NULL,
    at INTEGER NOT NULL,
    position INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (key, message_id)
);
CREATE INDEX outcomes_by_age ON outcomes (owner, at);

CREATE TABLE traces (
    user TEXT NOT NULL,
    conversation_id TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (user, conversation_id)
) WITHOUT ROWID;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    conversation_id TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'owed',
    error TEXT,
    position INTEGER,
    draft_title TEXT,
    draft_text TEXT
);
CREATE INDEX jobs_by_conversation ON jobs (conversation_id);
CREATE INDEX jobs_by_key ON jobs (key, kind, state);

CREATE TABLE job_counts (state TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO job_counts VALUES ('owed', 0), ('failed', 0);
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    UPDATE job_counts SET count = count + 1 WHERE state = new.state;
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE job_counts SET count = count - 1 WHERE state = old.state;
END;
CREATE TRIGGER job_changed AFTER UPDATE OF state ON jobs BEGIN
    UPDATE job_counts SET count = count + (state = new.state) - (state = old.state);
END;
"""


def open_database(path: Path, *, verify: bool) -> sqlite3.Connection:
    """Open the journal, or create it. `verify` reads the whole file to look for damage."""
    try:
        if path.exists():
            _check(path, verify)
        else:
            _create(path)
        return _connect(str(path))
    except (sqlite3.Error, OSError) as error:
        raise storage_error(path, error) from error


def open_scratch_database() -> sqlite3.Connection:
    connection = _connect(":memory:")
    _install_schema(connection)
    return connection


def storage_error(path: Path | str, error: Exception) -> StorageError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return _damaged(path, str(error))
    if name.startswith("SQLITE_BUSY"):
        advice = "Another program is keeping it locked."
    else:
        advice = "Check that the disk has room and that the folder can be written."
    return StorageError(f"The journal {path} could not be used: {error}. {advice}")


def _damaged(path: Path | str, detail: str) -> StorageError:
    return StorageError(
        f"The journal {path} is damaged ({detail}) and was left as it is. "
        "Restore its folder from a backup, or move the folder away to start afresh."
    )


def _connect(target: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        target,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
    )
    try:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _install_schema(connection: sqlite3.Connection) -> None:
    # Positions start from the time, which keeps the cursors of a deleted journal in the past.
    connection.executescript(f"""
        BEGIN;
        {_SCHEMA}
        INSERT INTO sqlite_sequence VALUES ('events', {time.time_ns() // 1_000});
        PRAGMA application_id = {_APPLICATION_ID};
        PRAGMA user_version = {SCHEMA_VERSION};
        COMMIT;
    """)


def _create(path: Path) -> None:
    """Build it under another name, so that a crash leaves a whole journal or none."""
    draft = path.with_suffix(".new")
    leftovers = [*path.parent.glob(f"{draft.name}*"), *path.parent.glob(f"{path.name}-*")]
    for leftover in leftovers:
        leftover.unlink()
    draft.touch(mode=0o600)
    with closing(_connect(str(draft))) as connection:
        _install_schema(connection)
        connection.execute("PRAGMA journal_mode = WAL")
    draft.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _check(path: Path, verify: bool) -> None:
    if not path.stat().st_size:
        raise _damaged(path, "the file is empty")
    # Read-only, because closing any other connection would fold the log into the file.
    address = f"{path.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, timeout=_BUSY_SECONDS)) as probe:
        if probe.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise _damaged(path, "it is some other program's database")
        (version,) = probe.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise StorageError(
                f"The journal {path} has format {version}, newer than the {SCHEMA_VERSION} that "
                "this release reads, and was left as it is. Upgrade smarthole-actors."
            )
        if verify and (verdict := probe.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise _damaged(path, " ".join(verdict.split()))
