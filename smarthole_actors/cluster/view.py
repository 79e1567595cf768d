"""A view of a key in the cluster. It fetches only when it is read, so it cannot fall behind."""

from collections import deque
from typing import Self

import anyio

from smarthole_actors.cluster.ingress import Ingress
from smarthole_actors.cluster.reading import read
from smarthole_actors.cluster.wire import (
    CHAT,
    NOTIFIER,
    Nothing,
    Place,
    Reading,
    Target,
    address_of,
)
from smarthole_actors.errors import InvalidInput, RuntimeClosed
from smarthole_actors.events import Event
from smarthole_actors.views.view import View, parse_cursor

# A key's first view asks it to ring its bell. Until that request has had its turn, it polls.
_POLL_SECONDS = 0.2


class ClusterView(View):
    key: str

    def __init__(self, ingress: Ingress, key: str, after: str | None) -> None:
        self.key = key
        self.cursor = after or ""
        self._ingress = ingress
        self._read_to = None if after is None else parse_cursor(after)[0]
        self._buffer = deque()
        self._reading = anyio.Lock()
        self._fetch = anyio.CancelScope()
        self._entered = self._finished = self._more = self._watched = False

    async def __aenter__(self) -> Self:
        if self._entered:
            raise InvalidInput("A view is entered once. Open a new one with after=view.cursor.")
        await self._read()
        if not self._watched:
            await self._ingress.send(Target(CHAT, address_of(self.key), "watch"), Nothing())
        self.cursor = self.cursor or str(self._read_to)
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._buffer.clear()
        self.close()

    async def __anext__(self) -> Event:
        if not self._entered:
            raise InvalidInput("Enter the view first: async with runtime.view(key) as view.")
        async with self._reading:
            while not self._buffer:
                if self._finished:
                    raise StopAsyncIteration
                with anyio.CancelScope() as self._fetch:
                    await self._fetch_more()
            event = self._buffer.popleft()
            self.cursor = event.cursor
            return event

    def close(self) -> None:
        self._finished = True
        self._fetch.cancel()

    async def _fetch_more(self) -> None:
        try:
            if not self._more:
                await self._wait_for_news()
            await self._read()
        except RuntimeClosed:
            self._finished = True

    async def _wait_for_news(self) -> None:
        if self._watched:
            bell = Target(NOTIFIER, address_of(self.key), "wait")
            await self._ingress.call(bell, Place(position=self._read_to or 0), Nothing)
        else:
            await anyio.sleep(_POLL_SECONDS)

    async def _read(self) -> None:
        excerpt = await read(self._ingress, self.key, Reading(after=self._read_to))
        self._buffer += [stored.event() for stored in excerpt.events]
        self._read_to, self._more, self._watched = excerpt.read_to, excerpt.more, excerpt.watched
