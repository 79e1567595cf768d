"""Runs owed reflections, each in an actor of its own. Those beyond the cap wait in the journal."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import anyio

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.promise import Promise
from smarthole_actors.errors import describe
from smarthole_actors.events import Retrospection
from smarthole_actors.journal.journal import Journal
from smarthole_actors.llm.pool import Models
from smarthole_actors.records import Conversation, Job
from smarthole_actors.reflection.context import Reflection, ReflectionContext
from smarthole_actors.settings import Settings

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.reflection")

_PAGE = 256


class Reflector(NamedTuple):
    settings: Settings
    models: Models

    async def reflect(
        self, conversation: Conversation, reflection: Callable[[ReflectionContext], Awaitable[T]]
    ) -> T:
        """Call a reflection with a new client and model, within `reflection_timeout`."""
        seconds = self.settings.reflection_timeout.total_seconds()
        with anyio.move_on_after(seconds):
            async with self.models.isolated() as (client, model):
                return await reflection(ReflectionContext(conversation, model, client))
        raise TimeoutError(f"no result within the reflection_timeout of {seconds:g} s")


class JobRun(Actor[None, None]):
    """The actor of one job. It lasts as long as one run of it."""

    def __init__(self, jobs: "JobSupervisor", job: Job, work: "Work") -> None:
        self.job = job
        self.over: Promise[None] = jobs.supervisor.promise()
        self.scope = jobs.supervisor.loop.cancel_scope()
        self._jobs = jobs
        self._work = work
        self._has_slot = True
        self.suspended = False

    async def reflect(
        self, conversation: Conversation, reflection: Callable[[ReflectionContext], Awaitable[T]]
    ) -> T:
        return await Reflector(self._jobs.settings, self._jobs.models).reflect(
            conversation, reflection
        )

    def release_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._jobs.slot_released()

    async def receive(self, _: None, /) -> None:
        try:
            with self.scope:
                await self._run()
        finally:
            del self._jobs.running[self.job.id]
            self.release_slot()
            if self.suspended:  # Its kind may be back on, and the job passed over as running.
                self._jobs.look_for_jobs(from_start=True)
            self.over.resolve(None)
            self.stop()

    async def _run(self) -> None:
        job, journal = self.job, self._jobs.journal
        # The job may have finished, failed or been forgotten since its page was read.
        conversation = await journal.insist(
            lambda store: (
                store.conversation(job.conversation_id) if store.job(job.id) == job else None
            ),
            writes=False,
        )
        if conversation is None:
            return
        event = failure = None
        try:
            event = await self._work(self, conversation)
        except BaseException as error:
            failure = self._jobs.supervisor.loop.as_failure(error)
            if failure is None:
                raise
        self.release_slot()
        if failure is None:
            await journal.insist(lambda store: store.finish_job(job.id, event))
        else:
            await fail(journal, job, failure)


Work: TypeAlias = Callable[[JobRun, Conversation], Awaitable[Retrospection | None]]


def as_work(reflection: Reflection) -> Work:
    async def work(run: JobRun, conversation: Conversation) -> None:
        await run.reflect(conversation, reflection)

    return work


async def fail(journal: Journal, job: Job, failure: Exception) -> None:
    cause = describe(failure)
    logger.error(
        "The %s of %r failed (job %d): %s", job.kind, job.key, job.id, cause, exc_info=failure
    )
    await journal.insist(lambda store: store.fail_job(job.id, cause))


class JobSupervisor(Actor[None, None]):
    """Reads owed jobs in the order of their ids, and starts one whenever a slot is free."""

    def __init__(
        self, supervisor: Supervisor, settings: Settings, journal: Journal, models: Models
    ) -> None:
        self.supervisor = supervisor
        self.settings = settings
        self.journal = journal
        self.models = models
        self.kinds: Mapping[str, Work] = {}
        self.running: dict[int, JobRun] = {}
        self._free_slots = settings.max_concurrent_reflections
        self._next: deque[Job] = deque()
        self._read_to = 0
        self._unread = self._start_over = False
        self._group = supervisor.group(lambda _: self, name="job supervisor", restart=None)
        self._runs = supervisor.group(
            lambda job_id: self.running[int(job_id)], name="reflection", restart=None
        )

    def look_for_jobs(self, *, from_start: bool = False) -> None:
        if self.kinds:
            self._unread = True
            self._start_over |= from_start
            self._group.nudge()

    def switch(self, settings: Settings, kinds: Mapping[str, Work]) -> None:
        """Run these kinds from now on. Runs of any other are stopped, and their jobs stay owed."""
        self.settings, self.kinds = settings, kinds
        for run in self.running.values():
            if run.job.kind not in kinds:
                run.suspended = True
                run.scope.cancel()

    def run(self, jobs: Iterable[Job]) -> None:
        """Run these, whatever their state."""
        self._next += [job for job in jobs if job.kind in self.kinds]
        self._group.nudge()

    async def cancel(self, job_ids: Collection[int]) -> None:
        """Stop the runs of jobs that have left the journal, and wait for them."""
        runs = [self.running[job_id] for job_id in job_ids if job_id in self.running]
        for run in runs:
            run.scope.cancel()
        for run in runs:
            await run.over.wait()

    def slot_released(self) -> None:
        self._free_slots += 1
        if self._next or self._unread:
            self._group.nudge()

    async def receive(self, _: None, /) -> None:
        while self._free_slots and (self._next or self._unread):
            if self._start_over or not self._next:
                await self._read_page()
            elif (job := self._next.popleft()).id not in self.running and job.kind in self.kinds:
                self._free_slots -= 1
                self.running[job.id] = JobRun(self, job, self.kinds[job.kind])
                self._runs.post(str(job.id), None)

    async def _read_page(self) -> None:
        if self._start_over:
            self._next.clear()
            self._read_to = 0
        self._unread = self._start_over = False
        after, kinds = self._read_to, list(self.kinds)
        page = await self.journal.insist(
            lambda store: store.jobs("owed", kinds, after=after, limit=_PAGE), writes=False
        )
        self._next += page
        self._read_to = page[-1].id if page else after
        self._unread |= len(page) == _PAGE
