from dataclasses import replace
from datetime import timedelta

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors import InvalidSettings, Job, Settings, TurnFailed
from smarthole_actors.testing import (
    Announce,
    Decide,
    Delayed,
    DeliveryOutage,
    Deploy,
    ModelOutage,
    ScriptedModel,
    Send,
    SetTimer,
    Shuffle,
    Wait,
    check_promises,
    open_simulation,
    schedules,
    simulate,
)
from smarthole_actors.testing.host import OUTAGE
from tests.hosts import obey
from tests.support import real_time, virtual_time

SETTINGS = Settings(
    idle_timeout=60, turn_timeout=20, approval_timeout=150, enable_conversation_retrospection=True
)
TEXTS = ("hello", "bye", "sleep:5", "sleep:5 bye", "say:x hang", "fail", "hush", "ask", "linger")
SCHEDULES = schedules(
    SETTINGS,
    texts=TEXTS,
    users=["ann", "bob"],
    data=[{"button": 1}],
    timers=["x", "y"],
    also=[Decide, Announce, Deploy, DeliveryOutage, ModelOutage, Shuffle],
)


async def respond(turn):
    if turn.timer == "y":
        await anyio.sleep(7)
    if "ask" in turn.text:
        turn.request_approval("refund")
    if "linger" in turn.text:
        turn.idle_timeout = 100
    return await obey(turn)


@pytest.mark.parametrize("on_busy", ["queue", "merge", "interrupt", "reject"])
@given(SCHEDULES, st.sampled_from([None, 1]))
def test_the_promises_hold_on_any_schedule(loop, on_busy, schedule, turns):
    settings = SETTINGS.replace(on_busy=on_busy, max_concurrent_turns=turns, mailbox_size=3)
    model = ScriptedModel(ValueError("down"), Delayed(400), default=Delayed(30, "Fine."))
    run = simulate(schedule, settings, responder=respond, model=model, deliver=[].append, loop=loop)
    check_promises(run, allow=ValueError)


def shifted(index, microseconds):
    def tamper(run):
        event = run.events[index]
        run.events[index] = replace(event, at=event.at + timedelta(microseconds=microseconds))

    return tamper


@pytest.mark.parametrize(
    ("tamper", "complaint"),
    [
        (lambda run: run.accepted.reverse(), "Order: accepted"),
        (lambda run: run.calls.reverse(), "overlap"),
        (lambda run: run.accepted.append(run.accepted[0]), "accepted twice"),
        (lambda run: run.accepted.clear(), "was not stored"),
        (shifted(2, 1), "after the deadline"),
        (shifted(4, 1), "but the deadline was"),
        (shifted(6, -2_000), "met the deadline"),
        (lambda run: run.events.insert(5, run.events[4]), "follows the end"),
        (lambda run: run.events.pop(4), "opened before"),
        (lambda run: setattr(run, "settled_at", run.settled_at + timedelta(1)), "still open"),
        (lambda run: setattr(run, "retrospections", run.retrospections * 2), "has 2 in the vault"),
        (lambda run: run.events.pop(5), "0 in views"),
        (lambda run: run.delivered.reverse(), "out of order"),
        (lambda run: run.delivered.pop(), "2 were delivered"),
        (lambda run: setattr(run, "settled_at", None), "not complete"),
    ],
)
def test_each_check_can_fail(tamper, complaint):
    schedule = [Send("a", "one"), Wait(60), Send("a", "two"), Wait(60.002), Send("a", "three")]
    run = simulate(schedule, SETTINGS, responder=obey, deliver=[].append)
    check_promises(run)
    tamper(run)
    with pytest.raises(AssertionError, match=complaint):
        check_promises(run)


def repeated(wanted):
    return lambda run: run.events.append(next(event for event in run.events if wanted(event)))


@pytest.mark.parametrize(
    ("tamper", "complaint"),
    [
        (repeated(lambda e: e.type == "reply" and "timer" in e.message_id), "had 2 turns"),
        (repeated(lambda e: e.type == "approval" and e.state == "approved"), "decided 2 times"),
        (repeated(lambda e: e.type == "reply" and e.proactive), "sent twice"),
        (lambda run: run.jobs.append(Job(1, "delivery", "a", "c", error=OUTAGE)), "only delays"),
    ],
)
def test_each_check_of_timers_decisions_and_outages_can_fail(tamper, complaint):
    schedule = [Send("a", "ask"), SetTimer("a", "x", 1), Wait(99), Decide("a"), Announce("a", "hi")]
    run = simulate(schedule, SETTINGS, responder=respond)
    check_promises(run)
    tamper(run)
    with pytest.raises(AssertionError, match=complaint):
        check_promises(run)


@virtual_time
async def test_advance_suspend_restart_and_the_vault(tmp_path):
    async with open_simulation(SETTINGS.replace(vault=tmp_path), responder=obey) as simulation:
        start = simulation.now()
        await simulation.runtime.tell("a", "sleep:4")
        await simulation.restart(down_for=timedelta(seconds=6))
        await simulation.suspend(50)
        await simulation.advance(4)
        assert (simulation.now() - start, simulation.vault.contents) == (timedelta(seconds=64), {})
        await simulation.advance(0.001)
        assert "offline reviewer" in simulation.vault.text(".smarthole/retrospection.md")
    assert ([call.attempt for call in simulation.run.calls], list(tmp_path.iterdir())) == ([1], [])


@virtual_time
async def test_the_scripted_model_delays_fails_and_runs_out():
    model = ScriptedModel(Delayed(19, "Just in time."), Delayed(21), OSError("reset"))
    async with open_simulation(SETTINGS, model=model) as simulation:
        assert (await simulation.runtime.ask("a", "go")).text == "Just in time."
        for cause in ("turn_timeout", "reset", "no answer for request 4"):
            with pytest.raises(TurnFailed, match=cause):
                await simulation.runtime.ask("a", "go")


@virtual_time
async def test_a_failed_assertion_comes_out_as_itself():
    async def host_test():
        async with open_simulation():
            raise AssertionError("mine")

    with pytest.raises(AssertionError, match="mine"):
        await host_test()


@real_time
async def test_a_real_clock_is_refused():
    with pytest.raises(InvalidSettings, match="autojump_clock"):
        async with open_simulation():
            pass
