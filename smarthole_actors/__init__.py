"""The concurrency core for programs that hold many LLM conversations and learn from them."""

from smarthole_actors.agent import Agent
from smarthole_actors.conversation.turn import Turn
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
from smarthole_actors.reflection.context import ReflectionContext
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
