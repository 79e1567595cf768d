"""Who is asking, and what they may do."""

import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from starlette.requests import Request

from smarthole_actors.errors import InvalidSettings

OWNERS_KEY = "web"


@dataclass(frozen=True, slots=True)
class Access:
    """What one visitor may do.

    Attributes:
        key: Their chat, which the page opens.
        user: Who their messages are from, if that is not the chat's key.
        may_use: Says whether they may use another key too.
        operator: Whether they may see and change the settings, and see the statistics.
        retrospections: Whether they see the reviews of their chats, which may quote the prompt.
    """

    key: str
    _: KW_ONLY
    user: str | None = None
    may_use: Callable[[str], bool] | None = None
    operator: bool = False
    retrospections: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not self.key:
            raise InvalidSettings(f"An Access needs a key, as a str, not {self.key!r:.40}.")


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
