"""A TCP or TLS socket whose read takes all that has arrived, and waits only if nothing has.

anyio's streams go through the loop for every read, and return one TLS record at a time, which from
a model is one token. Closing is a plain call here, so no cancellation can come in its way.
"""

import os
import socket
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self

import anyio

READ_SIZE = 64 * 1024

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305
_READS_BETWEEN_YIELDS = 8
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Socket:
    """Its methods raise `OSError`, which is a `TimeoutError` if one wait outlasts `timeout`."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._is_tls = False
        self._waiting = False
        self._reads = 0
        self._failure: OSError | None = None

    @classmethod
    async def connect(
        cls, host: str, port: int, tls: ssl.SSLContext | None, timeout: float | None
    ) -> Self:
        with anyio.fail_after(timeout):
            connected = cls(await _connect_to_any(await _addresses(host, port)))
            try:
                connected._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                if tls is not None:
                    await connected._start_tls(tls, host)
            except BaseException:
                connected.close()
                raise
        return connected

    async def send(self, data: bytes, timeout: float | None) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest[:READ_SIZE]) :]
            except _NOT_READY as reason:
                await self._wait(reason, anyio.wait_writable, timeout)

    async def receive(self, timeout: float | None) -> bytes:
        """What has arrived, up to about `READ_SIZE`. It is empty once the server has hung up."""
        if self._failure is not None:
            raise self._failure
        self._reads += 1
        if self._reads % _READS_BETWEEN_YIELDS:
            await anyio.lowlevel.checkpoint_if_cancelled()
        else:
            await anyio.lowlevel.checkpoint()  # Or a fast server could keep the loop to itself.
        while True:
            try:
                data = self._socket.recv(READ_SIZE)
            except _NOT_READY as reason:
                await self._wait(reason, anyio.wait_readable, timeout)
            else:
                return self._with_further_records(data) if self._is_tls and data else data

    def is_quiet(self) -> bool:
        """Whether the server has neither hung up nor sent anything. If it has, close this."""
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, _NOT_READY) and self._failure is None
        return False

    def close(self) -> None:
        if self._waiting:
            self._waiting = False
            anyio.notify_closing(self._socket)
        self._socket.close()

    async def _start_tls(self, context: ssl.SSLContext, host: str) -> None:
        secured = context.wrap_socket(
            self._socket, server_hostname=host, do_handshake_on_connect=False
        )
        self._socket, self._is_tls = secured, True
        while True:
            try:
                return secured.do_handshake()
            except _NOT_READY as reason:
                await self._wait(reason, anyio.wait_readable, None)

    def _with_further_records(self, first: bytes) -> bytes:
        data = bytearray(first)
        try:
            while len(data) < READ_SIZE and (record := self._socket.recv(READ_SIZE)):
                data += record
        except _NOT_READY:
            pass
        except OSError as error:
            self._failure = error  # TLS reports it only once, and the data before it comes first.
        return bytes(data)

    async def _wait(
        self,
        reason: OSError,
        until_ready: Callable[[socket.socket], Awaitable[None]],
        timeout: float | None,
    ) -> None:
        # TLS may have to read in order to write, and the other way round.
        if isinstance(reason, ssl.SSLWantReadError):
            until_ready = anyio.wait_readable
        elif isinstance(reason, ssl.SSLWantWriteError):
            until_ready = anyio.wait_writable
        self._waiting = True
        try:
            with anyio.fail_after(timeout):
                await until_ready(self._socket)
        except anyio.ClosedResourceError:
            raise ConnectionAbortedError("The client was closed.") from None
        finally:
            self._waiting = False


async def _addresses(host: str, port: int) -> list[tuple[int, Any]]:
    """The families take turns, so that one which is broken delays the other only once."""
    found: list[Any]
    try:  # An IP address needs no resolver, and so no thread.
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    seen: Counter[int] = Counter()

    def rank_in_family(entry: tuple[int, Any]) -> int:
        seen[entry[0]] += 1
        return seen[entry[0]]

    return sorted([(entry[0], entry[4]) for entry in found], key=rank_in_family)


async def _connect_to_any(addresses: list[tuple[int, Any]]) -> socket.socket:
    """Each address gets a head start on the next, and the first to answer wins."""
    opened: list[socket.socket] = []
    connected: list[socket.socket] = []
    errors = [OSError("The host has no address.")]

    async def attempt(family: int, address: Any, failed: anyio.Event) -> None:
        try:
            opened.append(candidate := socket.socket(family))
            candidate.setblocking(False)
            with suppress(BlockingIOError):
                candidate.connect(address)
            await anyio.wait_writable(candidate)
            if code := candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
        except OSError as error:
            errors.append(error)
            failed.set()
        else:
            connected.append(candidate)
            attempts.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as attempts:
            for family, address in addresses:
                attempts.start_soon(attempt, family, address, failed := anyio.Event())
                with anyio.move_on_after(_NEXT_ADDRESS_SECONDS):
                    await failed.wait()
        if not connected:
            raise errors[-1]
        opened.remove(connected[0])
        return connected[0]
    finally:
        for loser in opened:
            loser.close()
