"""Mend any list of messages into one that every provider accepts.

Real transcripts hold blank messages, cancelled tool calls and replies that nobody asked for. A
provider answers each of these with status 400, on that turn and on every later one.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

from smarthole_actors.llm.json_values import portable
from smarthole_actors.llm.protocol import (
    AssistantMessage,
    ModelMessage,
    ToolRequest,
    ToolResult,
    UserMessage,
)

OPENING = "(The conversation starts here.)"
CLOSING = "(Continue.)"
NO_OUTPUT = "(no output)"
UNANSWERED = "This call was interrupted, and its outcome is unknown."

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True, slots=True)
class UserTurn:
    """One result for each call of the assistant's last message, then what the user said."""

    results: tuple[ToolResult, ...] = ()
    text: str = ""


def alternating(messages: Iterable[ModelMessage]) -> list[UserTurn | AssistantMessage]:
    """The same conversation in strict alternation, starting and ending with the user."""
    runs = groupby(filter(_says_something, messages), key=lambda m: isinstance(m, AssistantMessage))
    sides = [list(run) for _, run in runs]
    if not sides or isinstance(sides[0][0], AssistantMessage):
        sides.insert(0, [UserMessage(OPENING)])
    if len(sides) % 2 == 0:
        sides.append([])

    used_ids: set[str] = set()
    turns: list[UserTurn | AssistantMessage] = [_user_turn(sides[0], (), ())]
    for assistant_side, user_side in zip(sides[1::2], sides[2::2], strict=True):
        said = _merged([m for m in assistant_side if isinstance(m, AssistantMessage)])
        calls = tuple(_mended(call, used_ids) for call in said.tool_requests)
        turns.append(replace(said, tool_requests=calls))
        turns.append(_user_turn(user_side, said.tool_requests, calls))
    return turns


def _says_something(message: ModelMessage) -> bool:
    if isinstance(message, AssistantMessage) and message.tool_requests:
        return True
    return isinstance(message, ToolResult) or bool(message.text.strip())


def _joined(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text.strip())


def _merged(messages: list[AssistantMessage]) -> AssistantMessage:
    return AssistantMessage(
        _joined(message.text for message in messages),
        tuple(call for message in messages for call in message.tool_requests),
        next((m.provider_state for m in reversed(messages) if m.provider_state), None),
    )


def _mended(call: ToolRequest, used_ids: set[str]) -> ToolRequest:
    """Small models invent tool names, and some servers give every call the same id."""
    call_id, number = call.id, len(used_ids)
    while call_id in used_ids or not _PORTABLE_ID.fullmatch(call_id):
        call_id, number = f"call_{number}", number + 1
    used_ids.add(call_id)
    name = _NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed"
    return ToolRequest(call_id, name, portable(call.arguments))


def _user_turn(
    messages: list[ModelMessage], asked: tuple[ToolRequest, ...], sent: tuple[ToolRequest, ...]
) -> UserTurn:
    """Results name the calls as they were `asked`, and must answer them as they are `sent`."""
    results = {call.id: ToolResult(call.id, UNANSWERED, is_error=True) for call in sent}
    waiting: defaultdict[str, deque[str]] = defaultdict(deque)
    for original, mended in zip(asked, sent, strict=True):
        waiting[original.id].append(mended.id)

    texts = []
    for message in messages:
        text = message.text if message.text.strip() else NO_OUTPUT
        if not isinstance(message, ToolResult):
            texts.append(text)
        elif waiting[message.request_id]:
            call_id = waiting[message.request_id].popleft()
            results[call_id] = ToolResult(call_id, text, message.is_error)
        else:
            outcome = "Error from" if message.is_error else "Result of"
            texts.append(f"{outcome} an earlier tool call: {text}")
    return UserTurn(tuple(results.values()), _joined(texts) if texts or results else CLOSING)
