import time
from datetime import datetime

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.actors import open_supervisor
from smarthole_actors.errors import InvalidInput
from smarthole_actors.testing import run_in_virtual_time
from tests.actors.helpers import Runner, crash
from tests.support import LOOPS, sleep_the_machine, virtual_time


def alarms(supervisor, fired):
    class Alarm(Runner):
        async def on_deadline(self):
            fired.append((self.key, round(anyio.current_time(), 3)))

    return supervisor.group(Alarm)


def arm(seconds, then_sleep=0):
    async def handler(actor):
        if seconds is None:
            actor.clear_deadline()
        else:
            actor.set_deadline(seconds)
        await anyio.sleep(then_sleep)

    return handler


@pytest.mark.parametrize("loop", LOOPS)
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.none() | st.integers(0, 100), st.integers(0, 60)),
        max_size=30,
    )
)
def test_only_the_latest_deadline_fires_and_on_time(loop, steps):
    async def main():
        fired, expected, armed = [], [], {}
        async with open_supervisor() as supervisor:
            group = alarms(supervisor, fired)
            for key, wait, pause in steps:
                now = anyio.current_time()
                if key in armed and (when := armed.pop(key)) < now:
                    expected.append((key, when))
                if wait is not None:
                    armed[key] = round(now + wait + 0.5, 3)
                await group.ask(key, arm(None if wait is None else wait + 0.5))
                await anyio.sleep(pause)
            await anyio.sleep(200)
        assert sorted(fired) == sorted([*expected, *armed.items()])

    run_in_virtual_time(main, loop=loop)


@virtual_time
async def test_a_deadline_waits_for_the_handler_and_the_mail():
    fired = []
    async with open_supervisor() as supervisor:
        group = alarms(supervisor, fired)
        await group.tell("waits", arm(1, then_sleep=5))
        await group.tell("waits", lambda actor: anyio.sleep(5))
        await group.tell("rearmed", arm(1, then_sleep=5))
        await group.tell("rearmed", arm(20))
        await anyio.sleep(100)
    assert fired == [("waits", 10), ("rearmed", 25)]


@virtual_time
async def test_a_deadline_outlives_a_restart():
    fired = []
    async with open_supervisor() as supervisor:
        group = alarms(supervisor, fired)
        await group.tell("a", arm(10))
        await group.tell("a", crash)
        await anyio.sleep(20)
    assert fired == [("a", 10)]


@virtual_time
async def test_live_mail_passes_a_crowd_of_overdue_deadlines():
    fired = []
    async with open_supervisor() as supervisor:
        group = alarms(supervisor, fired)
        for key in range(2_000):
            group.post(str(key), arm(10))
        await anyio.sleep(10)
        await group.ask("live", arm(None))
        assert len(fired) < 500
        await supervisor.wait_settled()
        assert len(fired) == 2_000


@virtual_time
async def test_cleared_deadlines_leave_the_heap():
    async with open_supervisor() as supervisor:
        group = alarms(supervisor, [])
        for _ in range(1_000):
            await group.ask("a", arm(1_000))
            await group.ask("a", arm(None))
        assert len(supervisor.deadlines._heap) <= 65


@virtual_time
async def test_time_spent_asleep_counts_at_once(monkeypatch):
    fired = []
    async with open_supervisor() as supervisor:
        start = supervisor.now()
        await alarms(supervisor, fired).ask("a", arm(3_000))
        sleep_the_machine(monkeypatch, 3_600)
        await anyio.sleep(31)
        assert [key for key, _ in fired] == ["a"]
        assert (supervisor.now() - start).total_seconds() == pytest.approx(3_631, abs=1)


@virtual_time
async def test_a_deadline_needs_a_zone():
    async with open_supervisor() as supervisor:
        with pytest.raises(InvalidInput, match="time zone"):
            await alarms(supervisor, []).ask("a", arm(datetime.fromisoformat("2030-01-01")))


@pytest.mark.parametrize("step", [-3_600, 3_600])
@virtual_time
async def test_a_wall_clock_that_was_set_is_followed_after_a_minute(monkeypatch, step):
    wall = time.time
    async with open_supervisor() as supervisor:
        start = supervisor.now()
        monkeypatch.setattr(time, "time", lambda: wall() + step)
        assert supervisor.now() == start
        await anyio.sleep(61)
        assert (supervisor.now() - start).total_seconds() == pytest.approx(step + 61, abs=1)
