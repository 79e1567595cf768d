"""Long conversations and attachments."""

import re
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest

from smarthole_actors import Agent, Attachment, Settings, TurnFailed, open_runtime
from smarthole_actors.errors import AttachmentRefused, ContextOverflow
from smarthole_actors.llm import Completion, UserMessage
from smarthole_actors.testing import ScriptedModel
from tests.agent.test_agent import calls
from tests.support import real_time, virtual_time

LIMIT = 12_000
PHOTO = Attachment(b"\x89PNG", "image/png", "cat.png")


class SmallModel:
    """It takes `LIMIT` characters, and its summaries keep each order number."""

    def __init__(self, names_its_limit=True):
        self.requests, self.refusals, self.summaries = [], 0, 0
        self.sees = True
        self._names_its_limit = names_its_limit

    async def complete(self, request, _on_text=None):
        text = request.system + "".join(each.text for each in request.messages)
        if len(text) > LIMIT:
            self.refusals += 1
            numbers = {"limit": LIMIT // 4, "tokens": len(text) // 4 + 1}
            raise ContextOverflow("Too long.", **numbers if self._names_its_limit else {})
        if not self.sees and any(getattr(each, "attachments", ()) for each in request.messages):
            raise AttachmentRefused("No pictures.")
        if not request.tools:
            self.summaries += 1
            return Completion(" ".join(sorted(set(re.findall(r"ZX\d+", text)))) or "Talk.")
        self.requests.append(request)
        return calls("read") if request.messages[-1].text == "Read" else Completion("Fine.")

    @property
    def last(self):
        return "\n".join(each.text for each in self.requests[-1].messages)


async def read() -> str:
    return "y" * 100_000


@asynccontextmanager
async def chat(model, settings=None):
    async with open_runtime(
        settings, responder=Agent(tools=[read]), model=lambda _: model
    ) as runtime:
        yield runtime


@pytest.mark.parametrize("names_its_limit", [True, False])
@virtual_time
async def test_large_results_shrink_and_the_talk_stays(names_its_limit):
    model = SmallModel(names_its_limit)
    async with chat(model) as runtime:
        for text in ("My order is ZX9", "Read", "Read", "Read", "Well?"):
            assert (await runtime.ask("a", text)).text == "Fine."
    assert model.last.startswith("My order is ZX9\nFine.")
    assert model.summaries == 0
    assert model.refusals <= (1 if names_its_limit else 5)


@real_time
async def test_old_turns_are_folded_into_a_summary_that_is_stored(with_vault):
    model, settings = SmallModel(), with_vault()
    for start in (0, 20):
        async with chat(model, settings) as runtime:
            for number in range(start, start + 20):
                await runtime.ask("a", f"Order ZX{number}. " + "talk " * 160)
    assert len(set(re.findall(r"ZX\d+", model.last))) == 40
    assert model.refusals == 1
    prompts = [request.messages for request in model.requests]
    changes = sum(a != b[: len(a)] for a, b in pairwise(prompts))
    assert 2 <= changes <= 8
    assert model.summaries <= changes + 2


@pytest.mark.parametrize("names_its_limit", [True, False])
@virtual_time
async def test_a_message_that_can_never_fit_fails_alone(names_its_limit):
    model = SmallModel(names_its_limit)
    async with chat(model) as runtime:
        await runtime.ask("a", "My order is ZX9")
        with pytest.raises(TurnFailed, match="does not fit the model's context"):
            await runtime.ask("a", "z" * 50_000)
        refusals = model.refusals
        await runtime.ask("a", "Sorry")
    assert model.last.startswith("My order is ZX9\nFine.\n[This message could not be sent")
    assert model.refusals == refusals


@real_time
async def test_forget_reaches_summaries(with_vault):
    model = SmallModel()
    async with chat(model, with_vault()) as runtime:
        await runtime.ask("room", "Order ZX9", user="bob")
        for _ in range(16):
            await runtime.ask("room", "talk " * 200, user="ann")
        assert model.last.startswith("[A summary of this conversation's start]\nZX9")
        await runtime.forget("bob")
        await runtime.ask("room", "Well?", user="ann")
        stored = [each.private_data for each in (await runtime.history("room"))[0].messages]
    assert "ZX9" not in model.last + repr(stored)


@real_time
async def test_an_attachment_is_sent_again_until_a_model_refuses_it(with_vault):
    model = SmallModel()
    async with chat(model, with_vault()) as runtime:
        await runtime.ask("a", attachments=[PHOTO])
        await runtime.ask("a", "Whose is it?")
        assert [each.messages[0] for each in model.requests] == [UserMessage("", (PHOTO,))] * 2
        model.sees = False
        with pytest.raises(TurnFailed, match="No pictures"):
            await runtime.ask("a", "And this?", attachments=[PHOTO])
        assert (await runtime.ask("a", "Never mind")).text == "Fine."
    assert model.last.count("not shown here: cat.png") == 2


@virtual_time
async def test_a_review_names_attachments_and_recovers_from_an_overflow():
    async def respond(turn):
        turn.record_tool_call("read", result=await read())
        return "A cat."

    model = ScriptedModel(ContextOverflow("Too long.", limit=4_000), "Title: Cat\nFine.")
    settings = Settings(enable_conversation_retrospection=True)
    async with open_runtime(settings, responder=respond, model=model) as runtime:
        await runtime.ask("a", attachments=[PHOTO])
        await runtime.end("a")
        await runtime.wait_settled()
        assert (await runtime.history("a"))[0].retrospection == "Fine."
    prompt = model.requests[1].messages[0].text
    assert "User: [Attached: cat.png (image/png)]" in prompt
    assert len(prompt) < LIMIT
