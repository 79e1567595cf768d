"""When a stream is read next. A read costs far more than a token, so tokens are left to gather.

On a quiet loop the pause is at most `QUIET_PAUSE`. A loop that has more streams than it can read so
often reads them less often, and so keeps time for starting and finishing turns.
"""

import math

import anyio
from anyio.lowlevel import RunVar

QUIET_PAUSE = 0.08
BUSY_PAUSE = 0.3

# Pauses end on a tick, so that one timer and one pass of the loop serve many streams.
_TICK = 0.01
_STRETCH_STEP, _RELAX_STEP = 0.01, 0.002
# Reading a few streams less often would not relieve a loop that is busy with something else.
_PAUSE_PER_STREAM = 0.001


class ReadPacer:
    """The pauses of all streams on one loop."""

    def __init__(self) -> None:
        self._ticks: dict[int, anyio.Event] = {}
        self._pausing = 0
        self._stretch = 0.0

    async def pause(self, first_text: float, last_read: float) -> None:
        """The pause grows with the answer's age, so that a short answer is hardly delayed."""
        useful = max(self._pausing * _PAUSE_PER_STREAM - QUIET_PAUSE, 0)
        seconds = min((last_read - first_text) / 2, QUIET_PAUSE) + min(self._stretch, useful)
        tick = math.floor((last_read + seconds) / _TICK)
        self._pausing += 1
        try:
            if tick in self._ticks:
                await self._ticks[tick].wait()
            elif tick * _TICK > anyio.current_time():
                await self._keep_time(tick)
        finally:
            self._pausing -= 1

    async def _keep_time(self, tick: int) -> None:
        """If this task is cancelled, the others only read a little early."""
        self._ticks[tick] = anyio.Event()
        try:
            await anyio.sleep_until(tick * _TICK)
        finally:
            self._ticks.pop(tick).set()
        is_late = anyio.current_time() > (tick + 1) * _TICK
        stretch = self._stretch + (_STRETCH_STEP if is_late else -_RELAX_STEP)
        self._stretch = min(max(stretch, 0), BUSY_PAUSE - QUIET_PAUSE)


_pacer: RunVar[ReadPacer] = RunVar("smarthole_actors.read_pacer")


def read_pacer() -> ReadPacer:
    """That of the running loop."""
    if (pacer := _pacer.get(None)) is None:
        _pacer.set(pacer := ReadPacer())
    return pacer
