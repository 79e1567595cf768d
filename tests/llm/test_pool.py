from collections import Counter

import anyio
import pytest

from smarthole_actors.errors import InvalidSettings, RuntimeClosed
from smarthole_actors.llm import Completion, Usage
from smarthole_actors.llm.pool import CALLS_PER_CLIENT, MAX_IDLE_CLIENTS, Models, shared_ssl_context
from tests.llm.mock import HELLO
from tests.support import virtual_time


class Factory:
    """Makes models that take a second, and counts the calls on each client."""

    def __init__(self):
        self.clients = []
        self.calls = Counter()

    def __call__(self, client):
        self.clients.append(client)
        calls = self.calls

        class Slow:
            async def complete(self, request, on_text=None):
                calls[client] += 1
                await anyio.sleep(1)
                assert not client.is_closed
                return Completion("OK", usage=Usage(2, 1))

        return Slow()

    @property
    def open_clients(self):
        return sum(not client.is_closed for client in self.clients)


async def burst(models, calls):
    async with anyio.create_task_group() as tasks:
        for _ in range(calls):
            tasks.start_soon(models.chat.complete, HELLO)


@virtual_time
async def test_the_pool_grows_with_the_load_and_shrinks_after_it():
    models = Models(factory := Factory())
    await models.prepare()
    assert models.configured
    assert not factory.clients

    await burst(models, 300)
    assert list(factory.calls.values()) == [CALLS_PER_CLIENT] * 30
    assert factory.open_clients == MAX_IDLE_CLIENTS
    assert models.usage == Usage(600, 300)

    await burst(models, 95)
    assert len(factory.clients) == 30
    await models.aclose()
    assert factory.open_clients == 0


@virtual_time
async def test_cancelled_calls_give_their_room_back():
    models = Models(factory := Factory())
    for _ in range(3):
        with anyio.move_on_after(0.5):
            await burst(models, CALLS_PER_CLIENT)
    assert len(factory.clients) == 1


@virtual_time
async def test_closing_lets_running_calls_finish_and_refuses_new_ones():
    models = Models(factory := Factory())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(burst, models, 15)
        await anyio.sleep(0.5)
        await models.aclose()
        with pytest.raises(RuntimeClosed):
            await models.chat.complete(HELLO)
    assert factory.open_clients == 0


@virtual_time
async def test_each_isolated_client_is_fresh_and_closed_even_when_cancelled():
    models = Models(factory := Factory())
    for seconds in (2, 0.5):
        with anyio.move_on_after(seconds):
            async with models.isolated() as (client, model):
                assert client is factory.clients[-1]
                await model.complete(HELLO)
    assert (len(factory.clients), factory.open_clients) == (2, 0)
    assert models.usage == Usage(2, 1)


@virtual_time
async def test_without_a_model_the_error_says_how_to_choose_one():
    models = Models(None)
    assert not models.configured
    async with models.isolated() as (_, isolated):
        for model in (models.chat, isolated):
            with pytest.raises(InvalidSettings, match=r"anthropic:NAME.*--model.*SMARTHOLE_MODEL"):
                await model.complete(HELLO)


@virtual_time
async def test_certificates_are_loaded_on_first_use_only(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    shared_ssl_context.cache_clear()
    await Models(Factory()).aclose()
    with pytest.raises(InvalidSettings, match="SSL_CERT_FILE"):
        await Models(Factory()).prepare()
    monkeypatch.undo()
    assert shared_ssl_context() is shared_ssl_context()


@virtual_time
async def test_an_unusable_proxy_is_named(monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://localhost")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(InvalidSettings, match="ALL_PROXY"):
        await Models(Factory()).prepare()
