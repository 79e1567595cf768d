"""`retrospection.md` and the archives beside it: how an entry is spelled, added and removed.

The file is the user's, who may have added, reworded or broken anything in it. So nothing here
prints it anew: every operation cuts and joins the text that was found.
"""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import pairwise
from typing import Self
from urllib.parse import quote, unquote

from smarthole_actors.errors import StorageError
from smarthole_actors.records import TITLE_LIMIT
from smarthole_actors.text import decode, encode, line_end, one_line
from smarthole_actors.vault.files import OWN_FOLDER, Files, rewrite
from smarthole_actors.vault.markdown import contained, literal
from smarthole_actors.vault.staging import finish_saved_plan, saved_plan

PATH = f"{OWN_FOLDER}/retrospection.md"
SIZE_LIMIT = 8 * 1024 * 1024

_ARCHIVE_NAME = re.compile(r"retrospection-\d{4}-\d\d-\d\d(?:-\d+)?\.md")
# The plan that names the archive to which entries are moving, while they may be in both files.
_MOVE_PLAN = "archiving"

MARKER = re.compile(r"<!-- conversation: ([^\s<>]*) -->")

# `strftime` would follow the locale.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TITLE_LABEL = re.compile(
    r"(?:#{1,6}\s*)?(?P<dress>[*_]{0,3})title(?P<closed>(?P=dress)\s*:|\s*:(?P=dress))?"
    r"(?(closed)|\s*:)",
    re.IGNORECASE,
)
_WRAPPED = re.compile(r"\*{1,3}([^*]+)\*{1,3}|__([^_]+)__|[\"“]([^\"“”]+)[\"”]")

# Loose enough for the SmartHole plugin's stamps in any locale, for no-break spaces, and for a dash
# that an editor saved as a hyphen or in Windows-1252.
_HEADING = r"## (?=[^\n]*[ \xa0][-—\udc97][ \xa0])[^\n]*\d[:.]\d\d[^\n\d]{0,12}$"
_RULE = r"---[ \t]*\r?$"

_ENTRY_HEADING = re.compile(f"^{_HEADING}", re.MULTILINE)
_BETWEEN_ENTRIES = re.compile(rf"^{_RULE}\s*\n(?={_HEADING})", re.MULTILINE)
_LANDMARK = re.compile(rf"{MARKER.pattern}|^## |^{_RULE}", re.MULTILINE)
_AFTER_MARKER = re.compile(rf"\s*(?:^{_RULE}\n?(?:\r?\n)?|^(?={_HEADING})|\Z)", re.MULTILINE)
_FRONT_MATTER = re.compile(
    rf"{_RULE}\n(?:(?!{_HEADING}|{MARKER.pattern})[^\n]*\n)*?(?:{_RULE}|\.\.\.\r?$)(?:\r?\n)*",
    re.MULTILINE,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Entry:
    """A retrospection to write. Set `maybe_written` if an earlier try may have reached the disk."""

    conversation_id: str
    title: str | None
    text: str
    ended_at: datetime
    maybe_written: bool = False

    def render(self) -> str:
        """The entry as Markdown with LF line ends, ready to stand in front of another."""
        title = literal(one_line(self.title or "", TITLE_LIMIT)) or "Untitled"
        blocks = (
            f"## {title} — {_local_stamp(self.ended_at)}",
            contained(self.text),
            f"<!-- conversation: {quote(self.conversation_id, ':@', errors='surrogatepass')} -->",
            "---",
        )
        return "".join(f"{block}\n\n" for block in blocks if block)


def marked_id(marker: re.Match[str]) -> str:
    """The conversation that a match of `MARKER` names."""
    try:
        return unquote(marker[1], errors="surrogatepass")
    except UnicodeDecodeError:  # mistyped by hand
        return marker[1]


def split_title(answer: str) -> tuple[str | None, str]:
    """Lift a first line `Title: …` off a model's answer. Any other answer is all text."""
    first_line, _, rest = answer.strip().partition("\n")
    label = _TITLE_LABEL.match(first_line)
    if label is None:
        return None, answer.strip()
    title = first_line[label.end() :].strip()
    if not label["closed"]:  # **Title: the whole line is bold**
        title = title.removesuffix(label["dress"])
    if wrapped := _WRAPPED.fullmatch(title):
        title = "".join(wrapped.groups(""))
    return one_line(title, TITLE_LIMIT) or None, rest.strip()


def _local_stamp(moment: datetime) -> str:
    local = moment.astimezone()
    clock = f"{local.hour % 12 or 12}:{local.minute:02} {'AM' if local.hour < 12 else 'PM'}"
    return f"{_MONTHS[local.month - 1]} {local.day}, {local.year}, {clock}"


@dataclass(frozen=True, slots=True)
class Page:
    """The main file or an archive, as text. `front_matter + body` is all of it."""

    original: bytes | None
    front_matter: str
    body: str

    @classmethod
    def parse(cls, content: bytes | None) -> Self:
        text = decode(content)
        front_matter = _FRONT_MATTER.match(text)
        end = front_matter.end() if front_matter else 0
        return cls(content, text[:end], text[end:])

    def to_bytes(self) -> bytes:
        return encode(self.front_matter + self.body, like=self.original)

    def conversation_ids(self) -> set[str]:
        return set(map(marked_id, MARKER.finditer(self.front_matter + self.body)))

    def with_on_top(self, entries: str) -> Self:
        """Add rendered entries, in the page's own line ends."""
        if self.front_matter and not self.front_matter.endswith("\n"):
            entries = "\n" + entries
        entries = entries.replace("\n", line_end(self.front_matter or self.body))
        return replace(self, body=entries + self.body)

    def without_entries(self, conversation_ids: Set[str]) -> Self:
        """Cut these conversations' entries, except those whose bounds are unclear.

        An entry's text never holds a landmark. So it is whole if the landmark before its marker
        is a dated heading, and nothing stands between the marker and the closing rule.
        """
        kept, position = [], 0
        for before, landmark in pairwise(_LANDMARK.finditer(self.body)):
            if landmark[1] is None or marked_id(landmark) not in conversation_ids:
                continue
            heading = _ENTRY_HEADING.match(self.body, before.start())
            ending = _AFTER_MARKER.match(self.body, landmark.end())
            if heading and ending and self.body[landmark.start() - 1] == "\n":
                kept.append(self.body[position : heading.start()])
                position = ending.end()
        return replace(self, body="".join(kept) + self.body[position:])

    def overflow(self, keep_bytes: int) -> Self:
        """The oldest entries, beyond about `keep_bytes`, as a page. The newest is never in it."""
        newest, *older = self._sections()
        size = len(encode(self.front_matter + newest, like=self.original))
        for index, section in enumerate(older):
            size += len(encode(section, like=self.original))
            if size > keep_bytes:
                return replace(self, front_matter="", body="".join(older[index:]))
        return replace(self, front_matter="", body="")

    def without_copies_of(self, archive: "Page") -> Self:
        """Cut what the archive holds word for word, once for each copy, the oldest first."""
        copies = Counter(map(_wording, archive._sections()))
        kept = []
        for section in reversed(self._sections()):
            if copies[wording := _wording(section)]:
                copies[wording] -= 1
            else:
                kept.append(section)
        return replace(self, body="".join(reversed(kept)))

    def _sections(self) -> list[str]:
        """The body, cut wherever a rule meets a dated heading."""
        cuts = [between.end() for between in _BETWEEN_ENTRIES.finditer(self.body)]
        return [self.body[start:end] for start, end in pairwise([0, *cuts, len(self.body)])]


def _wording(section: str) -> str:
    """What is left the same by an editor that tidies line ends."""
    return section.replace("\r\n", "\n").rstrip()


@dataclass(frozen=True, slots=True)
class Removal:
    """How many conversations lost their entry, and a sentence on each thing that was left."""

    removed: int
    problems: tuple[str, ...]


class RetrospectionFile:
    """The entries of one vault. Every method blocks, and holds the vault's lock while it runs."""

    def __init__(
        self, files: Files, limit: int = SIZE_LIMIT, *, today: Callable[[], date] = date.today
    ) -> None:
        self._files = files
        self._limit = limit
        self._today = today

    def prepend(self, entries: Sequence[Entry]) -> None:
        """Put entries, given oldest first, on top in one write. They are on disk on return.

        After a `StorageError` either all were written or none: try again with `maybe_written`.
        """
        rendered = [(entry, entry.render()) for entry in entries]  # before others must wait
        with self._files.locked():
            content = rewrite(self._files, PATH, lambda old: self._with_new(rendered, old))
            try:
                if finish_saved_plan(self._files, _MOVE_PLAN, self._trim):
                    content = self._files.read(PATH)
                if content and len(content) > self._limit:
                    self._move_oldest(Page.parse(content))
            except StorageError as error:
                logger.warning("Archiving failed, and the next write will try again. %s", error)

    def conversation_ids(self) -> set[str]:
        """The conversations that have an entry, in the file or an archive."""
        with self._files.locked():
            return self._page(PATH).conversation_ids() | self._archived_ids()

    def remove(self, conversation_ids: Iterable[str]) -> Removal:
        """Remove these conversations' entries everywhere. What fails is reported, not raised."""
        unwanted = set(conversation_ids)
        removed: set[str] = set()
        problems: list[str] = []

        def remove_from(path: str) -> None:
            try:
                gone, left = self._remove_from(path, unwanted)
            except StorageError as error:
                problems.append(str(error))
            else:
                removed.update(gone)
                problems.extend(_unclear_entry(path, left_id) for left_id in sorted(left))

        try:
            with self._files.locked():
                remove_from(PATH)
                for archive in self._archives():
                    remove_from(archive)
        except StorageError as error:
            problems.append(str(error))
        return Removal(len(removed), tuple(problems))

    def _with_new(self, rendered: list[tuple[Entry, str]], content: bytes | None) -> bytes | None:
        page = Page.parse(content)
        doubtful = {entry.conversation_id for entry, _ in rendered if entry.maybe_written}
        written = page.conversation_ids() if doubtful else set()
        if doubtful - written:
            written |= self._archived_ids()
        new = []
        for entry, markdown in rendered:
            if not (entry.maybe_written and entry.conversation_id in written):
                new.append(markdown)
                written.add(entry.conversation_id)
        return page.with_on_top("".join(reversed(new))).to_bytes() if new else None

    def _remove_from(self, path: str, unwanted: Set[str]) -> tuple[set[str], set[str]]:
        """Return the ids whose entries are gone from this file, and those that had to stay."""
        found: set[str] = set()

        def cut(content: bytes | None) -> bytes | None:
            nonlocal found
            page = Page.parse(content)
            found = page.conversation_ids() & unwanted
            return page.without_entries(found).to_bytes() if found else None

        content = rewrite(self._files, path, cut)
        left = Page.parse(content).conversation_ids() & found if found else set()
        return found - left, left

    def _move_oldest(self, page: Page) -> None:
        oldest = page.overflow(keep_bytes=self._limit // 2)
        if not oldest.body:
            return
        name = self._unused_archive_name()
        with saved_plan(self._files, _MOVE_PLAN, name):
            # If someone else has just taken the name, the next write tries again.
            if self._files.replace(f"{OWN_FOLDER}/{name}", oldest.to_bytes(), expected=None):
                self._trim(name)

    def _trim(self, name: str) -> None:
        """Cut from the main file what has been copied to this archive."""
        path = f"{OWN_FOLDER}/{name}"
        if _ARCHIVE_NAME.fullmatch(name) and (archive := self._page(path)).body:
            trimmed = rewrite(
                self._files,
                PATH,
                lambda old: old and Page.parse(old).without_copies_of(archive).to_bytes(),
            )
            # An entry that is still in both was edited since it was copied, and the edit wins.
            if edited := Page.parse(trimmed).conversation_ids() & archive.conversation_ids():
                self._remove_from(path, edited)

    def _unused_archive_name(self) -> str:
        taken = set(self._files.names(OWN_FOLDER))
        stem = f"retrospection-{self._today().isoformat()}"
        names = (f"{stem}-{n}.md" if n > 1 else f"{stem}.md" for n in itertools.count(1))
        return next(name for name in names if name not in taken)

    def _archives(self) -> list[str]:
        names = filter(_ARCHIVE_NAME.fullmatch, self._files.names(OWN_FOLDER))
        return [f"{OWN_FOLDER}/{name}" for name in names]

    def _archived_ids(self) -> set[str]:
        return {found for path in self._archives() for found in self._page(path).conversation_ids()}

    def _page(self, path: str) -> Page:
        return Page.parse(self._files.read(path))


def _unclear_entry(path: str, conversation_id: str) -> str:
    return (
        f"The entry of conversation {conversation_id} in {path} was edited, and its start or end "
        "is no longer clear. Remove it by hand."
    )
