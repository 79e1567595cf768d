"""Copies of notes as they were before we replaced them."""

import hashlib
from datetime import datetime
from pathlib import Path

from smarthole_actors.vault.files import OWN_FOLDER, Files, make_private_folder, rewrite

VERSIONS_FOLDER = f"{OWN_FOLDER}/versions"


def keep_version(files: Files, vault: Path, path: str, content: bytes, now: datetime) -> None:
    """Call it under the vault's lock, before the note at `path` loses this content."""
    versions = vault / VERSIONS_FOLDER
    if not versions.exists():
        # The note may have been for its owner's eyes alone.
        make_private_folder(versions, mode=0o700)
    digest = hashlib.sha256(content).hexdigest()[:8]
    rewrite(files, f"{VERSIONS_FOLDER}/{now:%Y-%m-%d/%H%M%S}-{digest}/{path}", lambda _: content)
