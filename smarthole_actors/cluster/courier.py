"""Hands a key's replies to the host's `deliver`, in order, without holding up its turns."""

import logging
from datetime import timedelta

import restate

from smarthole_actors.cluster.durable import MARGIN, raise_if_given_up, step, virtual_object
from smarthole_actors.cluster.equipment import Equipment
from smarthole_actors.cluster.lanes import FAILED_JOBS_KEPT
from smarthole_actors.cluster.wire import COURIER, Nothing, Stored
from smarthole_actors.cluster.writing import as_terminal
from smarthole_actors.errors import InvalidSettings, describe
from smarthole_actors.events import Reply, TurnFailure
from smarthole_actors.reflection.courier import ATTEMPT_SECONDS, PAUSES_SECONDS, try_with_pauses

logger = logging.getLogger("smarthole_actors.reflection")

_LONGEST = timedelta(seconds=ATTEMPT_SECONDS * (len(PAUSES_SECONDS) + 1) + sum(PAUSES_SECONDS))


class Courier:
    def __init__(self, equipment: Equipment) -> None:
        self._equipment = equipment

    def service(self) -> restate.VirtualObject:
        courier = virtual_object(
            COURIER,
            ingress_private=True,
            inactivity_timeout=_LONGEST + MARGIN,
            journal_retention=FAILED_JOBS_KEPT,
        )
        courier.handler()(self.deliver)
        return courier

    async def deliver(self, ctx: restate.ObjectContext, stored: Stored) -> None:
        deliver, outcome = self._equipment.deliver, stored.event()
        assert isinstance(outcome, Reply | TurnFailure)

        async def hand_over() -> Nothing:
            failure: Exception | None = InvalidSettings("This worker was given no --deliver.")
            if deliver is not None:
                failure = await try_with_pauses(deliver, outcome, as_failure)
            if failure is None:
                return Nothing()
            logger.error(
                "The delivery of %r failed (%s): %s",
                *(outcome.key, ctx.request().id, describe(failure)),
            )
            raise as_terminal(failure)

        def as_failure(error: BaseException) -> Exception | None:
            raise_if_given_up()
            return self._equipment.supervisor.loop.as_failure(error)

        await step(ctx, "deliver", Nothing, hand_over)
