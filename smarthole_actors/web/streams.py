"""A chat's events as server-sent events."""

import os
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.errors import SmartHoleError, ViewLagged
from smarthole_actors.views.view import View
from smarthole_actors.web.api import ApiCall
from smarthole_actors.web.visibility import dumps, shows_event

HEARTBEAT_SECONDS = 15.0
STREAMS_PER_KEY = 100


class OpenStreams:
    """The open streams of one runtime.

    Attributes:
        run_id: Tells a client that reconnects whether the server has restarted meanwhile.
    """

    def __init__(self) -> None:
        self.run_id = os.urandom(8).hex()
        self.per_key: Counter[str] = Counter()
        self.closed = anyio.Event()


class EventStream(Response):
    def __init__(self, call: ApiCall, streams: OpenStreams) -> None:
        self._call = call
        self._streams = streams
        self._key = call.key()
        request = call.request
        self._after = request.headers.get("last-event-id") or request.query_params.get("after")
        self._sending = anyio.Lock(fast_acquire=True)
        self.status_code = 200
        self.init_headers(
            {
                "content-type": "text/event-stream",
                "cache-control": "no-store, no-transform",
                "x-accel-buffering": "no",
                "smarthole-run": streams.run_id,
            }
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        per_key, key = self._streams.per_key, self._key
        if per_key[key] >= STREAMS_PER_KEY:
            raise HTTPException(429, f"This chat has {STREAMS_PER_KEY} open streams. Close one.")
        per_key[key] += 1
        try:
            # Entered before the headers go out: whoever has them misses nothing from then on.
            async with self._call.chats.view(key, after=self._after or None) as view:
                await send(
                    {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
                )
                with suppress(OSError):  # How some servers say that the client has gone.
                    if scope["method"] != "HEAD":
                        await self._stream(view, receive, send)
                    with anyio.move_on_after(HEARTBEAT_SECONDS):
                        await send({"type": "http.response.body", "body": b""})
        finally:
            per_key[key] -= 1
            if not per_key[key]:
                del per_key[key]

    async def _stream(self, view: View, receive: Receive, send: Send) -> None:
        async def write(frame: str) -> None:
            async with self._sending:
                await send(
                    {"type": "http.response.body", "body": frame.encode(), "more_body": True}
                )

        async def until_done(task: Callable[[], Awaitable[None]]) -> None:
            # The client learns of these when it reconnects.
            with suppress(OSError, HTTPException, SmartHoleError):
                await task()
            tasks.cancel_scope.cancel()

        # With no data this is no event, but it gives a quiet stream a place to resume from.
        await write(f"retry: 1000\nid: {view.cursor}\n\n")
        async with open_nursery() as tasks:
            tasks.start_soon(until_done, lambda: self._relay(view, write))
            tasks.start_soon(until_done, lambda: self._keep_alive(write))
            tasks.start_soon(until_done, lambda: _disconnection(receive))
            await until_done(self._streams.closed.wait)

    async def _relay(self, view: View, write: Callable[[str], Awaitable[None]]) -> None:
        cursor = await self._relay_until_lagged(view, write)
        while cursor is not None:
            async with self._call.chats.view(self._key, after=cursor) as resumed:
                cursor = await self._relay_until_lagged(resumed, write)

    async def _relay_until_lagged(
        self, view: View, write: Callable[[str], Awaitable[None]]
    ) -> str | None:
        try:
            async for event in view:
                if shows_event(access := self._call.access, event):
                    await write(f"id: {event.cursor}\ndata: {dumps(event, access)}\n\n")
        except ViewLagged as lagged:
            return lagged.cursor
        return None

    async def _keep_alive(self, write: Callable[[str], Awaitable[None]]) -> None:
        """Also ends the stream of a visitor who has lost the right to it."""
        while True:
            await anyio.sleep(HEARTBEAT_SECONDS)
            self._call = await self._call.reauthorize()
            self._call.key()
            await write(":\n\n")


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
