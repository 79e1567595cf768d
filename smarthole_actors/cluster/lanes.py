"""Reflections. A lane runs one at a time, and there are `max_concurrent_reflections` lanes."""

import logging
from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster import reading
from smarthole_actors.cluster.durable import (
    MARGIN,
    call,
    failing_for_good,
    send,
    step,
    virtual_object,
)
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.wire import CHAT, LANE, Owed, Reading, Settled, Target, address_of
from smarthole_actors.cluster.writing import WRITE, Write
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.journal.codec import dump_event

logger = logging.getLogger("smarthole_actors.reflection")

FAILED_JOBS_KEPT = timedelta(days=7)
# The timeout is for each model call, and the lessons of a long conversation take many.
_LONGEST_JOB = timedelta(hours=6)


class _Planned(BaseModel):
    write: Write | None = None
    event: str | None = None


class Lanes:
    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment

    def service(self) -> restate.VirtualObject:
        lane = virtual_object(
            LANE,
            ingress_private=True,
            inactivity_timeout=self._environment.settings.reflection_timeout + MARGIN,
            abort_timeout=_LONGEST_JOB,
            journal_retention=FAILED_JOBS_KEPT,
        )
        lane.handler()(self.reflect)
        return lane

    async def reflect(self, ctx: restate.ObjectContext, owed: Owed) -> None:
        """The model's answer is in Restate's journal before the write, and views hear after it."""
        settle = Target(CHAT, address_of(owed.key), "settle")
        try:
            planned = await step(ctx, owed.kind, _Planned, lambda: self._plan(owed))
            if planned.write is not None:
                await call(ctx, WRITE, planned.write)
        except restate.TerminalError as failure:
            logger.error(
                "The %s of %r failed (%s): %s",
                *(owed.kind, owed.key, ctx.request().id, failure.message),
            )
            send(ctx, settle, Settled(name=owed.name))
            raise
        send(ctx, settle, Settled(name=owed.name, event=planned.event))

    async def _plan(self, owed: Owed) -> _Planned:
        # Trouble in reaching Restate is no failure of the job: the step is tried again.
        environment, span = self._environment, Reading(after=owed.after, until=owed.until)
        found = await reading.conversations(environment.ingress, owed.key, span)
        # An operator can run a job again that has been settled.
        again = owed.name not in (await reading.read(environment.ingress, owed.key, Reading())).owed
        with failing_for_good():
            if not found:
                raise InvalidInput("Its conversation is no longer kept.")
            if owed.kind not in environment.kinds:
                raise InvalidSettings("It is not switched on in this worker.")
            actor = environment.kinds[owed.kind]()
            if (plan := await actor.plan(found[0])) is None:
                return _Planned()
            event = actor.announcement(plan, found[0])
        return _Planned(
            write=Write.of(owed.kind, plan, again=again) if environment.writer else None,
            event=None if event is None else dump_event(event),
        )
