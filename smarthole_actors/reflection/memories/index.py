"""`MEMORY.md`: a line `- [name](file.md) — description` for each memory."""

import posixpath
import re
import unicodedata
from urllib.parse import quote, unquote

from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.reflection.notes import edit_lines, inline, lines_of
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.markdown import literal

NAME = "MEMORY.md"
LINE_LIMIT = 200

_ENTRY = re.compile(
    r"""\s*(?:[-*+]|\d+\.)\s+[*_`]*(?:
        \[\[ (?P<wiki>[^\]|\#]+)
      | \[ (?:\\.|[^\]\\])* \]
        \( \s* (?: <(?P<angled>[^>]+)> | (?P<plain>.+?\.md) ) (?:\#[^\s)]*)? (?:\s+"[^"]*")? \s* \)
    )""",
    re.VERBOSE | re.IGNORECASE,
)


class Index:
    """Lines that are no entries, such as headings, stay as they are."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files = files
        name = next((each for each in files.names(folder) if each.lower() == NAME.lower()), NAME)
        self.path = posixpath.join(folder, name)

    def lines(self) -> list[str]:
        return lines_of(self._files.read(self.path))

    def entries(self) -> list[str]:
        """The file that each entry links to."""
        return list(filter(None, map(_target, self.lines())))

    def is_full(self) -> bool:
        return len(self.lines()) + 1 >= LINE_LIMIT

    def put(self, memory: Memory) -> None:
        file = posixpath.basename(memory.path)
        link = quote(file, errors="surrogateescape")
        self._replace(file, f"- [{literal(memory.name)}]({link}) — {inline(memory.description)}")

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


def folded(file: str) -> str:
    """As a disk that ignores letter case and Unicode form sees a name."""
    return unicodedata.normalize("NFC", file).casefold()


def _target(line: str) -> str:
    link = _ENTRY.match(line)
    if link is None:
        return ""
    file = link["angled"] or link["plain"] or f"{link['wiki'].strip().removesuffix('.md')}.md"
    return "" if "://" in file else posixpath.normpath(unquote(file).replace("\\", "/"))
