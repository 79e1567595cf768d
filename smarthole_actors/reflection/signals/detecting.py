"""The four kinds of signal. Each kind and fingerprint fires once in a conversation."""

import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from smarthole_actors.records import Conversation, Json, Message, ToolCall
from smarthole_actors.reflection.matching import slug

_DETAIL_LIMIT = 200
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*")
_VOLATILE = re.compile(r"\.{0,2}/.*|[0-9a-fA-F]{7,64}")
_WRITING_TOOL = re.compile(r"write|edit|patch|append|replace", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Signal:
    """One line of the log, under the log's own names."""

    ts: str
    session_id: str
    kind: str
    fingerprint: str
    detail: dict[str, Json]

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.session_id, self.kind, self.fingerprint

    @property
    def subject(self) -> str:
        """The command, error or path."""
        names = ("cmd", "stderrPrefix", "filePath", "text")
        return next((str(self.detail[name]) for name in names if self.detail.get(name)), "")

    def __str__(self) -> str:
        return f"{self.kind}: {self.subject[:_DETAIL_LIMIT]}"


class Tally:
    """Follows one conversation's tool calls."""

    def __init__(self, conversation_id: str, threshold: int) -> None:
        self._conversation_id = conversation_id
        self._threshold = threshold
        self._counts: Counter[tuple[str, str]] = Counter()

    def follow(self, messages: Iterable[Message]) -> list[Signal]:
        return [each for message in messages for each in self.add(message.tool_calls, message.at)]

    def add(self, calls: Iterable[ToolCall], at: datetime) -> list[Signal]:
        stamp = at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fired = itertools.chain.from_iterable(map(self._fired_by, calls))
        return [Signal(stamp, self._conversation_id, *each) for each in fired]

    def _fired_by(self, call: ToolCall) -> Iterator[tuple[str, str, dict[str, Json]]]:
        command, mark = _command_of(call)
        command = command[:_DETAIL_LIMIT]
        count, fails = self._count("runs", mark), self._counts["fails", mark]
        if count == self._threshold:
            yield "repeat-command", mark, {"cmd": command, "count": count}
        if call.error is not None:
            self._count("fails", mark)
        if fails and self._count("retries", mark) == 1:
            fails = self._counts["fails", mark]
            yield "fail-retry", mark, {"cmd": command, "count": count, "fails": fails}
        if (error := _error_mark(call)) and self._count("errors", error) == self._threshold:
            prefix = (call.error or "")[:_DETAIL_LIMIT]
            yield "error-signature", error, {"stderrPrefix": prefix, "count": self._threshold}
        if (path := _written_path(call)) and self._count("writes", path) == self._threshold:
            detail = {"filePath": path[:_DETAIL_LIMIT], "count": self._threshold}
            yield "file-thrash", slug(path, _DETAIL_LIMIT), detail

    def _count(self, what: str, mark: str) -> int:
        self._counts[what, mark] += 1
        return self._counts[what, mark]


def signals_in(conversation: Conversation, threshold: int) -> list[Signal]:
    return Tally(conversation.id, threshold).follow(conversation.messages)


def echoes_in(conversation: Conversation, logged: Iterable[Signal]) -> Iterator[Signal]:
    """One failure is a signal too, if other conversations have struggled with the same."""
    known = {(each.kind, each.fingerprint) for each in logged if each.session_id != conversation.id}
    calls = (call for message in conversation.messages for call in message.tool_calls)
    for call in filter(lambda call: call.error is not None, calls):
        if (mark := _error_mark(call)) and ("error-signature", mark) in known:
            detail = {"stderrPrefix": (call.error or "")[:_DETAIL_LIMIT], "count": 1}
            yield Signal("", conversation.id, "error-signature", mark, detail)
        command, mark = _command_of(call)
        if ("fail-retry", mark) in known:
            detail = {"cmd": command[:_DETAIL_LIMIT], "count": 1, "fails": 1}
            yield Signal("", conversation.id, "fail-retry", mark, detail)


def _command_of(call: ToolCall) -> tuple[str, str]:
    """A call as text, and its fingerprint."""
    if line := _text_argument(call, "command", "cmd") if _is_shell(call) else None:
        return line, _fingerprint(_normalised(line) or line)
    arguments = json.dumps(call.arguments or {}, sort_keys=True, ensure_ascii=False)
    return f"{call.name} {arguments}", _fingerprint(f"{call.name} {arguments}")


def _error_mark(call: ToolCall) -> str | None:
    return _fingerprint(call.error[:_DETAIL_LIMIT]) if call.error and call.error.strip() else None


def _is_shell(call: ToolCall) -> bool:
    """Other tools have a `command` too, such as an editor's `view`."""
    return re.search("bash|shell|terminal|exec|run|command|^sh$", call.name.lower()) is not None


def _normalised(line: str) -> str:
    """Without what differs between two tries of one command: variables, flags, paths and hashes."""
    kept, after_flag = [], False
    for word in itertools.dropwhile(_ASSIGNMENT.fullmatch, line.split()):
        if word.startswith("-"):
            after_flag = "=" not in word
        elif not after_flag and not _VOLATILE.fullmatch(word):
            kept.append(word)
    return " ".join(kept)


def _written_path(call: ToolCall) -> str | None:
    writes = _WRITING_TOOL.search(call.name) and _text_argument(call, "command") != "view"
    return _text_argument(call, "path", "file_path", "filePath", "file") if writes else None


def _text_argument(call: ToolCall, *names: str) -> str | None:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    values = (arguments.get(name) for name in names)
    return next((value for value in values if isinstance(value, str) and value.strip()), None)


def _fingerprint(text: str) -> str:
    return hashlib.sha1(text.encode(errors="replace"), usedforsecurity=False).hexdigest()[:12]
