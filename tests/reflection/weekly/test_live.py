"""A review with a real model. It proves the wire and the schemas, not the quality of the prose."""

import json
import os
import re

import anyio
import pytest

from smarthole_actors.llm import OpenAIModel
from tests.llm.brief import Brief
from tests.reflection.weekly.vaults import HEADINGS, WEEK, Reader, kind_of

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]

# A tiny model miscopies paths. Any other warning is a fault of ours.
ITS_OWN_FAULT = re.compile("were dropped")


def real_model(client):
    return Brief(OpenAIModel(client, "local", base_url=os.environ["SMARTHOLE_LIVE_URL"]))


def test_a_real_model_completes_a_review(vault):
    vault.workspace("billing", "We chose Postgres as the database.")
    vault.journal("2026-01-13-090000", "I went for a walk before deciding, as usual.")
    result = anyio.run(lambda: vault.review(model=real_model), backend="trio")

    assert [each for each in result.warnings if not ITS_OWN_FAULT.search(each)] == []
    assert re.findall("^## (.*)", vault.read(), re.MULTILINE) == HEADINGS
    assert not re.search("needs a model|partial", vault.read(), re.IGNORECASE)
    assert all((vault.root / path).is_file() for _, path in vault.links())
    assert vault.state()["last_period"] == WEEK


def test_a_real_server_takes_the_schemas_for_grouping(vault):
    class Grouping:
        def __init__(self, client):
            self.real = real_model(client)

        async def complete(self, request, on_text=None):
            if not kind_of(request.output_schema).endswith("groups"):
                return await Reader().complete(request)
            answers.append(await self.real.complete(request))
            return answers[-1]

    vault.workspace("billing", "theme: Database = Use Postgres.")
    vault.workspace("search", "theme: Storage = Use SQLite.")
    vault.journal("2026-01-13-090000", "habit: Walks to think.\nhabit: Thinks on walks.")
    answers = []
    result = anyio.run(lambda: vault.review(model=Grouping))

    assert [each for each in result.warnings if not ITS_OWN_FAULT.search(each)] == []
    assert [len(json.loads(each.text)["groups"]) for each in answers] == [1, 1]
    assert result.observations in (1, 2)
    assert all((vault.root / path).is_file() for _, path in vault.links())
