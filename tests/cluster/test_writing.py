from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from smarthole_actors.actors.supervisor import supervise
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.retrospections import Entry
from smarthole_actors.vault.writer import VaultWriter
from tests.cli.harness import entries
from tests.cluster.watching import on_asyncio

pytestmark = pytest.mark.cluster


@on_asyncio
async def test_a_worker_that_was_cut_off_adds_no_entry_behind_its_successor(tmp_path):
    from smarthole_actors.cluster.writing import Vault, Write  # Only this suite has the extra.

    write = Write(kind="retrospection", entry=Entry("c1", "Milk", "Ask.", datetime.now(UTC)))
    async with supervise(None) as supervisor:
        vault = Vault(SimpleNamespace(writer=VaultWriter(supervisor, Folder(tmp_path)), kinds={}))
        await vault._apply(write, again=True)
        await vault._apply(write, again=False)
    assert entries(tmp_path).count("c1") == 1
