"""The clock, and one heap and one task for all timers.

A timer that is set later keeps its heap entry and is moved when that entry comes up, so
re-arming after every message costs one assignment.
"""

import heapq
import itertools
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Final, TypeAlias

import anyio

from smarthole_actors.errors import InvalidInput

# Smaller differences are the ordinary drift and jitter between the two system clocks.
_DRIFT_SECONDS = 1.0
# A wall clock that was set is believed once it has stayed so for this long.
_BELIEVED_AFTER_SECONDS = 60.0
# The system's clock that counts on through sleep. On Windows, `time.monotonic` does.
_SLEEPLESS_CLOCK = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))
# Overdue timers fire this many at a time, so that live work runs between the batches.
_BATCH = 32
# How long a deadline that passed while the machine slept can go unnoticed.
_LONGEST_NAP_SECONDS = 30.0

# It is abandoned once its timer no longer points back to it. A list would weigh half as much again.
_Entry: TypeAlias = tuple[datetime, int, "Timer"]
_WHEN: Final = 0
_TIMER: Final = 2


def as_wait(wait: timedelta | float) -> timedelta:
    try:
        return wait if isinstance(wait, timedelta) else timedelta(0, wait)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput(
            f"A wait is a timedelta or a finite number of seconds, not {wait!r:.40}."
        ) from None


def time_asleep() -> float:
    """Seconds that the machine has slept, from an arbitrary start."""
    if _SLEEPLESS_CLOCK is None:
        return 0.0
    return time.clock_gettime(_SLEEPLESS_CLOCK) - time.monotonic()


class Clock:
    """UTC time that advances with the event loop's clock, so a virtual clock moves it too.

    It leaps over the time that a laptop spends asleep, when the loop's clock stands still. A wall
    clock that is set, forward or back, is followed only after a minute: it may be wrong for a
    moment, and what this clock has said by then would stay in the journal.
    """

    def __init__(self, loop_time: Callable[[], float]) -> None:
        self._loop_time = loop_time
        self._loop_origin = loop_time()
        self._origin = datetime.fromtimestamp(time.time(), UTC)
        self._lead = time.time() - time.monotonic()
        self._slept = time_asleep()
        self._doubted: tuple[float, float] | None = None
        self.longest_nap = _LONGEST_NAP_SECONDS
        self.on_leap: Callable[[], None] = lambda: None

    def now(self) -> datetime:
        gain = time.time() - time.monotonic() - self._lead
        if self._doubted is not None or not -_DRIFT_SECONDS < gain < _DRIFT_SECONDS:
            self._look_into(gain)
        return self._origin + timedelta(0, self._loop_time() - self._loop_origin)

    def _look_into(self, gain: float) -> None:
        """The wall clock has gained on the monotonic one, or lost."""
        slept, doubted, self._doubted = time_asleep() - self._slept, self._doubted, None
        if slept > _DRIFT_SECONDS / 2:
            self._slept += slept
            self._follow(slept)
        elif abs(gain) < _DRIFT_SECONDS:
            return
        elif doubted is None or abs(gain - doubted[0]) > _DRIFT_SECONDS:
            self._doubted = gain, self._loop_time()
        elif self._loop_time() - doubted[1] < _BELIEVED_AFTER_SECONDS:
            self._doubted = doubted
        else:
            self._follow(gain)

    def _follow(self, seconds: float) -> None:
        self._lead += seconds
        self.leap(timedelta(seconds=seconds))

    def leap(self, gap: timedelta) -> None:
        """Count time that the loop did not see."""
        self._origin += gap
        self.on_leap()

    def loop_time_at(self, when: datetime) -> float:
        return self._loop_origin + (when - self._origin).total_seconds()


class Timer:
    __slots__ = ("entry", "when")

    when: datetime

    def __init__(self) -> None:
        self.entry: _Entry | None = None

    def fire(self) -> None:
        """Runs on the heap's task: it must neither block nor raise."""
        raise NotImplementedError


class CallbackTimer(Timer):
    __slots__ = ("_callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        super().__init__()
        self._callback = callback

    def fire(self) -> None:
        self._callback()


class Deadlines:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._heap: list[_Entry] = []
        self._order = itertools.count()
        self._abandoned = 0
        self._nap = anyio.CancelScope()
        clock.on_leap = lambda: self._nap.cancel()

    def set(self, timer: Timer, when: datetime) -> None:
        timer.when = when
        if timer.entry is not None:
            if timer.entry[_WHEN] <= when:
                return
            self.clear(timer)
        timer.entry = (when, next(self._order), timer)
        heapq.heappush(self._heap, timer.entry)
        if self._heap[0] is timer.entry:
            wake_at = self._clock.loop_time_at(when)
            if self._nap.deadline == math.inf:
                self._nap.cancel()
            elif wake_at < self._nap.deadline:
                self._nap.deadline = wake_at

    def call_at(self, when: datetime, callback: Callable[[], object]) -> None:
        self.set(CallbackTimer(callback), when)

    def clear(self, timer: Timer) -> None:
        if timer.entry is None:
            return
        timer.entry = None
        self._abandoned += 1
        if self._abandoned > max(64, len(self._heap) // 2):
            self._heap = [entry for entry in self._heap if entry[_TIMER].entry is entry]
            heapq.heapify(self._heap)
            self._abandoned = 0

    def fire_overdue(self) -> bool:
        """Work off one batch. Returns whether there was anything to do."""
        now = self._clock.now()
        for done in range(_BATCH):
            if not self._heap or self._heap[0][_WHEN] > now:
                return done > 0
            entry = heapq.heappop(self._heap)
            if (timer := entry[_TIMER]).entry is not entry:
                self._abandoned -= 1
                continue
            timer.entry = None
            if timer.when > now:
                self.set(timer, timer.when)
            else:
                timer.fire()
        return True

    async def run(self) -> None:
        while True:
            while self.fire_overdue():
                await anyio.lowlevel.checkpoint()
            wake_at = math.inf
            if self._heap:
                due_at = self._clock.loop_time_at(self._heap[0][_WHEN])
                wake_at = min(due_at, anyio.current_time() + self._clock.longest_nap)
            with anyio.CancelScope(deadline=wake_at) as self._nap:
                await anyio.sleep_forever()
