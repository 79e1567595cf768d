"""Finds the format of each value in a file, and hands it to that format's reader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from smarthole_actors.transcripts import openai, smarthole
from smarthole_actors.transcripts.fragments import Fragment, read_fragments
from smarthole_actors.transcripts.recording import BadRecord, Recording, UnusableRecord


def read_recordings(path: Path) -> Iterator[Recording | BadRecord]:
    """The conversations in a file, in order, and a `BadRecord` for whatever cannot be used.

    The format is told from the content. Something is always yielded, and no fault of the file is
    raised. JSON Lines may be of any length; `fragments.SIZE_LIMIT` bounds one line or document, and
    `fragments.MAX_DEPTH` its nesting.
    """
    is_empty = True
    try:
        for found in read_fragments(path):
            is_empty = False
            yield from _read_value(found) if isinstance(found, Fragment) else [found]
    except OSError as error:
        yield BadRecord(str(path), _why_unreadable(error))
    else:
        if is_empty:
            yield BadRecord(str(path), "The file is empty.")


def _read_value(value: Fragment) -> Iterable[Recording | BadRecord]:
    if smarthole.is_plugin_data(value):
        if conversations := smarthole.conversations(value):
            return _checked(value, _read_each(conversations, smarthole.read_conversation))
        return _checked(value, smarthole.read_legacy_history(value))
    if openai.is_list_of_records(elements := value.elements()):
        return _checked(value, _read_each(elements, openai.read_record))
    return _read_each([value], openai.read_record)


def _read_each(
    records: list[Fragment], read: Callable[[Fragment], Recording]
) -> Iterator[Recording | BadRecord]:
    share_a_line = len(records) > 1 and records[0].line == records[-1].line
    for number, record in enumerate(records, start=1):
        try:
            yield read(record)
        except UnusableRecord as fault:
            bad = record.bad(fault)
            if share_a_line:
                problem = f"{bad.problem.removesuffix('.')} (record {number} on this line)."
                bad = replace(bad, problem=problem)
            yield bad


def _checked(
    container: Fragment, results: Iterable[Recording | BadRecord]
) -> Iterator[Recording | BadRecord]:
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
        if not kinds:
            yield BadRecord(container.where, "The plugin's data holds no conversations.")


def _why_unreadable(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "There is no such file."
    if isinstance(error, IsADirectoryError):
        return "This is a folder; name the files in it."
    return f"The file cannot be read: {error.strerror or error}."
