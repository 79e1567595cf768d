"""What a route is given: the request, its visitor's rights, and the runtime."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from starlette.exceptions import HTTPException
from starlette.requests import Request

from smarthole_actors.events import Reply
from smarthole_actors.records import Conversation, Receipt
from smarthole_actors.runtime import Runtime
from smarthole_actors.views.view import View
from smarthole_actors.web.access import Access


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
class Visit:
    """`ask_again` gives the visitor's rights as they are by then."""

    request: Request
    access: Access
    chats: Chats
    ask_again: Callable[[], Awaitable["Visit"]]

    @property
    def local(self) -> Runtime | None:
        """The runtime, if it is in this process. Only then has it settings and statistics."""
        return self.chats if isinstance(self.chats, Runtime) else None

    def key(self) -> str:
        """The key in the path, which the visitor must be allowed."""
        key: str = self.request.path_params["key"]
        may_use = self.access.may_use
        # Compared with True, since the result of an async function would count as a yes.
        if key != self.access.key and not (may_use and may_use(key) is True):
            raise HTTPException(403, "You may not use this chat.")
        return key

    def as_operator(self) -> Runtime:
        if not self.access.operator:
            raise HTTPException(403, "Only an operator may use the settings and the statistics.")
        if self.local is None:
            raise HTTPException(501, "This runtime's settings and statistics are not here.")
        return self.local
