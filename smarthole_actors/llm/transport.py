"""An httpx transport for plain HTTP/1.1 exchanges, whose cost is per socket read.

httpx's own costs as much again for every HTTP chunk, and a model sends each token as a chunk. Here
httptools parses a whole read in one call. Any request that is not plain goes to httpx's own.
"""

import functools
import re
import ssl
from collections.abc import Callable
from typing import NamedTuple, Self

import anyio
import httptools
import httpx

from smarthole_actors.llm.sockets import Socket

WHOLE_READS = "smarthole_actors.whole_reads"
"""A response has this extension if each piece of its body is all that had arrived by then."""

MAX_BYTES_OUTSIDE_BODY = 100 * 1024
LIMITS = httpx.Limits(max_connections=100, max_keepalive_connections=20)  # httpx's defaults

_DEFAULT_PORTS = {"http": 80, "https": 443}
_PLAIN_METHODS = frozenset({"GET", "POST", "PUT", "PATCH", "DELETE"})
_UNUSUAL_HEADERS = ("upgrade", "expect", "transfer-encoding")
_HEADER_NAME = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(rb"(?:[!-~](?:[ -~]*[!-~])?)?")


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int


class _Idle(NamedTuple):
    origin: _Origin
    socket: Socket
    since: float


class StreamingTransport(httpx.AsyncBaseTransport):
    """Keeps httpx's limits, timeouts and errors. It knows nothing of proxies."""

    def __init__(self, verify: ssl.SSLContext, limits: httpx.Limits = LIMITS) -> None:
        self._verify = verify
        self._limits = limits
        self._room = anyio.Semaphore(limits.max_connections or 2**31, fast_acquire=True)
        self._idle: list[_Idle] = []
        self._busy: set[Socket] = set()
        self._closed = False
        self._fallback: httpx.AsyncHTTPTransport | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if (message := _plain_message(request)) is None:
            self._fallback = self._fallback or httpx.AsyncHTTPTransport(
                verify=self._verify, limits=self._limits
            )
            return await self._fallback.handle_async_request(request)
        url, timeouts = request.url, request.extensions.get("timeout", {})
        origin = _Origin(url.scheme, url.raw_host.decode(), url.port or _DEFAULT_PORTS[url.scheme])
        socket = await self._acquire(origin, timeouts)
        release = functools.partial(self._release, origin, socket)
        exchange = _Exchange(socket, timeouts.get("read"), release)
        try:
            if request.headers.get("connection", "").lower() == "close":
                exchange.reusable = False
            await exchange.send(message, timeouts.get("write"))
            return await exchange.response()
        except BaseException:
            exchange.close()
            raise

    async def aclose(self) -> None:
        self._closed = True
        for socket in (*self._busy, *(idle.socket for idle in self._idle)):
            socket.close()
        self._idle.clear()
        if self._fallback is not None:
            await self._fallback.aclose()

    async def _acquire(self, origin: _Origin, timeouts: dict[str, float | None]) -> Socket:
        try:
            self._room.acquire_nowait()
        except anyio.WouldBlock:
            with anyio.move_on_after(timeouts.get("pool")) as waiting:
                await self._room.acquire()
            if waiting.cancelled_caught:
                raise httpx.PoolTimeout("No connection became free in time.") from None
        try:
            socket = self._reuse(origin) or await self._connect(origin, timeouts.get("connect"))
        except BaseException:
            self._room.release()
            raise
        self._busy.add(socket)
        return socket

    def _reuse(self, origin: _Origin) -> Socket | None:
        if (expiry := self._limits.keepalive_expiry) is not None:
            while self._idle and anyio.current_time() - self._idle[0].since >= expiry:
                self._idle.pop(0).socket.close()
        for idle in reversed(self._idle.copy()):
            if idle.origin == origin:
                self._idle.remove(idle)
                if idle.socket.is_quiet():
                    return idle.socket
                idle.socket.close()
        return None

    async def _connect(self, origin: _Origin, timeout: float | None) -> Socket:
        tls = self._verify if origin.scheme == "https" else None
        try:
            socket = await Socket.connect(origin.host, origin.port, tls, timeout)
        except TimeoutError as error:
            raise httpx.ConnectTimeout(str(error)) from error
        except (OSError, UnicodeError) as error:  # The latter is for an impossible host name.
            raise httpx.ConnectError(str(error)) from error
        if self._closed:
            socket.close()
            raise httpx.ConnectError("The client was closed.")
        return socket

    def _release(self, origin: _Origin, socket: Socket, reusable: bool) -> None:
        self._busy.remove(socket)
        self._room.release()
        if not reusable or self._closed:
            socket.close()
            return
        self._idle.append(_Idle(origin, socket, anyio.current_time()))
        most = self._limits.max_keepalive_connections
        if most is not None and len(self._idle) > most:
            self._idle.pop(0).socket.close()


def _plain_message(request: httpx.Request) -> bytes | None:
    """The request as it is sent, or `None` if there is anything unusual or wrong about it."""
    try:
        content = request.content
    except httpx.RequestNotRead:
        return None
    url, headers, fields = request.url, request.headers, request.headers.raw
    if not (
        request.method in _PLAIN_METHODS
        and url.scheme in _DEFAULT_PORTS
        and url.raw_host
        and request.extensions.keys() <= {"timeout"}
        and "host" in headers
        and headers.get("content-length", "0") == str(len(content))
        and not any(name in headers for name in _UNUSUAL_HEADERS)
        and all(_HEADER_NAME.fullmatch(n) and _HEADER_VALUE.fullmatch(v) for n, v in fields)
    ):
        return None
    start = b"%s %s HTTP/1.1" % (request.method.encode(), url.raw_path)
    return b"\r\n".join([start, *map(b": ".join, fields), b"", content])


class _ParsedResponse:
    """What httptools has found so far. It calls the methods whose names begin with `on_`."""

    def __init__(self) -> None:
        self.status = 0  # until the final head is whole
        self.reason = self.version = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.body: list[bytes] = []
        self.on_body = self.body.append
        self.is_complete = self.keep_alive = False
        self.problem = ""
        self._outside_body = 0
        self._parser = httptools.HttpResponseParser(self)
        # httpx's own transport accepts these too.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        """Empty `data` means that the server has hung up."""
        if not data:
            self._end()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.problem = self.problem or f"The response is not valid HTTP: {error}"
        self._outside_body = 0 if self.body else self._outside_body + len(data)
        if self._outside_body > MAX_BYTES_OUTSIDE_BODY:
            self.problem = "The response's headers are too long."

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second response")  # This stops the parser.
        self.reason, self.headers = b"", []

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Later ones are trailers.
            self.headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if self._header(b"transfer-encoding") not in (None, b"chunked"):
            self.problem = "The response has a transfer encoding other than chunked."
            raise ValueError(self.problem)
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.version = status, self._parser.get_http_version().encode()

    def on_message_complete(self) -> None:
        self.is_complete, self.keep_alive = bool(self.status), self._parser.should_keep_alive()

    def _end(self) -> None:
        if not self.status:
            self.problem = "Server disconnected without sending a response."
        elif self._header(b"content-length") or self._header(b"transfer-encoding"):
            self.problem = "The server closed the connection before the end of its response."
        else:
            self.is_complete, self.keep_alive = True, False

    def _header(self, wanted: bytes) -> bytes | None:
        values = [value.lower() for name, value in self.headers if name.lower() == wanted]
        return b",".join(values) if values else None


class _Exchange(httpx.AsyncByteStream):
    """One request and its response. It is no generator, so it can be abandoned half-way."""

    def __init__(
        self, socket: Socket, read_timeout: float | None, release: Callable[[bool], None]
    ) -> None:
        self.reusable = True
        self._socket = socket
        self._read_timeout = read_timeout
        self._release: Callable[[bool], None] | None = release
        self._parsed = _ParsedResponse()

    async def send(self, message: bytes, timeout: float | None) -> None:
        try:
            await self._socket.send(message, timeout)
        except TimeoutError as error:
            raise httpx.WriteTimeout(str(error)) from error
        except OSError:
            self.reusable = False  # The server may have said why it hung up, so read on.

    async def response(self) -> httpx.Response:
        parsed = self._parsed
        while not parsed.status:
            await self._read()
        extensions = {
            "http_version": b"HTTP/" + parsed.version,
            "reason_phrase": parsed.reason,
            WHOLE_READS: True,
        }
        return httpx.Response(
            parsed.status, headers=parsed.headers, stream=self, extensions=extensions
        )

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        parsed = self._parsed
        try:
            while not parsed.body:
                if parsed.is_complete:
                    raise StopAsyncIteration
                await self._read()
        except BaseException:
            self.close()
            raise
        piece = b"".join(parsed.body)
        parsed.body.clear()
        return piece

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        parsed, release, self._release = self._parsed, self._release, None
        if release is not None:
            is_clean = parsed.is_complete and parsed.keep_alive and not parsed.problem
            release(self.reusable and is_clean)

    async def _read(self) -> None:
        if self._parsed.problem:
            raise httpx.RemoteProtocolError(self._parsed.problem)
        try:
            self._parsed.feed(await self._socket.receive(self._read_timeout))
        except TimeoutError as error:
            raise httpx.ReadTimeout(str(error)) from error
        except OSError as error:
            raise httpx.ReadError(str(error)) from error
