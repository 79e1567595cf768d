"""One conversation with tools and a restart, against each provider's rules."""

import json
from itertools import pairwise

import pytest
from pydantic import TypeAdapter

from smarthole_actors import Agent, Attachment, open_runtime
from smarthole_actors.llm import Request, UserMessage
from tests.llm import stand_ins
from tests.llm.stand_ins import REPLY, STAND_INS
from tests.support import real_time, virtual_time

# The refusals from which the client learns, in one process.
LESSONS = {"Azure": 1, "DeepSeek": 1, "Groq": 1, "Mistral": 1, "OpenAIBehindAProxy": 1}
PICTURE, PAPER = (
    Attachment(b"\x89PNG", "image/png"),
    Attachment(b"%PDF", "application/pdf", "a.pdf"),
)


async def find(q: str, limit: int = 3) -> str:
    """Search."""
    return f"result {q}"


async def chat(settings, stand_in, *texts):
    async with open_runtime(settings, responder=Agent(tools=[find]), model=stand_in) as runtime:
        return [await runtime.ask("ann", text) for text in texts]


@pytest.mark.parametrize("kind", STAND_INS)
@real_time
async def test_each_round_goes_back_as_it_came_even_after_a_restart(kind, with_vault):
    provider, settings = kind(), with_vault()
    replies = await chat(settings, provider, "find it", "thanks")
    replies += await chat(settings, provider, "find more")

    assert [reply.text for reply in replies] == [REPLY] * 3
    calls = replies[2].tool_calls
    assert [(call.result, call.round) for call in calls] == [
        ("result a", 1),
        ("result b", 1),
        ("result c", 2),
    ]
    assert all(json.dumps(call.id) in json.dumps(provider.bodies[-1]) for call in calls)
    assert len(provider.refusals) == 2 * LESSONS.get(kind.__name__, 0), provider.refusals
    prompts = [body.get("messages", body.get("input")) for body in provider.bodies]
    assert all(a == b[: len(a)] for a, b in pairwise(prompts))
    assert ("muse" in json.dumps(prompts[-1])) == (kind.__name__ not in ("Azure", "Chat", "Gemini"))


@virtual_time
async def test_one_conversation_moves_through_every_provider():
    providers = [kind() for kind in STAND_INS]
    for number, provider in enumerate(providers):
        if provider.base_url:
            provider.base_url = f"http://host{number}.test/v1"
    models = [provider(None) for provider in providers]

    class Current:
        async def complete(self, request, on_text=None):
            return await models[0].complete(request, on_text)

    async with open_runtime(responder=Agent(tools=[find]), model=lambda _: Current()) as runtime:
        for provider in providers:
            assert (await runtime.ask("ann", "find it")).text == REPLY
            first = json.dumps(provider.bodies[0])
            assert first.count("result c") == len(providers) - len(models)
            assert "muse" not in first
            models.pop(0)


def read_through(value):
    """The SDKs' types hold iterables, which pydantic checks only as they are read."""
    if isinstance(value, dict):
        return {name: read_through(each) for name, each in value.items()}
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return value
    return [read_through(each) for each in value]


@pytest.mark.parametrize(
    ("kind", "module", "name"),
    [
        (
            stand_ins.Anthropic,
            "anthropic.types.message_create_params",
            "MessageCreateParamsStreaming",
        ),
        (
            stand_ins.OpenAI,
            "openai.types.responses.response_create_params",
            "ResponseCreateParamsStreaming",
        ),
        (
            stand_ins.Chat,
            "openai.types.chat.completion_create_params",
            "CompletionCreateParamsStreaming",
        ),
    ],
)
@virtual_time
async def test_requests_have_the_types_of_the_official_sdks(kind, module, name):
    official = TypeAdapter(getattr(pytest.importorskip(module), name))
    provider = kind()
    async with open_runtime(responder=Agent(tools=[find]), model=provider) as runtime:
        await runtime.record("ann", "assistant", "Welcome.")
        await runtime.ask("ann", "find it")
        await runtime.ask("ann", "And these?", attachments=[PICTURE, PAPER])
    schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    await provider(None).complete(Request([UserMessage("Rate it.")], output_schema=schema))
    assert "iVBORw==" in json.dumps(provider.bodies[-2])
    assert "JVBERg==" in json.dumps(provider.bodies[-2])
    for body in provider.bodies:
        # Unknown fields would be dropped, and then the two would differ.
        assert read_through(official.validate_python(body)) == body
