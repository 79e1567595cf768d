from datetime import date
from typing import Annotated, Literal

import anyio
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from smarthole_actors import (
    Agent,
    InvalidSettings,
    ModelError,
    ToolCall,
    Turn,
    TurnFailed,
    open_runtime,
)
from smarthole_actors.llm import Completion, ToolRequest, ToolResult, UserMessage
from smarthole_actors.testing import Delayed, ScriptedModel, run_in_virtual_time
from tests.hosts import arrived, entry_ids, types
from tests.llm.fake_server import Say, fake_server
from tests.llm.mock import Mock, each_provider
from tests.llm.streams import stream
from tests.llm.wire_rules import CHECK_REQUEST
from tests.support import real_time, until_blocked, virtual_time


def calls(name, text="", **arguments):
    return Completion(text, (ToolRequest("id1", name, arguments),), "tool_calls")


class Place(BaseModel):
    city: str


async def book(
    place: Place,
    turn: Turn,
    day: Annotated[date, Field(description="Check-in")],
    json: Literal["single", "double"] = "single",
) -> dict:
    """Book a room."""
    return {"for": turn.user, "city": place.city, "weekday": day.weekday(), "room": json}


async def explode() -> None:
    raise OSError("disk on fire")


async def stall() -> None:
    await anyio.sleep_forever()


@virtual_time
async def test_a_typed_function_is_a_tool():
    arguments = {"place": {"city": "Oslo"}, "day": "2026-02-05"}
    model = ScriptedModel(calls("book", "One moment.", **arguments), "Booked it.")
    agent = Agent(system_prompt="Be brief.", tools=[book])
    async with open_runtime(responder=agent, model=model) as runtime, runtime.view("ann") as view:
        reply = await runtime.ask("ann", "A room in Oslo", data={"card": "4242"})
        deltas = [event.text for event in await arrived(view) if event.type == "delta"]
    result = '{"for": "ann", "city": "Oslo", "weekday": 3, "room": "single"}'
    assert reply.text == "".join(deltas) == "One moment.\n\nBooked it."
    assert reply.tool_calls == (ToolCall("book", arguments, result, id="id1", round=1),)
    assert model.requests[1].messages[-1] == ToolResult("id1", result)
    assert model.requests[0].system == "Be brief."
    spec = model.requests[0].tools[1]
    assert (spec.name, spec.description) == ("book", "Book a room.")
    assert list(spec.parameters["properties"]) == ["place", "day", "json"]
    assert spec.parameters["required"] == ["place", "day"]
    assert spec.parameters["properties"]["day"]["description"] == "Check-in"
    assert "4242" not in repr(model.requests)


@pytest.mark.parametrize(
    ("completion", "error"),
    [
        (calls("explode"), "OSError: disk on fire"),
        (calls("fly"), "There is no tool fly. Use: end_conversation, book, explode."),
        (calls("book", day="2026-02-05"), "Invalid arguments. place: Field required"),
        (calls("explode", force=1), "Invalid arguments. force: Extra inputs are not permitted"),
        (
            Completion("", (ToolRequest("id1", "explode", {}, "{oops"),)),
            "The arguments must be one JSON object.",
        ),
    ],
)
@virtual_time
async def test_a_tool_error_goes_to_the_model_and_the_transcript(completion, error):
    model = ScriptedModel(completion, "Sorry.")
    async with open_runtime(responder=Agent(tools=[book, explode]), model=model) as runtime:
        reply = await runtime.ask("a", "go")
    assert (reply.text, reply.tool_calls[0].error) == ("Sorry.", error)
    assert model.requests[1].messages[-1] == ToolResult("id1", error, is_error=True)


@virtual_time
async def test_the_loop_is_bounded_and_says_so():
    model = ScriptedModel(default=calls("explode"))
    agent = Agent(tools=[explode], max_tool_rounds=3)
    async with open_runtime(responder=agent, model=model) as runtime:
        with pytest.raises(TurnFailed, match="after 3 rounds"):
            await runtime.ask("a", "go")
        assert len((await runtime.history("a"))[0].messages[1].tool_calls) == 3
    assert len(model.requests) == 4


@virtual_time
async def test_a_cancel_during_a_tool_is_recorded():
    model = ScriptedModel(calls("stall"))
    async with open_runtime(responder=Agent(tools=[stall]), model=model) as runtime:
        await runtime.tell("a", "go")
        await until_blocked()
        assert await runtime.cancel("a")
        (call,) = (await runtime.history("a"))[0].messages[1].tool_calls
    assert call.error.startswith("Stopped before it finished")


@virtual_time
async def test_refusals_and_empty_cut_offs_are_not_passed_off_as_replies():
    model = ScriptedModel(
        Completion(stop="refusal", refusal="I can't."),
        Completion(stop="refusal"),
        Completion(stop="length"),
    )
    async with open_runtime(model=model) as runtime:
        assert (await runtime.ask("a", "go")).text == "I can't."
        for cause in ("declined", "max_output_tokens"):
            with pytest.raises(TurnFailed, match=cause):
                await runtime.ask("a", "go")


@virtual_time
async def test_a_message_with_no_text_is_answered():
    model = ScriptedModel("What was that?")
    async with open_runtime(model=model) as runtime:
        assert (await runtime.ask("a", data={"photo": "file-id"})).text == "What was that?"
    assert "no text" in model.requests[0].messages[0].text


@virtual_time
async def test_the_prompt_holds_system_notes_names_and_the_latest_history():
    model = ScriptedModel(default="ok")
    agent = Agent(system_prompt="Base.", history_budget=25)

    async def respond(turn):
        turn.context |= {"mood": "They are in a hurry.", "flow_state": "compressed"}
        return await agent(turn)

    async with open_runtime(responder=respond, model=model) as runtime:
        await runtime.record("room", "system", "Speak Dutch.")
        await runtime.ask("room", "x" * 100)
        await runtime.ask("room", "short", user="bob")
        await runtime.ask("room", "now")
    request = model.requests[-1]
    assert request.system == "Base.\n\nSpeak Dutch.\n\nThey are in a hurry."
    assert [message.text for message in request.messages] == ["bob: short", "ok", "now"]
    assert isinstance(request.messages[0], UserMessage)


ANSWERS = st.sampled_from(
    [
        "Fine.",
        "",
        " \n",
        calls("stall", "Wait."),
        calls("explode"),
        calls("no such tool!"),
        Completion("", (ToolRequest("id1", "explode", {}, "[1"),) * 2),
        Completion(stop="refusal"),
        ModelError("down"),
        Delayed(1_000, "late"),
    ]
)


@each_provider
@given(st.lists(ANSWERS, max_size=12), st.lists(st.sampled_from(["ask", "cancel", "record"])))
def test_whatever_happened_before_the_next_request_is_valid(provider, script, steps):
    async def main():
        model = ScriptedModel(*script, default="Fine.")
        agent = Agent(tools=[stall, explode], max_tool_rounds=2)
        async with open_runtime(responder=agent, model=model) as runtime:
            for step in [*steps, "ask"]:
                if step == "record":
                    await runtime.record("a", "assistant", "By the way.")
                    continue
                await runtime.tell("a", "hello")
                await until_blocked()
                await (runtime.cancel("a") if step == "cancel" else runtime.wait_settled())
        wire = Mock(provider, stream(provider, "ok"))
        async with wire.client:
            for request in model.requests:
                await wire.complete(request)
                CHECK_REQUEST[provider](wire.body)

    run_in_virtual_time(main)


@each_provider
@real_time
async def test_a_chat_over_a_socket_ends_by_tool_and_is_reviewed(provider, with_vault):
    script = (
        Say(calls=[("end_conversation", {})]),
        "Goodbye!",
        "Title: Short\nNothing to improve.",
    )
    with fake_server(*script) as server:
        settings = with_vault(
            model=f"{provider}:any",
            base_url=server.base_url(provider),
            api_key="sk-very-secret",
            enable_conversation_retrospection=True,
        )
        async with open_runtime(settings) as runtime, runtime.view("a") as view:
            reply = await runtime.ask("a", "That's all.")
            events = [await anext(view) for _ in range(6)]
    assert types(events) == ["message", "tool", "delta", "reply", "ended", "retrospection"]
    assert (reply.text, entry_ids(settings)) == ("Goodbye!", [reply.conversation_id])
    chat, _, review = server.requests
    assert (review.body["model"], "tools" in review.body) == ("any", False)
    assert review.port != chat.port
    files = [path for path in settings.vault.rglob("*") if path.is_file()]
    assert not any(b"sk-very-secret" in path.read_bytes() for path in files)


@virtual_time
async def test_a_lasting_outage_fails_the_turn_after_a_minute_and_repeats_no_tool():
    ran = []

    async def pay() -> None:
        ran.append(1)

    wire = Mock("openai", stream("openai", calls=[("pay", {})]), httpx.Response(500))
    async with open_runtime(responder=Agent(tools=[pay]), model=lambda _: wire.model) as runtime:
        with pytest.raises(TurnFailed, match="500"):
            await runtime.ask("a", "go")
    assert ran == [1]
    assert 59 < wire.times[-1] - wire.times[0] < 70
    assert len(wire.requests) < 18


@virtual_time
async def test_the_offline_model_does_not_pretend_to_chat():
    async with open_runtime() as runtime:
        with pytest.raises(TurnFailed, match='model="anthropic:NAME"'):
            await runtime.ask("a", "hello")


def not_async(x: int): ...
async def untyped(x): ...
async def starred(*x: int): ...
async def opaque(x: anyio.Event): ...


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([not_async], "async def"),
        ([untyped], "x of tool untyped needs a type"),
        ([starred], "passable by name"),
        ([opaque], "no JSON form"),
        ([stall, stall], "Two tools are named stall"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(tools, cause):
    with pytest.raises(InvalidSettings, match=cause):
        Agent(tools=tools)
