-- Written by release 0.1.0: failed jobs with saved plans, and an id whose conversation is gone.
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
INSERT INTO "conversations" VALUES(2,'6b33558834c965133afb613365','cat','',1798526344812078,1798526344812078);
INSERT INTO "conversations" VALUES(3,'6b335588a9edaa72ce66070fb4','dan','',4952126344812078,NULL);
INSERT INTO "conversations" VALUES(4,'6b335588a7d9b6a30d370cc096','eve','',4952126344854083,1798526344854083);
CREATE TABLE events (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id TEXT NOT NULL
        REFERENCES conversations (id) ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    key TEXT NOT NULL,
    type TEXT NOT NULL,
    user TEXT,
    body TEXT NOT NULL
);
INSERT INTO "events" VALUES(1798526344828625,'6b33558834c965133afb613365','cat','message','cat','{"key":"cat","conversation_id":"6b33558834c965133afb613365","at":"2026-12-29T06:39:04.812078Z","message":{"id":"new","role":"user","text":"second bye","at":"2026-12-29T06:39:04.812078Z","user":"cat","data":null,"tool_calls":[],"status":"complete","error":null},"type":"message"}');
INSERT INTO "events" VALUES(1798526344828626,'6b33558834c965133afb613365','cat','reply','cat','{"key":"cat","conversation_id":"6b33558834c965133afb613365","at":"2026-12-29T06:39:04.812078Z","user":"cat","message_ids":["new"],"text":"re second bye","tool_calls":[],"status":"complete","type":"reply"}');
INSERT INTO "events" VALUES(1798526344828627,'6b33558834c965133afb613365','cat','ended',NULL,'{"key":"cat","conversation_id":"6b33558834c965133afb613365","at":"2026-12-29T06:39:04.812078Z","reason":"explicit","title":null,"type":"ended"}');
INSERT INTO "events" VALUES(1798526344828628,'6b335588a9edaa72ce66070fb4','dan','message','dan','{"key":"dan","conversation_id":"6b335588a9edaa72ce66070fb4","at":"2026-12-29T06:39:04.812078Z","message":{"id":"d1","role":"user","text":"hello","at":"2026-12-29T06:39:04.812078Z","user":"dan","data":null,"tool_calls":[],"status":"complete","error":null},"type":"message"}');
INSERT INTO "events" VALUES(1798526344828629,'6b335588a9edaa72ce66070fb4','dan','reply','dan','{"key":"dan","conversation_id":"6b335588a9edaa72ce66070fb4","at":"2026-12-29T06:39:04.812078Z","user":"dan","message_ids":["d1"],"text":"re hello","tool_calls":[],"status":"complete","type":"reply"}');
INSERT INTO "events" VALUES(1798526344828630,'6b335588a7d9b6a30d370cc096','eve','message','eve','{"key":"eve","conversation_id":"6b335588a7d9b6a30d370cc096","at":"2026-12-29T06:39:04.854083Z","message":{"id":"1e7c52e767f6c136ce6488a4","role":"user","text":"Remember that I drink green tea.","at":"2026-12-29T06:39:04.854083Z","user":"eve","data":null,"tool_calls":[],"status":"complete","error":null},"type":"message"}');
INSERT INTO "events" VALUES(1798526344828631,'6b335588a7d9b6a30d370cc096','eve','reply','eve','{"key":"eve","conversation_id":"6b335588a7d9b6a30d370cc096","at":"2026-12-29T06:39:04.854083Z","user":"eve","message_ids":["1e7c52e767f6c136ce6488a4"],"text":"re Remember that I drink green tea.","tool_calls":[],"status":"complete","type":"reply"}');
INSERT INTO "events" VALUES(1798526344828632,'6b335588a7d9b6a30d370cc096','eve','ended',NULL,'{"key":"eve","conversation_id":"6b335588a7d9b6a30d370cc096","at":"2026-12-29T06:39:04.854083Z","reason":"explicit","title":"Tea \"é\"","type":"ended"}');
CREATE TABLE job_counts (state TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "job_counts" VALUES('failed',3);
INSERT INTO "job_counts" VALUES('owed',0);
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
INSERT INTO "jobs" VALUES(3,'delivery','dan','6b335588a9edaa72ce66070fb4','failed','ConnectionError: no route',1798526344828629,NULL,NULL);
INSERT INTO "jobs" VALUES(4,'retrospection','eve','6b335588a7d9b6a30d370cc096','failed','The disk is full.',NULL,'Tea "é"','The offline reviewer found nothing to report in 2 messages and 0 tool calls. It looks only for failed or repeated tool calls, corrections and unfinished turns.');
INSERT INTO "jobs" VALUES(5,'memories','eve','6b335588a7d9b6a30d370cc096','failed','The disk is full.',NULL,'memories','{"changes":[[["eve","eve"],[{"id":"e8a15e07","text":"The user said: \"I drink green tea.\"","action":"create","name":"drink_green_tea","type":"user","description":"The user said: \"I drink green tea.\"","source":"conversation 6b335588a7d9b6a30d370cc096","quote":"I drink green tea.","at":"2026-12-29T06:39:04.854083Z","file":null,"certain":true,"counted":false,"skipped":null,"revivable":false}]]],"warnings":[]}');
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
INSERT INTO "outcomes" VALUES('cat','old','','cat',1798526344812078,1798526344828623,'{"key":"cat","conversation_id":"6b3355888ec36e262b5b1ff2e6","at":"2026-12-29T06:39:04.812078Z","user":"cat","message_ids":["old"],"text":"re first bye","tool_calls":[],"status":"complete","type":"reply"}');
INSERT INTO "outcomes" VALUES('cat','new','','cat',1798526344812078,1798526344828626,'{"key":"cat","conversation_id":"6b33558834c965133afb613365","at":"2026-12-29T06:39:04.812078Z","user":"cat","message_ids":["new"],"text":"re second bye","tool_calls":[],"status":"complete","type":"reply"}');
INSERT INTO "outcomes" VALUES('dan','d1','','dan',1798526344812078,1798526344828629,'{"key":"dan","conversation_id":"6b335588a9edaa72ce66070fb4","at":"2026-12-29T06:39:04.812078Z","user":"dan","message_ids":["d1"],"text":"re hello","tool_calls":[],"status":"complete","type":"reply"}');
INSERT INTO "outcomes" VALUES('eve','1e7c52e767f6c136ce6488a4','','eve',1798526344854083,1798526344828631,'{"key":"eve","conversation_id":"6b335588a7d9b6a30d370cc096","at":"2026-12-29T06:39:04.854083Z","user":"eve","message_ids":["1e7c52e767f6c136ce6488a4"],"text":"re Remember that I drink green tea.","tool_calls":[],"status":"complete","type":"reply"}');
CREATE TABLE traces (
    user TEXT NOT NULL,
    conversation_id TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (user, conversation_id)
) WITHOUT ROWID;
INSERT INTO "traces" VALUES('cat','6b33558834c965133afb613365','cat');
INSERT INTO "traces" VALUES('cat','6b3355888ec36e262b5b1ff2e6','cat');
INSERT INTO "traces" VALUES('dan','6b335588a9edaa72ce66070fb4','dan');
INSERT INTO "traces" VALUES('eve','6b335588a7d9b6a30d370cc096','eve');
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
INSERT INTO "sqlite_sequence" VALUES('events',1798526344828632);
INSERT INTO "sqlite_sequence" VALUES('jobs',5);
COMMIT;
