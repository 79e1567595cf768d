"""A folder's `MEMORY.md`. It lists the most useful memories; recall reads the files themselves."""

import posixpath
import re
import unicodedata
from urllib.parse import quote, unquote

from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.markdown import inline, literal
from smarthole_actors.vault.notes import edit_lines, lines_of

INDEX_NAME = "MEMORY.md"
INDEX_LINE_LIMIT = 200

_ENTRY = re.compile(
    r"""\s*(?:[-*+]|\d+\.)\s+[*_`]*(?:
        \[\[ (?P<wiki>[^\]|\#]+)
      | \[ (?:\\.|[^\]\\])* \]
        \( \s* (?: <(?P<angled>[^>]+)> | (?P<plain>.+?\.md) ) (?:\#[^\s)]*)? (?:\s+"[^"]*")? \s* \)
    )""",
    re.VERBOSE | re.IGNORECASE,
)


class Index:
    """A line `- [name](file.md) — description` for each memory. Other lines stay as they are."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files = files
        name = next(
            (each for each in files.names(folder) if each.lower() == INDEX_NAME.lower()), INDEX_NAME
        )
        self.path = posixpath.join(folder, name)

    def lines(self) -> list[str]:
        return lines_of(self._files.read(self.path))

    def entries(self) -> list[str]:
        """The file that each entry links to."""
        return list(filter(None, map(_target, self.lines())))

    def is_full(self) -> bool:
        return len(self.lines()) + 1 >= INDEX_LINE_LIMIT

    def put(self, memory: Memory) -> None:
        self._replace(memory.file, _entry(memory))

    def fit(self, memories: list[Memory]) -> None:
        """Past the limit the least useful entries leave. Below it, the most useful others enter."""
        by_use = {folded(m.file): m for m in sorted(memories, key=lambda each: each.usefulness)}

        def edit(lines: list[str]) -> list[str]:
            targets = [folded(_target(line)) for line in lines]
            room, listed = INDEX_LINE_LIMIT - 1 - len(lines), set(targets)
            if room >= 0:
                others = [by_use[file] for file in reversed(by_use) if file not in listed]
                return lines + list(map(_entry, others[:room]))
            leaving = [file for file in by_use if file in listed][:-room]
            return [line for line, file in zip(lines, targets, strict=True) if file not in leaving]

        edit_lines(self._files, self.path, edit)

    def remove(self, file: str) -> None:
        self._replace(file, None)

    def _replace(self, file: str, entry: str | None) -> None:
        def edit(lines: list[str]) -> list[str]:
            found = [at for at, line in enumerate(lines) if folded(_target(line)) == folded(file)]
            kept = [line for at, line in enumerate(lines) if at not in found]
            if entry is not None:
                kept.insert(found[0] if found else len(kept), entry)
            return kept

        edit_lines(self._files, self.path, edit)


def _entry(memory: Memory) -> str:
    link = quote(memory.file, errors="surrogateescape")
    return f"- [{literal(memory.name)}]({link}) — {inline(memory.description)}"


def folded(file: str) -> str:
    """As a disk that ignores letter case and Unicode form sees a name."""
    return unicodedata.normalize("NFC", file).casefold()


def _target(line: str) -> str:
    link = _ENTRY.match(line)
    if link is None:
        return ""
    file = link["angled"] or link["plain"] or f"{link['wiki'].strip().removesuffix('.md')}.md"
    return "" if "://" in file else posixpath.normpath(unquote(file).replace("\\", "/"))
