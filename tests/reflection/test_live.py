"""A real model's answers pass the schemas. That proves the wire, not what it proposes."""

import os

import anyio
import pytest

from smarthole_actors import Settings
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.reflection.lessons.learner import LessonLearner
from smarthole_actors.reflection.memories.learner import MemoryLearner
from smarthole_actors.vault.files import MemoryFiles
from tests.llm.brief import Brief
from tests.reflection.learning_kit import conversation, did

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]

TALK = conversation("c1", "How far?", did(text="3 miles."), "No, that is wrong. I live in Oslo.")


@pytest.mark.parametrize("kind", [LessonLearner, MemoryLearner])
def test_a_real_model_gives_valid_operations(kind):
    url = os.environ["SMARTHOLE_LIVE_URL"]
    settings = Settings(model="openai:local", base_url=url, max_output_tokens=600)
    step, files, models = kind(settings), MemoryFiles(), Models(model_factory(settings))

    async def plan():
        async with models.isolated() as (_, model):
            return await step.plan(TALK, Brief(model), step.gather(files, TALK, for_model=True))

    report = step.apply(files, planned := anyio.run(plan))
    proposed = (
        planned.findings + planned.skipped if kind is LessonLearner else planned.changes[0][1]
    )
    assert len(proposed) == 1
    assert report.lines[0].startswith(("RETROSPECTIVE: ", "Memories in "))
    assert bool(files.contents) == step.writes(planned)
