"""One folder of memories. This is the only code that writes them."""

import posixpath
from collections.abc import Iterable
from datetime import UTC

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.memories.index import LINE_LIMIT, NAME, Index
from smarthole_actors.reflection.memories.memory import Candidate, Memory, Topic, name_for
from smarthole_actors.reflection.notes import Shelf, edit_note, read_shelf, stem_of
from smarthole_actors.reflection.proposals import Proposals
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.front_matter import Document, read_note

PROPOSALS = ".proposals"
MAX_PROPOSALS = 200


class IndexFull(InvalidInput):
    pass


class MemoryFolder:
    """`path` is empty for the root of the files."""

    def __init__(self, files: Files, path: str) -> None:
        self.files = files
        self.path = path
        self.proposals = Proposals(files, posixpath.join(path, PROPOSALS), Candidate)

    @property
    def index(self) -> Index:
        return Index(self.files, self.path)

    def read(self) -> Shelf[Memory]:
        return read_shelf(self.files, self.path, Memory.parse, but=NAME)

    def apply(self, change: Candidate) -> Candidate:
        """Return the change as it turned out, since the folder may have changed since its plan.

        Raises:
            IndexFull, InvalidInput: if there is no room, or the memory's file is damaged.
        """
        shelf = self.read()
        change = placed(change.but(skipped=None), shelf.items)
        if change.skipped or change.action == "work_item":
            return change
        if change.file is None:
            self._check_room(change, shelf)
        file = change.file or f"{change.type}_{change.name}.md"
        path = posixpath.join(self.path, file)
        if change.action == "delete":
            self.index.remove(file)
            self.files.delete(path)
            return change

        def write(document: Document) -> None:
            if change.file is None:
                document.set(name=change.name)
            document.set(description=change.description, type=change.type)
            document.set(source=change.source, quote=change.quote)
            document.set(updated=change.at.astimezone(UTC).isoformat())
            document.body = f"\n{change.text}\n"

        edit_note(self.files, path, write)
        self.index.put(Memory.parse(path, read_note(self.files.read(path) or b"")))
        return change

    def defer(self, change: Candidate) -> bool:
        """Keep it for review, if there is room."""
        waiting = self.files.names(posixpath.join(self.path, PROPOSALS))
        if has_room := len(waiting) < MAX_PROPOSALS or f"{change.id}.md" in waiting:
            self.proposals.put(change)
        return has_room

    def _check_room(self, change: Candidate, shelf: Shelf[Memory]) -> None:
        for path, warning in zip(shelf.damaged, shelf.warnings(), strict=True):
            if change.topic.is_named(Topic(name_for(stem_of(path)))):
                raise InvalidInput(warning)
        if self.index.is_full():
            raise IndexFull(
                f"{self.index.path} must stay under {LINE_LIMIT} lines. Delete a memory first."
            )


def placed(change: Candidate, memories: Iterable[Memory]) -> Candidate:
    """Update before create: the change, aimed at the memory of its topic if there is one."""
    if change.skipped or change.action == "work_item":
        return change
    memory = _memory_of(change, list(memories))
    if memory is None and change.action == "delete":
        return change.skip("there is no such memory")
    if memory is None:
        return change.but(action="create", file=None)
    if memory.updated and memory.updated > change.at:
        return change.skip(f"{posixpath.basename(memory.path)} is newer")
    action = "delete" if change.action == "delete" else "update"
    return change.but(action=action, file=posixpath.basename(memory.path))


def _memory_of(change: Candidate, memories: list[Memory]) -> Memory | None:
    if change.file and change.action == "delete":  # Never a twin in the place of a file that went.
        return next((m for m in memories if posixpath.basename(m.path) == change.file), None)
    topic = change.topic
    matches = [
        *(each for each in memories if name_for(stem_of(each.path)) == change.name),
        *(each for each in memories if topic.is_named(each.topic)),
        *(each for each in memories if topic.is_described(each.topic)),
    ]
    return matches[0] if matches else None
