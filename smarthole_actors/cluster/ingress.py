"""HTTP to Restate. A call is repeated while the server is away, which its key makes safe."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import anyio
import httpx
from pydantic import BaseModel, ValidationError

from smarthole_actors.backoff import Backoff
from smarthole_actors.cluster.wire import LONGEST_WAIT_SECONDS, Target, address_of
from smarthole_actors.errors import InvalidSettings, RuntimeClosed, StorageError, describe
from smarthole_actors.llm.pool import close_client, new_client
from smarthole_actors.text import one_line

M = TypeVar("M", bound=BaseModel)

PATIENCE_SECONDS = 30.0
ANSWER_SECONDS = LONGEST_WAIT_SECONDS + 20.0
MAX_IDLE_CLIENTS = 100

_BACKOFF = Backoff(first=0.05, longest=1.0)
_HELD_SECONDS = 5.0


class Stopped(StorageError):
    """An operator cancelled or killed the invocation. Repeating its key gets the same answer."""


class _Sent(BaseModel):
    status: str


class Ingress:
    """Each request has a client to itself, since httpx is slow with many connections in one."""

    def __init__(
        self, url: str, patience: float = PATIENCE_SECONDS, answer: float = ANSWER_SECONDS
    ) -> None:
        self._url = _checked_url(url)
        self.shown_url = str(httpx.URL(self._url).copy_with(userinfo=b""))
        self._patience = patience
        self._timeout = httpx.Timeout(answer, connect=5)
        self._idle: list[httpx.AsyncClient] = []
        self._scopes: set[anyio.CancelScope] = set()
        self._closed = False

    async def call(
        self, target: Target, argument: BaseModel, answer: type[M], *, once: str | None = None
    ) -> M:
        """With the idempotency key `once`, wait for as long as the handler takes."""
        return await self.post("/".join(filter(None, target)), argument, answer, once=once)

    async def send(self, target: Target, argument: BaseModel, *, once: str | None = None) -> bool:
        """Return once Restate has stored the call, and say whether it was new."""
        sent = await self.post("/".join((*target, "send")), argument, _Sent, once=once)
        return sent.status == "Accepted"

    async def get(self, path: str, answer: type[M]) -> M:
        return await self._exchange(path, None, answer, None)

    async def post(
        self, path: str, argument: BaseModel, answer: type[M], *, once: str | None = None
    ) -> M:
        return await self._exchange(path, argument.model_dump_json(), answer, once)

    async def _exchange(self, path: str, body: str | None, answer: type[M], once: str | None) -> M:
        headers = {"content-type": "application/json", "accept": "application/json"}
        if once is not None:
            headers["idempotency-key"] = address_of(once)
        with self._while_open():
            response = await self._insist(path, body, headers)
        if response.is_success:
            with suppress(ValidationError):
                return answer.model_validate_json(response.content)
        if response.is_success or response.status_code in (401, 403, 404, 405):
            raise InvalidSettings(
                f"{self.shown_url} answered {_said(response)}. Check that this is the right port "
                "of Restate, and that 'smarthole-actors worker' has registered there."
            )
        kind = Stopped if response.status_code == 409 else StorageError
        raise kind(f"Restate at {self.shown_url} answered {_said(response)}.")

    async def aclose(self) -> None:
        self._closed = True
        for scope in self._scopes:
            scope.cancel()
        while self._idle:
            await close_client(self._idle.pop())

    @contextmanager
    def _while_open(self) -> Iterator[None]:
        if not self._closed:
            with anyio.CancelScope() as scope:
                self._scopes.add(scope)
                try:
                    yield
                    return
                finally:
                    self._scopes.discard(scope)
        raise RuntimeClosed("The connection is closed: its 'async with' block was left.")

    async def _insist(self, path: str, body: str | None, headers: dict[str, str]) -> httpx.Response:
        failures, give_up_at = 0, math.inf
        may_take_long = "idempotency-key" in headers and not path.endswith("/send")
        while True:
            began = anyio.current_time()
            try:
                response = await self._request(path, body, headers)
            except httpx.ReadTimeout as error:
                if not may_take_long:
                    raise StorageError(
                        f"Restate at {self.shown_url} gave no answer in {self._timeout.read:g} s. "
                        "Check that a worker is running, and that Restate can reach it."
                    ) from error
                give_up_at = math.inf
                continue  # Only asking again tells a long turn from a dead connection.
            except httpx.RequestError as error:
                trouble = describe(error)
                was_cut = isinstance(error, httpx.ReadError | httpx.RemoteProtocolError)
                if may_take_long and was_cut and anyio.current_time() - began >= _HELD_SECONDS:
                    give_up_at = math.inf  # Restate was there meanwhile: this is a new absence.
            else:
                if response.status_code < 500 and response.status_code != 429:
                    return response
                trouble = _said(response)
            give_up_at = min(give_up_at, anyio.current_time() + self._patience)
            if anyio.current_time() >= give_up_at:
                raise StorageError(f"Restate at {self.shown_url} is not available ({trouble}).")
            failures += 1
            await anyio.sleep(_BACKOFF.pause_after(failures))

    async def _request(
        self, path: str, body: str | None, headers: dict[str, str]
    ) -> httpx.Response:
        client = self._idle.pop() if self._idle else new_client()
        try:
            method, url = "GET" if body is None else "POST", f"{self._url}/{path}"
            return await client.request(
                method, url, content=body, headers=headers, timeout=self._timeout
            )
        finally:
            if self._closed or len(self._idle) >= MAX_IDLE_CLIENTS:
                await close_client(client)
            else:
                self._idle.append(client)


def _checked_url(url: object) -> str:
    with suppress(httpx.InvalidURL):
        parts = httpx.URL(url.strip() if isinstance(url, str) else "")
        whole = parts.scheme in ("http", "https") and parts.host and (parts.port or 1) < 65_536
        if whole and not (parts.query or parts.fragment):
            return str(parts).rstrip("/")
    raise InvalidSettings("Give Restate's whole address, such as 'http://localhost:8080'.")


def _said(response: httpx.Response) -> str:
    text = response.text
    with suppress(ValueError, KeyError, TypeError):
        text = str(response.json()["message"])
    return f"{response.status_code} {one_line(text, 400).rstrip('.')}".strip()
