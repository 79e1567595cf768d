"""Against a real server that speaks both protocols: `SMARTHOLE_LIVE_URL=…/v1 pytest -m live`."""

import os
from contextlib import aclosing, asynccontextmanager
from typing import Literal

import pytest
from pydantic import BaseModel

from smarthole_actors.errors import AttachmentRefused, ContextOverflow, InvalidModelOutput
from smarthole_actors.llm import (
    AssistantMessage,
    Request,
    ToolRequest,
    UserMessage,
    complete_json,
)
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.records import Attachment
from smarthole_actors.settings import Settings
from tests.llm.mock import each_provider
from tests.support import real_time

pytestmark = [pytest.mark.live, each_provider]


class Sky(BaseModel):
    colour: Literal["blue", "grey"]
    cloudy: bool


@asynccontextmanager
async def live(provider, max_output_tokens, **more):
    url = os.environ.get("SMARTHOLE_LIVE_URL") or pytest.skip("SMARTHOLE_LIVE_URL is not set")
    settings = Settings(
        model=f"{provider}:local",
        base_url=url if provider == "openai" else url.removesuffix("/v1"),
        api_key="unused",
        max_output_tokens=max_output_tokens,
        **more,
    )
    async with aclosing(Models(model_factory(settings))) as models:
        yield models.chat


@real_time
async def test_streaming_and_usage(provider):
    shown = []

    async def show(text):
        shown.append(text)

    async with live(provider, 5) as model:
        completion = await model.complete(Request([UserMessage("Tell a long story.")]), show)
    assert len(shown) > 1
    assert (completion.text, completion.stop) == ("".join(shown), "length")
    assert completion.usage.input_tokens > 5
    assert completion.usage.output_tokens == 5


@real_time
async def test_json(provider):
    async with live(provider, 80) as model:
        request = Request([UserMessage("Describe the sky in JSON.")])
        try:
            assert isinstance(await complete_json(model, request, Sky), Sky)
        except InvalidModelOutput:
            if provider == "anthropic":
                pytest.xfail("llama.cpp enforces a schema only in OpenAI's protocol")
            raise


@real_time
async def test_a_ragged_history_is_accepted(provider):
    unanswered = AssistantMessage("Looking.", (ToolRequest("", "find", {"q": "\ud83d"}),))
    async with live(provider, 4) as model:
        assert (await model.complete(Request([unanswered, UserMessage(" ")]))).usage.input_tokens


@real_time
async def test_the_servers_complaint_is_passed_on(provider):
    async with live(provider, 4) as model:
        with pytest.raises(ContextOverflow, match="context") as raised:
            await model.complete(Request([UserMessage("word " * 50_000)]))
    assert 0 < raised.value.limit < 50_000 < raised.value.tokens


@real_time
async def test_the_default_output_limit_is_taken(provider):
    async with live(
        provider, Settings().max_output_tokens, model_options={"temperature": 0}
    ) as model:
        completion = await model.complete(Request([UserMessage("Say hello.")]))
    assert (completion.stop, bool(completion.text)) == ("end", True)


@real_time
async def test_a_model_that_cannot_see_says_so(provider):
    message = UserMessage("What is this?", (Attachment(b"\x89PNG", "image/png"),))
    async with live(provider, 4) as model:
        with pytest.raises(AttachmentRefused):
            await model.complete(Request([message]))
