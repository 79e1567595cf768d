"""Reads one note as numbered lines, and says what counts as a note."""

import stat
from pathlib import Path

from smarthole_actors.agent.vault.fence import Fence
from smarthole_actors.agent.vault.names import note_path
from smarthole_actors.errors import InvalidInput
from smarthole_actors.text import counted, decode

SIZE_LIMIT = 16 * 1024 * 1024
LINE_LIMIT = 2_000
CHARACTER_LIMIT = 100_000
CUT_NOTICE = "[Cut here"
NO_FILE = "There is no file"


def read(fence: Fence, path: str, start: int | None, end: int | None) -> str:
    file = fence.to_read(note_path(fence, path))
    name = fence.name(file)
    check_note(file, name)
    text = note_text(file.read_bytes(), name)
    start, total = start or 1, line_count(text)
    if not total and start == 1:
        return f"{name} is empty."
    if start > total:
        raise InvalidInput(f"start_line is past the end: {name} has {counted(total, 'line')}.")
    if end is not None and end < start:
        raise InvalidInput("end_line is before start_line.")

    # One more than can be shown tells whether there are more.
    count = min(min(end or total, total) - start, LINE_LIMIT) + 1
    lines = split_after(text, start - 1)[1].split("\n", count)[:count]
    shown: list[str] = []
    room = CHARACTER_LIMIT
    for number, line in enumerate(lines, start):
        numbered = f"{number}: " + line.rstrip("\r")
        if len(shown) == LINE_LIMIT or (shown and len(numbered) > room):
            shown.append(f"{CUT_NOTICE}, of {total:,} lines. Go on with start_line={number}.]")
            break
        shown.append(numbered[:room])
        if len(numbered) > room:
            shown.append(f"[Line {number} is cut at {CHARACTER_LIMIT:,} characters.]")
        room -= len(numbered) + 1
    return "\n".join(shown)


def check_note(path: Path, name: str) -> None:
    """Refuse what cannot be taken into memory as a note."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise InvalidInput(f"{NO_FILE} {name}. Find it with list_files.") from None
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput(f"{name} is not a file. To look into a folder, use list_files.")
    check_size(status.st_size, name)


def check_size(size: int, name: str) -> None:
    if size > SIZE_LIMIT:
        raise InvalidInput(f"{name} is past the limit of {SIZE_LIMIT // 2**20} MiB for a note.")


def note_text(content: bytes, name: str) -> str:
    text = decode(content)
    if "\0" in text:
        raise InvalidInput(f"{name} is not a text file.")
    return text


def text_if_note(path: Path) -> str:
    """Empty for a file that is no note, or cannot be read."""
    try:
        check_note(path, "")
        return note_text(path.read_bytes(), "")
    except (InvalidInput, OSError):
        return ""


def line_count(text: str) -> int:
    """Only a line feed ends a line, as in an editor."""
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def split_after(text: str, line: int) -> tuple[str, str]:
    """The first so many lines, and the rest."""
    tail = text.split("\n", line)[-1] if line < line_count(text) else ""
    return text[: len(text) - len(tail)], tail
