"""The runtime's access to its model: pooled for live turns, isolated for reflections."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from smarthole_actors.errors import InvalidSettings, RuntimeClosed
from smarthole_actors.llm.clients import close_client, new_client, warm_up
from smarthole_actors.llm.protocol import Completion, Model, ModelFactory, OnText, Request, Usage

# httpx scans all of a client's connections for each of its requests, so one large client spends
# its time on bookkeeping. Many small ones do not.
CALLS_PER_CLIENT = 10
MAX_IDLE_CLIENTS = 10


class Models:
    """Owns every httpx client that calls the model. It makes none until one is needed.

    Attributes:
        configured: Whether there is a model. Without one, calling it raises `InvalidSettings`.
        chat: The model for live turns, for any number of calls at once.
        usage: The tokens of every call that has completed, isolated ones included.
    """

    def __init__(self, factory: ModelFactory | None) -> None:
        self._pool = _Pool(factory)
        self.chat: Model = _Metered(self._pool, self._count)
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
            yield client, _Metered(factory(client) if factory else _NoModel(), self._count)
        finally:
            await close_client(client)

    async def aclose(self) -> None:
        """Close the clients behind `chat`. One that is in use closes when its calls end."""
        await self._pool.aclose()

    def _count(self, usage: Usage) -> None:
        self.usage += usage


class _NoModel:
    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        raise InvalidSettings(
            "No model is configured, and 'offline' only reviews conversations. Choose one with "
            'Settings(model="anthropic:NAME"), --model or SMARTHOLE_MODEL. For a local server, '
            'use "openai:NAME" and set base_url.'
        )


@dataclass(frozen=True, slots=True)
class _Metered:
    model: Model
    count: Callable[[Usage], None]

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        completion = await self.model.complete(request, on_text)
        self.count(completion.usage)
        return completion


@dataclass(eq=False, slots=True)
class _Member:
    client: httpx.AsyncClient
    factory: ModelFactory
    model: Model
    calls: int = 0


class _Pool:
    """A model that lends each call a client with room, and adds a client when none has any."""

    def __init__(self, factory: ModelFactory | None) -> None:
        self.factory = factory
        # Partly used clients are filled first, so that the others fall idle and can be closed.
        self._partly_used: dict[_Member, None] = {}
        self._idle: list[_Member] = []
        self._closed = False

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        if self.factory is None:
            return await _NoModel().complete(request)
        member = self._lease(self.factory)
        try:
            return await member.model.complete(request, on_text)
        finally:
            await self._release(member)

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await close_client(self._idle.pop().client)

    def _lease(self, factory: ModelFactory) -> _Member:
        if self._closed:
            raise RuntimeClosed("The runtime has closed, and its model with it.")
        if self._partly_used:
            member, _ = self._partly_used.popitem()
        elif self._idle:
            member = self._idle.pop()
        else:
            client = new_client()
            member = _Member(client, factory, factory(client))
        if member.factory is not factory:
            member.factory, member.model = factory, factory(member.client)
        member.calls += 1
        if member.calls < CALLS_PER_CLIENT:
            self._partly_used[member] = None
        return member

    async def _release(self, member: _Member) -> None:
        member.calls -= 1
        if member.calls:
            self._partly_used[member] = None
            return
        del self._partly_used[member]
        if self._closed or len(self._idle) >= MAX_IDLE_CLIENTS:
            await close_client(member.client)
        else:
            self._idle.append(member)
