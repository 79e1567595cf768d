"""Keeps the calls that wait for a failing server from becoming a storm of requests."""

import random

import anyio

FAILURES_OF_AN_OUTAGE = 5
PROBE_INTERVAL = 1.0
_LONGEST_PROBE_INTERVAL = 60.0


class Outage:
    """After several failures in a row, one waiting call a second tries the server for all.

    Attributes:
        has_answered: Whether the server ever worked. If not, its address is probably wrong.
    """

    def __init__(self) -> None:
        self.has_answered = False
        self._failures = 0
        self._next_probe = 0.0

    def note_answer(self) -> None:
        self.has_answered, self._failures = True, 0

    def note_failure(self, requested_wait: float | None) -> None:
        self._failures += 1
        pause = min(requested_wait or PROBE_INTERVAL, _LONGEST_PROBE_INTERVAL)
        if requested_wait or self._failures == FAILURES_OF_AN_OUTAGE:
            self._next_probe = anyio.current_time() + pause

    async def wait_to_try(self, deadline: float) -> bool:
        """Whether the caller may send a request. If not, `deadline` has passed."""
        while self._failures >= FAILURES_OF_AN_OUTAGE:
            now = anyio.current_time()
            if now >= self._next_probe:
                self._next_probe = now + PROBE_INTERVAL
                break
            if now >= deadline:
                return False
            # At random, so that the crowd does not return as one.
            await anyio.sleep(PROBE_INTERVAL * random.uniform(0.5, 1.5))
        return True
