import pytest

from smarthole_actors import Settings
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.learner import MemoryLearner
from smarthole_actors.reflection.memories.scopes import Scope
from smarthole_actors.vault.files import MemoryFiles
from tests.reflection.learning_kit import run_step


class Vault(MemoryFiles):
    settings = Settings()

    def reflect(self, talk, *answers):
        return run_step(MemoryLearner(self.settings), self, talk, *answers)

    def folder(self, user="ann", key="ann"):
        return MemoryFolder(self, Scope(user, key).path)

    def descriptions(self, *whose):
        return [each.description for each in self.folder(*whose).read().items]

    def deferred(self):
        return self.folder().proposals.read().items


@pytest.fixture
def vault():
    return Vault()
