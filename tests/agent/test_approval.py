from contextlib import asynccontextmanager

import pytest

from smarthole_actors import Agent
from smarthole_actors.agent import needs_approval
from smarthole_actors.agent.prompting import PENDING
from smarthole_actors.llm import Completion, ToolRequest, ToolResult
from smarthole_actors.testing import Delayed, ScriptedModel, open_simulation
from tests.llm.mock import Mock, each_provider
from tests.llm.streams import stream
from tests.llm.wire_rules import CHECK_REQUEST
from tests.support import virtual_time


def asks(*calls):
    requests = (
        ToolRequest(f"id{n}", name, {"order": order}) for n, (name, order) in enumerate(calls)
    )
    return Completion("", tuple(requests), "tool_calls", provider_state="signed")


ROUND = asks(("note", "before"), ("refund", "A7"), ("note", "after"))


@asynccontextmanager
async def shop(*script):
    ran, model = [], ScriptedModel(*script, default="OK.")

    async def refund(order: str) -> str:
        ran.append(order)
        return "Refunded."

    async def note(order: str) -> str:
        ran.append(order)
        return "Noted."

    agent = Agent(tools=[needs_approval(refund), note])
    async with open_simulation(responder=agent, model=model) as simulation:
        yield simulation, model, ran


@virtual_time
async def test_an_approved_call_runs_once_and_its_round_goes_on():
    async with shop(ROUND, Delayed(10, "Lost.")) as (simulation, model, ran):
        [approval] = (await simulation.runtime.ask("a", "Refund A7")).approvals
        assert (approval.tool, approval.arguments, ran) == ("refund", {"order": "A7"}, ["before"])
        await simulation.restart(down_for=86_400)
        for _ in range(2):
            assert (await simulation.runtime.decide("a", approval.id, approve=True)).text == "Lost."
        await simulation.runtime.ask("a", "Thanks")
    assert ran == ["before", "A7", "after"]
    resumed, later = (request.messages for request in model.requests[1:])
    results = [
        ToolResult(f"id{n}", text) for n, text in enumerate(["Noted.", "Refunded.", "Noted."])
    ]
    assert list(resumed[1:]) == [ROUND.as_message(), *results]
    assert later[: len(resumed)] == resumed


@each_provider
@virtual_time
async def test_other_turns_see_that_it_is_pending_and_cannot_ask_twice(provider):
    async with shop(ROUND, asks(("refund", "A7"))) as (simulation, model, ran):
        [approval] = (await simulation.runtime.ask("a", "Refund A7")).approvals
        meanwhile = await simulation.runtime.ask("a", "Well?")
        await simulation.runtime.decide("a", approval.id, approve=True)
    assert (meanwhile.approvals, ran) == ((), ["before", "A7", "after"])
    assert "already waits" in meanwhile.tool_calls[0].error
    assert ToolResult("id1", PENDING) in model.requests[1].messages
    assert [each.text for each in model.requests[-1].messages[-2:]] == ["Refunded.", "Noted."]
    wire = Mock(provider, stream(provider, "OK"))
    await wire.complete(model.requests[-1])
    CHECK_REQUEST[provider](wire.body)


@pytest.mark.parametrize("reason", ["Too late.", "approval_timeout"])
@virtual_time
async def test_a_denial_is_told_to_the_model_and_stops_the_round(reason):
    async with shop(ROUND) as (simulation, model, ran):
        [approval] = (await simulation.runtime.ask("a", "Refund A7")).approvals
        if reason == "approval_timeout":
            await simulation.advance(8 * 86_400)
        else:
            await simulation.runtime.decide("a", approval.id, approve=False, reason=reason)
    denied, skipped = model.requests[-1].messages[-2:]
    assert (ran, denied.is_error, skipped.is_error) == (["before"], True, True)
    assert reason in denied.text


@virtual_time
async def test_each_call_of_a_round_is_approved_by_itself_if_it_is_valid():
    async with shop(asks(("refund", 5), ("refund", "A"), ("refund", "B"))) as (simulation, _, ran):
        reply = await simulation.runtime.ask("a", "Refund them")
        assert reply.tool_calls[0].error.startswith("Invalid arguments")
        for done in (["A"], ["A", "B"]):
            reply = await simulation.runtime.decide("a", reply.approvals[0].id, approve=True)
            assert ran == done
    assert (reply.text, reply.approvals) == ("OK.", ())


@virtual_time
async def test_a_cut_call_does_not_run_with_the_approved_one_before_it():
    cut = ToolRequest("id1", "note", {})
    answer = Completion("", asks(("refund", "A7")).tool_requests, "length", cut_call=cut)
    async with shop(answer) as (simulation, _, _ran):
        [approval] = (await simulation.runtime.ask("a", "Refund A7")).approvals
        reply = await simulation.runtime.decide("a", approval.id, approve=True)
    assert [call.name for call in reply.tool_calls] == ["refund"]
