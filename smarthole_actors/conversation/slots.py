from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from smarthole_actors.conversation.mail import Mail


class TurnSlots:
    """Caps the turns that run at once. A key queues anew for each turn, which makes it fair."""

    def __init__(self, limit: int) -> None:
        self._limiter = anyio.CapacityLimiter(limit)
        self._limit = limit
        self._waits: Counter[str] = Counter()

    async def acquire(self, mail: Mail) -> bool:
        """Wait for a slot. Returns false, without one, if the turn is stopped first."""
        with mail:
            await self._limiter.acquire_on_behalf_of(mail)
            return True
        return False

    def release(self, mail: Mail) -> None:
        self._limiter.release_on_behalf_of(mail)

    @contextmanager
    def lend(self, key: str) -> Iterator[None]:
        """A turn that waits for other keys passes its one slot on, or none of them could finish."""
        self._waits[key] += 1
        self._limiter.total_tokens = self._limit + len(self._waits)
        try:
            yield
        finally:
            self._waits[key] -= 1
            if not self._waits[key]:
                del self._waits[key]
            self._limiter.total_tokens = self._limit + len(self._waits)
