import pytest

from smarthole_actors.vault.files import Folder


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "vault")
    folder.prepare()
    return folder
