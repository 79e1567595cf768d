"""The concurrency core for programs that hold many LLM conversations and learn from them."""

import importlib
from typing import TYPE_CHECKING

from smarthole_actors.errors import (
    ActorFailed,
    AttachmentRefused,
    ContextOverflow,
    ConversationBusy,
    InvalidInput,
    InvalidModelOutput,
    InvalidSettings,
    MailboxFull,
    ModelError,
    RetryAfter,
    RuntimeClosed,
    SmartHoleError,
    StateLocked,
    StorageError,
    ToolCallRejected,
    TurnFailed,
    Undeliverable,
    ViewLagged,
    WouldDeadlock,
)
from smarthole_actors.events import (
    ApprovalChanged,
    Delta,
    Ended,
    Event,
    MemorySaved,
    MessageAdded,
    Rated,
    Reply,
    Retrospection,
    ToolUsed,
    TurnFailure,
)
from smarthole_actors.records import (
    Approval,
    Attachment,
    AttachmentRef,
    Conversation,
    ConversationSummary,
    Decision,
    Forgotten,
    Job,
    Message,
    Receipt,
    Statistics,
    Timer,
    ToolCall,
    Usage,
)

if TYPE_CHECKING:
    from smarthole_actors.agent import Agent
    from smarthole_actors.conversation.turn import Turn
    from smarthole_actors.jobs.job import ReflectionContext
    from smarthole_actors.reflection.memories.memory import Memory
    from smarthole_actors.reflection.pending import PendingChange
    from smarthole_actors.runtime import Runtime, open_runtime
    from smarthole_actors.settings import Settings
    from smarthole_actors.views.view import View

__all__ = [
    "ActorFailed",
    "Agent",
    "Approval",
    "ApprovalChanged",
    "Attachment",
    "AttachmentRef",
    "AttachmentRefused",
    "ContextOverflow",
    "Conversation",
    "ConversationBusy",
    "ConversationSummary",
    "Decision",
    "Delta",
    "Ended",
    "Event",
    "Forgotten",
    "InvalidInput",
    "InvalidModelOutput",
    "InvalidSettings",
    "Job",
    "MailboxFull",
    "Memory",
    "MemorySaved",
    "Message",
    "MessageAdded",
    "ModelError",
    "PendingChange",
    "Rated",
    "Receipt",
    "ReflectionContext",
    "Reply",
    "Retrospection",
    "RetryAfter",
    "Runtime",
    "RuntimeClosed",
    "Settings",
    "SmartHoleError",
    "StateLocked",
    "Statistics",
    "StorageError",
    "Timer",
    "ToolCall",
    "ToolCallRejected",
    "ToolUsed",
    "Turn",
    "TurnFailed",
    "TurnFailure",
    "Undeliverable",
    "Usage",
    "View",
    "ViewLagged",
    "WouldDeadlock",
    "open_runtime",
]

# Loaded on first use, so that the kernel and `--help` wait for neither pydantic nor httpx.
_MODULE_OF = {
    "Agent": "agent",
    "Memory": "reflection.memories.memory",
    "PendingChange": "reflection.pending",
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
