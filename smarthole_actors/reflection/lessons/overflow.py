"""Where a lesson's log goes on once its entry is full, so that counting does not slow with time.

The lines are spread over 256 files by their conversation. Each starts with its lesson's slug.
"""

from collections import Counter
from collections.abc import Collection

from smarthole_actors.reflection.matching import digest
from smarthole_actors.vault.files import OWN_FOLDER, Files
from smarthole_actors.vault.notes import edit_lines, lines_of

LINES_IN_AN_ENTRY = 50


def has_overflowed(files: Files, slug: str, conversation_id: str) -> bool:
    mark = f"{slug} {digest(conversation_id, 16)} "
    return any(line.startswith(mark) for line in lines_of(files.read(_path(conversation_id))))


def add_to_overflow(files: Files, slug: str, conversation_id: str, line: str) -> None:
    marked = f"{slug} {digest(conversation_id, 16)} {line}"
    edit_lines(files, _path(conversation_id), lambda lines: [*lines, marked])


def erase_overflow(files: Files, conversation_ids: Collection[str]) -> Counter[str]:
    """How many lines each lesson has lost."""
    lost, marks = Counter[str](), {digest(each, 16) for each in conversation_ids}

    def others(lines: list[str]) -> list[str]:
        return [line for line in lines if not marks.intersection(line.split()[1:2])]

    for path in set(map(_path, conversation_ids)):
        lines = lines_of(files.read(path))
        lost.update(line.split()[0] for line in set(lines) - set(others(lines)))
        edit_lines(files, path, others)
    return lost


def _path(conversation_id: str) -> str:
    return f"{OWN_FOLDER}/recurrences/{digest(conversation_id, 2)}.txt"
