"""Rebuilds a model request from a transcript, so that it is valid whatever happened before."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from smarthole_actors.conversation.turn import Turn
from smarthole_actors.llm.protocol import (
    AssistantMessage,
    ModelMessage,
    ToolRequest,
    ToolResult,
    UserMessage,
)
from smarthole_actors.records import Message, ToolCall
from smarthole_actors.text import shorten

TOOL_RESULT_LIMIT = 120_000

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def system_prompt_for(turn: Turn, base: str) -> str:
    recorded = [message.text for message in turn.history if message.role == "system"]
    # The flow state's bare name is for a host's code. Another entry puts it into words.
    notes = [
        note
        for name, note in turn.context.items()
        if isinstance(note, str) and name != "flow_state"
    ]
    return "\n\n".join(part for part in (base, *recorded, *notes) if part.strip())


def messages_for(turn: Turn, budget: int) -> list[ModelMessage]:
    """The turn's messages, after as much of the latest history as fits in `budget` characters."""
    groups = []
    for number, message in reversed(list(enumerate(turn.history))):
        group = list(_model_messages(message, number, turn.key))
        budget -= _size(group)
        if budget < 0:
            break
        groups.append(group)
    earlier = [each for group in reversed(groups) for each in group]
    if budget < 0:  # An answer whose question was cut would only mislead.
        earlier = list(dropwhile(lambda each: not isinstance(each, UserMessage), earlier))
    return earlier + [each for new in turn.messages for each in _model_messages(new, 0, turn.key)]


def result_of(request_id: str, call: ToolCall) -> ToolResult:
    text = call.result if call.error is None else call.error
    return ToolResult(
        request_id, shorten(text or "Done.", TOOL_RESULT_LIMIT), call.error is not None
    )


def _model_messages(message: Message, number: int, key: str) -> Iterator[ModelMessage]:
    if message.role == "user" and message.text.strip():
        yield UserMessage(
            message.text if message.user == key else f"{message.user}: {message.text}"
        )
    elif message.role == "assistant":
        for index, call in enumerate(message.tool_calls):
            # Ids are made here, as a transcript may hold the calls of any provider or of none.
            request = ToolRequest(
                f"call_{number}_{index}",
                _NOT_IN_A_NAME.sub("_", call.name)[:64] or "tool",
                call.arguments if isinstance(call.arguments, dict) else {},
            )
            yield AssistantMessage(tool_requests=(request,))
            yield result_of(request.id, call)
        if message.text.strip():
            yield AssistantMessage(message.text)


def _size(messages: Sequence[ModelMessage]) -> int:
    return sum(
        len(message.text) + sum(len(repr(each)) for each in getattr(message, "tool_requests", ()))
        for message in messages
    )
