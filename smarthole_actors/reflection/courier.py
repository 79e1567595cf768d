"""Hands replies to the host's `deliver`, in order per key. The journal is its mailbox."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

import anyio

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.loops.base import CancelScope
from smarthole_actors.events import Outcome
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.store import DELIVERY
from smarthole_actors.reflection.jobs import fail

Deliver: TypeAlias = Callable[[Outcome], Awaitable[object]]

PAUSES_SECONDS = (1, 2, 4, 8)
ATTEMPT_SECONDS = 60


async def call_deliver(deliver: Deliver, outcome: Outcome) -> None:
    # A plain function has done its work on return, and must not be made to repeat it.
    if inspect.isawaitable(sending := deliver(outcome)):
        await sending


async def try_with_pauses(
    deliver: Deliver, outcome: Outcome, as_failure: Callable[[BaseException], Exception | None]
) -> Exception | None:
    """The last failure, if every attempt fails."""

    async def attempt() -> Exception | None:
        try:
            with anyio.move_on_after(ATTEMPT_SECONDS):
                await call_deliver(deliver, outcome)
                return None
        except BaseException as error:
            if (failure := as_failure(error)) is None:
                raise
            return failure
        return TimeoutError(f"deliver did not return within {ATTEMPT_SECONDS} s")

    failure = await attempt()
    for pause in PAUSES_SECONDS:
        if failure is not None:
            await anyio.sleep(pause)
            failure = await attempt()
    return failure


class Couriers:
    def __init__(self, supervisor: Supervisor, journal: Journal, deliver: Deliver) -> None:
        self.supervisor = supervisor
        self.journal = journal
        self.deliver = deliver
        self.running: dict[int, CancelScope] = {}
        self._group = supervisor.group(
            lambda key: _Courier(self, key), name="courier", restart=None
        )
        self._dispatcher = supervisor.group(
            lambda _: _Dispatcher(self), name="dispatcher", restart=None
        )

    def look_for_mail(self, key: str) -> None:
        self._group.nudge(key)

    def look_everywhere(self) -> None:
        self._dispatcher.nudge()

    def cancel(self, job_ids: Iterable[int]) -> None:
        for job_id in self.running.keys() & job_ids:
            self.running[job_id].cancel()


class _Dispatcher(Actor[None, None]):
    def __init__(self, couriers: Couriers) -> None:
        self._couriers = couriers

    async def receive(self, _: None, /) -> None:
        owed = await self._couriers.journal.insist(
            lambda store: {job.key for job in store.jobs("owed", [DELIVERY])}, writes=False
        )
        for key in owed:
            self._couriers.look_for_mail(key)


class _Courier(Actor[None, None]):
    def __init__(self, couriers: Couriers, key: str) -> None:
        self._couriers = couriers
        self._key = key

    async def receive(self, _: None, /) -> None:
        self.stop()
        while await self._deliver_next():
            pass

    async def _deliver_next(self) -> bool:
        couriers, journal = self._couriers, self._couriers.journal
        found = await journal.insist(lambda store: store.next_delivery(self._key), writes=False)
        if found is None:
            return False
        job, outcome = found
        scope = couriers.running[job.id] = couriers.supervisor.loop.cancel_scope()
        try:
            with scope:
                as_failure = couriers.supervisor.loop.as_failure
                failure = await try_with_pauses(couriers.deliver, outcome, as_failure)
                if failure is None:
                    await journal.insist(lambda store: store.finish_job(job.id))
                else:
                    await fail(journal, job, failure)
        finally:
            del couriers.running[job.id]
        await couriers.supervisor.loop.yield_now()
        return True
