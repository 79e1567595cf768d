"""THE JOB SUPERVISOR: the nursery that spawns an actor for each owed job.

Jobs wait in the journal, not in memory. Reflections start in the order of their ids while a slot is
free. Deliveries need no slot, and go out in order on each key.
"""

import functools
import logging
from collections import Counter, deque
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio

from smarthole_actors.actors import ActorGroup, Supervisor
from smarthole_actors.actors.loops import Promise
from smarthole_actors.errors import describe
from smarthole_actors.events import Ended, Retrospection, TurnOutcome
from smarthole_actors.jobs.job import JobKinds, JobRun
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.store import News, Store
from smarthole_actors.records import Conversation, Job

logger = logging.getLogger("smarthole_actors.reflection")

_PAGE = 256


class JobSupervisor:
    def __init__(self, supervisor: Supervisor, journal: Journal, slots: int) -> None:
        self.running: dict[int, _Run] = {}
        self._supervisor = supervisor
        self._journal = journal
        self._kinds: JobKinds = {}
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

    def switch(self, kinds: JobKinds) -> None:
        """Run these kinds from now on. Runs of any other are stopped, and their jobs stay owed."""
        self._kinds = kinds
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
        if DELIVERY in self._kinds:
            self._supervisor.spawn(self._find_deliveries)

    def run(self, jobs: Iterable[Job]) -> None:
        """Run these reflections, whatever their state."""
        self._next += jobs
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
                elif (
                    job := self._next.popleft()
                ).id not in self.running and job.kind in self._kinds:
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
                lambda store: store.jobs("owed", kinds, after=after, limit=_PAGE), writes=False
            )
            self._next += page
            self._read_to = page[-1].id if page else after
            self._unread |= len(page) == _PAGE

    async def _reflect(self, run: "_Run") -> None:
        def load(store: Store) -> tuple[Conversation | None, str | None]:
            # The job may have finished, failed or been forgotten since its page was read.
            if store.job(run.job.id) != run.job:
                return None, None
            return store.conversation(run.job.conversation_id), store.plan(run.job.id)

        try:
            run.about, run.plan = await self._journal.insist(load, writes=False)
            if run.about is not None:
                await self._try(run)
        finally:
            self._end(run)
        if run.scope.cancel_called and run.job.kind in self._kinds:
            self.look_everywhere()  # Its kind is back on, and it was passed over as running.

    # Deliveries

    async def _find_deliveries(self) -> None:
        keys = await self._journal.insist(
            lambda store: {job.key for job in store.jobs("owed", [DELIVERY])}, writes=False
        )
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
                while found := await self._journal.insist(
                    lambda store: store.next_delivery(key), writes=False
                ):
                    run = self.running[found[0].id] = _Run(self, found[0], has_slot=False)
                    run.about = found[1]
                    try:
                        await self._try(run)
                    finally:
                        self._end(run)
        finally:
            del self._delivering[key]

    # Both

    async def _try(self, run: "_Run") -> None:
        job = run.job
        try:
            event = await self._actors.ask(str(job.id), run)
        except Exception as failure:
            if self._supervisor.closed:
                raise
            run.release_slot()
            cause = describe(failure)
            logger.error(
                "The %s of %r failed (job %d): %s",
                job.kind,
                job.key,
                job.id,
                cause,
                exc_info=failure,
            )
            await self._journal.insist(lambda store: store.fail_job(job.id, cause))
        else:
            run.release_slot()
            if not run.scope.cancelled_caught:
                await self._journal.insist(lambda store: store.finish_job(job.id, event))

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


class _Run:
    """The supervisor's side of a `JobRun`."""

    def __init__(self, jobs: JobSupervisor, job: Job, *, has_slot: bool) -> None:
        self.job = job
        self.new_actor = jobs._kinds[job.kind]
        self.about: Any = None
        self.plan: str | None = None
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
        async with AsyncExitStack() as held:
            for subject in sorted(subjects):
                await held.enter_async_context(self._jobs._holding(subject))
            yield

    async def save_plan(self, plan: str) -> str | None:
        return await self._jobs._journal.insist(lambda store: store.save_plan(self.job.id, plan))

    def release_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._jobs._free_slots += 1
            self._jobs._dispatch_soon()
