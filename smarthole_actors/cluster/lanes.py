"""Reflections. A lane runs one at a time, and there are `max_concurrent_reflections` lanes.

A job that pauses before its next try is a delayed call, and so holds no lane.
"""

import functools
from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster import reading
from smarthole_actors.cluster.durable import FAILED_JOBS_KEPT, MARGIN, call, send, virtual_object
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.runs import Run, Tried, failed_for_good, log_setback
from smarthole_actors.cluster.wire import CHAT, LANE, Owed, Reading, Settled, Target, address_of
from smarthole_actors.cluster.writing import WRITE, Write
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.jobs.job import job_span
from smarthole_actors.journal.codec import dump_event
from smarthole_actors.records import Conversation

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
        try:
            tried, planned = await self._try(ctx, owed)
        except restate.TerminalError as cancelled:  # By an operator.
            tried, planned = Tried(error=cancelled.message), None
        if tried.next_try is not None:
            log_setback(owed.kind, owed.key, tried)
            if tried.attempts.failures == 1:
                send(ctx, Target(CHAT, address_of(owed.key), "delay"), Settled(name=owed.name))
            owed.attempts = tried.attempts
            owed.plan = planned.model_dump_json() if planned else None
            send(ctx, Target(LANE, ctx.key(), "reflect"), owed, tried.pause)
            return
        event = planned.event if planned and tried.error is None else None
        send(
            ctx, Target(CHAT, address_of(owed.key), "settle"), Settled(name=owed.name, event=event)
        )
        if tried.error is not None:
            raise failed_for_good(ctx, owed.kind, owed.key, tried.error)

    async def _try(self, ctx: restate.ObjectContext, owed: Owed) -> tuple[Tried, _Planned | None]:
        tried = Tried(result=owed.plan or "")
        if owed.plan is None:
            work = functools.partial(self._read_and_plan, owed)
            tried = Tried.model_validate_json(
                await self._environment.runner.run(ctx, owed.kind, work)
            )
        if not tried.result:
            return tried, None
        planned = _Planned.model_validate_json(tried.result)
        if planned.write is not None:
            write = planned.write.model_copy(update={"job": owed.model_copy(update={"plan": None})})
            tried = await call(ctx, WRITE, write, Tried)
        return tried, planned

    async def _read_and_plan(self, owed: Owed, run: Run) -> str:
        # Trouble in reaching Restate is no failure of the job: the run is made again.
        ingress, span = self._environment.ingress, Reading(after=owed.after, until=owed.until)
        found = await reading.conversations(ingress, owed.key, span)
        standing = await reading.read(ingress, owed.key, Reading())
        if owed.name in standing.dropped:
            return Tried().model_dump_json()
        # An operator can run a job again that has been settled.
        plan = functools.partial(self._plan, owed, found, again=owed.name not in standing.owed)
        return await run.try_job(owed.kind, owed.attempts, plan)

    async def _plan(self, owed: Owed, found: list[Conversation], *, again: bool) -> str | None:
        environment = self._environment
        conversation = next((each for each in found if each.id == owed.conversation_id), None)
        if conversation is None:
            raise InvalidInput("Its conversation is no longer kept.")
        if owed.kind not in environment.kinds:
            raise InvalidSettings("It is not switched on in this worker.")
        actor = environment.kinds[owed.kind]()
        with job_span(owed.kind, conversation):
            plan = await actor.plan(conversation)
        if plan is None:
            return None
        event = actor.announcement(plan, conversation)
        return _Planned(
            write=Write.of(owed.kind, plan, again=again) if environment.writer else None,
            event=None if event is None else dump_event(event),
        ).model_dump_json()
