"""What the Markdown files of lessons, memories and proposals have in common."""

import posixpath
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Generic, NamedTuple, TypeVar

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.text import one_line, well_formed
from smarthole_actors.vault.encoding import TextFormat, line_end
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.front_matter import Document, Note, read_note
from smarthole_actors.vault.markdown import contained, literal

T = TypeVar("T")

TEXT_LIMIT = 1_000
QUOTE_LIMIT = 300

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


class Shelf(NamedTuple, Generic[T]):
    """The notes of one folder, and by path what is wrong with each of the others."""

    items: list[T]
    damaged: dict[str, str]

    def warnings(self) -> list[str]:
        return [
            f"{path} is damaged, and was left alone. {why}" for path, why in self.damaged.items()
        ]


def read_shelf(
    files: Files, folder: str, parse: Callable[[str, Note], T], *, but: str = ""
) -> Shelf[T]:
    """`parse` gets each note's path and content, and raises `InvalidInput` for a damaged one."""
    shelf: Shelf[T] = Shelf([], {})
    for name in files.names(folder):
        if (
            name.lower().endswith(".md")
            and not name.startswith(".")
            and name.lower() != but.lower()
        ):
            path = posixpath.join(folder, name)
            try:
                if (content := files.read(path)) is not None:
                    shelf.items.append(parse(path, read_note(content)))
            except (InvalidInput, StorageError) as error:
                shelf.damaged[path] = str(error)
    return shelf


def edit_note(files: Files, path: str, edit: Callable[[Document], None]) -> None:
    def change(content: bytes | None) -> bytes:
        document = Document(content)
        edit(document)
        return document.render()

    rewrite(files, path, change)


def edit_lines(files: Files, path: str, edit: Callable[[list[str]], list[str]]) -> None:
    """Change a text file by its lines, and keep its encoding and line ends."""

    def change(content: bytes | None) -> bytes | None:
        saved_as = TextFormat.of(content or b"")
        before = lines_of(content)
        after = edit(list(before))
        end = line_end(saved_as.decode(content or b""))
        return None if after == before else saved_as.encode("".join(each + end for each in after))

    rewrite(files, path, change)


def text_of(content: bytes | None) -> str:
    text = TextFormat.of(content or b"").decode(content or b"")
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def lines_of(content: bytes | None) -> list[str]:
    text = text_of(content)
    return text.removesuffix("\n").split("\n") if text else []


def clipped(text: str, limit: int = TEXT_LIMIT) -> str:
    """A user's or a model's text as one printable line."""
    return _CONTROL.sub("\ufffd", well_formed(one_line(_COLOUR.sub("", text), limit)))


def inline(text: str, limit: int = TEXT_LIMIT) -> str:
    """The same, as Markdown that affects nothing around it."""
    line = clipped(text, limit)
    safe = contained(line)
    return literal(line) if "\n" in safe else safe


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def time_of(text: str) -> datetime | None:
    """An ISO date or time. One without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
