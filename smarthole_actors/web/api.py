"""What the API's routes share: the call that they are given, reading its body, and JSON replies."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import anyio
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message as AsgiMessage
from starlette.types import Receive, Scope, Send

from smarthole_actors import errors
from smarthole_actors.events import Reply
from smarthole_actors.records import Conversation, Receipt
from smarthole_actors.runtime import Runtime
from smarthole_actors.views.view import View
from smarthole_actors.web.access import Access
from smarthole_actors.web.visibility import HIDDEN_ERROR, dumps

M = TypeVar("M", bound=BaseModel)
SMALL_BODY = 256 * 1024
DISCARD_SECONDS = 1.0
_STATUS_OF: dict[type[Exception], int] = {
    errors.InvalidInput: 422,
    errors.InvalidSettings: 422,
    errors.MailboxFull: 429,
    errors.TurnFailed: 502,
    errors.RuntimeClosed: 503,
    errors.StorageError: 503,
}
_HEADERS_OF = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


class Body(BaseModel):
    """A request's JSON, in which a misspelled field is an error."""

    model_config = ConfigDict(extra="forbid")


class Chats(Protocol):
    """All that the chat routes ask of a runtime."""

    async def ask(
        self, key: str, text: str, *, message_id: str | None, user: str | None, wait: bool
    ) -> Reply: ...

    async def tell(
        self, key: str, text: str, *, message_id: str | None, user: str | None, wait: bool
    ) -> Receipt: ...

    async def end(self, key: str, *, title: str | None = None) -> None: ...

    async def cancel(self, key: str) -> bool: ...

    async def history(self, key: str, *, limit: int | None = None) -> list[Conversation]: ...

    def view(self, key: str, *, after: str | None = None) -> View: ...


@dataclass(frozen=True, slots=True)
class ApiCall:
    """A request, its visitor's rights and the runtime. `reauthorize` asks for the rights again."""

    request: Request
    access: Access
    chats: Chats
    reauthorize: Callable[[], Awaitable["ApiCall"]]

    @property
    def local(self) -> Runtime | None:
        """The runtime, if it is in this process. Only then has it settings and statistics."""
        return self.chats if isinstance(self.chats, Runtime) else None

    def key(self) -> str:
        """The key in the path, which the visitor must be allowed."""
        key: str = self.request.path_params["key"]
        if not self.may_use(key):
            raise HTTPException(403, "You may not use this chat.")
        return key

    def may_use(self, key: str) -> bool:
        may_use = self.access.may_use
        # Compared with True, since the result of an async function would count as a yes.
        return key == self.access.key or (may_use is not None and may_use(key) is True)

    def user(self) -> str:
        """Who the visitor is in the chat that the path names."""
        return self.access.user or self.key()

    def runtime(self) -> Runtime:
        if self.local is None:
            raise HTTPException(501, "This route needs a runtime in the server's own process.")
        return self.local

    def as_operator(self) -> Runtime:
        if not self.access.operator:
            raise HTTPException(403, "Only an operator may use this route.")
        return self.runtime()

    async def body(self, form: type[M]) -> M:
        return validated(form, await json_object(self.request))

    def query(self, form: type[M]) -> M:
        return validated(form, self.request.query_params)

    def reply(self, value: object, status: int = 200) -> Response:
        return json_reply(value, status, access=self.access)

    def reply_in_full(self, value: object) -> Response:
        """For the operator's routes, whose answers are all internals."""
        return json_reply(value, access=replace(self.access, internals=True))


async def json_object(request: Request, limit: int = SMALL_BODY) -> dict[str, Any]:
    """The body, whatever its Content-Type says. An empty one is an empty object."""
    body = await _body(request, limit)
    try:
        value = json.loads(body) if body.strip() else {}
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise HTTPException(422, "The body must be a JSON object.")
    return value


def validated(form: type[M], values: Mapping[str, Any]) -> M:
    try:
        return form.model_validate(dict(values))
    except ValidationError as invalid:
        problems = [
            f"{'.'.join(map(str, problem['loc'])) or 'A name':.60}: {problem['msg']}."
            for problem in invalid.errors()[:5]
        ]
        raise HTTPException(422, " ".join(problems)) from None


def draining_the_body(scope: Scope, receive: Receive, send: Send) -> tuple[Receive, Send]:
    """Discard what is left of a body before answering, for a short while.

    A client that is still sending would otherwise see a reset connection, and not the refusal.
    """
    headers = Headers(scope=scope)
    unread = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"

    async def receive_and_note() -> AsgiMessage:
        nonlocal unread
        message = await receive()
        unread = message.get("more_body", False)
        return message

    async def discard_and_send(message: AsgiMessage) -> None:
        if unread and message["type"] == "http.response.start":
            with anyio.move_on_after(DISCARD_SECONDS):
                while unread:
                    await receive_and_note()
                    await anyio.lowlevel.checkpoint()
        await send(message)

    return receive_and_note, discard_and_send


async def _body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    body = bytearray()
    try:
        async with aclosing(request.stream()) as pieces:
            async for piece in pieces:
                body += piece
                if len(body) > limit:
                    raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body was complete.") from None
    return bytes(body)


def json_reply(
    value: object,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    access: Access | None = None,
) -> Response:
    """A `value` that holds records needs the `access` of whoever gets it."""
    return Response(dumps(value, access) + "\n", status, headers, "application/json")


def error_reply(error: HTTPException | errors.SmartHoleError, *, internals: bool) -> Response:
    if isinstance(error, HTTPException):
        status, cause, headers = error.status_code, error.detail, dict(error.headers or {})
    else:
        status = next((code for kind, code in _STATUS_OF.items() if isinstance(error, kind)), 500)
        # The server's own failures can name its files, its model's address or a tool's output.
        is_plain = status < 500 or isinstance(error, errors.RuntimeClosed)
        cause, headers = str(error) if internals or is_plain else HIDDEN_ERROR, {}
    return json_reply({"error": cause}, status, _HEADERS_OF.get(status, {}) | headers)
