from collections import deque
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Self

from smarthole_actors.actors.loops import Loop
from smarthole_actors.errors import InvalidInput, RuntimeClosed, ViewLagged
from smarthole_actors.events import Event

if TYPE_CHECKING:
    from smarthole_actors.views.backlog import Backlog
    from smarthole_actors.views.registry import ViewRegistry

BUFFER_SIZE = 1_024


class View(AsyncIterator[Event]):
    """A live stream of events: enter it with `async with`, and read it with `async for`.

    It holds no cancel scope, so it is safe inside a generator. Iteration ends when the runtime
    closes. `cursor` is where a new view would have to start to miss nothing.
    """

    def __init__(
        self, registry: "ViewRegistry", loop: Loop, key: str | None, after: str | None
    ) -> None:
        self.key = key
        self.cursor = after or ""
        self._registry = registry
        self._loop = loop
        self._backlog: Backlog | None = None
        self._buffer: deque[Event] = deque()
        self._readers: list[Any] = []
        self._entered = self._finished = self._lagged = False

    async def __aenter__(self) -> Self:
        if self._entered:
            raise InvalidInput("A view is entered once. Open a new one with after=view.cursor.")
        self._backlog = self._registry.join(self)
        self.cursor = self._backlog.start
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._backlog = None
        self._buffer.clear()
        self._lagged = False
        self.close()

    async def __anext__(self) -> Event:
        if not self._entered:
            raise InvalidInput("Enter the view first: async with runtime.view(key) as view.")
        await self._loop.raise_if_cancelled()
        event = await self._next_missed() if self._backlog else None
        while event is None:
            if self._buffer:
                event = self._buffer.popleft()
            elif self._lagged:
                raise ViewLagged(self.cursor)
            elif self._finished:
                raise StopAsyncIteration
            else:
                await self._loop.park(self._readers)
        self.cursor = event.cursor
        return event

    def close(self) -> None:
        """Take no further events. A reader gets those that are buffered, and then stops."""
        self._finished = True
        self._registry.leave(self)
        self._loop.wake(self._readers)

    async def _next_missed(self) -> Event | None:
        try:
            event = await self._backlog.next() if self._backlog else None
        except RuntimeClosed:
            # Going on with the buffer would leave a gap behind the reader's cursor.
            self._buffer.clear()
            raise StopAsyncIteration from None
        if event is None:
            self._backlog = None
        return event

    def _offer(self, event: Event) -> None:
        if self._finished:
            return
        if len(self._buffer) == BUFFER_SIZE:
            self._lagged = True
            self.close()
        else:
            self._buffer.append(event)
            self._loop.wake(self._readers)
