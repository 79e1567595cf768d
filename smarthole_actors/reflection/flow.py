"""How a conversation is going, judged from lengths and times alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

__all__ = ["Exchange", "FlowState", "detect_state"]

FlowState: TypeAlias = Literal["flowing", "compressed", "searching", "resistant"]

_FEWEST, _JUDGED = 3, 6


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
