import contextvars
from datetime import timedelta

import anyio
import pytest

from smarthole_actors import TurnFailed, open_runtime
from tests.hosts import arrived, obey, transcripts
from tests.support import virtual_time


@virtual_time
async def test_send_is_recorded_shown_and_delivered_once_per_id(configure):
    delivered = []
    async with (
        open_runtime(configure(), responder=obey, deliver=delivered.append) as runtime,
        runtime.view("a") as view,
    ):
        async with anyio.create_task_group() as tasks:
            for _ in range(2):
                tasks.start_soon(lambda: runtime.send("a", "Shipped", message_id="m", data=[1]))
        sent = await runtime.send("a", "Again", message_id="m")
        assert (await arrived(view), sent.text, sent.data) == ([sent], "Shipped", [1])
        assert (await runtime.ask("a", "thanks", message_id="m")).text == "re thanks"
        assert await transcripts(runtime, "a") == [["Shipped", "thanks", "re thanks"]]
    assert [each.proactive for each in delivered] == [True, False]


@virtual_time
async def test_send_waits_for_no_turn_and_moves_no_deadline(configure):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        await runtime.tell("a", "say:half sleep:10 fail")
        await anyio.sleep(1)
        await runtime.send("a", "Meanwhile")
        async with runtime.view("a") as late:
            assert [event.text for event in await arrived(late)] == ["half"]
        await anyio.sleep(50)
        await runtime.send("a", "Later")
        await anyio.sleep(60)
        (conversation,) = await runtime.history("a")
    assert [(each.text[:4], each.status) for each in conversation.messages] == [
        ("say:", "failed"),
        ("Mean", "complete"),
        ("half", "failed"),
        ("Late", "complete"),
    ]
    assert conversation.ended_at - conversation.started_at == timedelta(seconds=70)


@virtual_time
async def test_sends_among_turns_and_endings_never_land_in_an_ended_conversation(configure):
    async with open_runtime(configure(), responder=obey) as runtime, runtime.view("a") as view:
        async with anyio.create_task_group() as tasks:
            for number in range(30):
                tasks.start_soon(runtime.ask, "a", "bye")
                tasks.start_soon(runtime.send, "a", str(number))
        current = None
        for event in await arrived(view):
            assert current in (None, event.conversation_id)
            current = None if event.type == "ended" else event.conversation_id
        assert runtime.statistics().open_conversations == (current is not None)


@virtual_time
async def test_from_its_own_turn_send_commits_with_that_turn(configure):
    async def respond(turn):
        for _ in range(2):
            await runtime.send(turn.key, "One moment", message_id=turn.message_id)
        return await obey(turn)

    delivered = []
    async with open_runtime(configure(), responder=respond, deliver=delivered.append) as runtime:
        with pytest.raises(TurnFailed):
            await runtime.ask("a", "fail")
        await runtime.ask("a", "bye")
        assert await transcripts(runtime, "a") == [["fail", "bye", "One moment", "re bye"]]
    assert [each.text for each in delivered] == ["", "One moment", "re bye"]


@virtual_time
async def test_a_reflection_that_is_tried_again_sends_once(configure):
    async def follow_up(context):
        await runtime.send("a", "How was it?", message_id=context.conversation.id)
        runs.append(True)
        if len(runs) == 1:
            raise ConnectionError

    runs = []
    async with open_runtime(configure(), responder=obey, reflections=[follow_up]) as runtime:
        await runtime.ask("a", "bye")
        await anyio.sleep(3_600)
        assert await transcripts(runtime, "a") == [["bye", "re bye"], ["How was it?"]]
    assert len(runs) == 2


@virtual_time
async def test_an_id_is_sent_once_however_an_outside_send_meets_the_turns_commit(configure):
    outside = contextvars.copy_context()

    async def send_after(passes, key):
        for _ in range(passes):
            await anyio.lowlevel.checkpoint()
        await runtime.send(key, "Shipped", message_id="m")

    async def respond(turn):
        await runtime.send(turn.key, "Shipped", message_id="m")
        outside.run(tasks.start_soon, send_after, max(0, int(turn.key)), turn.key)
        for _ in range(-int(turn.key)):
            await anyio.lowlevel.checkpoint()
        return "ok"

    async with open_runtime(configure(), responder=respond) as runtime:
        for key in map(str, range(-12, 12)):
            async with anyio.create_task_group() as tasks:
                await runtime.ask(key, "hi")
            (texts,) = await transcripts(runtime, key)
            assert texts.count("Shipped") == 1
