"""A look at the journal from a one-off command, which works beside a live runtime."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import ValidationError

from smarthole_actors.cli.config import required_vault
from smarthole_actors.errors import InvalidInput
from smarthole_actors.journal.database import storage_error
from smarthole_actors.journal.sqlite import SqliteStore
from smarthole_actors.journal.state import visit_store
from smarthole_actors.settings import Settings
from smarthole_actors.storage import state_folder


@contextmanager
def visit(settings: Settings) -> Iterator[SqliteStore]:
    vault = required_vault(settings)
    if not vault.is_dir():
        raise InvalidInput(f"There is no vault at {vault}. Check --vault.")
    folder = state_folder(vault, settings)
    with closing(visit_store(folder)) as store:
        try:
            yield store
        except (sqlite3.Error, ValidationError) as error:
            raise storage_error(f"in {folder}", error) from error
