"""Names for new notes and folders: ones that Obsidian shows and links, and Windows can store."""

import os
import posixpath
import re
from pathlib import Path

from smarthole_actors.agent.vault.fence import Fence, folded
from smarthole_actors.errors import InvalidInput

NAME_BYTES = 255

# Behind any other dot, as in "Plan v1.2" or "Node.js", the name just goes on.
_TEXT_ENDINGS = (
    *(".md", ".canvas", ".base", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml"),
    *(".toml", ".xml", ".html", ".css", ".svg", ".ics", ".bib", ".tex", ".py", ".sh", ".log"),
)
_BETTER = str.maketrans(
    {":": " - ", "|": " - ", "[": "(", "]": ")", '"': "'"} | dict.fromkeys("#^<>?*", " ")
)
_DEVICE = re.compile(r"(?:con|prn|aux|nul|(?:com|lpt)[1-9¹²³])(?= *(?:\.|$))", re.IGNORECASE)


def note_path(fence: Fence, path: str) -> str:
    """The path with `.md`, unless it names what exists or another kind of text file."""
    found = fence.to_read(path)
    return path if found == fence.root or os.path.lexists(found) else _with_ending(path)


def destination_for(fence: Fence, old: Path, path: str) -> str:
    """A file that moves keeps its ending, unless it is given another."""
    path = path.strip()
    if os.path.isdir(fence.to_read(path)) or old.is_dir():  # noqa: PTH112 - it may be too long
        return path
    if old.suffix.lower() == ".md":
        return _with_ending(path)
    return path if posixpath.splitext(path)[1] else path + old.suffix


def check_new_names(fence: Fence, path: Path, *, kept: str = "") -> None:
    """Names that exist are the owner's affair, and so is one that is `kept` in a move."""
    step, better = fence.root, []
    names = list(path.relative_to(fence.root).parts)
    for name in names:
        step /= name
        is_old = os.path.lexists(step) or (step == path and name == kept)
        better.append(name if is_old else _better(name))
    if better != names:
        raise InvalidInput(
            f"Obsidian cannot link to {fence.name(path)}, or Windows cannot store it. "
            f"Use {'/'.join(better)} instead."
        )


def _with_ending(path: str) -> str:
    has_ending = folded(path).endswith((*_TEXT_ENDINGS, "/", "\\"))
    return path if has_ending else f"{path.strip().rstrip('.')}.md"


def _better(name: str) -> str:
    """The name itself, if nothing is wrong with it."""
    mended = re.sub("%%+", "%", name.translate(_BETTER)).strip().rstrip(". ")
    if mended == name and not _DEVICE.match(name) and len(name.encode()) <= NAME_BYTES:
        return name
    stem, ending = posixpath.splitext(name) if name.lower().endswith(_TEXT_ENDINGS) else (name, "")
    stem = " ".join(re.sub("%%+", "%", re.sub(":+", ":", stem).translate(_BETTER)).split())
    stem = stem.encode()[: NAME_BYTES - 20].decode(errors="ignore").strip(".- ")
    if device := _DEVICE.match(stem):
        stem = f"{device[0]} note{stem[device.end() :]}"
    return (stem or "Untitled") + ending
