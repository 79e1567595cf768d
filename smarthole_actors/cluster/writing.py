"""The one virtual object through which reflections and `forget` change the vault."""

import functools
from dataclasses import replace
from datetime import timedelta

import restate
from pydantic import BaseModel, Field

from smarthole_actors.cluster import reading
from smarthole_actors.cluster.durable import step, virtual_object
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.runs import Run, Tried
from smarthole_actors.cluster.wire import VAULT, Owed, Reading, Target
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.jobs.forget import Erasure
from smarthole_actors.journal.jobs import Attempts
from smarthole_actors.retrospection.actor import PLAN, RETROSPECTION
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.retrospections import PATH, Entry, Page, RetrospectionFile

WRITE = Target(VAULT, "vault", "write")


class Write(BaseModel):
    """A job's plan. That of a retrospection travels as its `entry`. Format 1 named no `job`."""

    kind: str
    entry: Entry | None = None
    plan: str = ""
    job: Owed | None = None

    @classmethod
    def of(cls, kind: str, plan: str, *, again: bool) -> "Write":
        if kind == RETROSPECTION:
            return cls(kind=kind, entry=replace(PLAN.validate_json(plan), maybe_written=again))
        return cls(kind=kind, plan=plan)


class Unlearn(BaseModel):
    user: str
    conversation_ids: list[str]


class Unlearned(BaseModel):
    entries: int = 0
    problems: list[str] = []
    erasure: Erasure = Field(default_factory=Erasure)


class Vault:
    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment

    def service(self) -> restate.VirtualObject:
        vault = virtual_object(VAULT, ingress_private=True, inactivity_timeout=timedelta(minutes=5))
        vault.handler()(self.write)
        vault.handler()(self.unlearn)
        return vault

    async def write(self, ctx: restate.ObjectContext, write: Write) -> Tried:
        environment, job = self._environment, write.job
        attempts = job.attempts if job else Attempts()

        async def work(run: Run) -> str:
            if job is not None:  # `unlearn` comes here after it has dropped the job.
                standing = await reading.read(environment.ingress, job.key, Reading())
                if job.name in standing.dropped:
                    return Tried().model_dump_json()
            again = run.attempt > 1 or attempts.failures > 0
            apply = functools.partial(self._apply, write, again=again)
            return await run.try_job(write.kind, attempts, apply)

        tried = Tried.model_validate_json(await environment.runner.run(ctx, "write", work))
        if job is None and tried.error is not None:
            raise restate.TerminalError(tried.error)
        return tried

    async def unlearn(self, ctx: restate.ObjectContext, unlearn: Unlearn) -> Unlearned:
        environment, joined = self._environment, unlearn.conversation_ids

        async def work() -> Unlearned:
            done = Unlearned()
            with done.erasure.reporting("Entries"):
                if environment.writer is not None and joined:
                    removal = await environment.writer.remove(joined)
                    done.entries, done.problems = removal.removed, list(removal.problems)
            done.problems += done.erasure.problems
            done.erasure = await environment.learning.forget(
                environment.settings, unlearn.user, joined
            )
            return done

        return await step(ctx, "unlearn", Unlearned, work)

    async def _apply(self, write: Write, *, again: bool) -> None:
        writer, kinds = self._environment.writer, self._environment.kinds
        if writer is None or (write.entry is None and write.kind not in kinds):
            raise InvalidSettings("This worker has no vault, or other switches than the others.")
        if (entry := write.entry) is not None:
            # Not a `Prepend`, for which the writer rests to let entries gather. Here none can.
            await writer.run(lambda files: _prepend_once(files, entry, again))
        else:
            await kinds[write.kind]().apply(write.plan, again=again, on_queued=lambda: None)


def _prepend_once(files: Files, entry: Entry, again: bool) -> None:
    if again or entry.maybe_written:
        entry = replace(entry, maybe_written=True)
    # A first attempt can come last, on a worker that was cut off. It need not read the archives.
    elif entry.conversation_id in Page.parse(files.read(PATH)).conversation_ids():
        return
    RetrospectionFile(files).prepend([entry])
