"""Gives the host's responder, on a worker, the `Turn` that it gets in one process."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Any, TypeVar

import anyio
import restate
from pydantic import BaseModel

from smarthole_actors.cluster import reading
from smarthole_actors.cluster.client import current_turn
from smarthole_actors.cluster.durable import raise_if_given_up
from smarthole_actors.cluster.equipment import Equipment
from smarthole_actors.cluster.wire import Reading
from smarthole_actors.conversation.mail import StopReason
from smarthole_actors.conversation.responding import call_responder, outcome_of
from smarthole_actors.conversation.surroundings import Past
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidInput
from smarthole_actors.events import Delta, Outcome, Reply, StoredEvent, ToolUsed, TurnFailure
from smarthole_actors.journal.codec import dump_event, load_event
from smarthole_actors.journal.transcript import fold
from smarthole_actors.records import Conversation, Message

T = TypeVar("T")

# Restate takes no message above 32 MiB, and would offer the turn again for ever.
OUTCOME_LIMIT = 8 * 1024 * 1024


class Answer(BaseModel):
    event: str
    ends: bool
    title: str | None

    def outcome(self) -> Outcome:
        outcome = load_event(0, self.event)
        assert isinstance(outcome, Reply | TurnFailure)
        return outcome


class Answerer:
    """One run of one turn. `events` end with the message to answer."""

    def __init__(
        self,
        equipment: Equipment,
        key: str,
        conversation_id: str,
        events: list[StoredEvent],
        stop: restate.RestateDurableFuture[Any],
    ) -> None:
        self._surroundings = _Surroundings(equipment, key)
        self._key = key
        self._conversation_id = conversation_id
        self._events = events
        self._stop = stop
        self._brake = _Brake()

    async def listen_for_stop(self, pending: restate.RestateDurableFuture[Any]) -> None:
        """It takes no step of its own, so a replay may find the two in either order."""
        try:
            done, _ = await restate.wait_completed(pending, self._stop)
        except restate.TerminalError:  # An operator cancelled the invocation.
            done = [self._stop]
        if self._stop in done:
            self._brake.stop("cancelled")

    async def answer(self, attempt: int) -> str:
        around, brake = self._surroundings, self._brake
        transcript: list[Message] = []
        for event in self._events:
            fold(transcript, event)
        asked = transcript[-1]
        turn = Turn(
            around, self._key, self._conversation_id, transcript, (asked,), (asked.id,), attempt
        )
        current_turn.set(turn)
        seconds = around.settings.turn_timeout.total_seconds()
        timeout = asyncio.get_running_loop().call_later(seconds, brake.stop, "timeout")
        try:
            result = await call_responder(around, turn, brake)
        finally:
            timeout.cancel()
        raise_if_given_up()

        body = dump_event(outcome_of(around, turn, brake, result)[0])
        if len(body.encode()) > OUTCOME_LIMIT:
            turn._pieces, turn._tool_calls = [], ()
            refusal = InvalidInput(
                f"The reply and its tool calls are larger than a cluster's limit of "
                f"{OUTCOME_LIMIT:,} bytes."
            )
            body = dump_event(outcome_of(around, turn, _Brake(), refusal)[0])
        return Answer(event=body, ends=turn._ends, title=turn._title).model_dump_json()


class _Brake:
    stop_reason: StopReason | None = None
    _scope: anyio.CancelScope

    def stop(self, reason: StopReason) -> None:
        self.stop_reason = self.stop_reason or reason
        if hasattr(self, "_scope"):
            self._scope.cancel()

    def __enter__(self) -> None:
        self._scope = anyio.CancelScope()
        self._scope.__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        return self._scope.__exit__(kind, error, traceback)


class _Surroundings:
    """It is its own `views` and `journal`: deltas go nowhere, and the past is Restate's."""

    def __init__(self, equipment: Equipment, key: str) -> None:
        self.settings = equipment.settings
        self.loop = equipment.supervisor.loop
        self.now = equipment.supervisor.now
        self.model = equipment.models.chat
        self.writer = equipment.writer
        self.responder = equipment.responder
        self.running: dict[str, Turn] = {}
        self.views = self.journal = self
        self._ingress = equipment.ingress
        self._key = key

    def stream(self, event: Delta | ToolUsed) -> None:
        pass

    async def read(self, function: Callable[[Past], T]) -> T:
        found = await reading.conversations(self._ingress, self._key, Reading(after=0))
        return function(_Fetched(found))


@dataclass(frozen=True)
class _Fetched:
    found: list[Conversation]

    def conversations(self, key: str, limit: int | None = None) -> list[Conversation]:
        return [each for each in self.found if each.key == key][-(limit or 0) :]

    def conversation(self, conversation_id: str) -> Conversation | None:
        return next((each for each in self.found if each.id == conversation_id), None)
