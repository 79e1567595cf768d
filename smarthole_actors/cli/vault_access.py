"""Opens the journal, the vault's writer and a model for a command, beside a live runtime or not."""

import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from smarthole_actors.actors import open_supervisor
from smarthole_actors.cli.options import required_vault
from smarthole_actors.errors import InvalidInput
from smarthole_actors.journal.database import share_store, state_folder
from smarthole_actors.journal.store import Store, storage_error
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.protocol import Model
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter


def existing_vault(settings: Settings) -> Path:
    vault = required_vault(settings)
    if not vault.is_dir():
        raise InvalidInput(f"There is no vault at {vault}. Check --vault.")
    return vault


@contextmanager
def open_journal(settings: Settings) -> Iterator[Store]:
    folder = state_folder(existing_vault(settings), settings)
    with closing(share_store(folder)) as store:
        try:
            yield store
        except (sqlite3.Error, ValidationError) as error:
            raise storage_error(f"in {folder}", error) from error


@asynccontextmanager
async def open_writer(files: Files) -> AsyncIterator[VaultWriter]:
    async with open_supervisor() as supervisor:
        yield VaultWriter(supervisor, files)


@asynccontextmanager
async def open_model(settings: Settings) -> AsyncIterator[Model | None]:
    """`None` for the offline model."""
    models = Models(model_factory(settings))
    if not models.configured:
        yield None
        return
    await models.prepare()
    async with models.isolated() as (_, model):
        yield model
