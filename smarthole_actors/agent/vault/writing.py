"""Changes notes, inside the vault writer. What a change replaces is kept first."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from smarthole_actors.agent.sight import Shown
from smarthole_actors.agent.vault.edits import Edit, with_line_ends_of
from smarthole_actors.agent.vault.fence import Fence, folded
from smarthole_actors.agent.vault.links import Relinker
from smarthole_actors.agent.vault.names import check_new_names, destination_for, note_path
from smarthole_actors.agent.vault.reading import (
    check_note,
    check_size,
    note_text,
    text_if_note,
)
from smarthole_actors.agent.vault.searching import Glob, find
from smarthole_actors.agent.vault.seen import Seen
from smarthole_actors.agent.vault.structure import check_edited, check_written, is_markdown
from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.records import ToolCall
from smarthole_actors.text import counted, encode
from smarthole_actors.vault.files import Files, keep_version, once_closed, rewrite

# Finder and git leave these in ordinary folders, and they must not pin them down.
_CLUTTER = (".DS_Store", ".gitkeep")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Editor:
    """`calls` are the conversation's tool calls so far, and how the model was shown each."""

    fence: Fence
    files: Files
    now: datetime
    calls: Sequence[tuple[ToolCall, Shown]]

    def write(self, path: str, content: str) -> str:
        file = self.fence.to_change(note_path(self.fence, path))
        name = self.fence.name(file)
        _check_names_a_file(path)
        check_new_names(self.fence, file)
        existed = file.exists()
        if existed:
            check_note(file, path)

        def change(old: str) -> str:
            Seen.in_calls(self.calls, name).check_write(name, old, content)
            if is_markdown(name):
                check_written(old, content)
            return with_line_ends_of(old, content) if old else content

        size = self._change(file, change)
        done = "Replaced" if existed else "Created"
        return f"{done} {name} ({counted(size, 'byte')})."

    def edit(self, path: str, edit: Edit) -> str:
        file = self.fence.to_change(note_path(self.fence, path))
        name, done = self.fence.name(file), ""

        def change(old: str) -> str:
            nonlocal done
            Seen.in_calls(self.calls, name).check_edit(name, old, edit)
            new, done = edit.apply(old)
            if is_markdown(name):
                check_edited(old, new)
            return new

        check_note(file, path)
        self._change(file, change)
        return f"{done} in {name}."

    def move(self, source: str, destination: str) -> str:
        fence = self.fence
        old = fence.to_change(note_path(fence, source))
        if not os.path.lexists(old):
            raise InvalidInput(f"There is no file or folder {source}. Find it with list_files.")
        new = fence.to_change(destination_for(fence, old, destination), renamed_from=old)
        if not old.is_dir():
            _check_names_a_file(destination)
        if str(new) == str(old):  # On Windows, paths that differ in letter case are equal.
            return f"{fence.name(old)} is already there."
        if os.path.lexists(new) and not _differ_in_case_alone(old, new):
            raise InvalidInput(f"{destination} exists. Give the whole new path, and a free one.")
        if new.resolve().is_relative_to(old.resolve()) and not _differ_in_case_alone(old, new):
            raise InvalidInput(f"{source} cannot be moved into itself.")
        self._check_contents(old, new)
        check_new_names(fence, new, kept=old.name)
        found, notices = find(fence, fence.root, Glob("**"))
        if notices:
            raise InvalidInput(f"There are too many files to find the links to {source} in time.")
        paths = [fence.in_vault(Path(each.path)) for each in found if not each.is_folder]
        new.parent.mkdir(parents=True, exist_ok=True)
        once_closed(lambda: old.rename(new))
        relinked = self._relink(sorted(paths), fence.in_vault(old), fence.in_vault(new))
        return f"Moved {fence.name(old)} to {fence.name(new)}.{relinked}"

    def _relink(self, paths: list[str], old: str, new: str) -> str:
        """Mend the links in every note within reach, and say how that went."""
        moves = {
            path: new + path.removeprefix(old) for path in paths if f"{path}/".startswith(f"{old}/")
        }
        relinker = Relinker(paths, moves)
        updated, left = 0, []
        for path in paths:
            file = self.fence.vault / moves.get(path, path)
            if not path.lower().endswith((".md", ".canvas")) or file.is_symlink():
                continue
            relink = functools.partial(relinker.relinked, note=path)
            if (text := text_if_note(file)) == relink(text):
                continue
            try:
                self._change(self.fence.to_change(self.fence.name(file)), relink)
                updated += 1
            except (InvalidInput, StorageError):
                left.append(self.fence.name(file))
        said = f" Updated the links in {counted(updated, 'note')}." if updated else ""
        if left:
            named = ", ".join(left[:_MOST_NAMED])
            said += (
                f" {counted(len(left), 'note')} could not be changed, and kept old links: {named}."
            )
        return said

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
    is_alike = list(map(folded, old.parts)) == list(map(folded, new.parts))
    return (
        is_alike
        and os.path.lexists(new)
        and new.name not in [each.name for each in new.parent.iterdir()]
    )
