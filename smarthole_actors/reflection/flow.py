"""Flow state: how a conversation is going, judged from lengths and times alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from cachetools import TTLCache

if TYPE_CHECKING:  # The detector is public, and loads without the runtime.
    from smarthole_actors.actors import Supervisor
    from smarthole_actors.conversation.turn import Turn

__all__ = ["Exchange", "FlowState", "detect_state"]

FlowState: TypeAlias = Literal["flowing", "compressed", "searching", "resistant"]

_FEWEST, _JUDGED = 3, 6

WINDOW_SIZE = 12
MAX_WINDOWS = 100_000
_LAPSE_MS = 30 * 60 * 1_000
_NOT_A_PERSON = "SYSTEM"

_ADVICE: dict[FlowState, str] = {
    "flowing": "The user writes at a steady pace. Match it.",
    "compressed": "The user's messages have become short. Shorten your answers.",
    "searching": "The user is exploring. Offer more: options, background, next steps.",
    "resistant": "The user has pulled back. Do not push: no new suggestions, no questions.",
}


@dataclass(frozen=True, slots=True)
class Exchange:
    """One turn. Lengths are in characters, and `mode` is whatever the responder called it."""

    at_ms: float
    user_length: int
    reply_length: int
    tool_count: int = 0
    mode: str | None = None


def detect_state(exchanges: Sequence[Exchange]) -> FlowState | None:
    """The state that the last six exchanges show, oldest first. Fewer than three show none."""
    recent = list(exchanges)[-_JUDGED:]
    if len(recent) < _FEWEST:
        return None
    lengths = [each.user_length for each in recent]
    user = _mean(lengths)
    reply = _mean([each.reply_length for each in recent])
    tools = _mean([each.tool_count for each in recent])
    gap_ms = (recent[-1].at_ms - recent[0].at_ms) / (len(recent) - 1)
    modes = len({each.mode for each in recent if each.mode})
    ratio = user / reply if reply > 0 else 1
    half = len(recent) // 2
    trend = _mean(lengths[half:]) - _mean(lengths[:half]) if half > 1 else 0

    if (user < 20 and trend < -10) or (user < 15 and gap_ms > 120_000):
        return "resistant"
    if (user < 50 and trend < -20) or (user < 30 and ratio < 0.1):
        return "compressed"
    if modes >= 3 or (user > 50 and tools > 2):
        return "searching"
    if (user > 30 and abs(trend) < 15) or (user > 40 and 0.15 < ratio < 2):
        return "flowing"
    return None


def _mean(values: Sequence[int]) -> float:
    return sum(values) / len(values)


def advice_for(state: FlowState) -> str:
    return f"Conversational state: {state}. {_ADVICE[state]} Never mention this to the user."


class FlowWindows:
    """The latest exchanges of each user in each chat. Each new one clears out lapsed windows."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor
        self._windows: TTLCache[tuple[str, str], tuple[Exchange, ...]] = TTLCache(
            MAX_WINDOWS, _LAPSE_MS, timer=self._now_ms
        )

    def __len__(self) -> int:
        return len(self._windows)

    def state(self, turn: "Turn") -> FlowState | None:
        return detect_state(self._window(turn))

    def record(self, turn: "Turn", reply_length: int) -> None:
        if turn.user == _NOT_A_PERSON or not turn.text:
            return
        mode = None if turn.mode is None else str(turn.mode)
        latest = Exchange(self._now_ms(), len(turn.text), reply_length, len(turn.tool_calls), mode)
        self._windows[turn.key, turn.user] = (*self._window(turn), latest)[-WINDOW_SIZE:]

    def forget(self, user: str) -> None:
        self._windows.expire()  # Iterating passes over lapsed windows, which may be theirs too.
        for whose in [whose for whose in self._windows if whose[1] == user]:
            self._windows.pop(whose, None)

    def clear(self) -> None:
        self._windows.clear()

    def _window(self, turn: "Turn") -> tuple[Exchange, ...]:
        return self._windows.get((turn.key, turn.user), ())

    def _now_ms(self) -> float:
        return round(self._supervisor.now().timestamp() * 1_000)
