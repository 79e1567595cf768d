"""What all conversation actors of one runtime share."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from smarthole_actors.actors import ActorGroup, Supervisor
from smarthole_actors.conversation.mail import Command, Unanswered
from smarthole_actors.conversation.slots import TurnSlots
from smarthole_actors.conversation.turn import Responder, Turn
from smarthole_actors.journal.journal import Journal
from smarthole_actors.llm.protocol import Model
from smarthole_actors.settings import Settings
from smarthole_actors.vault.writer import VaultWriter
from smarthole_actors.views.registry import ViewRegistry


def random_id(_key: str = "") -> str:
    return os.urandom(12).hex()


@dataclass
class Services:
    settings: Settings
    supervisor: Supervisor
    journal: Journal
    views: ViewRegistry
    writer: VaultWriter | None
    model: Model
    responder: Responder
    owed_on_ending: tuple[str, ...]
    owed_on_reply: tuple[str, ...]
    new_conversation_id: Callable[[str], str]

    actors: ActorGroup[Command, Any] = field(init=False)
    unanswered: Unanswered = field(default_factory=Unanswered)
    running: dict[str, Turn] = field(default_factory=dict)
    overdue: deque[str] = field(default_factory=deque)
    expiring: int = 0
    open_conversations: int = 0
    closing: bool = False

    def __post_init__(self) -> None:
        self.loop = self.supervisor.loop
        self.now = self.supervisor.clock.now
        limit = self.settings.max_concurrent_turns
        self.slots = None if limit is None else TurnSlots(limit)
