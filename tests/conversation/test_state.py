"""What a turn keeps beside its text: state, reply data, usage, attachments and an idle timeout."""

import pytest

from smarthole_actors import (
    Attachment,
    InvalidInput,
    Settings,
    StorageError,
    TurnFailed,
    Usage,
    open_runtime,
)
from smarthole_actors.llm import Completion, Request, UserMessage
from smarthole_actors.testing import ScriptedModel, open_simulation
from tests.hosts import obey
from tests.support import until_blocked, virtual_time


async def count(turn):
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    return await obey(turn)


@virtual_time
async def test_state_is_kept_only_by_a_turn_that_completes_and_outlives_conversations(configure):
    async with open_runtime(configure(), responder=count) as runtime:
        assert await runtime.state("a") == {}
        await runtime.ask("a", "bye")
        with pytest.raises(TurnFailed):
            await runtime.ask("a", "fail")
        await runtime.tell("a", "hang")
        await until_blocked()
        await runtime.cancel("a")
        await runtime.ask("a", "again")
        (await runtime.state("a")).clear()
        assert (await runtime.state("a"), await runtime.state("b")) == ({"turns": 2}, {})


@virtual_time
async def test_a_crash_counts_nothing_twice():
    async with open_simulation(responder=count) as simulation:
        for text in ("one", "sleep:5"):
            await simulation.runtime.tell("a", text)
        await simulation.advance(1)
        await simulation.crash()
        await simulation.runtime.wait_settled()
        assert await simulation.runtime.state("a") == {"turns": 2}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({1, 2}, "must be JSON"),
        ({1: "a"}, "keys are text"),
        (float("nan"), "must be JSON"),
        ("é" * 600_000, "1,048,576 bytes"),
    ],
    ids=["set", "number as a key", "nan", "large"],
)
@virtual_time
async def test_state_that_cannot_be_kept_fails_the_turn(configure, value, cause):
    async def respond(turn):
        turn.state["value"] = value
        turn.schedule("later", after=5)

    async with open_runtime(configure(), responder=respond) as runtime:
        with pytest.raises(TurnFailed, match=cause):
            await runtime.ask("a", "go")
        assert (await runtime.state("a"), await runtime.timers("a")) == ({}, [])


@virtual_time
async def test_reply_data_reaches_ask_deliver_and_history_and_private_data_outlasts_a_failure(
    configure,
):
    async def respond(turn):
        turn.private_data = [each.private_data for each in turn.history if each.role == "assistant"]
        turn.reply_data = {"buttons": ("yes", "no")}
        return await obey(turn)

    delivered = []
    async with open_runtime(configure(), responder=respond, deliver=delivered.append) as runtime:
        with pytest.raises(TurnFailed):
            await runtime.ask("a", "fail")
        reply = await runtime.ask("a", "hush")
        last = (await runtime.history("a"))[0].messages[-1]
    assert reply.data == last.data == delivered[1].data == {"buttons": ["yes", "no"]}
    assert last.private_data == [[]]


@virtual_time
async def test_usage_is_counted_for_the_reply_the_conversation_and_the_runtime(configure):
    async def respond(turn):
        await turn.model.complete(Request([UserMessage("?")]))
        turn.record_usage(1, 2)

    model = ScriptedModel(default=Completion("!", usage=Usage(10, 20)))
    async with open_runtime(configure(), responder=respond, model=model) as runtime:
        assert [(await runtime.ask("a", "go")).usage for _ in range(2)] == [Usage(11, 22)] * 2
        assert (await runtime.history("a"))[0].usage == Usage(22, 44)
        assert (runtime.statistics().input_tokens, runtime.statistics().output_tokens) == (22, 44)


@virtual_time
async def test_a_conversations_own_idle_timeout_lasts_across_a_crash_and_ends_with_it():
    async def respond(turn):
        if turn.text == "patience":
            turn.idle_timeout = "1h"

    async with open_simulation(Settings(idle_timeout=60), responder=respond) as simulation:
        await simulation.runtime.ask("a", "patience")
        await simulation.crash(down_for=3_000)
        await simulation.runtime.ask("a", "more")
        await simulation.advance(3_601)
        await simulation.runtime.ask("a", "new")
        await simulation.advance(61)
    lengths = [
        (each.ended_at - each.started_at).total_seconds() for each in simulation.run.conversations
    ]
    assert lengths == [6_600, 60]


@virtual_time
async def test_attachments_reach_the_turn_and_stay_until_their_conversation_goes(configure):
    async def respond(turn):
        seen.append(turn.attachments)
        turn.end_conversation()

    seen, photo = [], Attachment(b"\x89PNG" * 1_000, "Image/PNG; x=1", "cat.png")
    async with open_runtime(configure(retention_count=1), responder=respond) as runtime:
        await runtime.ask("a", attachments=[photo])
        (reference,) = (await runtime.history("a"))[0].messages[0].attachments
        assert seen == [(Attachment(photo.content, "image/png", "cat.png"),)]
        assert (await runtime.load_attachment("a", reference), reference.size) == (
            seen[0][0],
            4_000,
        )
        with pytest.raises(StorageError, match="no longer kept"):
            await runtime.load_attachment("another key", reference)
        await runtime.ask("a", "next")
        with pytest.raises(StorageError, match="no longer kept"):
            await runtime.load_attachment("a", reference)


@pytest.mark.parametrize(
    ("attachments", "cause"),
    [
        ([Attachment(bytes(11 << 20), "image/png")] * 2, "20 MiB"),
        ([Attachment(b"x", "png")], "no media type"),
        ([Attachment(b"", "image/png")], "empty"),
        ([Attachment("text", "text/plain")], "content: bytes"),
        (Attachment(b"x", "image/png"), "a list"),
    ],
)
@virtual_time
async def test_attachments_that_cannot_be_used_are_refused(attachments, cause):
    async with open_runtime(responder=obey) as runtime:
        with pytest.raises(InvalidInput, match=cause):
            await runtime.ask("a", "look", attachments=attachments)


@virtual_time
async def test_a_rating_replaces_the_last_and_leaves_the_ending_as_it_was(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        id_ = (await runtime.ask("a", "bye")).conversation_id
        for score in (0, 0.5, 1):
            await runtime.rate(id_, score, comment=f"at {score}")
        (rated,) = await runtime.history("a")
        assert (rated.score, rated.comment, rated.end_reason) == (1, "at 1", "explicit")
        for wrong, score in ((id_, 2), (id_, float("nan")), ("unknown", 1)):
            with pytest.raises(InvalidInput):
                await runtime.rate(wrong, score)
