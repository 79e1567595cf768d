import time
from datetime import timedelta

import anyio
import pytest

from smarthole_actors import open_runtime
from tests.hosts import arrived, obey, transcripts, types
from tests.support import sleep_the_machine, virtual_time


@virtual_time
async def test_the_deadline_fires_by_itself_and_dates_the_end(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        reply = await runtime.ask("a", "sleep:7")
        async with runtime.view("a") as view:
            ended = await anext(view)
        assert anyio.current_time() == pytest.approx(7 + 1_800.001, abs=1e-5)
        assert (ended.reason, ended.at) == ("idle", reply.at + timedelta(minutes=30))
        assert (await runtime.history("a"))[0].ended_at == ended.at


@pytest.mark.parametrize(
    ("gap", "conversations"), [(59.999, 1), (60, 1), (60.000001, 2), (60.001, 2), (600, 2)]
)
@virtual_time
async def test_a_gap_of_exactly_the_timeout_continues(configure, gap, conversations):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        await runtime.ask("a", "sleep:0.1")
        await anyio.sleep(gap)
        await runtime.ask("a", "two")
        assert len(await runtime.history("a")) == conversations


@virtual_time
async def test_a_message_every_50_s_never_expires_a_60_s_deadline(configure):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        for _ in range(30):
            await runtime.ask("a", "hello")
            await anyio.sleep(50)
        assert [each.ended_at for each in await runtime.history("a")] == [None]


@virtual_time
async def test_a_backlog_longer_than_the_timeout_is_not_idleness(configure):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        await runtime.ask("a", "hello")
        for _ in range(3):
            await runtime.tell("a", "sleep:100")
        await anyio.sleep(359)
        assert [each.ended_at for each in await runtime.history("a")] == [None]
        await anyio.sleep(2)
        assert [each.end_reason for each in await runtime.history("a")] == ["idle"]


@virtual_time
async def test_a_failed_turn_arms_the_deadline_too(configure):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        await runtime.tell("a", "sleep:30 fail")
        await anyio.sleep(100)
        (conversation,) = await runtime.history("a")
        assert conversation.ended_at - conversation.started_at == timedelta(seconds=90)


@virtual_time
async def test_two_messages_just_after_the_deadline_share_one_new_conversation(configure):
    histories = []

    async def respond(turn):
        histories.append(len(turn.history))
        return "ok"

    async with open_runtime(configure(idle_timeout=60), responder=respond) as runtime:
        await runtime.ask("a", "old")
        await anyio.sleep(60.0005)
        async with runtime.view("a") as view:
            async with anyio.create_task_group() as senders:
                senders.start_soon(runtime.ask, "a", "new")
                senders.start_soon(runtime.ask, "a", "new")
            assert types(await arrived(view)) == ["ended"] + ["message", "reply"] * 2
        assert await transcripts(runtime, "a") == [["old", "ok"], ["new", "ok"] * 2]
    assert histories == [0, 0, 2]


@virtual_time
async def test_a_laptop_that_slept_through_the_deadline(configure, monkeypatch):
    async with open_runtime(configure(), responder=obey) as runtime:
        reply = await runtime.ask("a", "before")
        sleep_the_machine(monkeypatch, 8 * 3_600)
        await runtime.ask("a", "after")
        old, new = await runtime.history("a")
    assert old.ended_at == reply.at + timedelta(minutes=30)
    assert new.started_at - reply.at > timedelta(hours=7.9)


@virtual_time
async def test_a_crowd_of_deadlines_all_fire_and_live_mail_goes_first(configure):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        async with anyio.create_task_group() as senders:
            for key in range(2_000):
                senders.start_soon(runtime.ask, str(key), "hello")
        await anyio.sleep(60.001)
        await runtime.ask("live", "hello")
        assert runtime.statistics().open_conversations > 1_000
        await runtime.wait_settled()
        assert runtime.statistics().open_conversations == 1


@pytest.mark.parametrize("error", [365 * 86_400, -365 * 86_400])
@virtual_time
async def test_a_wall_clock_that_is_wrong_for_a_moment_changes_nothing(
    configure, monkeypatch, error
):
    wall = time.time
    async with open_runtime(configure(), responder=obey) as runtime:
        first = await runtime.ask("a", "pay", message_id="m")
        with monkeypatch.context() as wrong:
            wrong.setattr(time, "time", lambda: wall() + error)
            assert (await runtime.ask("b", "sleep:50")).status == "complete"
        assert await runtime.ask("a", "pay", message_id="m") == first
        assert (await runtime.ask("a", "sleep:50")).at - first.at == timedelta(seconds=100)


@virtual_time
async def test_system_records_keep_no_conversation_open_and_bring_no_reflection(configure):
    async def reflect(context):
        reflected.append([message.role for message in context.conversation.messages])

    reflected = []
    async with open_runtime(
        configure(idle_timeout=60), responder=obey, reflections=[reflect]
    ) as runtime:
        await runtime.ask("a", "hello")
        for _ in range(4):
            await anyio.sleep(50)
            await runtime.record("a", "system", "status")
        assert [bool(each.ended_at) for each in await runtime.history("a")] == [True, True, False]
    assert reflected == [["user", "assistant", "system"]]
