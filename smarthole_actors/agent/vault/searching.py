"""Finds notes by a glob or by a regular expression, within limits of time and memory."""

import math
import os
import re
import time
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import regex

from smarthole_actors.agent.vault.fence import Fence
from smarthole_actors.agent.vault.reading import text_if_note
from smarthole_actors.errors import InvalidInput
from smarthole_actors.text import counted, well_formed

LIST_LIMIT = 1_000
WALK_SECONDS = 5.0
SEARCH_SECONDS = 5.0
EXCERPTS_PER_FILE = 5
LINE_WIDTH = 240

_QUICK_MATCH_SECONDS = 0.002
_MAX_UNROLLED_SIZE = 100_000

_GLOB_TOKEN = re.compile(r"\*{2,}/|\*+|.", re.DOTALL)
_ANY_WITH_ENDING = re.compile(r"\*\*(?:/\*)?(?P<ending>[^*?/]*)")
_PATTERN_TOKEN = re.compile(r"(?P<group>\))?(?:(?P<plus>\+)|\{(?P<least>\d+))|.", re.DOTALL)
# Without these, what matches in a line also matches in its note: lookarounds, flags and verbs,
# anchors of the whole text, and repeats that give nothing back.
_LOOKS_PAST_A_MATCH = re.compile(r"\(\?(?!i\)|:)|\(\*|\\[AZzGRX]|[*+?}]\+")
_VERBOSE_FLAG = re.compile(r"\(\?\w*x[\w-]*[:)]")


class Found(NamedTuple):
    name: str
    path: str
    is_folder: bool
    modified: float


class Glob:
    """`*` and `?` stay inside a name, `**` crosses folders, and `**/` may match nothing.

    Attributes:
        depth: How many names a matching path can have.
    """

    def __init__(self, pattern: str) -> None:
        pattern = pattern.strip().replace("\\", "/").removeprefix("./").strip("/")
        self._tokens = _GLOB_TOKEN.findall(_plain(pattern))
        usual = _ANY_WITH_ENDING.fullmatch(_plain(pattern))
        self._only_ending = usual["ending"] if usual else None
        self.depth = math.inf if "**" in pattern else pattern.count("/") + 1

    def matches(self, path: str) -> bool:
        path = _plain(path)
        if self._only_ending is not None:
            return path.endswith(self._only_ending)
        reached = {0}
        for token in self._tokens:
            reached = _advance(reached, token, path)
            if not reached:
                return False
        return len(path) in reached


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


def search(fence: Fence, pattern: str, file_pattern: str, context: int, most: int) -> str:
    found, notices = find(fence, fence.root, Glob(file_pattern))
    files = [each for each in found if not each.is_folder]
    if not files:
        return "\n".join([f"No file matches {file_pattern}. Use **/ for subfolders.", *notices])
    compiled, deadline = _compiled(pattern), time.monotonic() + SEARCH_SECONDS
    for_notes = None if _LOOKS_PAST_A_MATCH.search(pattern) else _compiled(pattern, regex.MULTILINE)
    blocks: list[str] = []
    try:
        for file in files:
            if time.monotonic() > deadline:
                raise TimeoutError
            text = well_formed(text_if_note(Path(file.path))).replace("\r\n", "\n")
            if not text or not _may_match(for_notes, text):
                continue
            lines = text.removesuffix("\n").split("\n")
            if not (hits := _hits(compiled, lines, deadline)):
                continue
            if len(blocks) == most:
                notices.append("[More files match. Raise max_results, or narrow the search.]")
                break
            blocks.append("\n".join([file.name, *_excerpts(lines, hits, context)]))
    except (TimeoutError, MemoryError):
        stopped = f"The search was stopped after {SEARCH_SECONDS:g} s. Simplify the pattern."
        if not blocks:
            raise InvalidInput(stopped) from None
        notices.append(f"[{stopped}]")
    return "\n\n".join([*(blocks or [f"No match in {counted(len(files), 'file')}."]), *notices])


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


def _advance(starts: set[int], token: str, path: str) -> set[int]:
    """Where in the path a token can end, given where it can start."""
    rest = range(min(starts), len(path))
    if token.startswith("**") and token.endswith("/"):
        return starts | {at + 1 for at in rest if path[at] == "/"}
    if token.startswith("*"):
        ends = set(starts)
        for at in rest:
            if at in ends and (token != "*" or path[at] != "/"):
                ends.add(at + 1)
        return ends
    if token == "?":
        return {at + 1 for at in starts if path[at : at + 1] not in ("", "/")}
    return {at + 1 for at in starts if path.startswith(token, at)}


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _compiled(pattern: str, flags: int = 0) -> regex.Pattern[str]:
    try:
        _check_unrolled_size(pattern)
        return regex.compile(pattern, flags, cache_pattern=False)
    except (regex.error, OverflowError, RecursionError, ValueError, KeyError) as error:
        raise InvalidInput(
            f"The pattern is not a regular expression that can be searched for: {error}."
        ) from None


def _check_unrolled_size(pattern: str) -> None:
    """Compiling has no timeout, and copies what must repeat: `(a{9999}){9999}` takes gigabytes.

    The size is never too low, since a repeated group counts as all that stands before it.
    """
    if _VERBOSE_FLAG.search(pattern):  # Spaces and comments could hide a count.
        raise ValueError("write it on one line, without the flag x")
    size = 0
    for token in _PATTERN_TOKEN.finditer(pattern):
        copies = 2 if token["plus"] else int(token["least"] or 0) + 1
        size = size * copies if token["group"] else size + copies
        if size > _MAX_UNROLLED_SIZE:
            raise ValueError("it repeats too much")


def _may_match(pattern: regex.Pattern[str] | None, text: str) -> bool:
    """One search of a whole note costs far less than one for each line."""
    try:
        return not pattern or bool(
            pattern.search(text, concurrent=False, timeout=_QUICK_MATCH_SECONDS)
        )
    except TimeoutError:
        return True


def _hits(pattern: regex.Pattern[str], lines: list[str], deadline: float) -> dict[int, int]:
    """The column of the first match in each line that has one. Raises `TimeoutError`."""
    hits = {}
    for at, line in enumerate(lines):
        if (seconds_left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        # A slow match must let other threads run. But to give way at every line would mean to
        # wait for a busy event loop at every line.
        try:
            match = pattern.search(line, concurrent=False, timeout=_QUICK_MATCH_SECONDS)
        except TimeoutError:
            match = pattern.search(line, concurrent=True, timeout=seconds_left)
        if match:
            hits[at] = match.start()
    return hits


def _excerpts(lines: list[str], hits: dict[int, int], context: int) -> list[str]:
    """Numbered lines as grep gives them: `:` marks a match, and `-` its context."""
    shown = sorted(
        {
            at
            for hit in list(hits)[:EXCERPTS_PER_FILE]
            for at in range(max(0, hit - context), min(len(lines), hit + context + 1))
        }
    )
    rows = [
        f"{at + 1}{':' if at in hits else '-'} {_near(lines[at], hits.get(at))}" for at in shown
    ]
    if left_out := len(hits.keys() - shown):
        rows.append(f"[{left_out:,} more in this file.]")
    return rows


def _near(line: str, column: int | None) -> str:
    start = max(0, (column or 0) - LINE_WIDTH // 3) if len(line) > LINE_WIDTH else 0
    end = start + LINE_WIDTH
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
