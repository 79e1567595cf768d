import anyio
import pytest

from smarthole_actors import Settings, StorageError
from smarthole_actors.reflection.lessons.learner import LessonLearner
from smarthole_actors.reflection.memories.learner import MemoryLearner
from smarthole_actors.testing import ScriptedModel
from smarthole_actors.vault.files import MemoryFiles
from tests.reflection.learning_kit import (
    conversation,
    did,
    lesson,
    lessons,
    operation,
    operations,
    run_step,
)

TEXT = "I love coffee. I love tea. Run the migrations before the tests"
OLD = lesson(concept="old", procedure="Seed the database by hand.")
CASES = {
    LessonLearner: (
        lessons(lesson(), OLD),
        lessons(
            lesson(),
            lesson(concept="new", procedure="Load the fixtures.", supersedes="old"),
            lesson(concept="rule", procedure="Ask before deploying.", destination="rule"),
        ),
    ),
    MemoryLearner: (
        operations(operation()),
        operations(
            operation(body="Black."),
            operation(name="tea", description="Loves tea", quote="I love tea"),
            operation(name="job", description="A nurse", quote="you are a nurse"),
        ),
    ),
}


class Dying(MemoryFiles):
    """Takes so many writes and then none, as a killed process, which can take nothing back."""

    def __init__(self, contents, writes):
        super().__init__()
        self.contents, self.writes = dict(contents), writes

    def replace(self, path, content, *, expected):
        self.writes -= 1
        if self.writes < 0:
            raise StorageError("killed")
        return super().replace(path, content, expected=expected)

    def delete(self, path):
        if self.writes < 0:
            raise StorageError("killed")
        super().delete(path)


@pytest.mark.parametrize("kind", CASES)
def test_a_plan_cut_off_at_any_write_and_applied_again_gives_the_same_files(kind):
    step, start, (first, second) = kind(Settings()), MemoryFiles(), CASES[kind]
    run_step(step, start, conversation("c1", TEXT), first)
    talk = conversation("c2", TEXT, did(text="So you are a nurse."), day=1)
    plan = anyio.run(
        step.plan, talk, ScriptedModel(second), step.gather(start, talk, for_model=True)
    )
    plan = step.plan_type.model_validate_json(plan.model_dump_json())
    step.apply(whole := Dying(start.contents, 100), plan)
    needed = 100 - whole.writes
    assert needed >= 4

    for writes in range(needed):
        files = Dying(start.contents, writes)
        with pytest.raises(StorageError, match="killed"):
            step.apply(files, plan)
        files.writes = 100
        for _ in range(2):
            step.apply(files, plan)
            assert files.contents == whole.contents
