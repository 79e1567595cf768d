-- A journal as format 1 wrote it. Every later release must open it: never regenerate it.
PRAGMA application_id = 1397256044;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE conversations (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    owner TEXT NOT NULL,
    deadline INTEGER NOT NULL,
    ended_at INTEGER
);
INSERT INTO "conversations" VALUES(1,'a7cda89f60213a08a21cb3af','ann','',1798186423248372,1798184623248372);
INSERT INTO "conversations" VALUES(2,'b963035adb8696832216b26b','ann','',1798184623248372,1798184623248372);
INSERT INTO "conversations" VALUES(3,'876ab19bf521978e95b35c34','bob','',1798184623248372,NULL);
CREATE TABLE events (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id TEXT NOT NULL
        REFERENCES conversations (id) ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    key TEXT NOT NULL,
    type TEXT NOT NULL,
    user TEXT,
    body TEXT NOT NULL
);
INSERT INTO "events" VALUES(1798184623253828,'a7cda89f60213a08a21cb3af','ann','message','ann','{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","message":{"id":"m1","role":"user","text":"fail","at":"2026-12-25T07:43:43.248372Z","user":"ann","data":null,"tool_calls":[],"status":"complete","error":null},"type":"message"}');
INSERT INTO "events" VALUES(1798184623253829,'a7cda89f60213a08a21cb3af','ann','turn_failed','ann','{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","user":"ann","message_ids":["m1"],"text":"","tool_calls":[],"error":"ValueError: boom","type":"turn_failed"}');
INSERT INTO "events" VALUES(1798184623253830,'a7cda89f60213a08a21cb3af','ann','message','ann','{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","message":{"id":"m2","role":"user","text":"café bye","at":"2026-12-25T07:43:43.248372Z","user":"ann","data":{"n":1},"tool_calls":[],"status":"complete","error":null},"type":"message"}');
INSERT INTO "events" VALUES(1798184623253831,'a7cda89f60213a08a21cb3af','ann','reply','ann','{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","user":"ann","message_ids":["m2"],"text":"re café bye","tool_calls":[{"name":"find","arguments":{"q":"milk"},"result":null,"error":"no list"}],"status":"complete","type":"reply"}');
INSERT INTO "events" VALUES(1798184623253832,'a7cda89f60213a08a21cb3af','ann','ended',NULL,'{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","reason":"explicit","title":null,"type":"ended"}');
INSERT INTO "events" VALUES(1798184623253833,'a7cda89f60213a08a21cb3af','ann','retrospection',NULL,'{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","title":"Milk","text":"Ask first.","type":"retrospection"}');
INSERT INTO "events" VALUES(1798184623253834,'b963035adb8696832216b26b','ann','message','ann','{"key":"ann","conversation_id":"b963035adb8696832216b26b","at":"2026-12-25T07:43:43.248372Z","message":{"id":"m3","role":"user","text":"bye","at":"2026-12-25T07:43:43.248372Z","user":"ann","data":null,"tool_calls":[],"status":"complete","error":null},"type":"message"}');
INSERT INTO "events" VALUES(1798184623253835,'b963035adb8696832216b26b','ann','reply','ann','{"key":"ann","conversation_id":"b963035adb8696832216b26b","at":"2026-12-25T07:43:43.248372Z","user":"ann","message_ids":["m3"],"text":"re bye","tool_calls":[],"status":"complete","type":"reply"}');
INSERT INTO "events" VALUES(1798184623253836,'b963035adb8696832216b26b','ann','ended',NULL,'{"key":"ann","conversation_id":"b963035adb8696832216b26b","at":"2026-12-25T07:43:43.248372Z","reason":"explicit","title":null,"type":"ended"}');
INSERT INTO "events" VALUES(1798184623253837,'876ab19bf521978e95b35c34','bob','message','bob','{"key":"bob","conversation_id":"876ab19bf521978e95b35c34","at":"2026-12-25T07:43:43.248372Z","message":{"id":"m4","role":"user","text":"sleep:99","at":"2026-12-25T07:43:43.248372Z","user":"bob","data":null,"tool_calls":[],"status":"complete","error":null},"type":"message"}');
CREATE TABLE job_counts (state TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "job_counts" VALUES('failed',0);
INSERT INTO "job_counts" VALUES('owed',1);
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
INSERT INTO "jobs" VALUES(2,'retrospection','ann','b963035adb8696832216b26b','owed',NULL,NULL,NULL,NULL);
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
INSERT INTO "mail" VALUES(1,'bob','m4','','bob',1,'{"id":"m4","role":"user","text":"sleep:99","at":"2026-12-25T07:43:43.248372Z","user":"bob","data":null,"tool_calls":[],"status":"complete","error":null}');
INSERT INTO "mail" VALUES(2,'bob','m5','','bob',0,'{"id":"m5","role":"user","text":"queued","at":"2026-12-25T07:43:43.248372Z","user":"bob","data":null,"tool_calls":[],"status":"complete","error":null}');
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
INSERT INTO "outcomes" VALUES('ann','m1','','ann',1798184623248372,1798184623253829,'{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","user":"ann","message_ids":["m1"],"text":"","tool_calls":[],"error":"ValueError: boom","type":"turn_failed"}');
INSERT INTO "outcomes" VALUES('ann','m2','','ann',1798184623248372,1798184623253831,'{"key":"ann","conversation_id":"a7cda89f60213a08a21cb3af","at":"2026-12-25T07:43:43.248372Z","user":"ann","message_ids":["m2"],"text":"re café bye","tool_calls":[{"name":"find","arguments":{"q":"milk"},"result":null,"error":"no list"}],"status":"complete","type":"reply"}');
INSERT INTO "outcomes" VALUES('ann','m3','','ann',1798184623248372,1798184623253835,'{"key":"ann","conversation_id":"b963035adb8696832216b26b","at":"2026-12-25T07:43:43.248372Z","user":"ann","message_ids":["m3"],"text":"re bye","tool_calls":[],"status":"complete","type":"reply"}');
CREATE TABLE traces (
    user TEXT NOT NULL,
    conversation_id TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (user, conversation_id)
) WITHOUT ROWID;
INSERT INTO "traces" VALUES('ann','a7cda89f60213a08a21cb3af','ann');
INSERT INTO "traces" VALUES('ann','b963035adb8696832216b26b','ann');
INSERT INTO "traces" VALUES('bob','876ab19bf521978e95b35c34','bob');
CREATE INDEX conversations_by_key ON conversations (key, owner, ended_at);
CREATE INDEX conversations_by_end ON conversations (owner, ended_at);
CREATE INDEX events_by_conversation ON events (conversation_id);
CREATE INDEX outcomes_by_age ON outcomes (owner, at);
CREATE INDEX jobs_by_conversation ON jobs (conversation_id);
CREATE INDEX jobs_by_key ON jobs (key, kind, state);
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    UPDATE job_counts SET count = count + 1 WHERE state = new.state;
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE job_counts SET count = count - 1 WHERE state = old.state;
END;
CREATE TRIGGER job_changed AFTER UPDATE OF state ON jobs BEGIN
    UPDATE job_counts SET count = count + (state = new.state) - (state = old.state);
END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',1798184623253837);
INSERT INTO "sqlite_sequence" VALUES('jobs',2);
COMMIT;
