"""What all handlers share. Restate runs a handler again after a crash, on any worker, and gives
it the recorded result of each step. So all that can differ between runs is read inside a step.
"""

from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.wire import Target, address_of
from smarthole_actors.conversation.validation import random_id
from smarthole_actors.errors import InvalidInput

M = TypeVar("M", bound=BaseModel)

MARGIN = timedelta(minutes=1)
"""Added to our own timeouts, so that they come before Restate's."""

ANSWER_KEPT = timedelta(minutes=10)
"""Long enough for a caller who lost the answer to ask again."""

FAILED_JOBS_KEPT = timedelta(days=7)

RECORD_LIMIT = 8 * 1024 * 1024
"""Restate takes no message above 32 MiB, and would offer the work again for ever."""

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
    approval_timeout: timedelta
    dedupe_window: timedelta
    retention_count: int | None
    kinds: list[str]
    lanes: int
    delivers: bool


class Moment(BaseModel):
    """`run_id` names the run of the handler that recorded it."""

    now: datetime
    run_id: str
    policy: Policy


def virtual_object(name: str, **options: Any) -> restate.VirtualObject:
    options = {"journal_retention": timedelta(0), **options}
    return restate.VirtualObject(name, invocation_retry_policy=RETRIES, **options)


def step(
    ctx: restate.Context, name: str, kind: type[M], work: Callable[[], Awaitable[M]]
) -> restate.RestateDurableFuture[M]:
    async def action() -> M:
        return await work()

    return ctx.run_typed(name, action, restate.RunOptions(type_hint=kind))


def check_size(what: str, record: str) -> str:
    if len(record.encode()) > RECORD_LIMIT:
        raise InvalidInput(f"{what} is larger than a cluster's limit of {RECORD_LIMIT:,} bytes.")
    return record


async def moment(ctx: restate.Context, policy: Policy, run_id: str = "") -> Moment:
    async def look() -> Moment:
        return Moment(now=datetime.now(UTC), run_id=run_id or random_id(), policy=policy)

    return await step(ctx, "look at the clock", Moment, look)


def send(
    ctx: restate.Context,
    target: Target,
    argument: BaseModel,
    delay: timedelta | None = None,
    *,
    once: str | None = None,
) -> None:
    body = argument.model_dump_json().encode()
    ctx.generic_send(
        *(target.service, target.handler, body, target.address),
        send_delay=delay,
        idempotency_key=once and address_of(once),
    )


def call(
    ctx: restate.Context, target: Target, argument: BaseModel, answer: type[M]
) -> Awaitable[M]:
    """It begins at once, so several can be under way before the first is awaited."""
    body = argument.model_dump_json().encode()
    return _Answer(ctx.generic_call(target.service, target.handler, body, target.address), answer)


@dataclass(frozen=True)
class _Answer(Generic[M]):
    """Unlike a coroutine, it may go without being awaited, as when the handler is cut off."""

    pending: Awaitable[bytes]
    kind: type[M]

    def __await__(self) -> Generator[Any, None, M]:
        return self.kind.model_validate_json((yield from self.pending.__await__()))
