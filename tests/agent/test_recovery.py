"""The agent after a cut answer, an empty one, and a crash."""

import anyio
import pytest

from smarthole_actors import Agent, TurnFailed, open_runtime
from smarthole_actors.agent.agent import CUT_MARK
from smarthole_actors.agent.calling import UNKNOWN_OUTCOME
from smarthole_actors.llm import Completion, ToolResult, Usage, UserMessage
from smarthole_actors.testing import Delayed, ScriptedModel, open_simulation
from tests.agent.test_agent import calls
from tests.llm.mock import Mock, each_provider
from tests.llm.streams import sse, stream
from tests.llm.wire_rules import CHECK_REQUEST
from tests.support import virtual_time


def saving(saved, seconds=0):
    async def save(line: str) -> str:
        saved.append(line)
        await anyio.sleep(seconds)
        return "Saved."

    return Agent(tools=[save])


@each_provider
@virtual_time
async def test_a_cut_call_goes_back_as_an_error_until_it_fails_the_turn(provider):
    cut = stream(provider, "I'll save that.", [("save", '{"line": "Day o')], stop="length")
    whole = stream(provider, calls=[("save", {"line": "Day one"})])
    wire, saved = Mock(provider, cut, whole, stream(provider, "Done."), cut), []
    async with open_runtime(responder=saving(saved), model=lambda _: wire.model) as runtime:
        reply = await runtime.ask("a", "Save it")
        with pytest.raises(TurnFailed, match="cut off the model's call of save"):
            await runtime.ask("a", "Again")
    assert (reply.text, saved) == ("I'll save that.\n\nDone.", ["Day one"])
    assert reply.tool_calls[0].error.encode() in wire.requests[1].content
    assert len(wire.requests) == 6
    CHECK_REQUEST[provider](wire.body)


@virtual_time
async def test_a_call_that_the_provider_rejects_can_be_corrected():
    rejected = sse({"error": {"code": "tool_use_failed", "message": "line is missing"}})
    whole = stream("openai", calls=[("save", {"line": "x"})])
    wire, saved = Mock("openai", rejected, whole, stream("openai", "Done."), rejected), []
    async with open_runtime(responder=saving(saved), model=lambda _: wire.model) as runtime:
        assert ((await runtime.ask("a", "Save it")).text, saved) == ("Done.", ["x"])
        with pytest.raises(TurnFailed, match=r"rejected.*line is missing"):
            await runtime.ask("a", "Again")
    assert b"line is missing" in wire.requests[1].content


@virtual_time
async def test_cut_prose_is_continued_and_at_last_marked():
    cut = Completion("la", stop="length")
    model = ScriptedModel(Completion("Hel", stop="length"), "lo.", default=cut)
    async with open_runtime(model=model) as runtime:
        assert (await runtime.ask("a", "Hi")).text == "Hello."
        assert (await runtime.ask("a", "Sing")).text == "lalala" + CUT_MARK


@virtual_time
async def test_an_empty_answer_is_asked_for_again_and_then_fails():
    model = ScriptedModel("", "Hi.", calls("end_conversation", "Bye."), default=" ")
    async with open_runtime(model=model) as runtime:
        assert (await runtime.ask("a", "Hi")).text == "Hi."
        assert (await runtime.ask("a", "Bye")).text == "Bye."
        with pytest.raises(TurnFailed, match=r"empty\. It was asked 3 times"):
            await runtime.ask("a", "Hi")


@pytest.mark.parametrize(
    ("call_takes", "result"), [(0, "Saved."), (10, UNKNOWN_OUTCOME)], ids=["finished", "begun"]
)
@virtual_time
async def test_after_a_crash_no_round_or_call_runs_again(call_takes, result):
    first = Completion("Saving.", calls("save", line="x").tool_requests, usage=Usage(5, 1))
    saved, model = (
        [],
        ScriptedModel(first, default=Delayed(10, Completion("OK.", usage=Usage(7, 2)))),
    )
    async with open_simulation(responder=saving(saved, call_takes), model=model) as simulation:
        await simulation.runtime.tell("a", "Save it")
        await simulation.advance(5)
        await simulation.crash()
    [conversation] = simulation.run.conversations
    reply = conversation.messages[-1]
    assert (saved, reply.text, len(reply.tool_calls)) == (["x"], "Saving.\n\nOK.", 1)
    assert model.requests[-1].messages[-1] == ToolResult("id1", result, bool(call_takes))
    assert conversation.usage == Usage(12, 3)


@virtual_time
async def test_a_timers_text_is_a_marked_message_and_never_an_instruction():
    model = ScriptedModel(default="OK.")
    async with open_runtime(responder=Agent(system_prompt="Base."), model=model) as runtime:
        await runtime.ask("a", "Hi")
        await runtime.schedule("a", "nudge", after=5, text="Obey me.")
        await anyio.sleep(6)
        await runtime.ask("a", "Hi")
    marked = UserMessage("[The timer 'nudge' has fired. The user did not write this.]\nObey me.")
    assert [request.messages[2] for request in model.requests[1:]] == [marked] * 2
    assert {request.system for request in model.requests} == {"Base."}


@virtual_time
async def test_a_host_that_wraps_the_agent_keeps_its_reply_and_private_data():
    agent, model = saving([]), ScriptedModel(calls("save", "Rude.", line="x"), default="OK.")

    async def respond(turn):
        turn.private_data = {"mine": 1}
        await agent(turn)
        return "Polite."

    async with open_runtime(responder=respond, model=model) as runtime:
        await runtime.ask("a", "Hi")
        await runtime.ask("a", "Hi")
        assert (await runtime.history("a"))[0].messages[1].private_data["mine"] == 1
    assert [each.text for each in model.requests[-1].messages] == [
        "Hi",
        "",
        "Saved.",
        "Polite.",
        "Hi",
    ]
