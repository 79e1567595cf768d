"""Request and response bodies that can be abandoned half-way.

httpx moves bodies through nested async generators, and closing the outer one does not close
those inside. Left to the garbage collector, each is a `ResourceWarning` on trio and a stray task
on asyncio.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self

import anyio
import httpx

from smarthole_actors.llm.wire.failure import Failure, disconnected

MAX_RESPONSE_BYTES = 128 * 1024 * 1024
NETWORK_ERRORS = (httpx.HTTPError, OSError)

# More than a socket read can hold; it only stops a transport that never waits.
_MAX_BUFFERED_CHUNKS = 20_000


class RequestBody(httpx.AsyncByteStream):
    """Bytes to send, with no generator to leave behind if the upload is cut short."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _OneChunk(self._content)


class _OneChunk:
    def __init__(self, chunk: bytes) -> None:
        self._chunks = [chunk]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._chunks:
            raise StopAsyncIteration
        return self._chunks.pop()


class ResponseBody:
    """Reads a streamed response, and closes it however the block is left."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._chunks = response.aiter_bytes()
        self._size = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # Read on under cancellation: the innermost wait raises, which unwinds every generator.
        with anyio.CancelScope(shield=True) as unwinding, suppress(*NETWORK_ERRORS):
            unwinding.cancel()
            for _chunk in range(_MAX_BUFFERED_CHUNKS):
                if not await anext(self._chunks, b""):
                    break
        with anyio.CancelScope(shield=True):
            await self._response.aclose()

    async def read(self) -> bytes:
        """The next chunk, which is empty at the end."""
        try:
            chunk = await anext(self._chunks, b"")
        except NETWORK_ERRORS as error:
            raise disconnected(error) from None
        self._size += len(chunk)
        if self._size > MAX_RESPONSE_BYTES:
            raise Failure(f"sent an answer of more than {MAX_RESPONSE_BYTES >> 20} MiB")
        return chunk

    async def read_rest(self, *, max_bytes: int, seconds: float) -> bytes:
        """Whatever still arrives within these limits, for a call whose outcome is settled."""
        rest = bytearray()
        with anyio.move_on_after(seconds), suppress(Failure):
            while len(rest) < max_bytes and (chunk := await self.read()):
                rest += chunk
        return bytes(rest)
