"""The journal's tables, as numbered migrations. A new journal runs them all.

Times are microseconds since 1970 in UTC, and bodies are JSON. `owner` names the program that
answers a row, so that one program never takes up another's mail or deadlines.

A migration that has been released never changes.
"""

import sqlite3
import time
import zlib

APPLICATION_ID = int.from_bytes(b"SHol")
SHARD_BITS = 14
"""Conversations whose numbers differ only in so many low bits share a shard of the search index."""

_FORMAT_1 = """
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

# Each body has a checksum beside it, since SQLite does not notice a flipped bit.
_FORMAT_2 = f"""
ALTER TABLE events ADD COLUMN checksum INTEGER;
UPDATE events SET checksum = checksum(CAST(body AS BLOB));
CREATE INDEX traces_by_key ON traces (key);

-- A message may be a user's without being their words: a record about them, or their timer's.
ALTER TABLE traces ADD COLUMN spoke INTEGER NOT NULL DEFAULT 1;
INSERT OR IGNORE INTO traces
    SELECT user, conversation_id, key, 0 FROM events WHERE type = 'message' AND user NOT NULL;

-- What an open conversation has beside its deadline. NULL stands for the usual.
ALTER TABLE conversations ADD COLUMN details TEXT;
UPDATE conversations SET details = '{{"user_spoke":false}}' WHERE ended_at IS NULL AND NOT EXISTS (
    SELECT 1 FROM events WHERE conversation_id = conversations.id AND type = 'message'
    AND json_valid(body) AND json_extract(body, '$.message.role') = 'user');
-- Of the deadline and the details, end to end.
ALTER TABLE conversations ADD COLUMN checksum INTEGER;
UPDATE conversations SET checksum = checksum(CAST(deadline || coalesce(details, '') AS BLOB))
    WHERE ended_at IS NULL;

-- Mail and jobs are marked while they run, so that a start can tell what a crash cut off. Such a
-- suspect runs beside at most `company` - 1 others. `crashes` counts those that were its fault.
ALTER TABLE mail ADD COLUMN checksum INTEGER;
ALTER TABLE mail ADD COLUMN kind TEXT NOT NULL DEFAULT 'message';
ALTER TABLE mail ADD COLUMN running INTEGER NOT NULL DEFAULT 0;
ALTER TABLE mail ADD COLUMN company INTEGER;
ALTER TABLE mail ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
UPDATE mail SET checksum = checksum(CAST(body AS BLOB));
ALTER TABLE jobs ADD COLUMN running INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN company INTEGER;
ALTER TABLE jobs ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;

-- A job pauses until `next_try`. NULL stands for now.
ALTER TABLE jobs ADD COLUMN next_try INTEGER;
ALTER TABLE jobs ADD COLUMN failing_since INTEGER;
ALTER TABLE jobs ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN refusals INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN overtaken INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_by_next_try ON jobs (next_try) WHERE next_try NOT NULL;

-- An id points to its outcome among the events. If retention drops the conversation while the id
-- is still known, the outcome moves to retired_outcomes.
CREATE TABLE retired_outcomes (
    position INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    owner TEXT NOT NULL,
    user TEXT NOT NULL,
    at INTEGER NOT NULL,
    body TEXT NOT NULL,
    checksum INTEGER
);
CREATE INDEX retired_outcomes_by_age ON retired_outcomes (owner, at);
INSERT OR IGNORE INTO retired_outcomes
    SELECT position, key, owner, user, at, body, checksum(CAST(body AS BLOB)) FROM outcomes
    WHERE position NOT IN (SELECT position FROM events);

CREATE TABLE answered (
    key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    user TEXT NOT NULL,
    at INTEGER NOT NULL,
    position INTEGER NOT NULL,
    UNIQUE (key, message_id)
);
CREATE INDEX answered_by_age ON answered (owner, at);
INSERT INTO answered SELECT key, message_id, owner, user, at, position FROM outcomes;
DROP TABLE outcomes;

-- Every kind of job saves its plan as one JSON text.
CREATE TABLE plans (
    job_id INTEGER PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    body TEXT NOT NULL,
    checksum INTEGER
);
INSERT INTO plans (job_id, body)
    SELECT id, CASE kind WHEN 'retrospection' THEN json_object(
        'conversation_id', conversation_id, 'title', draft_title, 'text', draft_text,
        'ended_at', (SELECT strftime('%Y-%m-%dT%H:%M:%SZ', ended_at / 1000000, 'unixepoch')
            FROM conversations WHERE conversations.id = jobs.conversation_id)
    ) ELSE draft_text END
    FROM jobs WHERE draft_text NOT NULL;
UPDATE plans SET checksum = checksum(CAST(body AS BLOB));
UPDATE jobs SET draft_title = NULL, draft_text = NULL;
ALTER TABLE jobs DROP COLUMN draft_title;
ALTER TABLE jobs DROP COLUMN draft_text;

CREATE TABLE steps (
    mail_number INTEGER NOT NULL REFERENCES mail (number) ON DELETE CASCADE,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (mail_number, id)
);

CREATE TABLE states (key TEXT PRIMARY KEY, body TEXT NOT NULL, checksum INTEGER);

-- A user's message drops a timer if it is accepted between `unless_from` and `due`.
CREATE TABLE timers (
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    user TEXT NOT NULL,
    id TEXT NOT NULL,
    due INTEGER NOT NULL,
    unless_from INTEGER,
    body TEXT NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (key, name)
);
CREATE INDEX timers_by_due ON timers (owner, due, id);

-- An attachment joins a conversation when its message does.
CREATE TABLE attachments (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    user TEXT NOT NULL,
    message_id TEXT NOT NULL,
    conversation_id TEXT,
    checksum INTEGER,
    body BLOB NOT NULL
);
CREATE INDEX attachments_by_key ON attachments (key, conversation_id);

CREATE INDEX conversations_by_state ON conversations (ended_at IS NULL);

-- A count that has changed tells the search index that a shard holds text which is gone from here.
CREATE TABLE erased_events (shard INTEGER PRIMARY KEY, count INTEGER NOT NULL);
CREATE TRIGGER event_erased AFTER DELETE ON events BEGIN
    INSERT INTO erased_events
        SELECT number >> {SHARD_BITS}, 1 FROM conversations WHERE id = old.conversation_id
        ON CONFLICT (shard) DO UPDATE SET count = count + 1;
END;

CREATE TRIGGER conversation_dropped BEFORE DELETE ON conversations BEGIN
    INSERT INTO erased_events VALUES (old.number >> {SHARD_BITS}, 1)
        ON CONFLICT (shard) DO UPDATE SET count = count + 1;
    INSERT OR IGNORE INTO retired_outcomes
        SELECT position, key, old.owner, user, coalesce(old.ended_at, old.deadline), body, checksum
        FROM events WHERE conversation_id = old.id AND type IN ('reply', 'turn_failed');
    DELETE FROM jobs WHERE conversation_id = old.id;
    DELETE FROM attachments WHERE key = old.key AND conversation_id = old.id;
END;
"""

MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT = len(MIGRATIONS)


def format_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate(database: sqlite3.Connection) -> None:
    """Bring a journal up to date in one transaction, so that being cut off changes nothing."""
    found = format_of(database)
    if found == FORMAT:
        return
    steps = list(MIGRATIONS[found:])
    if not found:
        # Positions start from the time, which keeps the cursors of a deleted journal in the past.
        steps.append(f"""
            INSERT INTO sqlite_sequence VALUES ('events', {time.time_ns() // 1_000});
            PRAGMA application_id = {APPLICATION_ID};
        """)
    database.create_function("checksum", 1, zlib.crc32)
    try:
        database.executescript(
            f"BEGIN IMMEDIATE; {''.join(steps)} PRAGMA user_version = {FORMAT}; COMMIT;"
        )
    except BaseException:
        database.rollback()
        raise
