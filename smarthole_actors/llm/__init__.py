"""Model clients for Anthropic and OpenAI-compatible servers, and the protocol they share."""

from smarthole_actors.llm.anthropic import AnthropicModel
from smarthole_actors.llm.openai import OpenAIModel
from smarthole_actors.llm.protocol import (
    AssistantMessage,
    Completion,
    Model,
    ModelFactory,
    ModelMessage,
    OnText,
    Request,
    StopReason,
    ToolRequest,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from smarthole_actors.llm.structured import complete_json

__all__ = [
    "AnthropicModel",
    "AssistantMessage",
    "Completion",
    "Model",
    "ModelFactory",
    "ModelMessage",
    "OnText",
    "OpenAIModel",
    "Request",
    "StopReason",
    "ToolRequest",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UserMessage",
    "complete_json",
]
