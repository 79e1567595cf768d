"""Plays recordings through a runtime, so that it reviews them as it does live conversations."""

from dataclasses import replace
from datetime import datetime

from smarthole_actors.conversation.turn import Turn
from smarthole_actors.events import Ended, MessageAdded, Reply, StoredEvent, TurnFailure
from smarthole_actors.runtime import Runtime
from smarthole_actors.settings import Settings
from smarthole_actors.transcripts.recording import RecordedMessage, RecordedTurn, Recording


def for_playback(settings: Settings) -> Settings:
    return settings.replace(enable_conversation_retrospection=True, on_busy="queue")


class RecordedResponder:
    """A responder whose turns come from recordings."""

    def __init__(self, *, obey_end_calls: bool) -> None:
        self._obey_end_calls = obey_end_calls
        self._playing: dict[str, RecordedMessage | RecordedTurn] = {}
        self._ending: dict[str, datetime | None] = {}

    async def play(self, runtime: Runtime, key: str, recording: Recording) -> None:
        # What nobody signed is the first user's, so that `forget` takes it with the rest.
        owner = recording.turns[0].user or key
        try:
            for step in recording.steps:
                self._playing[key] = step
                if isinstance(step, RecordedMessage):
                    await runtime.record(key, step.role, step.text, user=owner)
                else:
                    await runtime.ask(key, step.text, user=step.user or owner)
        finally:
            self._playing.pop(key, None)

    async def end(self, runtime: Runtime, key: str, recording: Recording) -> None:
        last = recording.turns[-1]
        self._ending[key] = last.answered_at or last.at
        try:
            await runtime.end(key, title=recording.title)
        finally:
            del self._ending[key]

    async def __call__(self, turn: Turn) -> str | None:
        recorded = self._playing.get(turn.key)
        if not isinstance(recorded, RecordedTurn):  # Mail left by a run that was cut off.
            return None
        for call in recorded.tool_calls:
            turn.record_tool_call(call.name, call.arguments, result=call.result, error=call.error)
            if self._obey_end_calls and call.name == "end_conversation":
                turn.end_conversation()
        return recorded.reply

    def as_recorded(self, event: StoredEvent) -> StoredEvent:
        """The event with the log's own time, and with the way in which the log's turn ended."""
        match event, self._playing.get(event.key):
            case Ended(), _:
                return replace(event, at=self._ending.get(event.key) or event.at)
            case MessageAdded(), RecordedMessage(at=at) | RecordedTurn(at=at) if at:
                return replace(event, at=at, message=replace(event.message, at=at))
            case Reply(), RecordedTurn() as turn:
                at = turn.answered_at or turn.at or event.at
                if turn.status != "failed":
                    return replace(event, at=at, status=turn.status)
                said = (event.user, event.message_ids, event.text, event.tool_calls)
                return TurnFailure(event.key, event.conversation_id, at, *said, turn.error or "")
        return event
