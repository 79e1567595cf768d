"""The whole path with a real model. It proves the wire, not the quality of what is written."""

import os
import re

import pytest

from smarthole_actors import Agent, open_runtime
from tests.hosts import entry_ids, retrospections
from tests.llm.mock import each_provider
from tests.support import real_time

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]


@each_provider
@real_time
async def test_a_chat_ends_and_its_review_reaches_the_file_and_a_view(provider, with_vault):
    url = os.environ["SMARTHOLE_LIVE_URL"]
    settings = with_vault(
        model=f"{provider}:local",
        base_url=url if provider == "openai" else url.removesuffix("/v1"),
        enable_conversation_retrospection=True,
        max_output_tokens=48,
    )
    agent = Agent(system_prompt="Answer in one sentence.")
    async with open_runtime(settings, responder=agent) as runtime, runtime.view("a") as view:
        replies = [await runtime.ask("a", text) for text in ("Name a fruit.", "And another?")]
        await runtime.end("a")
        await runtime.wait_settled()
        assert await runtime.jobs() == []
        view.close()
        events = [event async for event in view]
        counts = runtime.statistics()

    streamed = [event.text for event in events if event.type == "delta"]
    assert len(streamed) > len(replies)
    assert "".join(streamed) == "".join(reply.text for reply in replies)
    review = events[-1]
    assert (review.type, review.conversation_id) == ("retrospection", replies[0].conversation_id)
    assert entry_ids(settings) == [review.conversation_id]
    written = f"{review.title.replace('Untitled', '')} {review.text}"
    words = re.findall(r"[^\W\d_]+", written)
    assert words
    assert all(word in retrospections(settings) for word in words)
    assert "offline reviewer" not in review.text
    assert counts.input_tokens > counts.output_tokens > 0
