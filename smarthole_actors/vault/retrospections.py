"""`retrospection.md` and the archives beside it."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from datetime import date

from smarthole_actors.errors import StorageError
from smarthole_actors.vault.entry import Entry
from smarthole_actors.vault.files import OWN_FOLDER, STATE_FOLDER, Files, rewrite
from smarthole_actors.vault.page import Page

PATH = f"{OWN_FOLDER}/retrospection.md"
SIZE_LIMIT = 8 * 1024 * 1024

_ARCHIVE_NAME = re.compile(r"retrospection-\d{4}-\d\d-\d\d(?:-\d+)?\.md")
# Names the archive that entries are moving to, for as long as they may be in both files.
_MOVE_UNDER_WAY = f"{STATE_FOLDER}/archiving"

logger = logging.getLogger(__name__)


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
                if self._finish_move():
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
        rewrite(self._files, _MOVE_UNDER_WAY, lambda _: name.encode())
        if self._files.replace(f"{OWN_FOLDER}/{name}", oldest.to_bytes(), expected=None):
            self._finish_move()
        else:
            self._files.delete(_MOVE_UNDER_WAY)  # someone else just took the name

    def _finish_move(self) -> bool:
        """Trim what a move has copied to its archive. Return false if none was under way."""
        noted = self._files.read(_MOVE_UNDER_WAY)
        if noted is None:
            return False
        name = noted.decode(errors="replace")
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
        self._files.delete(_MOVE_UNDER_WAY)
        return True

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
