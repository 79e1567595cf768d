"""Hands a key's replies to the host's `deliver`, in order, without holding up its turns.

Replies that have to wait are kept as state, and a delayed call takes them up again. So an outage
holds nothing on a worker.
"""

from datetime import datetime, timedelta

import restate
from pydantic import BaseModel, Field

from smarthole_actors.cluster.durable import (
    FAILED_JOBS_KEPT,
    MARGIN,
    moment,
    send,
    virtual_object,
)
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.runs import Run, Tried, failed_for_good, log_setback
from smarthole_actors.cluster.wire import DELIVERIES, Stored, Target
from smarthole_actors.errors import Undeliverable
from smarthole_actors.jobs.delivery import TRY_SECONDS
from smarthole_actors.jobs.job import job_span
from smarthole_actors.jobs.retry import REPLIES_TRIED_IN_A_ROW, lets_next_try
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.jobs import Attempts

_QUEUE = "queue"


class Positions(BaseModel):
    """Of events of the key."""

    positions: list[int]


class _Waiting(BaseModel):
    position: int
    attempts: Attempts = Attempts()
    next_try: datetime | None = None


class _Round(BaseModel):
    number: int


class _Queue(BaseModel):
    """The replies that wait.

    Attributes:
        round: The number of the one call of `resume` that counts.
        failed: By position, the errors of replies that are on their way to fail in `deliver`.
    """

    waiting: list[_Waiting] = []
    round: int = 0
    failed: dict[int, str] = Field(default_factory=dict)


class Deliveries:
    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment

    def service(self) -> restate.VirtualObject:
        deliveries = virtual_object(
            DELIVERIES,
            ingress_private=True,
            state_preload=[_QUEUE],
            inactivity_timeout=timedelta(seconds=TRY_SECONDS) + MARGIN,
        )
        deliveries.handler(journal_retention=FAILED_JOBS_KEPT)(self.deliver)
        deliveries.handler()(self.resume)
        deliveries.handler()(self.drop)
        return deliveries

    async def deliver(self, ctx: restate.ObjectContext, stored: Stored) -> None:
        queue, key = await _load(ctx), stored.event().key
        if (error := queue.failed.pop(stored.position, None)) is not None:
            ctx.set(_QUEUE, queue)
            raise failed_for_good(ctx, DELIVERY, key, error)
        waiting = _Waiting(position=stored.position)
        if not queue.waiting:
            tried = await self._try(ctx, stored, waiting)
            if tried.error is None:
                return
            if tried.next_try is None:
                raise failed_for_good(ctx, DELIVERY, key, tried.error)
        queue.waiting.append(waiting)
        ctx.set(_name(stored.position), stored)
        await self._wait(ctx, queue)

    async def resume(self, ctx: restate.ObjectContext, round_: _Round) -> None:
        """The first reply is due."""
        if (queue := await _load(ctx)).round != round_.number or not queue.waiting:
            return
        for index, waiting in enumerate(queue.waiting[:REPLIES_TRIED_IN_A_ROW]):
            stored, before = await _reply(ctx, waiting), waiting.attempts
            tried = await self._try(ctx, stored, waiting)
            if tried.next_try is None:
                del queue.waiting[index]
                ctx.clear(_name(waiting.position))
                if tried.error is not None:
                    # In an invocation of its own, which an operator can run again.
                    queue.failed[waiting.position] = tried.error
                    send(ctx, Target(DELIVERIES, ctx.key(), "deliver"), stored)
                    break
                for earlier in queue.waiting[:index]:
                    earlier.attempts = earlier.attempts._replace(overtaken=True)
                    earlier.next_try = None
                break
            if not lets_next_try(before, tried.attempts):
                break
        await self._wait(ctx, queue)

    async def drop(self, ctx: restate.ObjectContext, erased: Positions) -> Positions:
        """Deliver none of these. Returns those that were waiting."""
        queue = await _load(ctx)
        dropped = {each.position for each in queue.waiting} & set(erased.positions)
        if dropped:
            queue.waiting = [each for each in queue.waiting if each.position not in dropped]
            for position in sorted(dropped):
                ctx.clear(_name(position))
            await self._wait(ctx, queue)
        return Positions(positions=sorted(dropped))

    async def _wait(self, ctx: restate.ObjectContext, queue: _Queue) -> None:
        """Save the queue, and come back when its first reply is due."""
        queue.round += 1
        if queue.waiting:
            now = (await moment(ctx, self._environment.policy)).now
            pause = max((queue.waiting[0].next_try or now) - now, timedelta(0))
            send(ctx, Target(DELIVERIES, ctx.key(), "resume"), _Round(number=queue.round), pause)
        ctx.set(_QUEUE, queue)

    async def _try(self, ctx: restate.ObjectContext, stored: Stored, waiting: _Waiting) -> Tried:
        """Notes in `waiting` how it went."""
        kinds, outcome = self._environment.kinds, stored.event()

        async def hand_over() -> None:
            if DELIVERY not in kinds:
                raise Undeliverable("This worker was given no --deliver.")
            with job_span(DELIVERY, outcome):
                await kinds[DELIVERY]().plan(outcome)

        async def work(run: Run) -> str:
            return await run.try_job(DELIVERY, waiting.attempts, hand_over)

        try:
            recorded = await self._environment.runner.run(ctx, "deliver", work)
        except restate.TerminalError as cancelled:  # By an operator.
            return Tried(error=cancelled.message)
        tried = Tried.model_validate_json(recorded)
        waiting.attempts, waiting.next_try = tried.attempts, tried.next_try
        log_setback(DELIVERY, outcome.key, tried)
        return tried


async def _load(ctx: restate.ObjectContext) -> _Queue:
    return await ctx.get(_QUEUE, type_hint=_Queue) or _Queue()


async def _reply(ctx: restate.ObjectContext, waiting: _Waiting) -> Stored:
    stored = await ctx.get(_name(waiting.position), type_hint=Stored)
    assert stored is not None
    return stored


def _name(position: int) -> str:
    return f"reply {position}"
