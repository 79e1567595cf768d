"""The concurrency core for programs that hold many LLM conversations and learn from them."""

import importlib
from typing import TYPE_CHECKING

from smarthole_actors.errors import (
    ActorFailed,
    ConversationBusy,
    InvalidInput,
    InvalidModelOutput,
    InvalidSettings,
    MailboxFull,
    ModelError,
    RuntimeClosed,
    SmartHoleError,
    StateLocked,
    StorageError,
    TurnFailed,
    ViewLagged,
    WouldDeadlock,
)
from smarthole_actors.events import (
    Delta,
    Ended,
    Event,
    MessageAdded,
    Reply,
    Retrospection,
    ToolUsed,
    TurnFailure,
)
from smarthole_actors.records import (
    Conversation,
    Forgotten,
    Job,
    Message,
    Receipt,
    Statistics,
    ToolCall,
)

if TYPE_CHECKING:
    from smarthole_actors.agent import Agent
    from smarthole_actors.conversation.turn import Turn
    from smarthole_actors.jobs.job import ReflectionContext
    from smarthole_actors.runtime import Runtime, open_runtime
    from smarthole_actors.settings import Settings
    from smarthole_actors.views.view import View

__all__ = [
    "ActorFailed",
    "Agent",
    "Conversation",
    "ConversationBusy",
    "Delta",
    "Ended",
    "Event",
    "Forgotten",
    "InvalidInput",
    "InvalidModelOutput",
    "InvalidSettings",
    "Job",
    "MailboxFull",
    "Message",
    "MessageAdded",
    "ModelError",
    "Receipt",
    "ReflectionContext",
    "Reply",
    "Retrospection",
    "Runtime",
    "RuntimeClosed",
    "Settings",
    "SmartHoleError",
    "StateLocked",
    "Statistics",
    "StorageError",
    "ToolCall",
    "ToolUsed",
    "Turn",
    "TurnFailed",
    "TurnFailure",
    "View",
    "ViewLagged",
    "WouldDeadlock",
    "open_runtime",
]

# Loaded on first use, so that the kernel and `--help` wait for neither pydantic nor httpx.
_MODULE_OF = {
    "Agent": "agent",
    "ReflectionContext": "jobs.job",
    "Runtime": "runtime",
    "Settings": "settings",
    "Turn": "conversation.turn",
    "View": "views.view",
    "open_runtime": "runtime",
}

if not TYPE_CHECKING:  # Or a type checker would take any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
