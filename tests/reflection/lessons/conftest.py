import pytest

from smarthole_actors import Settings
from smarthole_actors.reflection.lessons.learner import LessonLearner
from smarthole_actors.reflection.lessons.lesson import read_lessons
from smarthole_actors.vault.files import MemoryFiles
from tests.reflection.learning_kit import conversation, lessons, run_step


class Vault(MemoryFiles):
    settings = Settings()

    def reflect(self, talk, *answers):
        return run_step(LessonLearner(self.settings, "Tools: migrate, test"), self, talk, *answers)

    def learn(self, id_, *proposed, text="No, run the migrations before the tests."):
        return self.reflect(conversation(id_, text), lessons(*proposed)).lines

    def lessons(self):
        return {each.slug: each for each in read_lessons(self).items}


@pytest.fixture
def vault():
    return Vault()
