"""Collects the logs that spread a conversation over many lines: Claude Code, Codex, messages."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from smarthole_actors.records import Json
from smarthole_actors.transcripts.formats import claude_code, codex, is_message, read_message
from smarthole_actors.transcripts.fragments import Fragment
from smarthole_actors.transcripts.items import (
    Record,
    as_object,
    field_of,
    is_wrapper,
    listed,
    with_folded_tags,
)
from smarthole_actors.transcripts.recording import BadRecord, Recording, UnusableRecord
from smarthole_actors.transcripts.turns import recording_of
from smarthole_actors.transcripts.wrappers import describe

HELD_CHARACTERS = 64 * 1024 * 1024
"""Lines of several sessions may alternate. Past this, the one that is silent longest is closed."""

_IDS = ("conversation_id", "session_id", "thread_id", "chat_id")


@dataclass(slots=True)
class _Session:
    where: str
    record: Record = field(default_factory=lambda: Record([]))
    size: int = 0
    is_codex: bool = False
    line_ids: set[str] = field(default_factory=set)


def lines_in(value: Json) -> list[Json]:
    """The value if it is such a line, or the lines of a program's session that it wraps."""
    if is_wrapper(value) and not any(map(_is_program_line, listed(value.get("messages"))[:1])):
        return []
    if _is_program_line(value) or is_message(value):
        return [value]
    lists = (each for each in as_object(value).values() if isinstance(each, list) and each)
    return next((each for each in lists if all(map(_is_program_line, each))), [])


def names_session(value: Json) -> bool:
    """Whether its neighbours in a list may belong to other conversations."""
    # Pydantic AI gives a new id to each run that was handed no history.
    return _is_program_line(value) or ("parts" not in value and bool(field_of(value, *_IDS)))


def _is_program_line(value: Json) -> bool:
    value = with_folded_tags(value)
    return claude_code.session_of(value) is not None or codex.session_of(value) is not None


class Sessions:
    """The open sessions of one file."""

    def __init__(self) -> None:
        self._open: dict[str, _Session] = {}
        self._summaries: dict[str, Json] = {}
        self._latest = ""
        self._size = 0

    def add(self, fragment: Fragment, line: Json) -> Iterator[Recording | BadRecord]:
        """Takes what `lines_in` finds. Raises `UnusableRecord` for a message that is not valid."""
        line = with_folded_tags(line)
        if (id_ := claude_code.session_of(line)) is not None:
            session = self._session(fragment, id_)
            session.record.own_id = session.record.own_id or id_
            self._summaries |= claude_code.summary_in(line)
            line_id = str(line.get("uuid") or "")
            if line_id not in session.line_ids:  # A resumed session writes old lines again.
                claude_code.add_line(session.record, line)
                session.line_ids.update(filter(None, [line_id]))
        elif (id_ := codex.session_of(line)) is not None:
            # A fork names itself, and then its parent, whose history it copies.
            latest = self._open.get(self._latest)
            is_fork = id_ and latest and all(each.role == "system" for each in latest.record.items)
            session = self._session(fragment, "" if is_fork else id_)
            session.record.own_id, session.is_codex = session.record.own_id or id_, True
            codex.add_line(session.record, line)
        else:
            session = self._session(fragment, str(field_of(line, *_IDS) or ""))
            if session.is_codex:
                codex.add_item(session.record, line)
            else:
                session.record.items += read_message(line, "message")
                describe(session.record, [line])
        while self._size > HELD_CHARACTERS:
            yield self._close(next(iter(self._open)))

    def close(self) -> Iterator[Recording | BadRecord]:
        yield from map(self._close, list(self._open))

    def _session(self, fragment: Fragment, id_: str) -> _Session:
        """A line that names no session goes with the one before it, or at the top with the next."""
        self._latest = id_ = id_ or self._latest
        session = self._open.pop(id_, None) or self._open.pop("", None) or _Session(fragment.where)
        self._open[id_] = session
        session.size += len(fragment.text)
        self._size += len(fragment.text)
        return session

    def _close(self, id_: str) -> Recording | BadRecord:
        session = self._open.pop(id_)
        self._size -= session.size
        own = [leaf for leaf in self._summaries if leaf in session.line_ids]
        summaries = [self._summaries.pop(leaf) for leaf in own]
        session.record.title = session.record.title or (summaries[-1] if summaries else None)
        try:
            return recording_of(session.where, session.record)
        except UnusableRecord as fault:
            return BadRecord(session.where, fault.problem)
