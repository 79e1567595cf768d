"""`backup`."""

from pathlib import Path
from typing import Annotated

import typer

from smarthole_actors.cli.command import ExitStatus, command
from smarthole_actors.cli.display import say
from smarthole_actors.cli.options import VaultOption, load_settings, required_vault
from smarthole_actors.errors import InvalidInput
from smarthole_actors.journal.database import FILE_NAME, back_up, state_folder


@command()
async def backup(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder for the copy.")],
    vault: VaultOption = None,
) -> ExitStatus:
    _back_up(vault, folder)
    return ExitStatus.DONE


def _back_up(vault: str | None, folder: Path) -> None:
    settings = load_settings(vault=vault)
    state = state_folder(required_vault(settings), settings)
    if not (state / FILE_NAME).exists():
        raise InvalidInput(f"There is no journal in {state}. Check --vault.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} is not an empty folder. Name a new one.")
    back_up(state, folder)
    say(f"Copied the journal to {folder}, and checked the copy.")
    say(f"To restore it, stop the runtime and put that folder in the place of {state}.", "dim")
