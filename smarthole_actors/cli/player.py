from smarthole_actors.cli.recordings import Exchange, Note, Recording
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.runtime import Runtime
from smarthole_actors.settings import Settings


def for_playback(settings: Settings) -> Settings:
    return settings.replace(enable_conversation_retrospection=True, on_busy="queue")


class Player:
    """A responder whose turns come from recordings."""

    def __init__(self, *, obey_end_calls: bool) -> None:
        self._obey_end_calls = obey_end_calls
        self._cues: dict[str, Exchange] = {}

    async def play(self, runtime: Runtime, key: str, recording: Recording) -> None:
        for step in recording.steps:
            if isinstance(step, Note):
                await runtime.record(key, step.role, step.text, user=key)
            else:
                self._cues[key] = step
                try:
                    await runtime.ask(key, step.text)
                finally:
                    self._cues.pop(key, None)

    async def __call__(self, turn: Turn) -> str | None:
        exchange = self._cues.get(turn.key)
        if exchange is None:  # Mail left by a run that was cut off.
            return None
        for call in exchange.tool_calls:
            turn.record_tool_call(call.name, call.arguments, result=call.result, error=call.error)
            if self._obey_end_calls and call.name == "end_conversation":
                turn.end_conversation()
        return exchange.reply
