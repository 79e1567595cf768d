"""The httpx clients that call the model: pooled for live turns, isolated for reflections."""

import functools
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import anyio
import httpx
from opentelemetry.trace import SpanKind

from smarthole_actors import telemetry
from smarthole_actors.errors import InvalidSettings, RuntimeClosed
from smarthole_actors.llm.http_model import TIMEOUT
from smarthole_actors.llm.protocol import Completion, Model, ModelFactory, OnText, Request, Usage
from smarthole_actors.llm.shrinking import ShrinkingModel
from smarthole_actors.llm.transport import StreamingTransport

# httpx's own transport, which serves proxies, scans all of a client's connections for each request.
# One large client would spend its time on that bookkeeping. Many small ones do not.
CALLS_PER_CLIENT = 10
MAX_IDLE_CLIENTS = 10
# Someone waits for a live turn. A reflection gives up sooner, since its job is tried again.
LIVE_PATIENCE = 60.0
# httpx would send these to HTTP_PROXY too, where a local model server cannot be reached.
_LOOPBACK = ("all://localhost", "all://127.0.0.1", "all://[::1]")


class Models:
    """Owns every httpx client that calls the model. It makes none until one is needed.

    Attributes:
        configured: Whether there is a model. Without one, calling it raises `InvalidSettings`.
        chat: The model for live turns, for any number of calls at once.
        name: The `model` setting, for telemetry. `None` for the host's own model.
        usage: The tokens of every call that has completed, isolated ones included.
    """

    def __init__(self, factory: ModelFactory | None, name: str | None = None) -> None:
        self.name = name
        self._pool = _Pool(factory)
        self.chat: Model = _MeteredModel(self._pool, self)
        self.usage = Usage()

    @property
    def configured(self) -> bool:
        return self._pool.factory is not None

    def switch(self, factory: ModelFactory | None) -> None:
        """Use another model from now on. Calls that are under way finish with theirs."""
        self._pool.factory = factory

    async def prepare(self) -> None:
        """Do the slow work of the first client now. It blocks, but only once in a process."""
        await warm_up()

    @asynccontextmanager
    async def isolated(self) -> AsyncIterator[tuple[httpx.AsyncClient, Model]]:
        """A client and a model that share nothing with live turns, for the length of the block."""
        client = new_client()
        try:
            factory = self._pool.factory
            model = _MeteredModel(factory(client) if factory else _NoModel(), self)
            yield client, ShrinkingModel(model)
        finally:
            await close_client(client)

    async def aclose(self) -> None:
        """Close the clients behind `chat`. One that is in use closes when its calls end."""
        await self._pool.aclose()

    def count(self, usage: Usage) -> None:
        self.usage += usage


class _NoModel:
    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        raise InvalidSettings(
            "No model is configured, and 'offline' only reviews conversations. Choose one with "
            'Settings(model="anthropic:NAME"), --model or SMARTHOLE_MODEL. For a local server, '
            'use "openai:NAME" and set base_url.'
        )


@dataclass(frozen=True, slots=True)
class _MeteredModel:
    model: Model
    models: Models

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        provider, _, name = (self.models.name or "").partition(":")
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider or None,
            "gen_ai.request.model": name or None,
        }
        with telemetry.span(f"chat {name}".strip(), attributes, kind=SpanKind.CLIENT) as span:
            completion = await self.model.complete(request, on_text)
            telemetry.note_usage(span, completion.usage, attributes)
            if span is not None:
                span.set_attribute("gen_ai.response.finish_reasons", [completion.stop])
        self.models.count(completion.usage)
        return completion


@dataclass(eq=False, slots=True)
class _PooledClient:
    client: httpx.AsyncClient
    factory: ModelFactory
    model: Model
    calls: int = 0


class _Pool:
    """A model that lends each call a client with room, and adds a client when none has any."""

    def __init__(self, factory: ModelFactory | None) -> None:
        self.factory = factory
        # Partly used clients are filled first, so that the others fall idle and can be closed.
        self._partly_used: dict[_PooledClient, None] = {}
        self._idle: list[_PooledClient] = []
        self._closed = False

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        if self.factory is None:
            return await _NoModel().complete(request)
        if request.patience is None:
            request = replace(request, patience=LIVE_PATIENCE)
        pooled = self._lease(self.factory)
        try:
            return await pooled.model.complete(request, on_text)
        finally:
            await self._release(pooled)

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await close_client(self._idle.pop().client)

    def _lease(self, factory: ModelFactory) -> _PooledClient:
        if self._closed:
            raise RuntimeClosed("The runtime has closed, and its model with it.")
        if self._partly_used:
            pooled, _ = self._partly_used.popitem()
        elif self._idle:
            pooled = self._idle.pop()
        else:
            client = new_client()
            pooled = _PooledClient(client, factory, factory(client))
        if pooled.factory is not factory:
            pooled.factory, pooled.model = factory, factory(pooled.client)
        pooled.calls += 1
        if pooled.calls < CALLS_PER_CLIENT:
            self._partly_used[pooled] = None
        return pooled

    async def _release(self, pooled: _PooledClient) -> None:
        pooled.calls -= 1
        if pooled.calls:
            self._partly_used[pooled] = None
            return
        del self._partly_used[pooled]
        if self._closed or len(self._idle) >= MAX_IDLE_CLIENTS:
            await close_client(pooled.client)
        else:
            self._idle.append(pooled)


@functools.cache
def shared_ssl_context() -> ssl.SSLContext:
    """Built once in a process: loading the certificates blocks the loop for tens of ms."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise InvalidSettings(
            f"The trusted certificates cannot be loaded ({error}): check SSL_CERT_FILE."
        ) from error


def new_client() -> httpx.AsyncClient:
    """It is cheap to make, because all clients share one TLS context."""
    verify = shared_ssl_context()
    direct = StreamingTransport(verify)
    if not urllib.request.getproxies().keys() & {"http", "https", "all"}:
        return httpx.AsyncClient(transport=direct, timeout=TIMEOUT)
    try:
        mounts = dict.fromkeys(_LOOPBACK, direct)
        return httpx.AsyncClient(verify=verify, timeout=TIMEOUT, mounts=mounts)
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise InvalidSettings(
            "The proxy settings cannot be used: check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and "
            "NO_PROXY. A SOCKS proxy needs httpx[socks]."
        ) from error


async def close_client(client: httpx.AsyncClient) -> None:
    """Close its connections, even in a task that is being cancelled."""
    with anyio.CancelScope(shield=True):
        await client.aclose()


async def warm_up() -> None:
    """Pay now for what the first request would otherwise load while replies are waiting."""
    await close_client(new_client())
