"""Reads a vault's notes. One that cannot be used is named in a warning, and the rest goes on."""

import re
from datetime import date

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.weekly.dates import read_day
from smarthole_actors.reflection.weekly.markup import spaced
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.text import well_formed
from smarthole_actors.vault.encoding import TextFormat
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.front_matter import BrokenFrontMatter, Note, read_note

NOTE_BYTES = 1024 * 1024

_ENTITY = re.compile(r"\b(?:people|orgs|projects)/\w[\w-]*", re.IGNORECASE)


class Notes:
    """Every method blocks."""

    def __init__(self, folder: Folder, warn: Warnings) -> None:
        self._folder = folder
        self.warn = warn

    def names(self, folder: str) -> list[str]:
        """What a folder holds, without hidden files. A plain file holds nothing."""
        try:
            names = self._folder.names(folder) if self._folder.is_folder(folder) else []
        except (StorageError, InvalidInput) as error:
            self.warn(f"{folder} was left out. {error}")
            return []
        return [name for name in names if not name.startswith(".")]

    def content(self, path: str, limit: int | None = None) -> bytes | None:
        """`None` if it is missing or cannot be read."""
        try:
            return self._folder.read_start(path, limit) if limit else self._folder.read(path)
        except (StorageError, InvalidInput) as error:
            self.warn(f"{path} was left out. {error}")
            return None

    def read(self, path: str) -> Note | None:
        """`None` if it is missing or cannot be used."""
        content = self.content(path, NOTE_BYTES)
        try:
            return None if content is None else read_note(self._text(path, content))
        except BrokenFrontMatter as error:
            self.warn(f"{path} was left out. {error}")
            return None

    def body(self, path: str) -> str:
        note = self.read(path)
        return note.body.strip() if note else ""

    def day(self, path: str, note: Note, *fields: str) -> date | None:
        """The date in the first of these fields that has one."""
        for field in fields:
            if text := note.text(field):
                if day := read_day(text):
                    return day
                self.warn(
                    f"In {path}, {field} is {text!r:.60}, which is no date or could mean two. "
                    "Write it as YYYY-MM-DD."
                )
        return None

    def _text(self, path: str, content: bytes) -> str:
        text = TextFormat.of(content).decode(content)
        mended = well_formed(text)
        if len(content) == NOTE_BYTES:
            self.warn(f"Only the first {NOTE_BYTES:,} bytes of {path} were read.")
        elif mended != text or "\0" in text:
            self.warn(f"{path} is not UTF-8, so some of its letters were misread. Save it again.")
        return spaced(mended)


def keyword(note: Note, field: str) -> str:
    """A field such as `status`, in lower case. Property editors may save it as a list of one."""
    match note.fields.get(field):
        case [str(only)]:
            return only.strip().casefold()
    return note.text(field).casefold()


def mentions(note: Note) -> list[str]:
    """The people, organisations and projects that a note names, each once."""
    listed = note.fields.get("mentions")
    entries = listed if isinstance(listed, list) else note.text("mentions").split(",")
    names = [each.strip() for each in entries if isinstance(each, str)]
    distinct: dict[str, str] = {}
    for name in filter(None, [*names, *_ENTITY.findall(note.body)]):
        distinct.setdefault(name.casefold(), name)
    return list(distinct.values())
