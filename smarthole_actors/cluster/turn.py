"""Runs one turn on a worker. Restate keeps its steps and its result."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import restate
from pydantic import BaseModel

from smarthole_actors.cluster import errands
from smarthole_actors.cluster.client import current_turn
from smarthole_actors.cluster.driver import Driver
from smarthole_actors.cluster.durable import check_size, moment
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.ledger import Ledger, Running
from smarthole_actors.cluster.runs import Run
from smarthole_actors.cluster.wire import Nothing, Stored
from smarthole_actors.conversation.lifecycle import TurnResult
from smarthole_actors.conversation.limits import MAX_CRASHES
from smarthole_actors.conversation.turn import StopSignal, Turn, TurnInput, failed, run_turn
from smarthole_actors.errors import InvalidInput
from smarthole_actors.events import Reply, TurnFailure
from smarthole_actors.journal.codec import dump_event, load_event
from smarthole_actors.journal.transcript import conversation_of
from smarthole_actors.records import Message, Timer

_AWAITED = "awaited"


class StoredResult(BaseModel):
    """A `TurnResult` as Restate keeps it."""

    event: str
    by_timer: bool
    ends: bool
    title: str | None
    state: str | None
    timers: dict[str, Timer | None] | None
    sent: tuple[Reply, ...]
    idle_timeout: timedelta | None

    @classmethod
    def dump(cls, result: TurnResult) -> str:
        rest = {name: getattr(result, name) for name in cls.model_fields if name != "event"}
        return cls(event=dump_event(result.outcome), **rest).model_dump_json()

    @classmethod
    def load(cls, recorded: str) -> TurnResult:
        rest = dict(cls.model_validate_json(recorded))
        outcome = load_event(0, rest.pop("event"))
        assert isinstance(outcome, Reply | TurnFailure)
        return TurnResult(outcome, **rest)


async def let_through(ctx: restate.ObjectSharedContext, _: Nothing) -> None:
    """Work on some worker is about to wait for this key, whose turn may be among the suspects."""
    if (running := (await Ledger.open(ctx)).head.running) is not None:
        ctx.resolve_signal(running.invocation, _AWAITED, Nothing())


class ClusterTurn:
    """One message's turn, in one run of the handler that has its key."""

    def __init__(
        self,
        environment: WorkerEnvironment,
        ctx: restate.ObjectContext,
        ledger: Ledger,
        driver: Driver,
    ) -> None:
        self._environment = environment
        self._ctx = ctx
        self._ledger = ledger
        self._driver = driver
        self._signal = StopSignal(environment.supervisor.loop)
        self._stop_id, self._stop = ctx.awakeable(type_hint=Nothing)
        self._errand = ctx.signal(errands.SIGNAL, type_hint=errands.Ticket)
        self._awaited = ctx.signal(_AWAITED, type_hint=Nothing)

    async def answer(self, key: str, message: Message, *, is_first_run: bool) -> Stored:
        ctx, ledger, driver = self._ctx, self._ledger, self._driver
        running = Running(
            invocation=ctx.request().id,
            stop=self._stop_id,
            message_id=message.id,
            user=message.user or key,
            by_timer=message.timer is not None,
        )
        driver.begin(key, message, running)
        await driver.keep()

        opened, events = driver.state, await ledger.open_conversation()
        assert opened is not None
        state = await ledger.state()

        async def respond(run: Run) -> str:
            transcript = conversation_of(events).messages
            given = TurnInput(key, opened, transcript, transcript[-1:], run.attempt, state, run)
            return await self._respond(Turn(self._environment.turns, given), run)

        recorded = await self._environment.runner.run(
            ctx,
            "respond",
            respond,
            claimed_by="this run" if is_first_run else "an earlier run",
            meanwhile=self._listen,
        )
        result = StoredResult.load(recorded)
        # A `send` from outside may have used one of its ids while the turn ran.
        result.sent = tuple(
            [each for each in result.sent if not (await ledger.already_sent(each.message_id)).known]
        )
        stored = driver.finish(result)
        await driver.keep()
        return stored

    async def _listen(self, run: Run, pending: restate.RestateDurableFuture[Any]) -> None:
        """Until the step is over, hear of errands, of work that waits, and of `cancel`."""
        ctx = self._ctx
        while True:
            stop = [] if self._signal.reason else [self._stop]
            try:
                done, _ = await restate.wait_completed(pending, self._errand, self._awaited, *stop)
            except restate.TerminalError:  # An operator cancelled the invocation.
                done = [self._stop]
            if self._stop in done:
                self._signal.stop("cancelled")
                run.let_through()  # It is only to be recorded.
            if self._awaited in done:
                await self._awaited  # Until it is taken, it would count as the next one too.
                self._awaited = ctx.signal(_AWAITED, type_hint=Nothing)
                run.let_through()
            if self._errand in done:
                ticket = await self._errand
                self._errand = ctx.signal(errands.SIGNAL, type_hint=errands.Ticket)
                self._driver.now = (await moment(ctx, self._environment.policy)).now
                await errands.run_once(ctx, self._ledger, self._driver, ticket)
            if pending in done:
                return

    async def _respond(self, turn: Turn, run: Run) -> str:
        current_turn.set(turn)
        if run.is_guilty:
            died = RuntimeError(f"the process died during {MAX_CRASHES} runs of this turn")
            return StoredResult.dump(failed(turn, died))
        result = await run_turn(turn, self._signal)
        try:
            self._driver.check_room(result.timers or {})
        except InvalidInput as refusal:
            result = failed(turn, refusal)
        try:
            return check_size("The reply, with all that its turn did,", StoredResult.dump(result))
        except InvalidInput as refusal:
            result = failed(turn, refusal)
            result.outcome = replace(result.outcome, text="", tool_calls=(), private_data=None)
            return StoredResult.dump(result)
