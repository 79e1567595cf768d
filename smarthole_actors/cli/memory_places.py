"""From `--user`, `--key` and `--dir` to folders of memories."""

from pathlib import Path
from typing import NamedTuple

from smarthole_actors.cli.visiting import existing_vault
from smarthole_actors.conversation.inputs import checked_name
from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.scopes import ROOT, Scope, scope_folders
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Folder


class Whose(NamedTuple):
    user: str | None
    key: str | None
    directory: Path | None

    def check(self) -> None:
        for kind, name in (("user", self.user), ("key", self.key)):
            if name is not None:
                checked_name(kind, name)


class Place(NamedTuple):
    files: Folder
    path: str
    scope: Scope | None = None

    @property
    def folder(self) -> MemoryFolder:
        return MemoryFolder(self.files, self.path)

    def shown(self, path: str) -> Path:
        return self.files.root / path

    def __str__(self) -> str:
        return (
            f"{self.scope}: {self.shown(self.path)}" if self.scope else str(self.shown(self.path))
        )


def places_of(settings: Settings, whose: Whose) -> list[Place]:
    whose.check()
    if whose.directory is not None:
        return [place_at(settings, whose.directory)]
    files = Folder(existing_vault(settings))
    places = [
        Place(files, path, scope)
        for path, scope in scope_folders(files, whose.user)
        if whose.key is None or (scope and scope.key in (whose.key, None))
    ]
    if not places and (whose.user or whose.key):
        raise InvalidInput("No memories are kept for that user or key. Leave it out to see all.")
    return places


def place_at(settings: Settings, directory: Path) -> Place:
    """Within a vault, the vault's own lock must guard it."""
    directory = directory.expanduser().resolve()
    if not directory.is_dir():
        raise InvalidInput(f"There is no folder {directory}. Check --dir.")
    root = directory
    if directory.parent.parent.parts[-2:] == Path(ROOT).parts:
        root = directory.parents[3]
    elif settings.vault and directory.is_relative_to(vault := settings.vault.resolve()):
        root = vault
    return Place(Folder(root), "" if root == directory else directory.relative_to(root).as_posix())
