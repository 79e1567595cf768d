import pytest

from tests.reflection.weekly.vaults import Vault


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path / "vault")
