"""A note as lines of text, and the changes that `edit_file` makes to them."""

import re
import stat
from dataclasses import dataclass
from pathlib import Path

from smarthole_actors.errors import InvalidInput
from smarthole_actors.text import counted, decode, line_end

SIZE_LIMIT = 16 * 1024 * 1024

_LINE_END = re.compile(r"\r?\n")


def check_note(path: Path, name: str) -> None:
    """Refuse what cannot be taken into memory as a note."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise InvalidInput(f"There is no file {name}. Find it with list_files.") from None
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput(f"{name} is not a file. To look into a folder, use list_files.")
    check_size(status.st_size, name)


def check_size(size: int, name: str) -> None:
    if size > SIZE_LIMIT:
        raise InvalidInput(f"{name} is past the limit of {SIZE_LIMIT // 2**20} MiB for a note.")


def text_of(content: bytes, name: str) -> str:
    text = decode(content)
    if "\0" in text:
        raise InvalidInput(f"{name} is not a text file.")
    return text


def line_count(text: str) -> int:
    """Only a line feed ends a line, as in an editor."""
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def split_after(text: str, line: int) -> tuple[str, str]:
    """The first so many lines, and the rest."""
    tail = text.split("\n", line)[-1] if line < line_count(text) else ""
    return text[: len(text) - len(tail)], tail


def with_line_ends_of(model: str, text: str) -> str:
    return _LINE_END.sub(line_end(model), text)


@dataclass(frozen=True)
class Replace:
    old: str
    new: str
    everywhere: bool

    def apply(self, text: str) -> tuple[str, str]:
        """The new text, and what was done."""
        if not self.old:
            raise InvalidInput("old_text is empty. To add lines, use insert_after_line.")
        # The model sees no line ends, so it cannot know which kind the file has.
        spellings = (with_line_ends_of(text, self.old), self.old, self.old.replace("\n", "\r\n"))
        old = next((each for each in spellings if each in text), None)
        if old is None:
            raise InvalidInput("old_text is not in the file. Copy it without the line numbers.")
        found = text.count(old)
        count = found if self.everywhere else 1
        check_size(len(text) + count * (len(self.new) - len(old)), "The result")
        changed = text.replace(old, with_line_ends_of(text, self.new), count)
        return changed, f"Replaced {count} of {counted(found, 'occurrence')}"


@dataclass(frozen=True)
class Insert:
    after_line: int
    content: str

    def apply(self, text: str) -> tuple[str, str]:
        if not 0 <= self.after_line <= line_count(text):
            raise _out_of_range(text)
        head, tail = split_after(text, self.after_line)
        end = line_end(text)
        added = with_line_ends_of(text, self.content).removesuffix(end)
        at_open_end = head and not head.endswith("\n")
        changed = head + end + added if at_open_end else head + added + end + tail
        return changed, f"Inserted {counted(added.count(end) + 1, 'line')}"


@dataclass(frozen=True)
class Delete:
    start: int
    end: int

    def apply(self, text: str) -> tuple[str, str]:
        if not 1 <= self.start <= self.end <= line_count(text):
            raise _out_of_range(text)
        head, tail = split_after(text, self.start - 1)[0], split_after(text, self.end)[1]
        return head + tail, f"Deleted {counted(self.end - self.start + 1, 'line')}"


Edit = Replace | Insert | Delete


def _out_of_range(text: str) -> InvalidInput:
    return InvalidInput(f"That is out of range: the file has {counted(line_count(text), 'line')}.")
