import bisect
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from smarthole_actors.events import Outcome
from smarthole_actors.journal.store import DELIVERY, Draft
from smarthole_actors.records import Job, JobState


class MemoryJobs:
    """The job table of the in-memory store."""

    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._ids: list[int] = []  # Sorted, so that a long queue is read in pages.
        self._next_id = itertools.count(1)
        self._drafts: dict[int, Draft] = {}
        self._deliveries: dict[str, dict[int, Outcome]] = {}
        self.failed = 0

    def jobs(
        self,
        state: JobState | None = None,
        kinds: Collection[str] | None = None,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Job]:
        matching = (
            job
            for job in self._jobs_after(after)
            if state in (None, job.state) and (kinds is None or job.kind in kinds)
        )
        return list(itertools.islice(matching, limit))

    def job(self, job_id: int) -> Job | None:
        return self._jobs.get(job_id)

    def next_delivery(self, key: str) -> tuple[Job, Outcome] | None:
        for job_id, outcome in self._deliveries.get(key, {}).items():
            if self._jobs[job_id].state == "owed":
                return self._jobs[job_id], outcome
        return None

    def draft(self, job_id: int) -> Draft | None:
        return self._drafts.get(job_id)

    def save_draft(self, job_id: int, draft: Draft) -> Draft | None:
        return self._drafts.setdefault(job_id, draft) if job_id in self._jobs else None

    def _add_job(self, kind: str, key: str, conversation_id: str, outcome: Outcome | None) -> int:
        job = Job(next(self._next_id), kind, key, conversation_id)
        self._jobs[job.id] = job
        self._ids.append(job.id)
        if outcome is not None:
            self._deliveries.setdefault(key, {})[job.id] = outcome
        return job.id

    def _set_state(self, job_id: int, state: JobState, error: str | None) -> Job:
        job = self._jobs[job_id]
        self.failed += (state == "failed") - (job.state == "failed")
        self._jobs[job_id] = replace(job, state=state, error=error)
        return self._jobs[job_id]

    def _remove_job(self, job_id: int) -> Job:
        job = self._jobs.pop(job_id)
        del self._ids[bisect.bisect_left(self._ids, job_id)]
        self._drafts.pop(job_id, None)
        self.failed -= job.state == "failed"
        if job.kind == DELIVERY:
            del self._deliveries[job.key][job_id]
            if not self._deliveries[job.key]:
                del self._deliveries[job.key]
        return job

    def _jobs_after(self, after: int) -> Iterator[Job]:
        for index in range(bisect.bisect_right(self._ids, after), len(self._ids)):
            yield self._jobs[self._ids[index]]
