"""Serves the page's files, which ship in the package."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

# Not from `mimetypes`, whose table on Windows can call a script plain text.
_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
    "txt": "text/plain",
}


def page_routes() -> list[Route]:
    static = files("smarthole_actors.web") / "static"
    return [_route("/", static / "index.html"), *_routes("/static", static)]


def _routes(path: str, folder: Traversable) -> Iterator[Route]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _routes(f"{path}/{entry.name}", entry)
        elif _kind(entry) in _TYPES:
            yield _route(f"{path}/{entry.name}", entry)


def _route(path: str, file: Traversable) -> Route:
    content = file.read_bytes()
    tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
    headers = {"etag": tag, "cache-control": "no-cache"}

    async def static_file(request: Request) -> Response:
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=_TYPES[_kind(file)])

    return Route(path, static_file)


def _kind(file: Traversable) -> str:
    return file.name.rpartition(".")[2]
