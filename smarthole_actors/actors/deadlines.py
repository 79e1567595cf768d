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

# Smaller differences are the ordinary drift and jitter between the two system clocks.
_SUSPENSION_SECONDS = 1.0
# Overdue timers fire this many at a time, so that live work runs between the batches.
_BATCH = 32
# How long a deadline that passed while the machine slept can go unnoticed.
_LONGEST_NAP_SECONDS = 30.0

# It is abandoned once its timer no longer points back to it. A list would weigh half as much again.
_Entry: TypeAlias = tuple[datetime, int, "Timer"]
_WHEN: Final = 0
_TIMER: Final = 2


class Clock:
    """UTC time that advances with the event loop's clock, so a virtual clock moves it too.

    The loop's clock stands still while a laptop sleeps. That shows as the wall clock gaining on
    the monotonic one, and this clock then leaps by the gain. It never goes back.
    """

    def __init__(self, loop_time: Callable[[], float]) -> None:
        self._loop_time = loop_time
        self._loop_origin = loop_time()
        self._origin = datetime.now(UTC)
        self._lead = time.time() - time.monotonic()
        self.on_leap: Callable[[], None] = lambda: None

    def now(self) -> datetime:
        gain = time.time() - time.monotonic() - self._lead
        if gain > _SUSPENSION_SECONDS:
            self._lead += gain
            self.leap(timedelta(seconds=gain))
        return self._origin + timedelta(0, self._loop_time() - self._loop_origin)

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
                wake_at = min(due_at, anyio.current_time() + _LONGEST_NAP_SECONDS)
            with anyio.CancelScope(deadline=wake_at) as self._nap:
                await anyio.sleep_forever()
