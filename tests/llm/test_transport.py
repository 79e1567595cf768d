"""One suite for our transport and for httpx's own, over real TLS sockets."""

import asyncio
import gc
import gzip
import itertools
import socket
import ssl
import threading
import time
import types
import zlib
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime

import anyio
import httpx
import pytest
import trustme

from smarthole_actors.llm.sockets import Socket
from smarthole_actors.llm.transport import LIMITS, WHOLE_READS, StreamingTransport
from tests.llm.raw_server import HANG_UP, authority, raw_server, trusting
from tests.support import real_time

HEAD = b"HTTP/1.1 200 OK\r\n"
OK = HEAD + b"content-length: 2\r\n\r\nok"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"
LARGE = bytes(range(256)) * 100_000


def chunks(*pieces):
    return [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces]


@pytest.fixture(params=[StreamingTransport, httpx.AsyncHTTPTransport], ids=["ours", "httpx"])
def transport(request):
    return request.param


@asynccontextmanager
async def served(transport, *script, limits=LIMITS, certificate=None):
    with raw_server(*script, certificate=certificate) as server:
        chosen = transport(verify=trusting(), limits=limits)
        async with httpx.AsyncClient(transport=chosen, base_url=server.url, timeout=20) as client:
            yield client, server
        assert await all_closed(server)


@contextmanager
def refused_certificate():
    with pytest.raises(httpx.ConnectError) as caught:
        yield
    error = caught.value
    while not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
        assert error is not None


def all_closed(server):
    return anyio.to_thread.run_sync(server.all_closed)


@real_time
async def test_a_request_and_its_response_arrive_whole(transport):
    head = b"HTTP/1.1 201 Made it\r\nX-Tag: a \r\nx-tag: b\r\ncontent-length: %d\r\n\r\n"
    async with served(transport, [head % len(LARGE), LARGE]) as (client, server):
        client.headers.clear()
        response = await client.post("/a b?q=é", content=LARGE, headers={"X-Key": "k"})
    sent_head, _, sent = server.requests[0].partition(b"\r\n\r\n")
    assert sent_head.decode().split("\r\n") == [
        "POST /a%20b?q=%C3%A9 HTTP/1.1",
        f"Host: 127.0.0.1:{server.port}",
        "X-Key: k",
        f"Content-Length: {len(LARGE)}",
    ]
    assert (sent == LARGE, response.content == LARGE) == (True, True)
    assert (response.status_code, response.reason_phrase) == (201, "Made it")
    assert (response.http_version, response.headers.get_list("x-tag")) == ("HTTP/1.1", ["a", "b"])


def compressed(name, body):
    return [HEAD + b"content-encoding: %s\r\n" % name, CHUNKED[len(HEAD) :], *chunks(body, b"")]


# The answer, and whether its connection is used again.
WELL_FORMED = {
    "length": (OK, True),
    "byte by byte": ([bytes([b]) for b in CHUNKED + b"".join(chunks(b"o", b"k", b""))], True),
    "trailers": (CHUNKED + b"2;name=value\r\nok\r\n0\r\nx-late: 1\r\n\r\n", True),
    "informational": (b"HTTP/1.1 103 Early Hints\r\nx-late: 1\r\n\r\n" + OK, True),
    "bare line feeds": (OK.replace(b"\r\n", b"\n"), True),
    "no reason": (OK.replace(b" OK", b""), True),
    "space after size": (CHUNKED + b"2 \r\nok\r\n0\r\n\r\n", True),
    "two framings": (CHUNKED[:-2] + b"content-length: 9\r\n\r\n2\r\nok\r\n0\r\n\r\n", True),
    "gzip": (compressed(b"gzip", gzip.compress(b"ok")), True),
    "deflate": (compressed(b"deflate", zlib.compress(b"ok")), True),
    "until closed": ([HEAD + b"\r\nok", HANG_UP], False),
    "asks to close": (HEAD + b"connection: close\r\n" + OK[len(HEAD) :], False),
    "HTTP/1.0": (OK.replace(b"1.1", b"1.0"), False),
}


@pytest.mark.parametrize("case", WELL_FORMED)
@real_time
async def test_each_way_to_frame_a_body(transport, case):
    answer, reused = WELL_FORMED[case]
    async with served(transport, answer) as (client, server):
        for _ in range(2):
            response = await client.get("/")
            assert (response.status_code, response.content) == (200, b"ok")
            assert "x-late" not in response.headers
    assert server.accepted == (1 if reused else 2)


BROKEN = {
    "nothing": [HANG_UP],
    "half a head": [HEAD + b"content-le", HANG_UP],
    "half a body": [OK[:-1], HANG_UP],
    "half a chunk": [CHUNKED + b"5\r\nok", HANG_UP],
    "no last chunk": [CHUNKED + b"2\r\nok\r\n", HANG_UP],
    "not HTTP": b"SSH-2.0-OpenSSH\r\n\r\n",
    "bad chunk size": CHUNKED + b"2\r\nok\r\nzz\r\n",
    "bad length": HEAD + b"content-length: -2\r\n\r\n",
    "two lengths": HEAD + b"content-length: 1\r\ncontent-length: 2\r\n\r\nok",
    "bad header": HEAD + b"no colon\r\n\r\n",
    "unknown coding": HEAD + b"transfer-encoding: gzip\r\n\r\n",
    "unasked upgrade": b"HTTP/1.1 101 Go\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n",
    "endless head": HEAD + b"x: " + b"x" * 300_000,
    "endless trailer": CHUNKED + b"0\r\nx: " + b"x" * 300_000,
}


@pytest.mark.parametrize("case", BROKEN)
@real_time
async def test_a_cut_or_malformed_response_is_an_error_and_frees_its_place(transport, case):
    limits = httpx.Limits(max_connections=1)
    async with served(transport, BROKEN[case], OK, limits=limits) as (client, server):
        with pytest.raises(httpx.RemoteProtocolError):
            await client.get("/")
        assert (await client.get("/")).text == "ok"
    assert server.accepted == 2


def break_tls(tls):
    socket.socket.sendall(tls, b"\x17\x03\x03\x00\x20" + bytes(32))


@pytest.mark.parametrize("fault", [b"zz\r\n", break_tls, HANG_UP], ids=["HTTP", "TLS", "cut"])
@real_time
async def test_what_came_before_a_fault_is_delivered(transport, fault):
    async def read():
        async with client.stream("GET", "/") as response:
            async for piece in response.aiter_bytes():
                received.extend(piece)

    received = bytearray()
    async with served(transport, [CHUNKED, *chunks(b"o", b"k"), fault]) as (client, _):
        with pytest.raises((httpx.TransportError, ssl.SSLError)):
            await read()
    assert received == b"ok"


@real_time
async def test_a_damaged_record_does_not_pass_for_the_end_of_a_body(transport):
    async with served(transport, [HEAD + b"\r\nhalf", break_tls, HANG_UP]) as (client, _):
        with pytest.raises((httpx.ReadError, ssl.SSLError)):
            await client.get("/")


@pytest.mark.parametrize("fault", ["issuer", "name", "expired"])
@real_time
async def test_a_bad_certificate_gets_no_request(transport, fault):
    certificate = {
        "issuer": lambda: trustme.CA().issue_cert("127.0.0.1"),
        "name": lambda: authority().issue_cert("other.test"),
        "expired": lambda: authority().issue_cert(
            "127.0.0.1", not_after=datetime(2001, 1, 1, tzinfo=UTC)
        ),
    }[fault]()
    async with served(transport, OK, certificate=certificate) as (client, server):
        with refused_certificate():
            await client.get("/")
    assert not server.requests


@real_time
async def test_a_connection_serves_only_the_name_that_it_was_checked_for(transport):
    certificate = authority().issue_cert("localhost")
    async with served(transport, OK, certificate=certificate) as (client, server):
        assert (await client.get(f"https://localhost:{server.port}/")).text == "ok"
        with refused_certificate():
            await client.get("/")


@real_time
async def test_a_connection_that_the_server_closed_is_not_used_again(transport):
    async with served(transport, [OK, HANG_UP]) as (client, server):
        for _ in range(2):
            assert (await client.get("/")).text == "ok"
            assert await all_closed(server)


@pytest.mark.parametrize("limit", ["keepalive_expiry", "max_keepalive_connections"])
@real_time
async def test_idle_connections_are_limited(transport, limit):
    async with served(transport, OK, limits=httpx.Limits(**{limit: 0})) as (client, server):
        for _ in range(2):
            await client.get("/")
    assert server.accepted == 2


@real_time
async def test_a_request_waits_for_a_free_connection(transport):
    limits = httpx.Limits(max_connections=1)
    async with served(transport, CHUNKED, OK, limits=limits) as (client, server):
        async with anyio.create_task_group() as waiting, client.stream("GET", "/"):
            with pytest.raises(httpx.PoolTimeout):
                await client.get("/", timeout=httpx.Timeout(20, pool=0.01))
            for _ in range(3):
                waiting.start_soon(client.get, "/")
            await anyio.wait_all_tasks_blocked()
            assert len(server.requests) == 1
        assert len(server.requests) == 4


@pytest.mark.parametrize("answer", [[], CHUNKED], ids=["head", "body"])
@real_time
async def test_a_silent_server_times_out(transport, answer):
    async with served(transport, answer) as (client, server):
        with pytest.raises(httpx.ReadTimeout):
            await client.get("/", timeout=httpx.Timeout(20, read=0.03))
        assert await all_closed(server)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # httpx abandons its body's generator.
@real_time
async def test_a_server_that_does_not_read_times_out(transport):
    given_up = threading.Event()
    async with served(transport, [lambda _: given_up.wait(20), HANG_UP]) as (client, _):
        with pytest.raises(httpx.WriteTimeout):
            await client.post("/unread", content=LARGE, timeout=httpx.Timeout(20, write=0.03))
        given_up.set()
    gc.collect()


@pytest.mark.parametrize("listens", [True, False])
@real_time
async def test_a_connection_is_refused_or_its_handshake_times_out(transport, listens):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if listens:
            deaf.listen()
        async with httpx.AsyncClient(transport=transport(verify=trusting())) as client:
            with pytest.raises(httpx.ConnectTimeout if listens else httpx.ConnectError):
                await client.get(
                    f"https://127.0.0.1:{deaf.getsockname()[1]}", timeout=0.2 if listens else 20
                )


@real_time
async def test_unusual_requests(transport):
    async def body():
        yield b"streamed"

    no_content = b"HTTP/1.1 204 No Content\r\n\r\n"
    async with served(transport, no_content, OK[:-2], OK) as (client, server):
        assert (await client.delete("/")).status_code == 204
        assert (await client.head("/")).content == b""
        assert (await client.post("/", content=body())).text == "ok"
        with pytest.raises(httpx.LocalProtocolError):
            await client.get("/", headers={"x": "a\r\ninjected: b"})
        with pytest.raises(httpx.UnsupportedProtocol):
            await client.get(server.url.replace("https", "ftp"))
    assert [b"streamed" in request for request in server.requests] == [False, False, True]


@types.coroutine
def interrupted(coroutine, step, interrupt):
    """Await `coroutine`, and call `interrupt` as it suspends for that `step`."""
    resume, value = coroutine.send, None
    for number in itertools.count():
        try:
            waiting_for = resume(value)
        except StopIteration:
            return number
        if number == step:
            interrupt()
        try:
            resume, value = coroutine.send, (yield waiting_for)
        except BaseException as error:
            resume, value = coroutine.throw, error


async def cancel_by_scope(call, step):
    with anyio.CancelScope() as scope:
        await interrupted(call, step, scope.cancel)
    return scope.cancel_called


async def cancel_by_task(call, step):
    async def run():
        await interrupted(call, step, task.cancel)

    task = asyncio.create_task(run())
    with suppress(asyncio.CancelledError):
        await task
    return task.cancelling()


async def cancel_at_every_await(transport, cancel, connected):
    if transport is httpx.AsyncHTTPTransport and not connected:
        pytest.skip("httpcore 1.0 leaves the socket open if its TLS handshake is cancelled")
    # The pauses make the client wait for each part.
    parts = [CHUNKED, *chunks(b"o", b"k", b"")]
    answer = [step for part in parts for step in (lambda _: time.sleep(0.001), part)]
    limits = httpx.Limits(max_connections=1)
    async with served(transport, answer, limits=limits) as (client, server):
        for step in itertools.count():
            if connected:
                await client.get("/")
            if not await cancel(client.get("/"), step):
                break
            assert (await client.get("/", headers={"connection": "close"})).text == "ok"
            assert await all_closed(server)
    gc.collect()  # A socket that was only dropped would warn now.


@pytest.mark.parametrize("connected", [True, False])
@real_time
async def test_cancellation_at_every_await_leaves_no_socket(transport, connected):
    await cancel_at_every_await(transport, cancel_by_scope, connected)


@real_time
async def test_closing_the_client_ends_a_waiting_read(transport):
    async def read():
        with pytest.raises(httpx.TransportError):
            await response.aread()

    async with served(transport, CHUNKED) as (client, _):
        response = await client.send(client.build_request("GET", "/"), stream=True)
        async with anyio.create_task_group() as reader:
            reader.start_soon(read)
            await anyio.wait_all_tasks_blocked()
            await client.aclose()


# The rest is ours alone.


@pytest.mark.parametrize("connected", [True, False])
def test_asyncios_own_cancellation_at_every_await_leaves_no_socket(connected):
    """It breaks through httpcore's shields, after which that pool has lost a place."""
    asyncio.run(cancel_at_every_await(StreamingTransport, cancel_by_task, connected))


@real_time
async def test_one_read_takes_every_token_that_has_arrived():
    asked, sent, closing = (threading.Event() for _ in range(3))
    answer = [CHUNKED, lambda _: asked.wait(20), *chunks(*[b"token"] * 50), lambda _: sent.set()]
    answer += [lambda _: closing.wait(20), *chunks(b"")]
    async with (
        served(StreamingTransport, answer) as (client, _),
        client.stream("GET", "/") as response,
    ):
        asked.set()
        await anyio.to_thread.run_sync(sent.wait, 20)
        assert WHOLE_READS in response.extensions
        async for piece in response.aiter_bytes():
            assert piece == b"token" * 50
            closing.set()
    assert closing.is_set()


@pytest.mark.parametrize("together", [True, False])
@real_time
async def test_a_second_response_is_never_taken_for_the_next_answer(together):
    stray, read, sent = OK.replace(b"ok", b"no"), threading.Event(), threading.Event()
    answer = [OK + stray] if together else [OK, lambda _: read.wait(20), stray]
    async with served(StreamingTransport, [*answer, lambda _: sent.set()], OK) as (client, _):
        for _ in range(2):
            assert (await client.get("/")).text == "ok"
            read.set()
            await anyio.to_thread.run_sync(sent.wait, 20)


@real_time
async def test_the_next_address_is_tried_when_one_fails(monkeypatch):
    async def resolve(*_, **__):
        return [(socket.AF_INET, 0, 0, "", each.getsockname()) for each in (deaf, listener)]

    monkeypatch.setattr(anyio, "getaddrinfo", resolve)
    with socket.socket() as deaf, socket.create_server(("127.0.0.1", 0)) as listener:
        deaf.bind(("127.0.0.1", 0))
        connected = await Socket.connect("localhost", 0, None, 20)
        await connected.send(b"hello", 20)
        connected.close()
        with listener.accept()[0] as accepted:
            assert accepted.recv(5) == b"hello"
