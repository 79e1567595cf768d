"""What every job has in common: plan, save the plan, apply.

Planning is where a model or the host's code is called. Its result is saved before anything is
written, so a job that is tried again asks no model twice. Applying a plan again changes nothing.
"""

import functools
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, cast

import anyio
import httpx

from smarthole_actors import telemetry
from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.errors import SmartHoleError, describe
from smarthole_actors.events import MemorySaved, Retrospection, TurnOutcome
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation, Job
from smarthole_actors.settings import Settings
from smarthole_actors.vault.writer import VaultWriter

S = TypeVar("S")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ReflectionContext:
    """What a reflection gets.

    Attributes:
        conversation: The conversation that ended.
        model: The configured model, on `client`.
        client: An HTTP client that nothing else uses. It is closed when the reflection returns.
    """

    conversation: Conversation
    model: Model
    client: httpx.AsyncClient


Reflection: TypeAlias = Callable[[ReflectionContext], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class JobEnvironment:
    """What jobs run in. A runtime provides one, and so does a cluster's worker.

    Attributes:
        setup: The assistant's prompt and tools, if they are known.
    """

    settings: Settings
    supervisor: Supervisor
    models: Models
    writer: VaultWriter | None
    setup: str | None
    announce: Callable[[MemorySaved], None] = lambda _: None

    async def isolate(self, work: Callable[[], Awaitable[T]], seconds: float, late: str) -> T:
        """Call someone else's code in a task of its own. What it raises fails this job alone."""
        ran = await self.supervisor.loop.stoppable_task().run(work, seconds)
        if ran.timed_out:
            raise TimeoutError(late)
        if isinstance(ran.failure, Exception):
            raise ran.failure
        if ran.failure is not None:
            raise SmartHoleError(describe(ran.failure)) from ran.failure
        return cast(T, ran.value)

    async def reflect(
        self, conversation: Conversation, reflection: Callable[[ReflectionContext], Awaitable[T]]
    ) -> T:
        """Call a reflection with a new client and model, within `reflection_timeout`."""

        async def work() -> T:
            async with self.models.isolated() as (client, model):
                return await reflection(ReflectionContext(conversation, model, client))

        seconds = self.settings.reflection_timeout.total_seconds()
        late = f"no result within the reflection_timeout of {seconds:g} s"
        return await self.isolate(work, seconds, late)


class JobRun(Protocol[S]):
    """The message that a job's actor gets.

    Attributes:
        about: The conversation to reflect on, or the outcome to deliver.
        plan: The plan that an earlier try saved.
        scope: Cancelled if the job is no longer wanted.
    """

    job: Job
    about: S
    plan: str | None
    scope: anyio.CancelScope

    @property
    def tried_before(self) -> bool:
        """Whether an earlier try may have applied a plan."""

    def exclusive(self, subjects: Iterable[str]) -> AbstractAsyncContextManager[object]:
        """Wait until it may run: for the other jobs on these subjects, and among suspects."""

    async def save_plan(self, plan: str) -> str | None:
        """The first plan that was saved, or `None` if the job is gone."""

    def release_slot(self) -> None:
        """Let another job have the model, while this one waits for the disk."""


class JobActor(Actor[JobRun[S], Retrospection | None], Generic[S]):
    """One try at one job. A cluster calls `plan` and `apply` as steps of its own."""

    def __init__(self, environment: JobEnvironment) -> None:
        self.environment = environment

    async def receive(self, run: JobRun[S], /) -> Retrospection | None:
        self.stop()
        with run.scope:
            async with run.exclusive(self.subjects(run.about)):
                with job_span(run.job.kind, run.about):
                    return await self._try(run)
        return None

    async def _try(self, run: JobRun[S]) -> Retrospection | None:
        plan = run.plan
        if plan is None and (fresh := await self.plan(run.about)) is not None:
            plan = await run.save_plan(fresh)
        if plan is None:
            return None
        await self.apply(plan, again=run.tried_before, on_queued=run.release_slot)
        return self.announcement(plan, run.about)

    def subjects(self, about: S) -> list[str]:
        """Jobs that share a subject take turns, so that each sees the last one's work."""
        return []

    @abstractmethod
    async def plan(self, about: S) -> str | None:
        """Do the slow part. Returns what is left to apply, as JSON, or `None` if that was all."""

    async def apply(self, plan: str, *, again: bool, on_queued: Callable[[], None]) -> None:
        """Write the plan to the vault. `on_queued` is called once the vault writer has it."""

    def announcement(self, plan: str, about: S) -> Retrospection | None:
        """What views hear, once the plan has been applied."""
        return None


def job_span(kind: str, about: object) -> AbstractContextManager[object]:
    """A delivery goes on with its turn's trace. A reflection belongs to no one turn."""
    if isinstance(about, TurnOutcome):
        where: dict[str, str | None] = {"gen_ai.conversation.id": about.conversation_id}
        return telemetry.span_from(about.traceparent, "deliver", where)
    where = {"gen_ai.conversation.id": getattr(about, "id", None)}
    return telemetry.span_from(None, f"job {kind}", where)


JobKinds: TypeAlias = dict[str, Callable[[], JobActor[Any]]]
"""Makes an actor for each name under which jobs are stored."""


class HostReflectionActor(JobActor[Conversation]):
    """Calls one of the host's `reflections`."""

    def __init__(self, environment: JobEnvironment, reflection: Reflection) -> None:
        super().__init__(environment)
        self._reflect = functools.partial(environment.reflect, reflection=reflection)

    async def plan(self, about: Conversation) -> None:
        await self._reflect(about)
