import asyncio
import contextvars
from datetime import UTC, datetime

import anyio
import pytest

from smarthole_actors import (
    InvalidInput,
    MailboxFull,
    Settings,
    ToolCall,
    TurnFailed,
    WouldDeadlock,
    open_runtime,
)
from tests.hosts import arrived, obey, transcripts, types
from tests.support import until_blocked, virtual_time


@virtual_time
async def test_a_turn_sees_its_message_and_what_came_before(configure):
    turns = []

    async def respond(turn):
        turns.append(turn)
        return turn.text.upper()

    async with open_runtime(configure(), responder=respond) as runtime:
        first = await runtime.ask("room", "one")
        second = await runtime.ask("room", "two", user="bob", message_id="m2", data={"n": (1, 2)})
        await runtime.ask("room", "three")
    turn = turns[1]
    assert (second.text, second.status, second.message_id) == ("TWO", "complete", "m2")
    assert first.conversation_id == second.conversation_id == turn.conversation_id
    assert (turn.key, turn.user, turn.attempt, turns[0].user) == ("room", "bob", 1, "room")
    assert [message.data for message in turn.messages] == [{"n": [1, 2]}]
    assert [(m.role, m.text) for m in turn.history] == [("user", "one"), ("assistant", "ONE")]
    assert len({message.id for message in turns[2].history}) == 4


@virtual_time
async def test_one_turn_at_a_time_per_key_and_keys_do_not_wait(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for text in ("sleep:5", "sleep:1"):
            await runtime.tell("a", text)
        await runtime.ask("b", "hello")
        assert anyio.current_time() == 0
        await runtime.ask("a", "last")
        assert anyio.current_time() == 6
        assert await transcripts(runtime, "a") == [
            ["sleep:5", "re sleep:5", "sleep:1", "re sleep:1", "last", "re last"]
        ]


@virtual_time
async def test_the_closing_turn_belongs_to_its_conversation(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for text in ("bye", "sleep:1 bye", "again"):
            await runtime.tell("a", text)
        await runtime.wait_settled()
        assert await transcripts(runtime, "a") == [
            ["bye", "re bye"],
            ["sleep:1 bye", "re sleep:1 bye"],
            ["again", "re again"],
        ]
        assert [c.end_reason for c in await runtime.history("a")] == ["explicit", "explicit", None]


@virtual_time
async def test_end_waits_for_accepted_mail_needs_no_room_and_ends_once(configure):
    async with open_runtime(configure(mailbox_size=1), responder=obey) as runtime:
        await runtime.end("a")
        async with runtime.view("a") as view, anyio.create_task_group() as enders:
            await runtime.tell("a", "sleep:1")
            await runtime.tell("a", "second")
            with pytest.raises(MailboxFull):
                await runtime.tell("a", "third", wait=False)
            enders.start_soon(runtime.end, "a")
            await runtime.end("a")
            assert types(await arrived(view)) == ["message", "reply"] * 2 + ["ended"]
        await runtime.wait_settled()
        assert runtime.statistics().open_conversations == 0
        assert len(runtime._conversations.actors) == 0


@virtual_time
async def test_silence_adds_no_message_and_emitted_text_is_kept(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        assert (await runtime.ask("a", "hush")).text == ""
        assert (await runtime.ask("a", "say:so say:far hush")).text == "sofar"
        assert await transcripts(runtime, "a") == [["hush", "say:so say:far hush", "sofar"]]


@virtual_time
async def test_a_failed_turn_keeps_the_message_and_ends_nothing(configure):
    async with open_runtime(configure(), responder=obey) as runtime, runtime.view("a") as view:
        with pytest.raises(TurnFailed, match="ValueError: boom") as caught:
            await runtime.ask("a", "bye fail")
        assert isinstance(caught.value.__cause__, ValueError)
        await runtime.ask("a", "next")
        (conversation,) = await runtime.history("a")
        assert [(m.text, m.status, m.error) for m in conversation.messages][:2] == [
            ("bye fail", "failed", "ValueError: boom"),
            ("next", "complete", None),
        ]
        assert types(await arrived(view)) == ["message", "turn_failed", "message", "reply"]


@virtual_time
async def test_a_hang_costs_one_turn_timeout(configure):
    async with open_runtime(configure(turn_timeout=30), responder=obey) as runtime:
        await runtime.tell("a", "hang")
        with pytest.raises(TurnFailed, match="turn_timeout of 30 s") as caught:
            await runtime.ask("a", "say:part hang")
        assert isinstance(caught.value.__cause__, TimeoutError)
        assert (await runtime.ask("a", "sleep:29")).status == "complete"
        assert anyio.current_time() == pytest.approx(89)


@virtual_time
async def test_cancel_keeps_what_was_shown_and_is_no_success(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        assert await runtime.cancel("a") is False
        await runtime.tell("a", "say:half bye hang", message_id="m1")
        await runtime.tell("a", "next")
        await until_blocked()
        assert await runtime.cancel("a") is True
        reply = await runtime.ask("a", "again", message_id="m1")
        assert (reply.status, reply.text) == ("cancelled", "half")
        await runtime.wait_settled()
        (conversation,) = await runtime.history("a")
        assert [m.status for m in conversation.messages] == ["cancelled"] * 2 + ["complete"] * 2


@virtual_time
async def test_cancel_right_after_tell_never_misses(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for _ in range(20):
            await runtime.tell("a", "hang")
            assert await runtime.cancel("a")
        assert anyio.current_time() == 0


@virtual_time
async def test_cancelling_a_caller_leaves_its_turn_running(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        with anyio.move_on_after(1):
            await runtime.ask("a", "sleep:5")
        await runtime.wait_settled()
        assert await transcripts(runtime, "a") == [["sleep:5", "re sleep:5"]]


@virtual_time
async def test_tool_calls_are_recorded_whatever_they_hold(configure):
    loop_of_lists = []
    loop_of_lists.append(loop_of_lists)

    async def respond(turn):
        turn.record_tool_call("when", {"at": datetime(2026, 1, 2, tzinfo=UTC)}, result={"ok": 1})
        turn.record_tool_call("odd", loop_of_lists, error=KeyError("k"))
        turn.record_tool_call("text", {"q": "\ud800"}, result="\udfff")

    async with open_runtime(configure(), responder=respond) as runtime, runtime.view("a") as view:
        await runtime.ask("a", "go")
        (conversation,) = await runtime.history("a")
        shown = [event.call for event in await arrived(view) if event.type == "tool"]
    assert list(conversation.messages[1].tool_calls) == shown
    assert shown == [
        ToolCall("when", {"at": "2026-01-02T00:00:00Z"}, '{"ok": 1}'),
        ToolCall("odd", "[[...]]", error="KeyError: 'k'"),
        ToolCall("text", {"q": "\ufffd"}, "\ufffd"),
    ]


@virtual_time
async def test_record_adds_history_in_order_without_a_turn(configure):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        await runtime.record("a", "assistant", "Welcome")
        await runtime.tell("a", "sleep:1")
        await runtime.record("a", "user", "aside", user="bob")
        await anyio.sleep(61)
        (conversation,) = await runtime.history("a")
    assert [(m.text, m.user) for m in conversation.messages] == [
        ("Welcome", None),
        ("sleep:1", "a"),
        ("re sleep:1", None),
        ("aside", "bob"),
    ]
    assert (conversation.ended_at - conversation.started_at).total_seconds() == 61


@virtual_time
async def test_inside_a_turn_end_closes_and_other_waits_for_oneself_are_refused(configure):
    async def respond(turn):
        if turn.key == "other":
            return (await runtime.ask("a", "back")).text
        for call in (
            lambda: runtime.ask("a", "me"),
            lambda: runtime.record("a", "system", "note"),
            lambda: runtime.forget("a"),
            runtime.wait_settled,
        ):
            with pytest.raises(WouldDeadlock):
                await call()
        with pytest.raises(TurnFailed, match="would wait for itself"):
            await runtime.ask("other", "call me")
        await runtime.end("a", title="Mine")
        return "done"

    async with open_runtime(configure(), responder=respond) as runtime:
        await runtime.ask("a", "go")
        assert await transcripts(runtime, "a") == [["go", "done"]]
        (conversation,) = await runtime.history("a")
        assert (conversation.end_reason, conversation.title) == ("explicit", "Mine")


@virtual_time
async def test_a_turn_can_cancel_itself():
    async def respond(turn):
        await runtime.cancel(turn.key)

    async with open_runtime(responder=respond) as runtime:
        assert (await runtime.ask("a", "go")).status == "cancelled"


@virtual_time
async def test_a_callers_context_never_reaches_a_turn(configure):
    secret = contextvars.ContextVar("secret", default="none")

    async def respond(turn):
        seen = secret.get()
        secret.set(turn.text)
        return seen

    async with open_runtime(configure(), responder=respond) as runtime:
        secret.set("alice's")
        await runtime.tell("room", "first")
        assert (await runtime.ask("room", "second")).text == "none"


@virtual_time
async def test_a_finished_turn_takes_nothing_more():
    turns = []

    async def respond(turn):
        turns.append(turn)

    async with open_runtime(responder=respond) as runtime:
        await runtime.ask("a", "go")
        with pytest.raises(InvalidInput, match="turn is over"):
            await turns[0].emit("late")


async def returns_a_number(turn):
    return 5


@pytest.mark.parametrize(
    ("responder", "cause"), [(returns_a_number, "a str, not int"), (lambda turn: "x", "async def")]
)
@virtual_time
async def test_a_misbuilt_responder_is_named(responder, cause):
    async with open_runtime(responder=responder) as runtime:
        with pytest.raises(TurnFailed, match=cause):
            await runtime.ask("a", "go")


def test_awaiting_a_cancelled_asyncio_task_fails_only_that_turn():
    async def respond(turn):
        if turn.text == "stray":
            task = asyncio.create_task(asyncio.sleep(10))
            task.cancel()
            await task
        return "fine"

    async def main():
        async with open_runtime(responder=respond) as runtime:
            with pytest.raises(TurnFailed, match="was cancelled"):
                await runtime.ask("a", "stray")
            return (await runtime.ask("a", "next")).text

    assert asyncio.run(main()) == "fine"


@virtual_time
async def test_capped_turns_are_shared_fairly(configure):
    order = []

    async def respond(turn):
        order.append(turn.key)
        await anyio.sleep(1)

    async with open_runtime(configure(max_concurrent_turns=1), responder=respond) as runtime:
        for key in "aaabbc":
            await runtime.tell(key, "go")
            await until_blocked()
        assert (runtime.statistics().running_turns, runtime.statistics().queued_mail) == (1, 5)
        await runtime.tell("d", "never mind")
        assert await runtime.cancel("d")
        assert anyio.current_time() == 0
        await runtime.wait_settled()
    assert "".join(order) == "abcaba"


@virtual_time
async def test_a_turn_holding_the_last_slot_can_ask_another_key():
    async def respond(turn):
        return (await runtime.ask("inner", "go")).text if turn.key == "outer" else "answer"

    async with open_runtime(Settings(max_concurrent_turns=1), responder=respond) as runtime:
        assert (await runtime.ask("outer", "go")).text == "answer"


@virtual_time
async def test_a_turn_that_asks_many_keys_lends_only_its_one_slot(configure):
    async def respond(turn):
        if turn.key == "boss":
            async with anyio.create_task_group() as asks:
                for key in "abcde":
                    asks.start_soon(runtime.ask, key, "work")
        else:
            await anyio.sleep(1)

    async with open_runtime(configure(max_concurrent_turns=1), responder=respond) as runtime:
        await runtime.ask("boss", "go")
        assert anyio.current_time() == 5


@virtual_time
async def test_an_exception_that_cannot_be_printed_fails_only_its_turn(configure):
    class Unprintable(Exception):
        def __str__(self):
            raise AttributeError

    async def respond(turn):
        if turn.text == "first":
            raise Unprintable
        return "fine"

    async with open_runtime(configure(), responder=respond) as runtime:
        with pytest.raises(TurnFailed, match="Unprintable"):
            await runtime.ask("a", "first")
        assert (await runtime.ask("a", "second")).text == "fine"


@virtual_time
async def test_a_fault_in_the_library_reaches_the_caller_and_the_key_goes_on(
    configure, monkeypatch
):
    async with open_runtime(configure(idle_timeout=5), responder=obey) as runtime:
        with monkeypatch.context() as broken:
            broken.setattr("smarthole_actors.conversation.actor.run_turn", None)
            with pytest.raises(TypeError):
                await runtime.ask("a", "first")
        assert (await runtime.ask("a", "second")).text == "re second"
        await anyio.sleep(6)
        assert runtime.statistics().open_conversations == runtime.statistics().queued_mail == 0


@virtual_time
async def test_calls_to_end_do_not_pile_up_behind_a_long_turn(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        await runtime.tell("a", "sleep:100")
        for _ in range(50):
            with anyio.move_on_after(1):
                await runtime.end("a")
        assert len(runtime._conversations.actors.waiting("a")) == 1
        await runtime.end("a")
        assert (await runtime.history("a"))[0].end_reason == "explicit"


@virtual_time
async def test_a_stopped_turn_stops_no_other(configure):
    async def respond(turn):
        if turn.key == "stopped":
            await runtime.cancel(turn.key)
        await anyio.sleep(turn.key == "waits")
        return "done"

    async def ask(key):
        statuses[key] = (await runtime.ask(key, "go")).status

    statuses = {}
    async with open_runtime(configure(), responder=respond) as runtime:
        for _ in range(3):
            async with anyio.create_task_group() as users:
                for key in ("quick", "stopped", "waits"):
                    users.start_soon(ask, key)
            assert statuses == {"quick": "complete", "stopped": "cancelled", "waits": "complete"}
