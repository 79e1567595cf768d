"""Real connections. Warnings are errors, so an abandoned generator or socket fails these."""

import asyncio
import gc
import socket
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from smarthole_actors.errors import ModelError
from smarthole_actors.llm import Request, ToolResult, Usage, UserMessage
from smarthole_actors.llm.pool import new_client, shared_ssl_context
from tests.llm.fake_server import Drop, Fail, Hang, Say, fake_server
from tests.llm.mock import HELLO, MODELS, each_provider
from tests.llm.raw_server import authority, raw_server
from tests.llm.streams import stream
from tests.support import real_time


@asynccontextmanager
async def model_at(provider, base_url):
    async with new_client() as client:
        yield MODELS[provider](client, "tiny", base_url=base_url)
        gc.collect()


@asynccontextmanager
async def served(provider, *script):
    with fake_server(*script) as server:
        async with model_at(provider, server.base_url(provider)) as model:
            yield model, server


@each_provider
@real_time
async def test_a_tool_loop_runs_on_one_connection(provider):
    script = (Fail(503), Say(calls=[("find", {"q": 1})]), "Found it.")
    async with served(provider, *script) as (model, server):
        first = await model.complete(HELLO)
        result = ToolResult(first.tool_requests[0].id, "here")
        second = await model.complete(Request([*HELLO.messages, first.as_message(), result]))
    assert (second.text, second.usage) == ("Found it.", Usage(11, 7))
    assert len({request.port for request in server.requests}) == 1


@each_provider
@real_time
async def test_a_dropped_connection_is_retried_until_text_is_shown(provider):
    async def show(_text):
        pass

    async with served(provider, Drop(), Drop("Half"), "Whole") as (model, server):
        with pytest.raises(ModelError, match="dropped the connection"):
            await model.complete(HELLO, show)
    assert len(server.requests) == 2


@each_provider
@pytest.mark.parametrize("inside_on_text", [True, False])
@real_time
async def test_cancelling_mid_stream_hangs_up(provider, inside_on_text):
    async def cancel(_text):
        scope.cancel()
        if inside_on_text:
            await anyio.sleep_forever()

    async with served(provider, Hang("Half"), "OK") as (model, server):
        with anyio.CancelScope() as scope:
            await model.complete(HELLO, cancel)
        assert scope.cancelled_caught
        assert await anyio.to_thread.run_sync(server.client_hung_up.wait, 30)
        assert (await model.complete(HELLO)).text == "OK"


def test_native_cancellation_on_asyncio_leaves_no_task():
    async def cancel(_text):
        asyncio.current_task().cancel()
        await anyio.sleep_forever()

    async def main():
        async with served("openai", Hang("Half")) as (model, server):
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(model.complete(HELLO, cancel))
            assert await asyncio.to_thread(server.client_hung_up.wait, 30)
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


@pytest.mark.parametrize("answer", [Hang("Half"), "word " * 5_000], ids=["silent", "talkative"])
@real_time
async def test_on_text_may_fail_mid_stream(answer):
    async def fail(_text):
        raise LookupError

    async with served("openai", answer, "OK") as (model, _):
        with pytest.raises(LookupError):
            await model.complete(HELLO, fail)
        assert (await model.complete(HELLO)).text == "OK"


@real_time
async def test_cancelling_an_upload():
    too_long_to_buffer = Request([UserMessage("x" * 20_000_000)])
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        port = listener.extra(anyio.abc.SocketAttribute.local_port)
        async with model_at("openai", f"http://127.0.0.1:{port}") as model:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(model.complete, too_long_to_buffer)
                connection = await listener.listeners[0].accept()
                while b"xxx" not in await connection.receive():
                    pass
                tasks.cancel_scope.cancel()
            await connection.aclose()


@real_time
async def test_a_refused_connection_names_the_address():
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}"
        async with model_at("anthropic", address) as model:
            with pytest.raises(ModelError, match=f"{address}/v1/messages could not be reached"):
                await model.complete(HELLO)


@real_time
async def test_loopback_goes_past_a_proxy(monkeypatch):
    with fake_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with served("openai", "Direct") as (model, _):
            assert (await model.complete(HELLO)).text == "Direct"
    assert not proxy.requests


@asynccontextmanager
async def tunnelling_proxy(port):
    """It leads every CONNECT to `port` on loopback, and lists the addresses that were asked for."""
    asked = []

    async def copy(source, sink, scope):
        with suppress(anyio.BrokenResourceError):
            async for piece in source:
                await sink.send(piece)
        scope.cancel()

    async def tunnel(client):
        async with client, await anyio.connect_tcp("127.0.0.1", port) as server:
            asked.append((await client.receive()).split()[1].decode())
            await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
            async with anyio.create_task_group() as both:
                both.start_soon(copy, client, server, both.cancel_scope)
                both.start_soon(copy, server, client, both.cancel_scope)

    async with (
        await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(listener.serve, tunnel)
        yield f"http://127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}", asked
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("certified", ["127.0.0.2", "other.example"])
@real_time
async def test_other_hosts_go_through_the_proxy_and_are_checked(
    monkeypatch, request, tmp_path, certified
):
    authority().cert_pem.write_to_path(tmp_path / "trusted.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    shared_ssl_context.cache_clear()
    request.addfinalizer(shared_ssl_context.cache_clear)
    body = b"".join(stream("openai", "By proxy", (), None, "call"))
    answer = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    with raw_server(answer, certificate=authority().issue_cert(certified)) as server:
        address = f"127.0.0.2:{server.port}"
        async with tunnelling_proxy(server.port) as (proxy, asked):
            monkeypatch.setenv("https_proxy", proxy)
            monkeypatch.setenv("no_proxy", "")
            async with model_at("openai", f"https://{address}/v1") as model:
                if certified == "127.0.0.2":
                    assert (await model.complete(HELLO)).text == "By proxy"
                else:
                    with pytest.raises(ModelError, match="certificate"):
                        await model.complete(HELLO)
                    assert not server.requests
            assert await anyio.to_thread.run_sync(server.all_closed)
    assert set(asked) == {address}
