from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

import httpx

from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation


@dataclass(frozen=True, slots=True)
class ReflectionContext:
    """What a reflection gets. The client and the model on it are its own."""

    conversation: Conversation
    model: Model
    client: httpx.AsyncClient


Reflection: TypeAlias = Callable[[ReflectionContext], Awaitable[object]]
