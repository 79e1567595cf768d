"""Keeps other sites from reaching the app through a visitor's browser."""

import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import Message, Scope, Send

from smarthole_actors.errors import InvalidSettings

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]+)?")
_ADDRESS = re.compile(r"[0-9.]+|[0-9a-f.]*(?::[0-9a-f.]*){2,}")
_USUAL_PORT = {"http": ":80", "https": ":443"}

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, hosts: Iterable[str]) -> None:
        self._hosts = set(_LOOPBACK)
        for host in [hosts] if isinstance(hosts, str) else hosts:
            name = host.lower() if _ADDRESS.fullmatch(host.lower()) else _name_in(host)
            if name is None:
                raise InvalidSettings(f"{host!r} is not a host. Write it like chat.example.org.")
            self._hosts.add(name)

    def check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        name = _name_in(host)
        # Another site can point its own name at this machine, but it cannot own our address.
        arrived_at = (scope.get("server") or [""])[0]
        if name not in self._hosts and not (name == arrived_at and _ADDRESS.fullmatch(arrived_at)):
            raise HTTPException(
                403,
                f"This server does not answer to the host {host!r:.80}. "
                "Name it with --allow-host, or in ChatApp(hosts=).",
            )
        origin = headers.get("origin")
        if origin is not None and not _is_origin_of(host.lower(), origin.lower()):
            raise HTTPException(
                403,
                f"Requests from the origin {origin!r:.80} are refused. "
                "Behind a proxy, pass the Host header on unchanged.",
            )


def with_safe_headers(send: Send) -> Send:
    async def send_safely(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
        await send(message)

    return send_safely


def _name_in(host: str) -> str | None:
    match = _HOST.fullmatch(host.lower())
    return match and (match["ipv6"] or match["name"].removesuffix("."))


def _is_origin_of(host: str, origin: str) -> bool:
    scheme, _, place = origin.partition("://")
    return scheme in _USUAL_PORT and place == host.removesuffix(_USUAL_PORT[scheme])
