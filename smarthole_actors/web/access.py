"""Who may use the app: what each visitor may do, and which hosts and origins are answered."""

import hmac
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Scope, Send

from smarthole_actors.errors import InvalidSettings

OWNERS_KEY = "web"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]+)?")
_ADDRESS = re.compile(r"[0-9.]+|[0-9a-f.]*(?::[0-9a-f.]*){2,}")
_USUAL_PORT = {"http": ":80", "https": ":443"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


@dataclass(frozen=True, slots=True)
class Access:
    """What one visitor may do.

    Attributes:
        key: Their chat, which the page opens.
        user: Who their messages are from, if that is not the chat's key.
        may_use: Says whether they may use another key too.
        operator: Whether they may use the settings, the statistics, the jobs and all that was
            learned. An operator also has each of the next three rights that is left at `None`.
        retrospections: Whether they see the reviews of their chats, which may quote the prompt.
        internals: Whether they see `system` messages, the arguments and results of tool calls,
            and the causes of errors.
        approvals: Whether they may approve and deny the tool calls in their chats.
    """

    key: str
    _: KW_ONLY
    user: str | None = None
    may_use: Callable[[str], bool] | None = None
    operator: bool = False
    retrospections: bool | None = None
    internals: bool | None = None
    approvals: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not self.key:
            raise InvalidSettings(f"An Access needs a key, as a str, not {self.key!r:.40}.")

    def has(self, right: Literal["retrospections", "internals", "approvals"]) -> bool:
        """Whether that right was given, or else comes with being an operator."""
        given = getattr(self, right)
        return bool(self.operator if given is None else given)


Authorize: TypeAlias = Callable[[Request], Awaitable[Access | None] | Access | None]


def by_token(token: str) -> Authorize:
    """Whoever bears the token may do everything."""
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidSettings("A token is made of ASCII letters, digits and signs, with no spaces.")
    owner = Access(OWNERS_KEY, may_use=lambda _: True, operator=True)

    def authorize(request: Request) -> Access | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode(), token.encode())
        return owner if right and scheme.lower() == "bearer" else None

    return authorize


class HostGuard:
    """Keeps other sites from reaching the app through a visitor's browser."""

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
