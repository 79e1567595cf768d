"""The job that hands a reply or a turn's failure to the host's `deliver`."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from smarthole_actors.events import Outcome
from smarthole_actors.jobs.job import JobActor, JobEnvironment

Deliver: TypeAlias = Callable[[Outcome], Awaitable[object]]

TRY_SECONDS = 60


class DeliveryActor(JobActor[Outcome]):
    def __init__(self, environment: JobEnvironment, deliver: Deliver) -> None:
        super().__init__(environment)
        self._deliver = deliver

    async def plan(self, about: Outcome) -> None:
        work = functools.partial(call_deliver, self._deliver, about)
        late = f"deliver did not return within {TRY_SECONDS} s"
        await self.environment.isolate(work, TRY_SECONDS, late)


async def call_deliver(deliver: Deliver, outcome: Outcome) -> None:
    # A plain function has done its work on return, and must not be made to repeat it.
    if inspect.isawaitable(sending := deliver(outcome)):
        await sending
