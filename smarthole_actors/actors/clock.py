import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

# Smaller differences are the ordinary drift and jitter between the two system clocks.
_SUSPENSION_SECONDS = 1.0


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
