"""All that a turn and its tools may use, so that a worker of a cluster can offer it too."""

from collections.abc import Callable
from datetime import datetime
from typing import Protocol, TypeVar

from smarthole_actors.actors.loops import Loop
from smarthole_actors.events import Delta, ToolUsed
from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation
from smarthole_actors.settings import Settings
from smarthole_actors.vault.writer import VaultWriter

T = TypeVar("T")


class Past(Protocol):
    def conversations(self, key: str, limit: int | None = None) -> list[Conversation]: ...

    def conversation(self, conversation_id: str) -> Conversation | None: ...


class _Reads(Protocol):
    async def read(self, function: Callable[[Past], T]) -> T: ...


class _Streams(Protocol):
    def stream(self, event: Delta | ToolUsed) -> None: ...


class Surroundings(Protocol):
    settings: Settings
    loop: Loop
    model: Model
    writer: VaultWriter | None

    @property
    def now(self) -> Callable[[], datetime]: ...

    @property
    def journal(self) -> _Reads: ...

    @property
    def views(self) -> _Streams: ...
