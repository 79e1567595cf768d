import json
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import cast

from smarthole_actors.events import Outcome
from smarthole_actors.journal.codec import load_event
from smarthole_actors.journal.sqlite_rows import Rows
from smarthole_actors.journal.store import DELIVERY, Draft, News
from smarthole_actors.records import Job, JobState

_JOB = "id, kind, jobs.key, jobs.conversation_id, state, error"


class SqliteJobs:
    """The job table of the SQLite store."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._rows = Rows(database)
        self._news = News([])

    def _sql(
        self, statement: str, values: Sequence[object] | Mapping[str, object] = ()
    ) -> sqlite3.Cursor:
        self._rows.write()
        return self._database.execute(statement, values)

    def jobs(
        self,
        state: JobState | None = None,
        kinds: Collection[str] | None = None,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Job]:
        rows = self._sql(
            f"""SELECT {_JOB} FROM jobs
            WHERE id > :after AND (:state IS NULL OR state = :state)
                AND (:kinds IS NULL OR kind IN (SELECT value FROM json_each(:kinds)))
            ORDER BY id LIMIT :limit""",
            {
                "after": after,
                "state": state,
                "kinds": None if kinds is None else json.dumps(list(kinds)),
                "limit": -1 if limit is None else limit,
            },
        )
        return [Job(*row) for row in rows]

    def job(self, job_id: int) -> Job | None:
        row = self._sql(f"SELECT {_JOB} FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return None if row is None else Job(*row)

    def next_delivery(self, key: str) -> tuple[Job, Outcome] | None:
        row = self._sql(
            f"""SELECT {_JOB}, position, body FROM jobs JOIN events USING (position)
            WHERE jobs.key = ? AND kind = ? AND state = 'owed' ORDER BY id LIMIT 1""",
            (key, DELIVERY),
        ).fetchone()
        return None if row is None else (Job(*row[:-2]), cast(Outcome, load_event(*row[-2:])))

    def draft(self, job_id: int) -> Draft | None:
        row = self._sql(
            "SELECT draft_title, draft_text FROM jobs WHERE id = ? AND draft_text NOT NULL",
            (job_id,),
        ).fetchone()
        return None if row is None else Draft(*row)

    def save_draft(self, job_id: int, draft: Draft) -> Draft | None:
        self._sql(
            "UPDATE jobs SET draft_title = ?, draft_text = ? WHERE id = ? AND draft_text IS NULL",
            (*draft, job_id),
        )
        return self.draft(job_id)

    def fail_job(self, job_id: int, error: str) -> None:
        self._sql("UPDATE jobs SET state = 'failed', error = ? WHERE id = ?", (error, job_id))

    def retry_jobs(self, job_ids: Collection[int] | None) -> list[Job]:
        self._news.jobs_changed = True
        retried = []
        for job in self.jobs("failed"):
            if job_ids is None or job.id in job_ids:
                self._sql("UPDATE jobs SET state = 'owed' WHERE id = ?", (job.id,))
                retried.append(replace(job, state="owed"))
        return retried
