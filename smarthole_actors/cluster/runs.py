"""Runs the host's code for a handler, and keeps in Restate's journal what a later run must know.

Restate calls a handler again after a crash, and does not say how often it has. So a run begins only
once the journal holds its claim, and the claims count the attempts.

The work has a task of its own. The handler takes one of Restate's steps for each entry that the
work wants kept, in whatever order they come. A replay reads them all before the work begins again,
so the host's code need not be deterministic.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeAlias

import restate
from pydantic import BaseModel
from restate.exceptions import RetryableError

from smarthole_actors import telemetry
from smarthole_actors.actors.loops import Loop
from smarthole_actors.cluster.client import current_job
from smarthole_actors.cluster.durable import check_size, step
from smarthole_actors.conversation.limits import MAX_CRASHES, SuspectGate
from smarthole_actors.errors import RuntimeClosed, describe
from smarthole_actors.jobs.retry import after_failure, crash_error
from smarthole_actors.journal.jobs import Attempts
from smarthole_actors.text import shorten

logger = logging.getLogger("smarthole_actors.reflection")

Work: TypeAlias = Callable[["Run"], Awaitable[str]]
Meanwhile: TypeAlias = Callable[["Run", restate.RestateDurableFuture[Any]], Awaitable[None]]

# By the number of crashes so far: how many suspects may run at once on a worker. Work that was cut
# off once is nearly always innocent, and waits for nobody. Beyond the last, it is guilty.
_COMPANY = (None, None, 16, *[1] * MAX_CRASHES)
# Restate gives up on a handler that stays silent, as one would that waits among the suspects.
_SILENT_SECONDS = 30
_LONGEST_CAUSE = 2_000


class _Entry(BaseModel):
    """`excused` says that the last claim's run was given up for a reason that is not its fault."""

    kind: Literal["claim", "step", "alive", "excused", "result"]
    step_id: str = ""
    body: str = ""


class Tried(BaseModel):
    """How one try at a job went: to a `result`, or to an `error` and perhaps a `next_try`."""

    result: str = ""
    error: str | None = None
    attempts: Attempts = Attempts()
    next_try: datetime | None = None
    pause: timedelta = timedelta(0)


class Runner:
    """All the runs of one worker."""

    def __init__(self, loop: Loop, retry_for: timedelta) -> None:
        self.loop = loop
        self.retry_for = retry_for
        self.suspects = SuspectGate(loop)
        self.is_leaving = False
        self._runs: set[Run] = set()
        self._idle = asyncio.Event()

    async def run(
        self,
        ctx: restate.Context,
        name: str,
        work: Work,
        *,
        claimed_by: Literal["this run", "an earlier run"] | None = None,
        meanwhile: Meanwhile | None = None,
    ) -> str:
        """The work's result. `claimed_by` is for a first claim that an earlier step has kept."""
        run = Run(self, ctx.request().id, work, claimed_by)
        self._runs.add(run)
        self._idle.clear()
        try:
            while True:
                pending = step(ctx, name, _Entry, run.next_entry)
                if meanwhile is not None:
                    await meanwhile(run, pending)
                if (entry := await pending).kind == "result":
                    return entry.body
                run.hear_kept(entry)
        finally:
            run.stop()
            self._runs.remove(run)
            if not self._runs:
                self._idle.set()

    async def wait_idle(self) -> None:
        if self._runs:
            await self._idle.wait()

    async def leave(self) -> None:
        """Stop all runs, and have them excused, because a deploy is no crash."""
        self.is_leaving = True
        for run in self._runs:
            run.stop()
        await self.wait_idle()


class Run:
    """One run of one piece of work, and the `StepLog` of a turn.

    Attributes:
        attempt: 1, or more if earlier runs were cut off.
    """

    def __init__(self, runner: Runner, invocation: str, work: Work, claimed_by: str | None) -> None:
        self.attempt = int(claimed_by is not None)
        self._runner = runner
        self._invocation = invocation
        self._work = work
        self._has_claim = claimed_by == "this run"
        self._crashes = int(claimed_by == "an earlier run")
        self._steps: dict[str, str] = {}
        self._task: asyncio.Task[str] | None = None
        # `None` stands for the end of the task.
        self._entries: asyncio.Queue[tuple[_Entry, asyncio.Event] | None] = asyncio.Queue()
        self._kept = asyncio.Event()
        self._excuse = ""
        self._awaited = ExitStack()

    @property
    def is_guilty(self) -> bool:
        """Whether its workers died so often, with no other suspect, that it is to fail."""
        return self._crashes >= len(_COMPANY)

    async def run(self, step_id: str, work: Callable[[], Awaitable[str]]) -> str:
        if step_id in self._steps:
            return self._steps.pop(step_id)
        record = await work()
        check_size("What a step returns and does", record)
        await self._keep(_Entry(kind="step", step_id=step_id, body=record))
        return record

    async def try_job(
        self, kind: str, attempts: Attempts, job: Callable[[], Awaitable[str | None]]
    ) -> str:
        """A `Tried`, as JSON."""
        current_job.set(kind)
        telemetry.sdk.look()  # This worker may never have run a turn.
        try:
            if self.is_guilty:
                raise crash_error(kind)
            return Tried(result=await job() or "").model_dump_json()
        except Exception as failure:
            if self._runner.loop.stopping:
                raise
            now = datetime.now(UTC)
            tried = Tried(error=shorten(describe(failure), _LONGEST_CAUSE))
            if retry := after_failure(kind, failure, attempts, now, self._runner.retry_for):
                tried.attempts, tried.next_try, tried.pause = *retry, retry[1] - now
            return tried.model_dump_json()

    async def next_entry(self) -> _Entry:
        """Restate calls it only for a step that is not in the journal, so never in a replay."""
        if self._task is None:
            self._task = asyncio.create_task(self._begin())
            self._task.add_done_callback(lambda _: self._entries.put_nowait(None))
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENT_SECONDS):
                offered = await self._entries.get()
            if offered is None:
                return self._last_entry(self._task)
            entry, self._kept = offered
            return entry
        return _Entry(kind="alive")

    def hear_kept(self, entry: _Entry) -> None:
        if entry.kind == "claim":
            self.attempt += 1
            self._awaited.close()  # That was for this claim's run. A later one must be found out.
        if self._excuse:
            raise RetryableError(self._excuse)
        if self._task is not None:
            self._kept.set()
        elif entry.kind == "step":
            self._steps[entry.step_id] = entry.body
        else:
            self._crashes += (entry.kind == "claim") - (entry.kind == "excused")

    def let_through(self) -> None:
        """Other work waits for this, and may itself hold the place among the suspects."""
        self._awaited.enter_context(self._runner.suspects.letting_through(self._invocation))

    def stop(self) -> None:
        self._awaited.close()
        if self._task is not None:
            self._task.cancel()

    async def _begin(self) -> str:
        suspects = self._runner.suspects
        if self._runner.is_leaving:
            raise RuntimeClosed("The worker is stopping.")
        with ExitStack() as held:
            if not self.is_guilty and (company := _COMPANY[self._crashes]):
                await suspects.wait_for_place(company, self._invocation)
                held.enter_context(suspects.placed(company))
            if not self._has_claim:
                self._has_claim = True
                await self._keep(_Entry(kind="claim"))
            return await self._work(self)

    async def _keep(self, entry: _Entry) -> None:
        kept = asyncio.Event()
        self._entries.put_nowait((entry, kept))
        await kept.wait()

    def _last_entry(self, task: asyncio.Task[str]) -> _Entry:
        failure = RuntimeClosed("The worker is stopping.") if task.cancelled() else task.exception()
        if failure is None:
            return _Entry(kind="result", body=task.result())
        self._excuse = describe(failure)
        if not isinstance(failure, RuntimeClosed):
            logger.warning("Work waits, and is tried again: %s", self._excuse)
        if not self._has_claim:
            raise RetryableError(self._excuse)
        return _Entry(kind="excused")


def log_setback(kind: str, key: str, tried: Tried) -> None:
    if tried.attempts.failures == 1:
        logger.warning("The %s of %r is tried again later: %s", kind, key, tried.error)


def failed_for_good(ctx: restate.Context, kind: str, key: str, error: str) -> restate.TerminalError:
    """Raise it. Restate then keeps the invocation, which an operator can run again."""
    logger.error("The %s of %r failed (%s): %s", kind, key, ctx.request().id, error)
    return restate.TerminalError(error)
