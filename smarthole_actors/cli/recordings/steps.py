"""Group a flat list of messages into exchanges, and pair each tool call with its result."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from smarthole_actors.cli.recordings.fragments import parse_json
from smarthole_actors.cli.recordings.messages import Call, ChatMessage
from smarthole_actors.cli.recordings.recording import Exchange, Note, Unusable
from smarthole_actors.records import Json, ToolCall

_ERROR_TEXT = re.compile(r"\s*(?:(?:Error|ERROR|Traceback)\b(?!-\w)|error:)")


@dataclass(slots=True)
class _Use:
    """A call, the position of the message that made it, and the result once that is found."""

    call: Call
    made_at: int
    answer: ChatMessage | None = None

    def finished(self) -> ToolCall:
        name, arguments = self.call.name, _decoded(self.call.arguments)
        if self.answer is None:
            return ToolCall(name, arguments)
        if _is_failure(self.answer):
            return ToolCall(name, arguments, error=self.answer.content or "[empty error]")
        return ToolCall(name, arguments, result=self.answer.content)


@dataclass(slots=True)
class _Turn:
    text: str
    uses: list[_Use] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)

    def finished(self) -> Exchange:
        calls = tuple(use.finished() for use in self.uses)
        return Exchange(self.text, calls, "\n\n".join(self.replies) or None)


def steps_of(messages: Iterable[ChatMessage]) -> tuple[Note | Exchange, ...]:
    """Raises `Unusable` if the user says nothing."""
    steps: list[Note | _Turn] = []
    turn: _Turn | None = None
    unanswered: list[_Use] = []
    for position, message in enumerate(messages):
        text = next(filter(str.strip, (message.content, message.refusal)), "")
        match message.role:
            case "user":
                turn = _Turn(text or "[empty message]")
                steps.append(turn)
            case "system" | "developer" if text:
                steps.append(Note("system", text))
            case "assistant" if turn is None:
                steps.extend(_greeting(text, message.calls))
            case "assistant" if turn is not None:
                uses = [_Use(call, position) for call in message.calls]
                unanswered += uses
                turn.uses += uses
                turn.replies += filter(None, [text])
            case "tool" | "function" if turn is not None:
                if use := _take_caller(unanswered, message):
                    use.answer = message
                else:  # the call was not recorded, but its result still tells something
                    turn.uses.append(_Use(Call(name=message.name or "unknown"), position, message))
    if turn is None:
        raise Unusable("The record has no user message.")
    return tuple(step.finished() if isinstance(step, _Turn) else step for step in steps)


def _greeting(text: str, calls: list[Call]) -> list[Note]:
    """Before the first turn there is nowhere to keep a call, so it is only named."""
    lines = [text, *(f"[called {call.name}]" for call in calls)]
    greeting = "\n".join(filter(None, lines))
    return [Note("assistant", greeting)] if greeting else []


def _take_caller(unanswered: list[_Use], answer: ChatMessage) -> _Use | None:
    """Ids repeat in real files, so prefer the latest message's calls, and of those the first."""

    def fits(call: Call) -> bool:
        if call.id and answer.tool_call_id:
            return call.id == answer.tool_call_id
        return not answer.name or answer.name == call.name

    fitting = (index for index, use in enumerate(unanswered) if fits(use.call))
    best = max(fitting, key=lambda index: unanswered[index].made_at, default=None)
    return None if best is None else unanswered.pop(best)


def _is_failure(answer: ChatMessage) -> bool:
    if answer.is_error or _ERROR_TEXT.match(answer.content):
        return True
    result = _decoded(answer.content) if '"error"' in answer.content else None
    return isinstance(result, dict) and bool(result.get("error"))


def _decoded(value: Json) -> Json:
    """The JSON inside a string. Models also write broken JSON, which is kept as it is."""
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value)
    except Unusable:
        return value or None
