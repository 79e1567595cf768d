"""Struggle signals: repeated and failing tool calls, counted without a model, and their log.

Each kind and fingerprint fires once in a conversation. Other programs append to the log as well.
"""

import functools
import hashlib
import itertools
import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple, cast

import anyio
from cachetools import LRUCache

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import RuntimeClosed, StorageError
from smarthole_actors.masking import mask_call
from smarthole_actors.records import Conversation, Json, Message, ToolCall
from smarthole_actors.reflection.matching import slug
from smarthole_actors.text import well_formed
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.notes import edit_lines, lines_of
from smarthole_actors.vault.writer import VaultWriter

_DETAIL_LIMIT = 200
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*")
_VOLATILE = re.compile(r"\.{0,2}/.*|[0-9a-fA-F]{7,64}")
_WRITING_TOOL = re.compile(r"write|edit|patch|append|replace", re.IGNORECASE)

SIGNAL_LOG = ".groundwork/struggle-signals.jsonl"
RECENT_LINES = 5_000
SAVE_MEMORY = "save_memory"
# Their arguments are a user's own affairs, and the log is shared.
MEMORY_TOOL_NAMES = (SAVE_MEMORY, "search_memories", "withdraw_memory")

logger = logging.getLogger("smarthole_actors.reflection")

MAX_WAITING_TURNS = 4_096
MAX_DETECTORS = 1_024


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


class SignalDetector:
    """Follows one conversation's tool calls."""

    def __init__(self, conversation_id: str, threshold: int) -> None:
        self._conversation_id = conversation_id
        self._threshold = threshold
        self._counts: Counter[tuple[str, str]] = Counter()
        self.calls_seen = 0

    def follow(self, messages: Iterable[Message]) -> list[Signal]:
        return [each for message in messages for each in self.add(message.tool_calls, message.at)]

    def add(self, calls: Iterable[ToolCall], at: datetime) -> list[Signal]:
        stamp = at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        # No signal holds a result, which may be long.
        masked = (mask_call(replace(call, result=None)) for call in calls)
        fired = itertools.chain.from_iterable(map(self._fired_by, masked))
        return [Signal(stamp, self._conversation_id, *each) for each in fired]

    def _fired_by(self, call: ToolCall) -> Iterator[tuple[str, str, dict[str, Json]]]:
        self.calls_seen += 1
        if call.name in MEMORY_TOOL_NAMES:
            return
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
    return SignalDetector(conversation.id, threshold).follow(conversation.messages)


class RecentSignals(NamedTuple):
    """`sessions` has the conversations in which each kind and fingerprint fired."""

    by_session: dict[str, list[Signal]]
    sessions: dict[tuple[str, str], set[str]]


def known_failures_in(conversation: Conversation, recent: RecentSignals) -> Iterator[Signal]:
    """One failure is a signal too, if other conversations have struggled with the same."""

    def others_had(kind: str, mark: str) -> bool:
        return any(each != conversation.id for each in recent.sessions.get((kind, mark), ()))

    calls = (call for message in conversation.messages for call in message.tool_calls)
    for call in filter(lambda call: call.error is not None, calls):
        if (mark := _error_mark(call)) and others_had("error-signature", mark):
            detail = {"stderrPrefix": (call.error or "")[:_DETAIL_LIMIT], "count": 1}
            yield Signal("", conversation.id, "error-signature", mark, detail)
        command, mark = _command_of(call)
        if others_had("fail-retry", mark):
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


def read_signals(files: Files, last: int | None = RECENT_LINES) -> list[Signal]:
    """The signals in the last lines, or in all. A line that is none is passed over."""
    return _parse_lines(lines_of(files.read(SIGNAL_LOG))[-(last or 0) :])


@functools.lru_cache(maxsize=1)
def recent_signals(log: bytes | None) -> RecentSignals:
    recent = RecentSignals({}, {})
    for each in _parse_lines(lines_of(log)[-RECENT_LINES:]):
        recent.by_session.setdefault(each.session_id, []).append(each)
        recent.sessions.setdefault((each.kind, each.fingerprint), set()).add(each.session_id)
    return recent


def append_signals(files: Files, signals: Iterable[Signal]) -> None:
    """One that is among the recent lines already, as after a crash, is not written again."""
    fresh = {signal.identity: signal for signal in signals}

    def extended(lines: list[str]) -> list[str]:
        known = {signal.identity for signal in _parse_lines(lines[-RECENT_LINES:])}
        return lines + [
            _format_line(each) for identity, each in fresh.items() if identity not in known
        ]

    edit_lines(files, SIGNAL_LOG, extended)


def remove_signals(files: Files, conversation_ids: Collection[str]) -> int:
    removed = 0

    def without(lines: list[str]) -> list[str]:
        nonlocal removed
        kept = [line for line in lines if not is_theirs(line)]
        removed = len(lines) - len(kept)
        return kept

    def is_theirs(line: str) -> bool:
        if signal := _parse_line(line):
            return signal.session_id in conversation_ids
        return any(f'"{each}"' in line for each in conversation_ids)  # It was cut off.

    edit_lines(files, SIGNAL_LOG, without)
    recent_signals.cache_clear()
    _parse_line.cache_clear()
    return removed


def _format_line(signal: Signal) -> str:
    line = well_formed(json.dumps(asdict(signal), ensure_ascii=False, separators=(",", ":")))
    # Some readers would take these for the end of the line.
    return line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _parse_lines(lines: list[str]) -> list[Signal]:
    return list(filter(None, map(_parse_line, lines)))


# Each change of the log is followed by a look at all its recent lines, of which few are new.
@functools.lru_cache(maxsize=2 * RECENT_LINES)
def _parse_line(line: str) -> Signal | None:
    try:
        record = json.loads(line)
        detail = record.get("detail") or {}
        return Signal(
            str(record.get("ts") or ""),
            well_formed(str(record["session_id"]).strip()),
            record["kind"].strip().lower(),
            str(record["fingerprint"]).strip().lower(),
            detail if isinstance(detail, dict) else {"text": detail},
        )
    except (ValueError, KeyError, AttributeError, RecursionError):
        return None


class _Count(NamedTuple):
    """Count a turn's tool calls. `history` is what came before the turn."""

    conversation_id: str
    history: tuple[Message, ...]
    calls: tuple[ToolCall, ...]
    at: datetime
    threshold: int


class _Forget(NamedTuple):
    conversation_ids: Collection[str]


class Watcher(Actor[_Count | _Forget, None]):
    """The actor that counts each turn's tool calls behind its reply, and logs their signals.

    Its detectors are only a cache: one that is missing or behind starts again from the history.
    """

    def __init__(self, supervisor: Supervisor, writer: VaultWriter) -> None:
        self._supervisor = supervisor
        self._writer = writer
        self._group = supervisor.group(
            lambda _: self, name="struggle signals", mailbox_size=MAX_WAITING_TURNS, restart=None
        )
        self._detectors: LRUCache[str, SignalDetector] = LRUCache(MAX_DETECTORS)

    def watch(self, turn: Turn, threshold: int) -> None:
        """It never waits, and so passes over a turn that finds the mailbox full."""
        if turn.tool_calls and self._group.has_room(""):
            now = self._supervisor.now()
            message = _Count(turn.conversation_id, turn.history, turn.tool_calls, now, threshold)
            with suppress(RuntimeClosed):
                self._group.post("", message)

    async def forget(self, conversation_ids: Collection[str]) -> None:
        """Return once no line of theirs is on its way to the log, so that the log can be erased."""
        await self._group.ask("", _Forget(conversation_ids))

    async def receive(self, message: _Count | _Forget, /) -> None:
        if isinstance(message, _Forget):
            for conversation_id in message.conversation_ids:
                self._detectors.pop(conversation_id, None)
            return
        # All the turns that wait share one write.
        waiting = self.take_mail(lambda other: isinstance(other, _Count))
        signals: list[Signal] = []
        for turn in cast(list[_Count], [message, *waiting]):
            signals += self._count(turn)
            await anyio.lowlevel.checkpoint()
        if signals:
            try:
                await self._writer.run(lambda files: append_signals(files, signals))
            except StorageError as error:
                logger.error("Struggle signals were not logged: %s", error)

    def _count(self, turn: _Count) -> list[Signal]:
        earlier_calls = sum(len(message.tool_calls) for message in turn.history)
        detector, signals = self._detectors.get(turn.conversation_id), []
        if detector is None or detector.calls_seen != earlier_calls:
            detector = SignalDetector(turn.conversation_id, turn.threshold)
            self._detectors[turn.conversation_id] = detector
            signals = detector.follow(turn.history)
        return signals + detector.add(turn.calls, turn.at)
