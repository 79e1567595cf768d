from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from smarthole_actors.conversation.mail import Mail


class TurnSlots:
    """Caps the turns that run at once. A key queues anew for each turn, which makes it fair."""

    def __init__(self, limit: int) -> None:
        self._limiter = anyio.CapacityLimiter(limit)

    async def acquire(self, mail: Mail) -> bool:
        """Wait for a slot. Returns false, without one, if the turn is stopped first."""
        with mail.stoppable():
            await self._limiter.acquire_on_behalf_of(mail)
            return True
        return False

    def release(self, mail: Mail) -> None:
        self._limiter.release_on_behalf_of(mail)

    @contextmanager
    def lend(self) -> Iterator[None]:
        """A turn that waits for another key passes its slot on, or neither could finish."""
        self._limiter.total_tokens += 1
        try:
            yield
        finally:
            self._limiter.total_tokens -= 1
