from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import anyio
import pytest

from smarthole_actors import InvalidInput, Settings, TurnFailed, open_runtime
from smarthole_actors.conversation.schedule import TIMERS_PER_KEY, fired, new_timer
from smarthole_actors.testing import open_simulation
from tests.hosts import obey, transcripts
from tests.support import virtual_time


class Bot:
    """Sets a nudge when told to, and notes each timer's turn."""

    def __init__(self):
        self.fired = []

    async def __call__(self, turn):
        if turn.timer:
            self.fired.append((turn.timer, round(anyio.current_time(), 2)))
        if "nudge" in turn.text:
            turn.schedule("nudge", after=60, text="There?", unless_message=True)
        if "unschedule" in turn.text:
            turn.unschedule("t")
        return await obey(turn)


@virtual_time
async def test_a_timer_runs_one_turn_whose_reply_is_delivered(configure):
    bot, delivered = Bot(), []
    async with open_runtime(configure(), responder=bot, deliver=delivered.append) as runtime:
        await runtime.schedule("a", "t", after=5, text="old")
        await runtime.schedule("a", "t", after="10s", text="tea", data={"cups": 2})
        await runtime.schedule("a", "never", after=1)
        await runtime.unschedule("a", "never")
        assert [(each.name, each.text) for each in await runtime.timers("a")] == [("t", "tea")]
        await anyio.sleep(100)
        message = (await runtime.history("a"))[0].messages[0]
        assert (message.role, message.timer, message.data) == ("system", "t", {"cups": 2})
        assert await runtime.timers("a") == []
    assert (bot.fired, [each.text for each in delivered]) == ([("t", 10)], ["re tea"])


@pytest.mark.parametrize("on_busy", ["queue", "merge", "interrupt", "reject"])
@virtual_time
async def test_a_timer_queues_whatever_on_busy_says(configure, on_busy):
    async with open_runtime(configure(on_busy=on_busy, merge_window=0), responder=obey) as runtime:
        await runtime.schedule("a", "t", after=1, text="sleep:5")
        await runtime.tell("a", "sleep:2")
        await anyio.sleep(3)
        await runtime.ask("a", "later")
        assert await transcripts(runtime, "a") == [
            ["sleep:2", "re sleep:2", "sleep:5", "re sleep:5", "later", "re later"]
        ]


@virtual_time
async def test_a_timer_that_is_dropped_while_it_queues_does_not_run(configure):
    bot = Bot()
    async with open_runtime(configure(), responder=bot) as runtime:
        await runtime.schedule("a", "t", after=1)
        await runtime.ask("a", "unschedule sleep:5")
        await runtime.wait_settled()
    assert bot.fired == []


@pytest.mark.parametrize(("writes_after", "fires"), [(59, False), (61, True)])
@virtual_time
async def test_unless_message_is_judged_by_when_the_message_was_accepted(
    configure, writes_after, fires
):
    bot = Bot()
    async with open_runtime(configure(), responder=bot) as runtime:
        await runtime.ask("a", "nudge")
        await runtime.schedule("a", "slow", after=50, text="sleep:50")
        await anyio.sleep(writes_after)
        await runtime.ask("a", "back")
        await anyio.sleep(100)
    assert bot.fired == [("slow", 50), ("nudge", 100)][: 1 + fires]


@virtual_time
async def test_mail_from_before_schedule_does_not_drop_the_hosts_timer(configure):
    bot = Bot()
    async with open_runtime(configure(), responder=bot) as runtime:
        for text in ("sleep:5", "queued"):
            await runtime.tell("a", text)
        await runtime.schedule("a", "t", after=60, unless_message=True)
        await anyio.sleep(100)
    assert bot.fired == [("t", 60)]


@virtual_time
async def test_timers_move_no_deadline_and_alone_bring_no_reflection(configure):
    async def reflect(context):
        reflected.append(context.conversation.id)

    reflected = []
    async with open_runtime(
        configure(idle_timeout=150), responder=obey, reflections=[reflect]
    ) as runtime:
        reply = await runtime.ask("a", "hello")
        await runtime.schedule("a", "tick", cron="* * * * *")
        await anyio.sleep(600)
        first, *others = await runtime.history("a")
    assert (first.ended_at, len(others) >= 2) == (reply.at + timedelta(seconds=150), True)
    assert reflected == [first.id]


@virtual_time
async def test_a_timer_fires_once_across_crashes_and_so_does_a_cron_that_was_missed():
    async with open_simulation(Settings(), responder=obey) as simulation:
        await simulation.runtime.schedule("a", "once", after=5, text="sleep:10")
        await simulation.advance(7)
        await simulation.runtime.schedule("b", "daily", cron="0 9 * * *")
        await simulation.crash(down_for=timedelta(days=5))
        await simulation.advance(20)
        await simulation.crash()
        (following,) = await simulation.runtime.timers("b")
        assert timedelta(0) < following.at - simulation.now() <= timedelta(days=1)
    assert [event.key for event in simulation.run.events if event.type == "reply"] == ["b", "a"]


@virtual_time
async def test_more_timers_than_fit_in_memory_all_fire_on_time():
    bot, count = Bot(), 1_800
    async with open_runtime(responder=bot) as runtime:
        for number in range(count):
            second = number * 7 % count + 1
            await runtime.schedule(f"key {number}", str(second), after=second)
        assert len(runtime._conversations.timers._soon) <= 1_025
        await anyio.sleep(count + 1)
    assert bot.fired == [(str(second), second) for second in range(1, count + 1)]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27T12:00", ["03-28 03:00+0200", "03-29 02:30+0200"]),
        ("30 2 * * *", "2027-10-30T12:00", ["10-31 02:30+0200", "11-01 02:30+0100"]),
        ("0 9 * * *", "2027-03-27T08:00", ["03-27 09:00+0100", "03-28 09:00+0200"]),
        (
            "30 * * * *",
            "2027-10-31T02:00",
            ["10-31 02:30+0200", "10-31 02:30+0100", "10-31 03:30+0100"],
        ),
    ],
)
def test_a_cron_fires_once_on_the_nights_when_clocks_change(cron, start, expected):
    berlin = ZoneInfo("Europe/Berlin")
    now = datetime.fromisoformat(start).replace(tzinfo=berlin).astimezone(UTC)
    timer = new_timer(
        "t", None, None, cron, berlin.key, "", None, False, user="a", now=now, limit=9
    )
    for time in expected:
        assert f"{timer.at.astimezone(berlin):%m-%d %H:%M%z}" == time
        _, timer = fired(timer, timer.at, timer.at)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "exactly one"),
        ({"after": 1, "cron": "* * * * *"}, "exactly one"),
        ({"after": -1}, "after cannot be"),
        ({"at": datetime.fromisoformat("2030-01-01")}, "time zone"),
        ({"cron": "every day"}, "cannot be used"),
        ({"cron": "0 0 31 2 *"}, "cannot be used"),
        ({"cron": "* * * * *", "zone": "Mars/Base"}, "no time zone"),
    ],
)
@virtual_time
async def test_a_timer_that_cannot_be_set_is_refused(options, cause):
    async with open_runtime(responder=obey) as runtime:
        with pytest.raises(InvalidInput, match=cause):
            await runtime.schedule("a", "t", **options)


@virtual_time
async def test_a_key_has_a_limit_of_timers(configure):
    async with open_runtime(configure(), responder=Bot()) as runtime:
        for name in [*range(TIMERS_PER_KEY), 0]:
            await runtime.schedule("a", str(name), after=999)
        with pytest.raises(InvalidInput, match="100 timers"):
            await runtime.schedule("a", "more", after=999)
        with pytest.raises(TurnFailed, match="100 timers"):
            await runtime.ask("a", "nudge")


@virtual_time
async def test_a_later_message_of_a_merged_turn_drops_a_timer_too(configure):
    async with open_runtime(configure(on_busy="merge", merge_window=5), responder=obey) as runtime:
        await runtime.tell("a", "one")
        await runtime.schedule("a", "nudge", after=60, unless_message=True)
        await anyio.sleep(1)
        assert (await runtime.ask("a", "two")).text == "re one\ntwo"
        assert await runtime.timers("a") == []


@virtual_time
async def test_a_timer_keeps_its_place_among_the_mail_across_a_crash():
    async with open_simulation(responder=obey) as simulation:
        await simulation.runtime.schedule("a", "t", after=2, text="timer")
        for text in ("sleep:10", "earlier"):
            await simulation.runtime.tell("a", text)
        await simulation.advance(4)
        await simulation.runtime.tell("a", "later")
        await simulation.crash()
        await simulation.advance(20)
        (texts,) = await transcripts(simulation.runtime, "a")
        assert texts[::2] == ["sleep:10", "earlier", "timer", "later"]
