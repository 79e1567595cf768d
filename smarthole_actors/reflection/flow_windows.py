"""The latest exchanges of each user in each chat, kept in memory while they are fresh."""

from collections import OrderedDict
from datetime import timedelta

from smarthole_actors.actors import Supervisor
from smarthole_actors.actors.deadlines import Timer
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.reflection.flow import Exchange, FlowState, detect_state

WINDOW_SIZE = 12
MAX_WINDOWS = 100_000
_LAPSE_MS = 30 * 60 * 1_000
_SWEEP_EVERY = timedelta(minutes=10)
_NOT_A_PERSON = "SYSTEM"

_ADVICE: dict[FlowState, str] = {
    "flowing": "The user writes at a steady pace. Match it.",
    "compressed": "The user's messages have become short. Shorten your answers.",
    "searching": "The user is exploring. Offer more: options, background, next steps.",
    "resistant": "The user has pulled back. Do not push: no new suggestions, no questions.",
}


def advice_for(state: FlowState) -> str:
    return f"Conversational state: {state}. {_ADVICE[state]} Never mention this to the user."


class FlowWindows(Timer):
    __slots__ = ("_supervisor", "_windows")

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self._supervisor = supervisor
        # In the order of their last exchanges, so the lapsed ones are in front.
        self._windows: OrderedDict[tuple[str, str], tuple[Exchange, ...]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._windows)

    def state(self, turn: Turn) -> FlowState | None:
        return detect_state(self._window(turn))

    def record(self, turn: Turn, reply_length: int) -> None:
        if turn.user == _NOT_A_PERSON or not turn.text:
            return
        mode = None if turn.mode is None else str(turn.mode)
        latest = Exchange(self._now_ms(), len(turn.text), reply_length, len(turn._tool_calls), mode)
        if not self._windows:
            self._sweep_later()
        self._windows[turn.key, turn.user] = (*self._window(turn), latest)[-WINDOW_SIZE:]
        self._windows.move_to_end((turn.key, turn.user))
        if len(self._windows) > MAX_WINDOWS:
            self._windows.popitem(last=False)

    def forget(self, user: str) -> None:
        for whose in [whose for whose in self._windows if whose[1] == user]:
            del self._windows[whose]

    def clear(self) -> None:
        self._windows.clear()

    def fire(self) -> None:
        while self._windows and self._has_lapsed(next(iter(self._windows.values()))):
            self._windows.popitem(last=False)
        if self._windows:
            self._sweep_later()
        else:
            self._windows = OrderedDict()  # An emptied dict keeps its size.

    def _window(self, turn: Turn) -> tuple[Exchange, ...]:
        window = self._windows.get((turn.key, turn.user))
        return () if window is None or self._has_lapsed(window) else window

    def _has_lapsed(self, window: tuple[Exchange, ...]) -> bool:
        return self._now_ms() - window[-1].at_ms >= _LAPSE_MS

    def _now_ms(self) -> int:
        return round(self._supervisor.now().timestamp() * 1_000)

    def _sweep_later(self) -> None:
        self._supervisor.deadlines.set(self, self._supervisor.now() + _SWEEP_EVERY)
