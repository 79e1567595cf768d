"""Runs a step as a durable job: its plan goes into the journal before any file is written."""

import functools
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from smarthole_actors.actors import Supervisor
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.store import Draft
from smarthole_actors.llm.protocol import Completion, OnText, Request
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.jobs import JobRun, Reflector
from smarthole_actors.reflection.steps import Step
from smarthole_actors.vault.files import MemoryFiles
from smarthole_actors.vault.writer import VaultWriter

T = TypeVar("T")

MAX_WAITING_WRITES = 1_024


class StepJobs:
    def __init__(self, supervisor: Supervisor, journal: Journal, writer: VaultWriter) -> None:
        self._supervisor = supervisor
        self._journal = journal
        self._writer = writer
        self._writes = anyio.Semaphore(MAX_WAITING_WRITES)
        self._reads = anyio.Lock()
        self._locks: dict[str, anyio.Lock] = {}
        self._wanted: Counter[str] = Counter()

    async def work(
        self, step: Step[Any, Any], offline: bool, run: JobRun, conversation: Conversation
    ) -> None:
        async with AsyncExitStack() as held:
            for subject in sorted(step.subjects(conversation)):
                await held.enter_async_context(self._turn_at(subject))
            draft = await self._journal.insist(lambda s: s.draft(run.job.id), writes=False)
            if draft is None:
                draft = await self._plan(step, offline, run, conversation)
            if draft is None:
                return
            plan = step.plan_type.model_validate_json(draft.text)
            async with self._writes:
                run.release_slot()  # A slow disk must not keep other jobs from the model.
                report = await self._writer.run(lambda files: step.apply(files, plan))
        report.log()

    async def _plan(
        self, step: Step[Any, Any], offline: bool, run: JobRun, conversation: Conversation
    ) -> Draft | None:
        known = await self._read(functools.partial(step.gather, self._writer.files, conversation))
        plan = await step.plan(
            conversation, None if offline else OwnModel(run, conversation), known
        )
        if not step.writes(plan):
            step.apply(MemoryFiles(), plan).log()
            return None
        fresh = Draft(step.kind, plan.model_dump_json())
        return await self._journal.insist(lambda store: store.save_draft(run.job.id, fresh))

    async def _read(self, work: Callable[[], T]) -> T:
        # One at a time, which leaves the journal its threads.
        async with self._reads:
            return await self._supervisor.run_blocking(work, abandon=True)

    @asynccontextmanager
    async def _turn_at(self, subject: str) -> AsyncIterator[None]:
        self._wanted[subject] += 1
        try:
            async with self._locks.setdefault(subject, anyio.Lock()):
                yield
        finally:
            self._wanted[subject] -= 1
            if not self._wanted[subject]:
                del self._wanted[subject], self._locks[subject]


@dataclass(frozen=True)
class OwnModel:
    """Gives each call its own client and `reflection_timeout`, since a large group needs many."""

    run: JobRun | Reflector
    conversation: Conversation

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        return await self.run.reflect(
            self.conversation, lambda context: context.model.complete(request, on_text)
        )
