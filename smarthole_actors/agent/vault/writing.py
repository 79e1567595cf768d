"""Changes notes, inside the vault writer. What a change replaces is kept first."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from smarthole_actors.agent.vault.fence import Fence
from smarthole_actors.agent.vault.reading import (
    check_note,
    check_size,
    line_count,
    note_text,
    split_after,
)
from smarthole_actors.errors import InvalidInput
from smarthole_actors.text import counted, encode, line_end
from smarthole_actors.vault.files import Files, keep_version, rewrite

# Finder and git leave these in ordinary folders, and they must not pin them down.
_CLUTTER = (".DS_Store", ".gitkeep")
_LINE_END = re.compile(r"\r?\n")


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
        spellings = (_with_line_ends_of(text, self.old), self.old, self.old.replace("\n", "\r\n"))
        old = next((each for each in spellings if each in text), None)
        if old is None:
            raise InvalidInput("old_text is not in the file. Copy it without the line numbers.")
        found = text.count(old)
        count = found if self.everywhere else 1
        check_size(len(text) + count * (len(self.new) - len(old)), "The result")
        changed = text.replace(old, _with_line_ends_of(text, self.new), count)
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
        added = _with_line_ends_of(text, self.content).removesuffix(end)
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


@dataclass(frozen=True)
class Editor:
    fence: Fence
    files: Files
    now: datetime

    def write(self, path: str, content: str) -> str:
        file = self.fence.to_change(path)
        _check_names_a_file(path)
        existed = file.exists()
        if existed:
            check_note(file, path)
        size = self._change(file, lambda old: _with_line_ends_of(old, content) if old else content)
        done = "Replaced" if existed else "Created"
        return f"{done} {self.fence.name(file)} ({counted(size, 'byte')})."

    def edit(self, path: str, edit: Edit) -> str:
        file = self.fence.to_change(path)
        done = ""

        def change(old: str) -> str:
            nonlocal done
            new, done = edit.apply(old)
            return new

        check_note(file, path)
        self._change(file, change)
        return f"{done} in {self.fence.name(file)}."

    def move(self, source: str, destination: str) -> str:
        fence = self.fence
        old = fence.to_change(source)
        if not os.path.lexists(old):
            raise InvalidInput(f"There is no file or folder {source}. Find it with list_files.")
        new = fence.to_change(destination, renamed_from=old)
        if not old.is_dir():
            _check_names_a_file(destination)
        if new == old:
            return f"{fence.name(old)} is already there."
        if os.path.lexists(new) and not _differ_in_case_alone(old, new):
            raise InvalidInput(f"{destination} exists. Give the whole new path, and a free one.")
        if new.resolve().is_relative_to(old.resolve()) and not _differ_in_case_alone(old, new):
            raise InvalidInput(f"{source} cannot be moved into itself.")
        self._check_contents(old, new)
        new.parent.mkdir(parents=True, exist_ok=True)
        old.rename(new)
        return f"Moved {fence.name(old)} to {fence.name(new)}. Links to it were not changed."

    def _check_contents(self, old: Path, new: Path) -> None:
        """A folder moves only if each thing in it could."""
        fence = self.fence
        for inner in (old, *old.rglob("*")):
            if inner.name in _CLUTTER and inner.is_file() and not inner.is_symlink():
                continue
            # A link could come to stand for a guarded place.
            if inner.is_symlink() or not all(
                fence.admits(place) and not fence.needs_approval(place)
                for place in (inner, new / inner.relative_to(old))
            ):
                raise InvalidInput(
                    f"{fence.name(old)} cannot be moved there: that would move a link, a hidden "
                    "file or one that changes only by approval. Move its notes one by one."
                )

    def _change(self, file: Path, change: Callable[[str], str]) -> int:
        """Keeps the file's encoding, and returns its new size."""
        name, path = self.fence.name(file), self.fence.in_vault(file)

        def change_bytes(before: bytes | None) -> bytes:
            content = before or b""
            text = change(note_text(content, name))
            if "\0" in text:  # No tool would take it for a note again.
                raise InvalidInput("A note cannot hold the NUL character. Leave it out.")
            after = encode(text, like=content)
            check_size(len(after), name)
            if before and after != before:
                keep_version(self.files, self.fence.vault, path, before, self.now.astimezone())
            return after

        return len(rewrite(self.files, path, change_bytes) or b"")


def _check_names_a_file(path: str) -> None:
    """Or a note sent to "Archive/" would become a file called Archive, which no editor shows."""
    if path.rstrip().endswith(("/", "\\")):
        raise InvalidInput(f"{path} names a folder. Add the note's name: its folders are made.")


def _differ_in_case_alone(old: Path, new: Path) -> bool:
    """True only on a disk that ignores letter case, where `new` seems to exist already."""
    return new.exists() and new.samefile(old) and new not in new.parent.iterdir()


def _with_line_ends_of(model: str, text: str) -> str:
    return _LINE_END.sub(line_end(model), text)


def _out_of_range(text: str) -> InvalidInput:
    return InvalidInput(f"That is out of range: the file has {counted(line_count(text), 'line')}.")
