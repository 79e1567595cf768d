"""`ChatApp`: joins the guards, the routes and a runtime."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from smarthole_actors.errors import InvalidSettings, RuntimeClosed, SmartHoleError
from smarthole_actors.settings import Settings
from smarthole_actors.web import chats
from smarthole_actors.web.access import Access, Authorize, by_token
from smarthole_actors.web.guards import Guard, with_safe_headers
from smarthole_actors.web.page import page_routes
from smarthole_actors.web.preferences import Preferences
from smarthole_actors.web.replies import error_reply, json_reply
from smarthole_actors.web.requests import finishing_the_body
from smarthole_actors.web.streams import EventStream, Streams
from smarthole_actors.web.visit import Chats, Visit


class ChatApp:
    """An ASGI app. Mount it at any time: its API answers 503 until a runtime is attached.

    Args:
        authorize: Gets each API request, and returns its visitor's `Access`, or `None` to refuse.
        token: In place of `authorize`, a bearer token that may do everything.
        hosts: The names under which the server is reached, beside loopback and its own address.
        fixed: Settings that cannot be changed over HTTP, each with what has fixed it.
        needs_model: Whether the responder cannot answer while the model is `offline`. The page
            then says how to choose one.
    """

    def __init__(
        self,
        *,
        authorize: Authorize | None = None,
        token: str | None = None,
        hosts: Iterable[str] = (),
        fixed: Mapping[str, str] | None = None,
        needs_model: bool = False,
    ) -> None:
        if (authorize is None) == (token is None):
            raise InvalidSettings("ChatApp takes either authorize= or token=, to guard its API.")
        self._authorize = authorize or by_token(token or "")
        self._guard = Guard(hosts)
        self._preferences = Preferences(fixed or {})
        self._needs_model = needs_model
        self._chats: Chats | None = None
        self._streams = Streams()
        chat = "/api/chats/{key:path}"
        self._router = Router(
            [
                self._route("POST", f"{chat}/messages", chats.send_message),
                self._route("POST", f"{chat}/end", chats.end),
                self._route("POST", f"{chat}/cancel", chats.cancel),
                self._route("GET", f"{chat}/status", chats.status),
                self._route("GET", f"{chat}/conversations", chats.conversations),
                self._route("GET", f"{chat}/events", self._events),
                self._route("GET", "/api/session", self._session),
                self._route("GET", "/api/settings", self._preferences.show),
                self._route("PATCH", "/api/settings", self._preferences.change),
                self._route("GET", "/api/statistics", self._statistics),
                *page_routes(),
            ],
            default=_no_route,
        )

    def restore(self, settings: Settings) -> Settings:
        """These settings, with what the settings page has saved in their vault laid over them."""
        return self._preferences.restore(settings)

    @asynccontextmanager
    async def attach(self, runtime: Chats) -> AsyncIterator[None]:
        """Serve this runtime for the length of the block. Leaving it ends the event streams."""
        if self._chats is not None:
            raise InvalidSettings("This ChatApp already has a runtime. Make one for each.")
        self._chats, self._streams = runtime, Streams()
        self._preferences.changing = anyio.Lock()  # A lock belongs to one event loop.
        try:
            yield
        finally:
            self._chats = None
            self._streams.closed.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            receive, send = finishing_the_body(scope, receive, with_safe_headers(send))
            await self._answer(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        # With an app in the scope the router raises its 405, and with no handlers it gets here.
        scope = {"app": self, **scope, "starlette.exception_handlers": ({}, {})}
        try:
            self._guard.check(scope)
            await self._router(scope, receive, send)
        except (HTTPException, SmartHoleError) as error:
            await error_reply(error)(scope, receive, send)

    def _route(
        self, method: str, path: str, handler: Callable[[Visit], Awaitable[Response]]
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            return await handler(await self._visit(request))

        return Route(path, endpoint, methods=[method])

    async def _visit(self, request: Request) -> Visit:
        access = self._authorize(request)
        if inspect.isawaitable(access):
            access = await access
        if access is None:
            raise HTTPException(401, "Not signed in, or the bearer token is missing or wrong.")
        if not isinstance(access, Access):
            raise TypeError(f"authorize returns an Access or None, not {type(access).__name__}.")
        if self._chats is None:
            raise RuntimeClosed("The runtime is not open: the server is starting or stopping.")
        return Visit(request, access, self._chats, lambda: self._visit(request))

    async def _events(self, visit: Visit) -> Response:
        return EventStream(visit, self._streams)

    async def _session(self, visit: Visit) -> Response:
        access, local = visit.access, visit.local
        offline = local is not None and local.settings.model == "offline"
        return json_reply(
            {
                "key": access.key,
                "user": access.user,
                "operator": access.operator and local is not None,
                "needs_model": self._needs_model and offline,
            }
        )

    async def _statistics(self, visit: Visit) -> Response:
        return json_reply(visit.as_operator().statistics())


async def _no_route(scope: Scope, _receive: Receive, _send: Send) -> None:
    raise HTTPException(404, f"There is no route {scope['path']!r:.120}.")
