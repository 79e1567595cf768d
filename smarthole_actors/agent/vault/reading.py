"""Reads one note, and lists what a folder holds."""

import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from smarthole_actors.agent.vault.fence import Fence
from smarthole_actors.agent.vault.globs import Glob
from smarthole_actors.agent.vault.notes import check_note, line_count, split_after, text_of
from smarthole_actors.errors import InvalidInput
from smarthole_actors.text import counted

LINE_LIMIT = 2_000
CHARACTER_LIMIT = 100_000
LIST_LIMIT = 1_000
WALK_SECONDS = 5.0


class Found(NamedTuple):
    name: str
    path: str
    is_folder: bool
    modified: float


def read(fence: Fence, path: str, start: int | None, end: int | None) -> str:
    file = fence.to_read(path)
    name = fence.name(file)
    check_note(file, name)
    text = text_of(file.read_bytes(), name)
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
            shown.append(f"[Cut here, of {total:,} lines. Go on with start_line={number}.]")
            break
        shown.append(numbered[:room])
        if len(numbered) > room:
            shown.append(f"[Line {number} is cut at {CHARACTER_LIMIT:,} characters.]")
        room -= len(numbered) + 1
    return "\n".join(shown)


def listing(fence: Fence, pattern: str, path: str, most: int) -> str:
    folder = fence.to_read(path)
    if folder != fence.root and not folder.is_dir():
        raise InvalidInput(f"There is no folder {path}.")
    found, notices = find(fence, folder, Glob(pattern))
    most = min(most, LIST_LIMIT)
    if len(found) > most:
        notices.append(f"[The newest {most:,} of {len(found):,}.]")
    rows = [
        f"{each.name}{'/' * each.is_folder}  (modified {_local(each.modified)})"
        for each in found[:most]
    ]
    return "\n".join([*(rows or [f"Nothing matches {pattern}."]), *notices])


def find(fence: Fence, folder: Path, glob: Glob) -> tuple[list[Found], list[str]]:
    """What matches below a folder, newest first, and notices of what was left out."""
    base = "" if folder == fence.root else f"{fence.name(folder)}/"
    deadline = time.monotonic() + WALK_SECONDS
    found: list[Found] = []
    notices = []
    pending = [(entry, entry.name) for entry in _entries(folder)]
    while pending:
        if time.monotonic() > deadline:
            notices.append(f"[Stopped looking after {WALK_SECONDS:g} s. Narrow the pattern.]")
            break
        entry, name = pending.pop()
        with suppress(OSError):  # Gone meanwhile, a broken link, or not ours to read.
            if not fence.admits_entry(entry):
                continue
            if glob.matches(name):
                found.append(Found(base + name, entry.path, entry.is_dir(), entry.stat().st_mtime))
            # A link's target is in the root too, so it is found under its own name.
            if entry.is_dir(follow_symlinks=False) and name.count("/") + 1 < glob.depth:
                pending += [(inner, f"{name}/{inner.name}") for inner in _entries(entry.path)]
    return sorted(found, key=lambda each: (-each.modified, each.name)), notices


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError):  # A key's root is made by its first write.
        return list(os.scandir(folder))
    return []


def _local(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC).astimezone():%Y-%m-%d %H:%M}"
