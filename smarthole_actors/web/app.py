"""`ChatApp`: joins the guards, the API's routes, the page's files and a runtime."""

import hashlib
import inspect
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import asynccontextmanager
from importlib.resources import files
from importlib.resources.abc import Traversable

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.errors import InvalidSettings, RuntimeClosed, SmartHoleError
from smarthole_actors.runtime import Runtime
from smarthole_actors.settings import Settings
from smarthole_actors.web import chats, memories, operating, search
from smarthole_actors.web.access import Access, Authorize, HostGuard, by_token, with_safe_headers
from smarthole_actors.web.api import ApiCall, Chats, draining_the_body, error_reply, json_reply
from smarthole_actors.web.settings import CHANGEABLE, SettingsRoutes
from smarthole_actors.web.streams import EventStream, OpenStreams

# Not from `mimetypes`, whose table on Windows can call a script plain text.
_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
    "txt": "text/plain",
}


class ChatApp:
    """An ASGI app. Mount it at any time: its API answers 503 until a runtime is attached.

    Args:
        authorize: Gets each API request, and returns its visitor's `Access`, or `None` to refuse.
        token: In place of `authorize`, a bearer token that may do everything.
        hosts: The names under which the server is reached, beside loopback and its own address.
        fixed: Settings that cannot be changed over HTTP, each with what has fixed it.
        needs_model: Whether the responder cannot answer while the model is `offline`. The page
            then says how to choose one.
        command: The command that starts this server, without `--model`. An operator is shown it
            in that advice.
        followed: The settings whose edits in the vault's `settings.toml` are taken up while the
            server runs. By default, those of the settings page.
    """

    def __init__(
        self,
        *,
        authorize: Authorize | None = None,
        token: str | None = None,
        hosts: Iterable[str] = (),
        fixed: Mapping[str, str] | None = None,
        needs_model: bool = False,
        command: str | None = None,
        followed: Collection[str] = CHANGEABLE,
    ) -> None:
        if (authorize is None) == (token is None):
            raise InvalidSettings("ChatApp takes either authorize= or token=, to guard its API.")
        self._authorize = authorize or by_token(token or "")
        self._guard = HostGuard(hosts)
        self._settings = SettingsRoutes(fixed or {}, followed)
        self._command = command
        self._needs_model = needs_model
        self._chats: Chats | None = None
        self._streams = OpenStreams()
        chat = "/api/chats/{key:path}"
        self._router = Router(
            [
                self._route("POST", f"{chat}/messages", chats.send_message),
                self._route("GET", f"{chat}/attachment", chats.attachment),
                self._route("GET", f"{chat}/unanswered", chats.unanswered),
                self._route("POST", f"{chat}/withdraw", chats.withdraw),
                self._route("POST", f"{chat}/decide", chats.decide),
                self._route("POST", f"{chat}/rate", chats.rate),
                self._route("GET", f"{chat}/timers", chats.timers),
                self._route("POST", f"{chat}/end", chats.end),
                self._route("POST", f"{chat}/cancel", chats.cancel),
                self._route("GET", f"{chat}/status", chats.status),
                self._route("GET", f"{chat}/conversations", chats.conversations),
                self._route("GET", f"{chat}/search", search.search),
                self._route("GET", f"{chat}/memories", memories.show),
                self._route("POST", f"{chat}/memories", memories.save),
                self._route("POST", f"{chat}/forget-memory", memories.forget),
                self._route("GET", f"{chat}/events", self._events),
                self._route("GET", "/api/session", self._session),
                self._route("GET", "/api/settings", self._settings.show),
                self._route("PATCH", "/api/settings", self._settings.change),
                self._route("GET", "/api/statistics", operating.statistics),
                self._route("GET", "/api/jobs", operating.jobs),
                self._route("POST", "/api/jobs/retry", operating.retry_jobs),
                self._route("GET", "/api/findings", operating.findings),
                self._route("POST", "/api/findings", operating.findings),
                self._route("GET", "/api/pending", operating.pending),
                self._route("POST", "/api/pending/approve", operating.approve),
                self._route("POST", "/api/pending/reject", operating.reject),
                *_page_routes(),
            ],
            default=_no_route,
        )

    def restore(self, settings: Settings) -> Settings:
        """These settings, with what the settings page has saved in their vault laid over them."""
        return self._settings.restore(settings)

    @asynccontextmanager
    async def attach(self, runtime: Chats) -> AsyncIterator[None]:
        """Serve this runtime for the length of the block. Leaving it ends the event streams."""
        if self._chats is not None:
            raise InvalidSettings("This ChatApp already has a runtime. Make one for each.")
        if isinstance(runtime, Runtime):
            await self._settings.start(runtime)
        self._chats, self._streams = runtime, OpenStreams()
        try:
            async with open_nursery() as tasks:
                if isinstance(runtime, Runtime) and runtime.settings.vault is not None:
                    tasks.start_soon(self._settings.watch, runtime)
                yield
                tasks.cancel_scope.cancel()
        finally:
            self._chats = None
            self._streams.closed.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            receive, send = draining_the_body(scope, receive, with_safe_headers(send))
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
            await error_reply(error, internals=False)(scope, receive, send)

    def _route(
        self, method: str, path: str, handler: Callable[[ApiCall], Awaitable[Response]]
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            call = await self._authorized(request)
            try:
                return await handler(call)
            except SmartHoleError as error:
                return error_reply(error, internals=call.access.has("internals"))

        return Route(path, endpoint, methods=[method])

    async def _authorized(self, request: Request) -> ApiCall:
        access = self._authorize(request)
        if inspect.isawaitable(access):
            access = await access
        if access is None:
            raise HTTPException(401, "Not signed in, or the bearer token is missing or wrong.")
        if not isinstance(access, Access):
            raise TypeError(f"authorize returns an Access or None, not {type(access).__name__}.")
        if self._chats is None:
            raise RuntimeClosed("The runtime is not open: the server is starting or stopping.")
        return ApiCall(request, access, self._chats, lambda: self._authorized(request))

    async def _events(self, call: ApiCall) -> Response:
        return EventStream(call, self._streams)

    async def _session(self, call: ApiCall) -> Response:
        access, local = call.access, call.local
        offline = local is not None and local.settings.model == "offline"
        return json_reply(
            {
                "key": access.key,
                "user": access.user,
                "operator": access.operator and local is not None,
                "approvals": access.has("approvals") and local is not None,
                "local": local is not None,
                "saved": local is None or local.settings.vault is not None,
                "memories": local is not None and local.settings.enable_memories,
                "needs_model": self._needs_model and offline,
                "command": self._command if access.operator else None,
            }
        )


async def _no_route(scope: Scope, _receive: Receive, _send: Send) -> None:
    raise HTTPException(404, f"There is no route {scope['path']!r:.120}.")


def _page_routes() -> list[Route]:
    static = files("smarthole_actors.web") / "static"
    return [_file_route("/", static / "index.html"), *_folder_routes("/static", static)]


def _folder_routes(path: str, folder: Traversable) -> Iterator[Route]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _folder_routes(f"{path}/{entry.name}", entry)
        elif _extension(entry) in _TYPES:
            yield _file_route(f"{path}/{entry.name}", entry)


def _file_route(path: str, file: Traversable) -> Route:
    content = file.read_bytes()
    tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
    headers = {"etag": tag, "cache-control": "no-cache"}

    async def static_file(request: Request) -> Response:
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=_TYPES[_extension(file)])

    return Route(path, static_file)


def _extension(file: Traversable) -> str:
    return file.name.rpartition(".")[2]
