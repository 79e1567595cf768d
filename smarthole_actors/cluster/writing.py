"""The one virtual object through which reflections change the vault."""

from dataclasses import replace
from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.durable import counted_step, failing_for_good, virtual_object
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.wire import VAULT, Target
from smarthole_actors.conversation.validation import random_id
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.retrospection.actor import PLAN, RETROSPECTION
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.retrospections import PATH, Entry, Page, RetrospectionFile

WRITE = Target(VAULT, "vault", "write")


class Write(BaseModel):
    """A job's plan. That of a retrospection travels as its `entry`."""

    kind: str
    entry: Entry | None = None
    plan: str = ""

    @classmethod
    def of(cls, kind: str, plan: str, *, again: bool) -> "Write":
        if kind == RETROSPECTION:
            return cls(kind=kind, entry=replace(PLAN.validate_json(plan), maybe_written=again))
        return cls(kind=kind, plan=plan)


class Vault:
    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment

    def service(self) -> restate.VirtualObject:
        vault = virtual_object(VAULT, ingress_private=True, inactivity_timeout=timedelta(minutes=5))
        vault.handler()(self.write)
        return vault

    async def write(self, ctx: restate.ObjectContext, write: Write) -> None:
        async def work(attempt: int) -> str:
            with failing_for_good():
                await self._apply(write, again=attempt > 1)
            return "written"

        await counted_step(ctx, "write", work, run_id=random_id())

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
