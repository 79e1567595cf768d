"""Where a runtime keeps things, as its settings say."""

from pathlib import Path
from typing import NamedTuple

from smarthole_actors.journal.memory import MemoryStore
from smarthole_actors.journal.state import open_store
from smarthole_actors.journal.store import Retention, Store
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import STATE_FOLDER, Files, Folder, make_private_folder


class Storage(NamedTuple):
    store: Store
    files: Files | None = None
    name: str = "in memory"


def retention_of(settings: Settings) -> Retention:
    return Retention(settings.retention_count, settings.retention_age, settings.dedupe_window)


def state_folder(vault: Path, settings: Settings) -> Path:
    return (settings.state_dir or vault / STATE_FOLDER).absolute()


def open_storage(settings: Settings, owner: str = "") -> Storage:
    """`owner` names the program. It takes up only the mail and deadlines that it left itself."""
    if settings.vault is None:
        return Storage(MemoryStore(retention_of(settings)))
    files = Folder(settings.vault)
    files.prepare()
    state = state_folder(settings.vault, settings)
    if not state.is_dir() or not any(state.iterdir()):  # Never hide someone's own files from git.
        make_private_folder(state)
    return Storage(open_store(state, retention_of(settings), owner), files, f"in {state}")
