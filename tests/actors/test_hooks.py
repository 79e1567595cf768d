"""`on_start`, `on_stop`, named timers, and errors that are answers."""

import anyio
import pytest

from smarthole_actors.actors import RestartPolicy, open_supervisor
from smarthole_actors.errors import ActorFailed, InvalidInput, InvalidSettings, WouldDeadlock
from tests.actors.helpers import Runner, crash, hold, note
from tests.support import virtual_time


def actors_with(**methods):
    return type("Hooked", (Runner,), methods)


def batcher(written, pause=1):
    async def on_stop(actor):
        await anyio.sleep(pause)
        written.append(actor.seen)

    return actors_with(on_stop=on_stop)


def ticker(rings, busy=0):
    began = anyio.current_time()

    async def on_timer(actor, name):
        rings.append((name, round(anyio.current_time() - began, 3)))
        await anyio.sleep(busy)

    return actors_with(on_timer=on_timer)


def do(action, then_sleep=0):
    async def handler(actor):
        action(actor)
        await anyio.sleep(then_sleep)

    return handler


@pytest.mark.parametrize("leaving", ["normally", "raising", "cancelled"])
@virtual_time
async def test_closing_handles_a_batchers_mail_and_stops_it_once(leaving):
    written = []
    with anyio.CancelScope() as scope:
        try:
            async with open_supervisor() as supervisor:
                group = supervisor.group(batcher(written))
                await group.ask("quiet", note(0))
                for message in (do(id, then_sleep=2), note(1), note(2)):
                    await group.tell("busy", message)
                if leaving == "raising":
                    raise KeyError
                if leaving == "cancelled":
                    scope.cancel()
                    await anyio.sleep(1)
        except KeyError:
            assert leaving == "raising"
    assert written == [[0], [1, 2]]


@virtual_time
async def test_on_stop_can_send_to_an_actor_that_has_stopped_already():
    written = []

    async def on_stop(actor):
        await anyio.sleep(3)
        await sinks.tell("sink", note(actor.seen))

    async with open_supervisor() as supervisor:
        sinks = supervisor.group(batcher(written))
        await sinks.ask("sink", note("early"))
        await supervisor.group(actors_with(on_stop=on_stop)).tell("a", note("late"))
    assert written == [["early"], [["late"]]]


@virtual_time
async def test_closing_is_bounded_and_a_stuck_handlers_actor_is_still_stopped(caplog):
    written, left, began = [], [], anyio.current_time()
    async with open_supervisor(stop_timeout=4) as supervisor:
        group = supervisor.group(batcher(written, 3), on_undelivered=lambda *m: left.append(m[0]))
        for message in (note(1), hold(anyio.Event()), note(2)):
            await group.tell("stuck", message)
        await group.tell("slow", do(lambda actor: actor.seen.append(3), then_sleep=3))
        await supervisor.group(batcher(written, 99)).tell("endless", note(4))
    assert (written, left, anyio.current_time() - began) == ([[3], [1]], ["stuck"], 7)
    assert "'endless' passed the stop_timeout of 4 s" in caplog.text


@pytest.mark.parametrize("ending", [crash, do(lambda actor: actor.stop())])
@virtual_time
async def test_an_actor_has_stopped_before_the_next_one_starts(ending, caplog):
    log = []

    async def on_start(actor):
        log.append("start")

    async def on_stop(actor):
        await anyio.sleep(1)
        log.append(actor.seen)
        await group.ask("a", note("myself"))

    async with open_supervisor() as supervisor:
        group = supervisor.group(actors_with(on_start=on_start, on_stop=on_stop))
        for message in (note(1), ending, note(2)):
            await group.tell("a", message)
    assert log == ["start", [1], "start", [2]]
    assert caplog.records[-1].exc_info[0] is WouldDeadlock


@virtual_time
async def test_mail_waits_through_failed_starts_up_to_the_restart_limit():
    failures, stopped = {"flaky": 2, "broken": 99}, []

    async def on_start(actor):
        failures[actor.key] -= 1
        if failures[actor.key] >= 0:
            raise OSError("no database")

    async def on_stop(actor):
        stopped.append(actor.key)

    async with open_supervisor() as supervisor:
        group = supervisor.group(actors_with(on_start=on_start, on_stop=on_stop))
        await group.tell("flaky", note(1))
        assert await group.ask("flaky", note(2)) == [1, 2]
        with pytest.raises(ActorFailed, match="no database"):
            await group.ask("broken", note(1))
    assert stopped == ["flaky"]


@pytest.mark.parametrize("options", [{"restart": None}, {"expected_errors": ValueError}])
@virtual_time
async def test_a_failed_start_that_restarts_nothing_fails_its_message(options):
    left = []
    async with open_supervisor() as supervisor:
        kind = actors_with(on_start=crash)
        group = supervisor.group(kind, on_undelivered=lambda *m: left.append(m[0]), **options)
        await group.tell("a", note(1))
        with pytest.raises(ValueError, match="boom"):
            await group.ask("a", note(2))
        assert (left, len(group)) == (["a"], 0)


@virtual_time
async def test_timers_fire_while_mail_keeps_coming():
    rings = []
    async with open_supervisor() as supervisor:
        group = supervisor.group(ticker(rings))
        await group.tell("a", do(lambda actor: actor.set_timer("beat", 2.5, every=3)))
        await group.tell("a", do(lambda actor: actor.set_timer("once", 4.5)))
        for _ in range(10):
            await group.tell("a", do(id, then_sleep=1))
        await supervisor.wait_settled()
        await group.ask("a", do(lambda a: rings.extend(map(a.has_timer, ["beat", "once"]))))
    assert rings == [("beat", 3), ("once", 5), ("beat", 6), ("beat", 9), True, False]


@virtual_time
async def test_slow_timers_starve_no_mail_and_do_not_pile_up():
    rings = []
    async with open_supervisor() as supervisor:
        group = supervisor.group(ticker(rings, busy=5))
        await group.ask("a", do(lambda actor: [actor.set_timer(n, 1, every=1) for n in "xy"]))
        await anyio.sleep(12)
        await group.ask("a", do(lambda actor: actor.stop()))
        await anyio.sleep(60)
        assert (rings, len(group)) == ([("x", 1), ("y", 6), ("x", 11)], 0)


@virtual_time
async def test_a_due_timer_that_is_cleared_or_replaced_does_not_fire():
    async def change_when_due(actor):
        actor.set_timer("cleared", 1)
        actor.set_timer("moved", 1)
        await anyio.sleep(2)
        actor.clear_timer("cleared")
        actor.set_timer("moved", 3)
        with pytest.raises(InvalidInput, match="above zero"):
            actor.set_timer("spin", 1, every=0)

    rings = []
    async with open_supervisor() as supervisor:
        await supervisor.group(ticker(rings)).ask("a", change_when_due)
        await anyio.sleep(60)
    assert rings == [("moved", 5)]


@virtual_time
async def test_a_timer_outlasts_a_restart_but_not_the_restart_limit():
    rings = []
    async with open_supervisor() as supervisor:
        group = supervisor.group(ticker(rings), restart=RestartPolicy(1, within=10))
        for key, crashes in (("kept", 1), ("failed", 2)):
            await group.ask(key, do(lambda actor: actor.set_timer(actor.key, 30)))
            for _ in range(crashes):
                await group.tell(key, crash)
        await anyio.sleep(60)
    assert rings == [("kept", 30)]


@virtual_time
async def test_an_expected_error_is_an_answer(caplog):
    began = anyio.current_time()
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, expected_errors=[KeyError, ValueError])
        await group.ask("a", note(1))
        for _ in range(20):
            with pytest.raises(ValueError, match="boom"):
                await group.ask("a", crash)
        assert not caplog.records
        await group.tell("a", crash)
        assert await group.ask("a", note(2)) == [1, 2]
        assert (anyio.current_time(), len(caplog.records)) == (began, 1)
        with pytest.raises(InvalidSettings, match="exception classes"):
            supervisor.group(Runner, expected_errors=ValueError())


@pytest.mark.parametrize(
    "rearm", [lambda actor: actor.set_timer("flush", 1), lambda actor: actor.set_deadline(1)]
)
@virtual_time
async def test_an_actor_that_rearms_itself_as_it_stops_stays_gone(rearm):
    async def on_stop(actor):
        rearm(actor)

    async with open_supervisor() as supervisor:
        group = supervisor.group(actors_with(on_stop=on_stop))
        await group.ask("a", do(lambda actor: (actor.stop(), rearm(actor))))
        await supervisor.wait_settled()
        assert len(group) == 0


@virtual_time
async def test_a_wrong_wait_and_a_call_from_init_are_named():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, restart=None)
        for when, every in (("5s", None), (float("inf"), None), (1, float("nan"))):
            with pytest.raises(InvalidInput, match="finite number of seconds"):
                await group.ask("a", do(lambda it, w=when, e=every: it.set_timer("t", w, every=e)))
        early = actors_with(__init__=lambda actor, _: actor.set_timer("t", 1))
        with pytest.raises(InvalidInput, match="in on_start, not in __init__"):
            await supervisor.group(early).tell("a", note(1))
