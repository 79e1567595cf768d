"""What all conversation actors of one runtime share."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from smarthole_actors.actors import ActorGroup, Supervisor
from smarthole_actors.conversation.mail import Command, Unanswered
from smarthole_actors.conversation.overdue import Overdue
from smarthole_actors.conversation.slots import TurnSlots
from smarthole_actors.conversation.turn import Responder, Turn
from smarthole_actors.errors import RuntimeClosed
from smarthole_actors.journal.journal import Journal
from smarthole_actors.llm.protocol import Model
from smarthole_actors.settings import Settings
from smarthole_actors.vault.writer import VaultWriter
from smarthole_actors.views.registry import ViewRegistry

_NOTHING_TO_LEND = nullcontext()


def random_id(_key: str = "") -> str:
    """It starts with the time, which keeps recent rows together in the journal's indexes."""
    return f"{int(time.time()):08x}{os.urandom(9).hex()}"


@dataclass
class Services:
    settings: Settings
    supervisor: Supervisor
    journal: Journal
    views: ViewRegistry
    writer: VaultWriter | None
    model: Model
    responder: Responder
    owed_on_reply: tuple[str, ...]
    new_conversation_id: Callable[[str], str]

    actors: ActorGroup[Command, Any] = field(init=False)
    overdue: Overdue = field(init=False)
    owed_on_ending: tuple[str, ...] = ()
    unanswered: Unanswered = field(default_factory=Unanswered)
    running: dict[str, Turn] = field(default_factory=dict)
    open_conversations: int = 0
    closing: bool = False

    def __post_init__(self) -> None:
        self.loop = self.supervisor.loop
        self.now = self.supervisor.clock.now
        limit = self.settings.max_concurrent_turns
        self.slots = None if limit is None else TurnSlots(limit)

    def refuse_if_closing(self, *, from_inside: bool | None = None) -> None:
        """During the drain, running work may still call: refusing it would fail it for good."""
        if self.closing:
            inside = self.supervisor.is_inside() if from_inside is None else from_inside
            if self.supervisor.closed or not inside:
                raise RuntimeClosed(
                    "The runtime takes no more mail: its 'async with' block was left."
                )

    def lending_slot(self) -> AbstractContextManager[None]:
        """For a wait on other work, which a turn that kept its slot could hold up for ever."""
        if self.slots is None or (key := self.actors.handling_key()) is None:
            return _NOTHING_TO_LEND
        return self.slots.lend(key)
