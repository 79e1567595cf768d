"""The store's tables of jobs and their plans, and its record of what a crash cut off."""

import json
import math
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from smarthole_actors.events import Outcome
from smarthole_actors.journal.codec import dump_time, load_time
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.tables import BODY, Tables
from smarthole_actors.records import Job, JobState

_JOB = "id, kind, key, conversation_id, state, error, next_try"
_FRESH = "next_try = NULL, failing_since = NULL, failures = 0, refusals = 0, overtaken = 0"
_SHRINKS_BY = 8


class Suspicion(NamedTuple):
    """What crashes have taught about a turn or a job.

    Attributes:
        company: How many suspects may run at once while it does. `None` if it is no suspect.
        crashes: How often the process died while it was the only suspect running.
    """

    company: int | None = None
    crashes: int = 0


class Attempts(NamedTuple):
    """How an owed job has fared.

    Attributes:
        refusals: The failures of a delivery that may be the fault of the reply itself.
        overtaken: Whether a later reply to its key has been taken.
    """

    failing_since: datetime | None = None
    failures: int = 0
    refusals: int = 0
    overtaken: bool = False


class StoredJob(NamedTuple):
    job: Job
    attempts: Attempts
    suspicion: Suspicion


class JobTables:
    """`owed` and `failed` are counts, as of the last transaction."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._sql = tables.sql
        self.count()

    def count(self) -> None:
        counts: dict[str, int] = dict(self._sql("SELECT state, count FROM job_counts"))
        self.owed, self.failed = counts["owed"], counts["failed"]

    def all(self, state: JobState | None = None) -> list[Job]:
        """In order of id. Ids rise and are never used again."""
        return [each.job for each in self._where("?1 IS NULL OR state = ?1 ORDER BY id", state)]

    def get(self, job_id: int) -> StoredJob | None:
        return next(iter(self._where("id = ?", job_id)), None)

    def due(self, kinds: Collection[str], after: int, limit: int) -> list[Job]:
        """The owed jobs that are not pausing."""
        found = self._where(
            """id > ? AND state = 'owed' AND next_try IS NULL
            AND kind IN (SELECT value FROM json_each(?)) ORDER BY id LIMIT ?""",
            *(after, json.dumps(list(kinds)), limit),
        )
        return [each.job for each in found]

    def keys_with_deliveries(self) -> list[str]:
        rows = self._sql(
            "SELECT DISTINCT key FROM jobs WHERE kind = ? AND state = 'owed'", (DELIVERY,)
        )
        return [key for (key,) in rows]

    def deliveries(self, key: str, limit: int) -> list[StoredJob]:
        """The first that are owed."""
        owed = "key = ? AND kind = ? AND state = 'owed' ORDER BY id LIMIT ?"
        return self._where(owed, key, DELIVERY, limit)

    def outcome_to_deliver(self, job_id: int) -> Outcome | None:
        """`None` if it is damaged."""
        row = self._sql(
            f"""SELECT jobs.key, position, {BODY} FROM jobs JOIN events USING (position)
            WHERE id = ?""",
            (job_id,),
        ).fetchone()
        return None if row is None else self._tables.load_outcome(*row)

    def plan(self, job_id: int) -> str | None:
        row = self._sql(f"SELECT {BODY} FROM plans WHERE job_id = ?", (job_id,)).fetchone()
        what = f"the plan of job {job_id}"
        return None if row is None else self._tables.load(bytes.decode, row[0], row[1], what)

    def save_plan(self, job_id: int, plan: str) -> str | None:
        """Keep the first plan offered, and return it. `None` means that the job is gone."""
        if self.plan(job_id) is None:
            self._sql(
                "REPLACE INTO plans SELECT id, ?, ? FROM jobs WHERE id = ?",
                (plan, self._tables.checksum(plan), job_id),
            )
        return self.plan(job_id)

    def mark_running(self, job_id: int) -> None:
        self._sql("UPDATE jobs SET running = 1 WHERE id = ?", (job_id,))

    def pause(self, job_id: int, error: str, attempts: Attempts, until: datetime) -> None:
        since = attempts.failing_since and dump_time(attempts.failing_since)
        self._sql(
            """UPDATE jobs SET state = 'owed', running = 0, company = NULL, error = ?, next_try = ?,
            failing_since = ?, failures = ?, refusals = ? WHERE id = ?""",
            (error, dump_time(until), since, attempts.failures, attempts.refusals, job_id),
        )

    def leave_owed(self, job_id: int) -> None:
        self._sql("UPDATE jobs SET running = 0 WHERE id = ?", (job_id,))

    def overtake(self, job: Job) -> None:
        """This delivery was taken, so the key's earlier ones are due for their last try."""
        self._sql(
            """UPDATE jobs SET overtaken = 1, next_try = NULL
            WHERE key = ? AND kind = ? AND state = 'owed' AND id < ?""",
            (job.key, DELIVERY, job.id),
        )

    def end_pauses(self, until: datetime, limit: int) -> list[Job]:
        """Returns the jobs that are due again."""
        rows = self._sql(
            f"""UPDATE jobs SET next_try = NULL WHERE id IN
            (SELECT id FROM jobs WHERE next_try <= ? ORDER BY next_try LIMIT ?) RETURNING {_JOB}""",
            (dump_time(until), limit),
        ).fetchall()
        return [Job(*row) for row in sorted(rows)]

    def first_pause_end(self) -> datetime | None:
        (first,) = self._sql("SELECT min(next_try) FROM jobs WHERE next_try NOT NULL").fetchone()
        return None if first is None else load_time(first)

    def retry(self, job_ids: Collection[int] | None) -> list[Job]:
        """Make these jobs, or all, due now if they have failed or pause. They keep their error."""
        self._tables.news.jobs_changed = True
        retried = []
        for job, *_ in self._where("state = 'failed' OR next_try NOT NULL ORDER BY id"):
            if job_ids is None or job.id in job_ids:
                change = f"{_FRESH}, crashes = 0" if job.state == "failed" else "next_try = NULL"
                self._sql(f"UPDATE jobs SET state = 'owed', {change} WHERE id = ?", (job.id,))
                retried.append(replace(job, state="owed", next_try=None))
        return retried

    def take_up(self) -> None:
        """At a start: end all pauses, and judge what was running, since the process died then.

        Turns and jobs that were cut off together first run again together, and after each further
        crash in smaller groups. A crash counts against one only if no other suspect was running.
        """
        mine = {"owner": self._tables.owner}
        # Merged mail shares a turn, so a key counts once.
        running = self._sql(
            """SELECT max(company) FROM mail WHERE running AND owner = :owner GROUP BY key
            UNION ALL SELECT company FROM jobs WHERE running""",
            mine,
        ).fetchall()
        suspects = sum(company is not None for (company,) in running)
        for table, whose in (("mail", "owner = :owner"), ("jobs", "1")):
            self._sql(
                f"""UPDATE {table} SET running = 0,
                    crashes = crashes + (:all = 1 OR (:suspects = 1 AND company NOT NULL)),
                    company = CASE WHEN company IS NULL THEN :all ELSE :fewer END
                WHERE running AND {whose}""",
                mine
                | {"all": len(running), "suspects": suspects}
                | {"fewer": math.ceil(suspects / _SHRINKS_BY)},
            )
        self._sql("UPDATE jobs SET next_try = NULL WHERE next_try NOT NULL")

    def lay_down(self) -> None:
        """At an orderly stop: what is cut off now is no suspect for that."""
        self._sql("UPDATE mail SET running = 0 WHERE running AND owner = ?", (self._tables.owner,))
        self._sql("UPDATE jobs SET running = 0 WHERE running")

    def _where(self, condition: str, *values: object) -> list[StoredJob]:
        rows = self._sql(
            f"""SELECT {_JOB}, failing_since, failures, refusals, overtaken, company, crashes
            FROM jobs WHERE {condition}""",
            values,
        )
        return [_stored_job(*row) for row in rows]


def _stored_job(*row: Any) -> StoredJob:
    *job, next_try, since, failures, refusals, overtaken, company, crashes = row
    return StoredJob(
        replace(Job(*job), next_try=load_time(next_try)) if next_try else Job(*job),
        Attempts(since and load_time(since), failures, refusals, bool(overtaken)),
        Suspicion(company, crashes),
    )
