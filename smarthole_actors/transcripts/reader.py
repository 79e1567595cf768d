"""From a path to recordings: searches folders and archives, and hands each value to its reader."""

import functools
import gzip
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path, PurePath
from typing import TypeAlias, cast

from smarthole_actors.text import counted
from smarthole_actors.transcripts.formats import is_message, smarthole
from smarthole_actors.transcripts.fragments import Fragment, read_fragments
from smarthole_actors.transcripts.recording import BadRecord, Recording, UnusableRecord
from smarthole_actors.transcripts.sessions import Sessions, lines_in, names_session
from smarthole_actors.transcripts.turns import NO_USER_MESSAGE, recording_of
from smarthole_actors.transcripts.wrappers import NO_CONVERSATION, find_records

Results: TypeAlias = Iterator[Recording | BadRecord]

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz", ".zip")
_NOT_SEARCHED = {".git", ".smarthole", ".venv", "node_modules", "__MACOSX"}
_EMPTY = "The file is empty."
_NO_LOG = (NO_CONVERSATION, NO_USER_MESSAGE[:-1], _EMPTY, "The record should be an object")
_ONLY_IN_RECORDS = {"messages", "conversations", "contents", "mapping"}
_NAMED_ONE_BY_ONE = 100
_CHUNK_BYTES = 64 * 1024


def read_recordings(path: str | os.PathLike[str]) -> Iterator[Recording | BadRecord]:
    """The conversations in a file, a zip or a folder, and a `BadRecord` for what cannot be used.

    The format is told from the content. Something is always yielded, and no fault of a file is
    raised. JSON Lines and lists of records are read a record at a time, so they may be of any
    length. One record has up to 64 Mi characters, and 100 levels of nesting.
    """
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it raises no PermissionError
        return _searched(str(path), _files_under(path))
    return _read_file(path)


def _files_under(folder: Path) -> Iterator[Results]:
    refused: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=refused.append):
        folders[:] = sorted(set(folders) - _NOT_SEARCHED)
        paths = (Path(parent, name) for name in sorted(names) if _may_be_a_log(name))
        yield from (_read_file(path) for path in paths if not path.is_fifo())
    yield (BadRecord(str(error.filename), _why_unreadable(error)) for error in refused)


def _may_be_a_log(name: str) -> bool:
    path = PurePath(name)
    is_hidden = path.name.startswith("._") or not _NOT_SEARCHED.isdisjoint(path.parts)
    return name.lower().endswith(_SUFFIXES) and not is_hidden


def _searched(where: str, files: Iterable[Results]) -> Results:
    """Exports and folders also hold other JSON, which is no fault."""
    has_logs = False
    for results in files:
        is_log = False
        for result in results:
            if isinstance(result, BadRecord) and not is_log and result.problem.startswith(_NO_LOG):
                # If the file goes on to hold a conversation, this is one bad record after all.
                following = next(results, None)
                yield replace(result, passed_over=following is None)
                if following is None:
                    break
                result = following
            is_log = has_logs = True
            yield result
    if not has_logs:
        yield BadRecord(where, "It holds no chat log in a .json, .jsonl or .zip file.")


def _read_file(path: Path) -> Results:
    try:
        with path.open("rb") as binary:
            magic = binary.peek(4)
            if magic.startswith(b"PK\x03\x04"):
                with zipfile.ZipFile(binary) as archive:
                    names = filter(_may_be_a_log, sorted(archive.namelist()))
                    yield from _searched(str(path), (_read_member(archive, n) for n in names))
            else:
                is_packed = magic.startswith(b"\x1f\x8b")
                yield from _read(str(path), gzip.GzipFile(fileobj=binary) if is_packed else binary)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        yield BadRecord(str(path), _why_unreadable(error))


def _read_member(archive: zipfile.ZipFile, name: str) -> Results:
    where = f"{archive.filename}/{name}"
    if not name.lower().endswith((".json", ".jsonl", ".ndjson")):
        yield BadRecord(where, "This is an archive in an archive; unpack it first.")
        return
    try:
        with archive.open(name) as member:
            yield from _read(where, cast(BufferedIOBase, member))
    except (RuntimeError, EOFError, zlib.error, zipfile.BadZipFile) as error:  # or has a password
        yield BadRecord(where, _why_unreadable(error))


def _read(file: str, binary: BufferedIOBase) -> Results:
    """Faults are held back until a conversation is found, so an unknown format gets one message."""
    held: list[BadRecord] = []
    faults, has_recordings = 0, False
    for result in _read_values(file, iter(functools.partial(binary.read1, _CHUNK_BYTES), b"")):
        if has_recordings:
            yield result
        elif isinstance(result, BadRecord):
            faults += 1
            held += [result] if faults <= _NAMED_ONE_BY_ONE else []
        else:
            has_recordings = True
            yield from held
            if more := faults - len(held):
                yield BadRecord(file, f"{counted(more, 'more record')} could not be used.")
            yield result
    if not has_recordings:
        first = held[0] if held else BadRecord(file, _EMPTY)
        others = f" None of the file's {faults:,} records could be used." if faults > 1 else ""
        yield replace(first, problem=first.problem + others)


def _read_values(file: str, chunks: Iterable[bytes]) -> Results:
    sessions = Sessions()
    read = functools.partial(_read_record, sessions)
    for value in read_fragments(file, chunks, _holds_records):
        if isinstance(value, BadRecord):
            yield value
        elif smarthole.is_plugin_data(value):
            if conversations := smarthole.conversations(value):
                yield from _checked(value, _read_each(conversations, smarthole.read_conversation))
            else:
                yield from _checked(value, smarthole.read_legacy_history(value))
        elif _holds_records(value):
            yield from _checked(value, _read_each(value.elements(), read), may_be_empty=True)
        else:
            yield from _read_each([value], read)
    yield from sessions.close()


def _holds_records(value: Fragment) -> bool:
    """Tell a list of records from one conversation's messages, by the first element that says."""
    for element in value.elements():
        if element.text.startswith("[") or element.members().keys() & _ONLY_IN_RECORDS:
            return True
        with suppress(UnusableRecord):
            if isinstance(parsed := element.parse(), dict):
                return names_session(parsed) or not is_message(parsed)
    return False


def _read_record(sessions: Sessions, fragment: Fragment) -> Results:
    value = fragment.parse()
    if lines := lines_in(value):
        for line in lines:
            yield from sessions.add(fragment, line)
        return
    records = find_records(value)
    for number, record in enumerate(records, start=1):
        try:
            if isinstance(record, UnusableRecord):
                raise record
            yield recording_of(fragment.where, record)
        except UnusableRecord as fault:
            if len(records) == 1:
                raise
            yield _numbered(fragment.bad(fault), f"conversation {number} of this record")


def _read_each(records: list[Fragment], read: Callable[[Fragment], Results]) -> Results:
    share_a_line = len(records) > 1 and records[0].line == records[-1].line
    for number, record in enumerate(records, start=1):
        try:
            yield from read(record)
        except UnusableRecord as fault:
            bad = record.bad(fault)
            yield _numbered(bad, f"record {number} on this line") if share_a_line else bad


def _numbered(bad: BadRecord, place: str) -> BadRecord:
    return replace(bad, problem=f"{bad.problem.removesuffix('.')} ({place}).")


def _checked(container: Fragment, results: Results, *, may_be_empty: bool = False) -> Results:
    """Report what no record did: damage between the records, or that there are none."""
    kinds = set()
    for result in results:
        kinds.add(type(result))
        yield result
    if BadRecord in kinds:
        return
    try:
        container.parse()
    except UnusableRecord as fault:
        yield container.bad(fault)
    else:
        if not (kinds or may_be_empty):
            yield BadRecord(container.where, "The plugin's data holds no conversations.")


def _why_unreadable(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "There is no such file."
    return f"The file cannot be read: {getattr(error, 'strerror', None) or error}."
