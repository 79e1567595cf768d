"""Runs one turn on a worker, as a step whose result Restate keeps."""

from dataclasses import replace
from typing import Any

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.client import current_turn
from smarthole_actors.conversation.lifecycle import TurnResult
from smarthole_actors.conversation.limits import MAX_CRASHES
from smarthole_actors.conversation.turn import (
    StopSignal,
    Turn,
    TurnEnvironment,
    TurnInput,
    failed,
    run_turn,
)
from smarthole_actors.errors import InvalidInput
from smarthole_actors.events import Reply, StoredEvent, TurnFailure
from smarthole_actors.journal.codec import dump_event, load_event
from smarthole_actors.journal.commit import Open
from smarthole_actors.journal.transcript import conversation_of

# Restate takes no message above 32 MiB, and would offer the turn again for ever.
OUTCOME_LIMIT = 8 * 1024 * 1024


class StoredResult(BaseModel):
    """A `TurnResult` as Restate keeps it."""

    event: str
    ends: bool
    title: str | None

    def load(self) -> TurnResult:
        outcome = load_event(0, self.event)
        assert isinstance(outcome, Reply | TurnFailure)
        return TurnResult(outcome, ends=self.ends, title=self.title)


class TurnStep:
    """One run of one turn. `events` end with the message to answer."""

    def __init__(
        self,
        environment: TurnEnvironment,
        events: list[StoredEvent],
        stop: restate.RestateDurableFuture[Any],
    ) -> None:
        self._environment = environment
        self._events = events
        self._stop = stop
        self._signal = StopSignal(environment.supervisor.loop)

    async def listen_for_stop(self, pending: restate.RestateDurableFuture[Any]) -> None:
        """It takes no step of its own, so a replay may find the two in either order."""
        try:
            done, _ = await restate.wait_completed(pending, self._stop)
        except restate.TerminalError:  # An operator cancelled the invocation.
            done = [self._stop]
        if self._stop in done:
            self._signal.stop("cancelled")

    async def run(self, attempt: int) -> str:
        transcript, asked = conversation_of(self._events).messages, self._events[-1]
        opened = Open(asked.conversation_id, asked.at, answering=True)
        given = TurnInput(asked.key, opened, transcript, transcript[-1:], attempt)
        turn = Turn(self._environment, given)
        current_turn.set(turn)
        if attempt > MAX_CRASHES:
            result = failed(
                turn, RuntimeError(f"the process stopped during all {MAX_CRASHES} runs")
            )
        else:
            result = await run_turn(turn, self._signal)
        body = dump_event(result.outcome)
        if len(body.encode()) > OUTCOME_LIMIT:
            refusal = InvalidInput(
                f"The reply and its tool calls are larger than a cluster's limit of "
                f"{OUTCOME_LIMIT:,} bytes."
            )
            body = dump_event(replace(failed(turn, refusal).outcome, text="", tool_calls=()))
        return StoredResult(event=body, ends=result.ends, title=result.title).model_dump_json()
