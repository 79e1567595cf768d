"""Groups a record's items into turns, and gives each tool call its result."""

import json
import math
import re
from dataclasses import dataclass, field
from datetime import datetime

from smarthole_actors.records import Json, ToolCall
from smarthole_actors.transcripts.formats import openai, read_part
from smarthole_actors.transcripts.items import (
    Call,
    Item,
    Piece,
    Record,
    Result,
    Stop,
    Unread,
    as_object,
    decoded,
    field_of,
    folded,
    parse_time,
)
from smarthole_actors.transcripts.recording import (
    RecordedMessage,
    RecordedTurn,
    Recording,
    UnusableRecord,
    identity_of,
    identity_of_words,
)

NO_USER_MESSAGE = "The record has no user message."

_ERROR_TEXT = re.compile(r"\s*(?:(?:Error|ERROR|Traceback)\b(?!-\w)|error:)")
_VERDICTS = {
    **dict.fromkeys(("true", "up", "thumbs_up", "thumbsup", "good", "positive"), 1.0),
    **dict.fromkeys(("false", "down", "thumbs_down", "thumbsdown", "bad", "negative"), 0.0),
}


def recording_of(where: str, record: Record) -> Recording:
    """Raises `UnusableRecord` if the user says nothing."""
    reading = _Reading(record)
    for item in record.items:
        reading.add(item)
    if reading.turn is None:
        raise UnusableRecord(NO_USER_MESSAGE)
    steps = tuple(s.finished() if isinstance(s, _OpenTurn) else s for s in reading.steps)
    first = next(step for step in steps if isinstance(step, RecordedTurn))
    started = first.at and round(first.at.timestamp())
    if record.own_id:
        identity = identity_of(str(record.own_id), started, first.text)
    elif first.user or started:
        identity = identity_of(identity_of_words(steps), first.user, started)
    else:
        identity = identity_of_words(steps)
    score = _number(record.score)
    if score is None and record.score is not None:
        reading.unread.append("score that is no number")
    title = record.title.strip() if isinstance(record.title, str) else ""
    return Recording(where, identity, title or None, steps, score, tuple(reading.unread))


@dataclass(slots=True)
class _OpenCall:
    """A call, the batch in which it was made, and its result once that is found."""

    call: Call
    batch: int
    answer: Result | None = None

    def finished(self) -> ToolCall:
        name, arguments = str(self.call.name or "unknown"), decoded(self.call.arguments)
        if self.answer is None:
            return ToolCall(name, arguments, error=self.call.fault)
        if _is_failure(self.answer):
            return ToolCall(name, arguments, error=self.answer.content or "[empty error]")
        return ToolCall(name, arguments, result=self.answer.content)


@dataclass(slots=True)
class _OpenTurn:
    text: str
    user: str | None
    at: datetime | None
    answered_at: datetime | None = None
    stop: Stop | None = None
    calls: list[_OpenCall] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)

    def finished(self) -> RecordedTurn:
        calls = tuple(call.finished() for call in self.calls)
        reply, stop = "\n\n".join(self.replies) or None, self.stop or Stop("complete")
        return RecordedTurn(self.text, calls, reply, self.user, self.at, self.answered_at, *stop)


class _Reading:
    def __init__(self, record: Record) -> None:
        self.steps: list[RecordedMessage | _OpenTurn] = []
        self.turn: _OpenTurn | None = None
        self.unread: list[str] = []
        self._unanswered: list[_OpenCall] = []
        self._batch = 0
        self._system: str | None = None
        self._user = _name(record.user)
        # A lone name on the messages is a label for the record's user, and several are a group.
        names = {_name(item.user) for item in record.items if item.role == "user"} - {None}
        self._names_count = self._user is None or len(names) > 1
        # What has no time of its own takes the one before it, or the first that is known.
        times = (parse_time(item.at) for item in record.items if item.at)
        self._now = self._time(record.at) or next(filter(None, times), None)

    def add(self, item: Item) -> None:
        self._now = self._time(item.at) or self._now
        pieces = list(map(read_part, item.parts))
        text = self._text(pieces)
        acts = [piece for piece in pieces if isinstance(piece, Call | Result | Stop)]
        if self.turn is not None:
            self._act(self.turn, acts)
        if item.role == "system":
            # Some frameworks store their instructions again with every request.
            if text and (text != self._system or self.turn is None):
                self.steps.append(RecordedMessage("system", text, self._now))
                self._system = text
        elif item.role == "user":
            if text or not acts:
                user = (_name(item.user) if self._names_count else None) or self._user
                self.turn = _OpenTurn(text or "[empty message]", user, self._now)
                self.steps.append(self.turn)
        elif self.turn is None:
            # Before the first turn there is nowhere to keep a call, so it is only named.
            called = [f"[called {each.name}]" for each in acts if isinstance(each, Call)]
            if greeting := "\n".join(filter(None, [text, *called])):
                self.steps.append(RecordedMessage("assistant", greeting, self._now))
        elif text:
            self.turn.replies.append(text)
            self.turn.answered_at = self._now
            if not acts:  # It went on, so whatever stopped it was overcome.
                self.turn.stop = None

    def _act(self, turn: _OpenTurn, acts: list[Call | Result | Stop]) -> None:
        self._batch += 1
        for act in acts:
            turn.answered_at = self._now
            if isinstance(act, Stop):
                turn.stop = act
            elif isinstance(act, Call):
                turn.calls.append(call := _OpenCall(act, self._batch))
                self._unanswered.append(call)
            else:
                answer = act._replace(content=self._result_text(act.content))
                if caller := _take_caller(self._unanswered, answer):
                    caller.answer = answer
                else:  # the call was not recorded, but its result still tells something
                    turn.calls.append(_OpenCall(Call(act.name), self._batch, answer))

    def _text(self, pieces: list[Piece]) -> str:
        texts = []
        for piece in pieces:
            if isinstance(piece, Unread):
                self.unread.append(piece.kind)
                texts.append(f"[{piece.kind}]" if piece.shown else "")
            elif isinstance(piece, str):
                texts.append(piece)
        text = "\n".join(filter(None, texts))
        return text if text.strip() else ""

    def _result_text(self, content: Json) -> str:
        if content is None or isinstance(content, str):
            return content or ""
        if isinstance(content, list) and content and all(map(_is_part, content)):
            pieces = list(map(read_part, content))
            if all(isinstance(piece, str) for piece in pieces):
                return self._text(pieces)
        return json.dumps(content, ensure_ascii=False, sort_keys=True)

    def _time(self, value: Json) -> datetime | None:
        moment = parse_time(value) if value else None
        if value and moment is None:
            self.unread.append("time that is not ISO 8601")
        return moment


def _is_part(value: Json) -> bool:
    """As against an element of a list that a tool returned."""
    fields = as_object(value)
    return folded(fields.get("type")) in openai.PART_TYPES or list(fields) in (["text"], ["image"])


def _take_caller(unanswered: list[_OpenCall], answer: Result) -> _OpenCall | None:
    """Ids repeat in real files, so prefer the latest message's calls, and of those the first."""

    def fits(call: Call) -> bool:
        if call.id and answer.id:
            return str(call.id) == str(answer.id)
        return not answer.name or bool(answer.name == call.name)

    fitting = (index for index, open_call in enumerate(unanswered) if fits(open_call.call))
    best = max(fitting, key=lambda index: unanswered[index].batch, default=None)
    return None if best is None else unanswered.pop(best)


def _is_failure(answer: Result) -> bool:
    if answer.failed or _ERROR_TEXT.match(answer.content):
        return True
    result = as_object(decoded(answer.content)) if 'rror"' in answer.content else {}
    return bool(result.get("error") or result.get("isError")) or result.get("status") == "error"


def _name(user: Json) -> str | None:
    if isinstance(user, dict):
        user = field_of(user, "id", "name", "email")
    return (str(user).strip() or None) if type(user) in (str, int) else None


def _number(score: Json) -> float | None:
    if isinstance(score, dict):
        score = field_of(score, "score", "value", "reward", "rating")
    try:
        number = _VERDICTS.get(str(folded(score)))
        number = float(score) if number is None else number
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
