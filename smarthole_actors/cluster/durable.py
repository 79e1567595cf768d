"""What all handlers share. Restate runs a handler again after a crash, on any worker, and gives
it the recorded result of each step. So all that can differ between runs is read inside a step.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.wire import Target
from smarthole_actors.conversation.validation import random_id
from smarthole_actors.errors import RuntimeClosed, describe
from smarthole_actors.text import shorten

M = TypeVar("M", bound=BaseModel)

MARGIN = timedelta(minutes=1)
"""Added to our own timeouts, so that they come before Restate's."""

_LONGEST_CAUSE = 2_000

# By default Restate pauses an invocation after 70 attempts, and with it the whole key.
RETRIES = restate.InvocationRetryPolicy(
    initial_interval=timedelta(milliseconds=100),
    exponentiation_factor=2.0,
    max_interval=timedelta(seconds=5),
    max_attempts=2**31 - 1,
)


class Policy(BaseModel):
    """The settings that decide which steps a handler takes."""

    idle_timeout: timedelta
    retention_count: int | None
    kinds: list[str]
    lanes: int
    delivers: bool


class Moment(BaseModel):
    """`run_id` names the run of the handler that recorded it."""

    now: datetime
    run_id: str
    policy: Policy


class _Try(BaseModel):
    claimed_by: str | None = None
    result: str | None = None


def virtual_object(name: str, **options: Any) -> restate.VirtualObject:
    options = {"journal_retention": timedelta(0), **options}
    return restate.VirtualObject(name, invocation_retry_policy=RETRIES, **options)


def step(
    ctx: restate.Context, name: str, kind: type[M], work: Callable[[], Awaitable[M]]
) -> restate.RestateDurableFuture[M]:
    async def action() -> M:
        return await work()

    return ctx.run_typed(name, action, restate.RunOptions(type_hint=kind))


@contextmanager
def failing_for_good() -> Iterator[None]:
    """Restate tries a step again after any error but a terminal one, as after a lost connection."""
    try:
        yield
    except RuntimeClosed:
        raise
    except Exception as failure:
        raise restate.TerminalError(shorten(describe(failure), _LONGEST_CAUSE)) from failure


async def moment(ctx: restate.Context, policy: Policy, run_id: str = "") -> Moment:
    async def look() -> Moment:
        return Moment(now=datetime.now(UTC), run_id=run_id or random_id(), policy=policy)

    return await step(ctx, "look at the clock", Moment, look)


async def counted_step(
    ctx: restate.Context,
    name: str,
    work: Callable[[int], Awaitable[str]],
    *,
    run_id: str,
    claimed_by: str | None = None,
    meanwhile: Callable[[restate.RestateDurableFuture[Any]], Awaitable[None]] | None = None,
) -> str:
    """A step whose work is told which attempt it is, from 1. Restate does not say.

    A run does the work only once the journal holds its own claim, so the claims count the
    attempts. `claimed_by` is a first claim that an earlier step has recorded.
    """
    attempt = int(claimed_by is not None)

    async def claim_or_work() -> _Try:
        if claimed_by != run_id:
            return _Try(claimed_by=run_id)
        return _Try(result=await work(attempt))

    while True:
        pending = step(ctx, name, _Try, claim_or_work)
        if meanwhile is not None:
            await meanwhile(pending)
        tried = await pending
        if tried.result is not None:
            return tried.result
        attempt, claimed_by = attempt + 1, tried.claimed_by


def send(
    ctx: restate.Context, target: Target, argument: BaseModel, delay: timedelta | None = None
) -> None:
    body = argument.model_dump_json().encode()
    ctx.generic_send(target.service, target.handler, body, target.address, send_delay=delay)


async def call(ctx: restate.Context, target: Target, argument: BaseModel) -> None:
    body = argument.model_dump_json().encode()
    await ctx.generic_call(target.service, target.handler, body, target.address)
