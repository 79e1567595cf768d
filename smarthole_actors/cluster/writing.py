"""The one virtual object through which reflections change the vault."""

from dataclasses import replace
from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.durable import counted_step, virtual_object
from smarthole_actors.cluster.equipment import Equipment
from smarthole_actors.cluster.wire import VAULT, Target
from smarthole_actors.conversation.services import random_id
from smarthole_actors.errors import InvalidSettings, RuntimeClosed, describe
from smarthole_actors.text import shorten
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.retrospections import PATH, Entry, Page, RetrospectionFile

WRITE = Target(VAULT, "vault", "write")

_LONGEST_CAUSE = 2_000


class Write(BaseModel):
    """An entry, or the plan of a step."""

    kind: str
    entry: Entry | None = None
    plan: str = ""


def as_terminal(failure: Exception) -> restate.TerminalError:
    """Restate tries again after any other error."""
    return restate.TerminalError(shorten(describe(failure), _LONGEST_CAUSE))


class Vault:
    def __init__(self, equipment: Equipment) -> None:
        self._equipment = equipment

    def service(self) -> restate.VirtualObject:
        vault = virtual_object(VAULT, ingress_private=True, inactivity_timeout=timedelta(minutes=5))
        vault.handler()(self.write)
        return vault

    async def write(self, ctx: restate.ObjectContext, write: Write) -> None:
        async def work(attempt: int) -> str:
            try:
                await self._apply(write, again=attempt > 1)
            except RuntimeClosed:
                raise
            except Exception as failure:
                raise as_terminal(failure) from failure
            return "written"

        await counted_step(ctx, "write", work, run_id=random_id())

    async def _apply(self, write: Write, *, again: bool) -> None:
        writer, steps = self._equipment.writer, self._equipment.steps
        if writer is None or (write.entry is None and write.kind not in steps):
            raise InvalidSettings("This worker has no vault, or other switches than the others.")
        if (entry := write.entry) is not None:
            # Not `writer.prepend`, which rests to let entries gather. Here none can.
            await writer.run(lambda files: _prepend_once(files, entry, again))
        else:
            step = steps[write.kind]
            plan = step.plan_type.model_validate_json(write.plan)
            (await writer.run(lambda files: step.apply(files, plan))).log()


def _prepend_once(files: Files, entry: Entry, again: bool) -> None:
    if again or entry.maybe_written:
        entry = replace(entry, maybe_written=True)
    # A first attempt can come last, on a worker that was cut off. It spares only the archives.
    elif entry.conversation_id in Page.parse(files.read(PATH)).conversation_ids():
        return
    RetrospectionFile(files).prepend([entry])
