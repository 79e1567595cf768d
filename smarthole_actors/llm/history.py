"""Mend any list of messages into one that every provider accepts.

Real transcripts hold blank messages, cancelled tool calls and replies that nobody asked for. A
provider answers each of these with status 400, on that turn and on every later one.
"""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from smarthole_actors.llm.attachments import as_text, check_sendable, is_text
from smarthole_actors.llm.json_values import portable
from smarthole_actors.llm.protocol import (
    AssistantMessage,
    ModelMessage,
    ToolRequest,
    ToolResult,
    UserMessage,
)
from smarthole_actors.records import Attachment, Json

OPENING = "(The conversation starts here.)"
CLOSING = "(Continue.)"
NO_OUTPUT = "(no output)"
UNANSWERED = "This call was interrupted, and its outcome is unknown."

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
# The one shape of id that every provider takes, Mistral included.
_UNIVERSAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_ANY_ID = re.compile(r".+")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True, slots=True)
class UserTurn:
    """One result for each call of the assistant's last message, then what the user said."""

    results: tuple[ToolResult, ...] = ()
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    has_notes: bool = False


def alternating(
    messages: Iterable[ModelMessage], origin: str = "", notes: str = ""
) -> list[UserTurn | AssistantMessage]:
    """The same conversation in strict alternation, starting and ending with the user.

    Of each `provider_state`, there remains what to replay if it came from `origin`, and otherwise
    `None`. `notes` go before what the user said last.
    """
    kept = _kept_apart(filter(_says_something, messages))
    runs = groupby(kept, key=lambda message: isinstance(message, AssistantMessage))
    sides = [list(run) for _, run in runs]
    if not sides or isinstance(sides[0][0], AssistantMessage):
        sides.insert(0, [UserMessage(OPENING)])
    if len(sides) % 2 == 0:
        sides.append([])

    used_ids: set[str] = set()
    turns: list[UserTurn | AssistantMessage] = [_user_turn(sides[0], (), ())]
    for assistant_side, user_side in zip(sides[1::2], sides[2::2], strict=True):
        said = _merged([m for m in assistant_side if isinstance(m, AssistantMessage)])
        replay = _replay(said.provider_state, origin)
        ids = _ANY_ID if replay else _UNIVERSAL_ID if said.provider_state else _PORTABLE_ID
        calls = tuple(_mended(call, ids, used_ids) for call in said.tool_requests)
        turns.append(AssistantMessage(said.text, calls, replay))
        turns.append(_user_turn(user_side, said.tool_requests, calls))
    if notes:
        _add_notes(turns, notes)
    return turns


def result_text(result: ToolResult) -> str:
    """For a protocol that has no flag for a failed call."""
    return f"Error: {result.text}" if result.is_error else result.text


def universal_id(seed: str) -> str:
    """A call id that every provider takes. It is the same each time, so that it can be cached."""
    return hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:9]


def _replay(state: Json, origin: str) -> Json:
    return state["replay"] if isinstance(state, dict) and state.get("from") == origin else None


def _add_notes(turns: list[UserTurn | AssistantMessage], notes: str) -> None:
    for index, turn in reversed(list(enumerate(turns))):
        if isinstance(turn, UserTurn) and (turn.text or turn.attachments):
            text = _joined([f"<application_notes>\n{notes}\n</application_notes>", turn.text])
            turns[index] = replace(turn, text=text, has_notes=True)
            return


def _kept_apart(messages: Iterable[ModelMessage]) -> Iterator[ModelMessage]:
    """An answer that is to go back as it came cannot be merged with its neighbour."""
    last = None
    for message in messages:
        pair = [each for each in (last, message) if isinstance(each, AssistantMessage)]
        if len(pair) == 2 and any(each.provider_state for each in pair):
            yield UserMessage(CLOSING)
        yield (last := message)


def _says_something(message: ModelMessage) -> bool:
    if isinstance(message, AssistantMessage):
        return bool(message.tool_requests or message.text.strip())
    return isinstance(message, ToolResult) or bool(message.attachments or message.text.strip())


def _joined(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text.strip())


def _merged(messages: list[AssistantMessage]) -> AssistantMessage:
    return AssistantMessage(
        _joined(message.text for message in messages),
        tuple(call for message in messages for call in message.tool_requests),
        messages[0].provider_state,
    )


def _mended(call: ToolRequest, valid_id: re.Pattern[str], used_ids: set[str]) -> ToolRequest:
    """Small models invent tool names, and some servers give every call the same id."""
    call_id, number = call.id, len(used_ids)
    while call_id in used_ids or not valid_id.fullmatch(call_id):
        call_id, number = universal_id(str(number)), number + 1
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

    texts: list[str] = []
    files: list[Attachment] = []
    for message in messages:
        text = message.text if message.text.strip() else NO_OUTPUT
        if isinstance(message, UserMessage):
            check_sendable(message.attachments)
            files += [each for each in message.attachments if not is_text(each)]
            texts += [*map(as_text, filter(is_text, message.attachments)), message.text]
        elif not isinstance(message, ToolResult):
            texts.append(text)
        elif waiting[message.request_id]:
            call_id = waiting[message.request_id].popleft()
            results[call_id] = ToolResult(call_id, text, message.is_error)
        else:
            outcome = "Error from" if message.is_error else "Result of"
            texts.append(f"{outcome} an earlier tool call: {text}")
    said = _joined(texts) if texts or results else CLOSING
    return UserTurn(tuple(results.values()), said, tuple(files))
