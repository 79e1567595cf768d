"""THE JOB SUPERVISOR: the nursery that spawns an actor for each owed job.

Jobs wait in the journal, not in memory. Reflections start in the order of their ids while a slot is
free. Deliveries need no slot, and go out in order on each key. A job that pauses before
its next try holds neither a task nor a slot.
"""

import functools
import logging
from collections import Counter, deque
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime, timedelta
from typing import Any, Literal

import anyio

from smarthole_actors.actors import ActorGroup, Supervisor
from smarthole_actors.actors.deadlines import CallbackTimer
from smarthole_actors.actors.loops import Promise
from smarthole_actors.conversation.limits import MAX_CRASHES, SuspectGate
from smarthole_actors.errors import Undeliverable, describe
from smarthole_actors.events import Ended, Retrospection, TurnOutcome
from smarthole_actors.jobs.job import JobKinds, JobRun
from smarthole_actors.jobs.retry import (
    REPLIES_TRIED_IN_A_ROW,
    after_failure,
    crash_error,
    lets_next_try,
)
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.jobs import StoredJob
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.store import Store
from smarthole_actors.journal.tables import DAMAGED, News
from smarthole_actors.records import Job

logger = logging.getLogger("smarthole_actors.reflection")

_PAGE = 256

_Result = Literal["done", "lets next try", "paused", "failed", "cancelled"]


class JobSupervisor:
    def __init__(
        self, supervisor: Supervisor, journal: Journal, suspects: SuspectGate, slots: int
    ) -> None:
        self.running: dict[int, _Run] = {}
        self._supervisor = supervisor
        self._journal = journal
        self._suspects = suspects
        self._kinds: JobKinds = {}
        self._retry_for = timedelta(0)
        self._alarm = CallbackTimer(lambda: supervisor.spawn(self._end_pauses))
        self._handed: set[int] = set()
        self._actors: ActorGroup[JobRun[Any], Retrospection | None] = supervisor.group(
            lambda job_id: self.running[int(job_id)].new_actor(), name="job", restart=None
        )
        self._subject_locks: dict[str, anyio.Lock] = {}
        self._subject_users: Counter[str] = Counter()

        self._free_slots = slots
        self._next: deque[Job] = deque()
        self._read_to = 0
        self._unread = self._start_over = self._dispatching = False
        # The keys whose deliveries are being worked off, and whether more may have come since.
        self._delivering: dict[str, bool] = {}

    def switch(self, kinds: JobKinds, retry_for: timedelta) -> None:
        """Run these kinds from now on. Runs of any other are stopped, and their jobs stay owed."""
        self._kinds, self._retry_for = kinds, retry_for
        for run in self.running.values():
            if run.job.kind not in kinds:
                run.scope.cancel()

    def hear(self, news: News) -> None:
        """Look for the jobs that the journal's latest writes may have called for."""
        if news.jobs_changed:
            self.look_everywhere()
        elif self._journal.job_counts[0]:
            for event in news.events:
                if isinstance(event, Ended):
                    self._unread = True
                    self._dispatch_soon()
                elif isinstance(event, TurnOutcome):
                    self._deliver_soon(event.key)

    def look_everywhere(self) -> None:
        self._unread = self._start_over = True
        self._dispatch_soon()
        if self._kinds:  # Another process may have left a job pausing.
            self._supervisor.spawn(self._end_pauses)
        if DELIVERY in self._kinds:
            self._supervisor.spawn(self._find_deliveries)

    def run(self, jobs: Collection[Job]) -> None:
        """Run these reflections, once each, whatever their state."""
        self._next += jobs
        self._handed |= {job.id for job in jobs}
        self._dispatch_soon()

    async def cancel(self, job_ids: Collection[int]) -> None:
        """Stop the runs of jobs that have left the journal, and wait for them."""
        runs = [self.running[job_id] for job_id in job_ids if job_id in self.running]
        for run in runs:
            run.scope.cancel()
        for run in runs:
            await run.over.wait()

    # Reflections

    def _dispatch_soon(self) -> None:
        if not self._dispatching and self._free_slots and (self._next or self._unread):
            self._dispatching = True
            self._supervisor.spawn(self._dispatch)

    async def _dispatch(self) -> None:
        try:
            while self._free_slots and (self._next or self._unread):
                if self._start_over or not self._next:
                    await self._read_page()
                    continue
                job = self._next.popleft()
                if job.id not in self.running and job.kind in self._kinds:
                    self._free_slots -= 1
                    run = self.running[job.id] = _Run(self, job, has_slot=True)
                    self._supervisor.spawn(functools.partial(self._reflect, run))
        finally:
            self._dispatching = False

    async def _read_page(self) -> None:
        if self._start_over:
            self._next.clear()
            self._read_to = 0
        self._unread = self._start_over = False
        after, kinds = self._read_to, self._kinds.keys() - {DELIVERY}
        if kinds:
            page = await self._journal.insist(
                lambda store: store.jobs.due(kinds, after, _PAGE), writes=False
            )
            self._next += page
            self._read_to = page[-1].id if page else after
            self._unread |= len(page) == _PAGE

    async def _reflect(self, run: "_Run") -> None:
        job = run.job

        def load(store: Store) -> StoredJob | None:
            # The job may have finished, failed or been forgotten since its page was read.
            stored = store.jobs.get(job.id)
            if stored is None or not (job.id in self._handed or _is_due(stored.job)):
                return None
            run.about, run.plan = store.conversation(job.conversation_id), store.jobs.plan(job.id)
            return stored

        try:
            if (stored := await self._journal.insist(load, writes=False)) and run.about:
                await self._try(run, stored)
        finally:
            self._end(run)
        if run.scope.cancel_called and job.kind in self._kinds:
            self.look_everywhere()  # Its kind is back on, and it was passed over as running.

    # Deliveries

    async def _find_deliveries(self) -> None:
        keys = await self._journal.insist(lambda s: s.jobs.keys_with_deliveries(), writes=False)
        for key in keys:
            self._deliver_soon(key)

    def _deliver_soon(self, key: str) -> None:
        if DELIVERY in self._kinds:
            if key not in self._delivering:
                self._supervisor.spawn(functools.partial(self._deliver_all, key))
            self._delivering[key] = True

    async def _deliver_all(self, key: str) -> None:
        try:
            while self._delivering[key]:
                self._delivering[key] = False
                while await self._deliver_first(key):
                    pass
        finally:
            del self._delivering[key]

    async def _deliver_first(self, key: str) -> bool:
        """Returns whether the key's next reply may be due now."""
        owed = await self._journal.insist(
            lambda store: store.jobs.deliveries(key, REPLIES_TRIED_IN_A_ROW), writes=False
        )
        if not owed or not _is_due(owed[0].job):
            return False
        for stored in owed:
            result = await self._deliver(stored, overtakes=stored is not owed[0])
            if result in ("done", "failed", "cancelled"):
                return True
            if result == "paused":
                break
        return False

    async def _deliver(self, stored: StoredJob, *, overtakes: bool) -> _Result:
        job = stored.job
        run = self.running[job.id] = _Run(self, job, has_slot=False)
        run.overtakes = overtakes
        try:
            run.about = await self._journal.insist(
                lambda store: store.jobs.outcome_to_deliver(job.id), writes=False
            )
            if run.about is None:
                return await self._fail(run, stored, Undeliverable(DAMAGED))
            return await self._try(run, stored)
        finally:
            self._end(run)

    # Both

    async def _try(self, run: "_Run", stored: StoredJob) -> _Result:
        job, run.company = run.job, stored.suspicion.company
        if stored.suspicion.crashes >= MAX_CRASHES:
            return await self._fail(run, stored, crash_error(job.kind))
        try:
            event = await self._actors.ask(str(job.id), run)
        except Exception as error:
            if self._supervisor.closed:
                raise
            failure = error
        else:
            run.release_slot()
            if run.scope.cancelled_caught:
                await self._journal.insist(lambda store: store.jobs.leave_owed(job.id))
                return "cancelled"

            def finish(store: Store) -> None:
                store.finish_job(job.id, event)
                if run.overtakes:
                    store.jobs.overtake(job)

            await self._journal.insist(finish)
            return "done"
        return await self._fail(run, stored, failure)

    async def _fail(self, run: "_Run", stored: StoredJob, failure: Exception) -> _Result:
        run.release_slot()
        job, cause, now = run.job, describe(failure), self._supervisor.now()
        retry = after_failure(job.kind, failure, stored.attempts, now, self._retry_for)
        if retry is None:
            message = "The %s of %r failed (job %d): %s"
            logger.error(message, job.kind, job.key, job.id, cause, exc_info=failure)
            await self._journal.insist(lambda store: store.fail_job(job.id, cause))
            return "failed"
        attempts, next_try = retry
        if attempts.failures == 1:
            message = "The %s of %r is tried again later (job %d): %s"
            logger.warning(message, job.kind, job.key, job.id, cause)
        await self._journal.insist(
            lambda store: store.jobs.pause(job.id, cause, attempts, next_try)
        )
        if job.id not in self._handed:
            self._wake_at(next_try)
        return "lets next try" if lets_next_try(stored.attempts, attempts) else "paused"

    def _wake_at(self, when: datetime) -> None:
        if self._alarm.entry is None or when < self._alarm.when:
            self._supervisor.deadlines.set(self._alarm, when)

    async def _end_pauses(self) -> None:
        now, journal = self._supervisor.now(), self._journal
        first = await journal.insist(lambda store: store.jobs.first_pause_end(), writes=False)
        if first is not None and first <= now:
            due, first = await journal.insist(
                lambda store: (store.jobs.end_pauses(now, _PAGE), store.jobs.first_pause_end())
            )
            for job in due:
                if job.kind == DELIVERY:
                    self._deliver_soon(job.key)
                elif job.kind in self._kinds:
                    self._next.append(job)
            self._dispatch_soon()
        if first is not None:
            self._wake_at(first)

    def _end(self, run: "_Run") -> None:
        del self.running[run.job.id]
        run.release_slot()
        run.over.resolve(None)

    @asynccontextmanager
    async def _holding(self, subject: str) -> AsyncIterator[None]:
        self._subject_users[subject] += 1
        try:
            async with self._subject_locks.setdefault(subject, anyio.Lock()):
                yield
        finally:
            self._subject_users[subject] -= 1
            if not self._subject_users[subject]:
                del self._subject_users[subject], self._subject_locks[subject]


def _is_due(job: Job) -> bool:
    return job.state == "owed" and job.next_try is None


class _Run:
    """The supervisor's side of a `JobRun`."""

    def __init__(self, jobs: JobSupervisor, job: Job, *, has_slot: bool) -> None:
        self.job = job
        self.new_actor = jobs._kinds[job.kind]
        self.about: Any = None
        self.plan: str | None = None
        self.company: int | None = None
        self.overtakes = False
        self.scope = anyio.CancelScope()
        self.over: Promise[None] = jobs._supervisor.promise()
        self._jobs = jobs
        self._has_slot = has_slot

    @property
    def tried_before(self) -> bool:
        # A job that failed before may be retried by two processes at once.
        return self.plan is not None or self.job.error is not None

    @asynccontextmanager
    async def exclusive(self, subjects: Iterable[str]) -> AsyncIterator[None]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        jobs, job_id = self._jobs, self.job.id
        async with AsyncExitStack() as held:
            if self.company is not None:
                await jobs._suspects.wait_for_place(self.company)
                held.enter_context(jobs._suspects.placed(self.company))
            for subject in sorted(subjects):
                await held.enter_async_context(jobs._holding(subject))
            if jobs._journal.durable:
                await jobs._journal.insist(lambda store: store.jobs.mark_running(job_id))
            yield

    async def save_plan(self, plan: str) -> str | None:
        return await self._jobs._journal.insist(
            lambda store: store.jobs.save_plan(self.job.id, plan)
        )

    def release_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._jobs._free_slots += 1
            self._jobs._dispatch_soon()
