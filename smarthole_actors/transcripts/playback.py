"""Plays recordings through a runtime, so that it reviews them as it does live conversations."""

from smarthole_actors.conversation.turn import Turn
from smarthole_actors.runtime import Runtime
from smarthole_actors.settings import Settings
from smarthole_actors.transcripts.recording import RecordedMessage, RecordedTurn, Recording


def for_playback(settings: Settings) -> Settings:
    return settings.replace(enable_conversation_retrospection=True, on_busy="queue")


class RecordedResponder:
    """A responder whose turns come from recordings."""

    def __init__(self, *, obey_end_calls: bool) -> None:
        self._obey_end_calls = obey_end_calls
        self._next_turn: dict[str, RecordedTurn] = {}

    async def play(self, runtime: Runtime, key: str, recording: Recording) -> None:
        for step in recording.steps:
            if isinstance(step, RecordedMessage):
                await runtime.record(key, step.role, step.text, user=key)
            else:
                self._next_turn[key] = step
                try:
                    await runtime.ask(key, step.text)
                finally:
                    self._next_turn.pop(key, None)

    async def __call__(self, turn: Turn) -> str | None:
        recorded = self._next_turn.get(turn.key)
        if recorded is None:  # Mail left by a run that was cut off.
            return None
        for call in recorded.tool_calls:
            turn.record_tool_call(call.name, call.arguments, result=call.result, error=call.error)
            if self._obey_end_calls and call.name == "end_conversation":
                turn.end_conversation()
        return recorded.reply
