"""Hands a key's replies to the host's `deliver`, in order, without holding up its turns."""

import logging
from datetime import timedelta

import restate

from smarthole_actors.cluster.durable import MARGIN, failing_for_good, step, virtual_object
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.lanes import FAILED_JOBS_KEPT
from smarthole_actors.cluster.wire import DELIVERIES, Nothing, Stored
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.jobs.delivery import TRY_SECONDS
from smarthole_actors.journal.commit import DELIVERY

logger = logging.getLogger("smarthole_actors.reflection")

_LONGEST = timedelta(seconds=TRY_SECONDS)


class Deliveries:
    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment

    def service(self) -> restate.VirtualObject:
        deliveries = virtual_object(
            DELIVERIES,
            ingress_private=True,
            inactivity_timeout=_LONGEST + MARGIN,
            journal_retention=FAILED_JOBS_KEPT,
        )
        deliveries.handler()(self.deliver)
        return deliveries

    async def deliver(self, ctx: restate.ObjectContext, stored: Stored) -> None:
        kinds, outcome = self._environment.kinds, stored.event()

        async def hand_over() -> Nothing:
            with failing_for_good():
                if DELIVERY not in kinds:
                    raise InvalidSettings("This worker was given no --deliver.")
                await kinds[DELIVERY]().plan(outcome)
            return Nothing()

        try:
            await step(ctx, "deliver", Nothing, hand_over)
        except restate.TerminalError as failure:
            logger.error(
                "The delivery of %r failed (%s): %s", outcome.key, ctx.request().id, failure.message
            )
            raise
