"""What the kit makes of a host that raises, waits for threads or sockets, or forgets in a crash."""

import asyncio
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest
import trio

from smarthole_actors import Agent, InvalidInput, InvalidSettings, Settings, Undeliverable
from smarthole_actors.llm import Completion, OpenAIModel, ToolRequest
from smarthole_actors.testing import (
    Act,
    Cancel,
    Crash,
    DeliveryOutage,
    Deploy,
    End,
    Host,
    ModelOutage,
    ScriptedModel,
    Send,
    Wait,
    check_promises,
    outside,
    schedules,
    simulate,
)
from tests.hosts import obey

SETTINGS = Settings(idle_timeout=60, turn_timeout=20)
HELLO = [Send("a", "hi")]


def replies(run):
    return [event.text for event in run.events if event.type == "reply"]


def test_a_responders_exception_fails_with_its_traceback_and_the_timeline(loop):
    schedule = [Send("ann", "sleep:5 fail"), Wait(2), Crash(down_for=1)]
    run = simulate(schedule, SETTINGS, responder=obey, loop=loop)
    with pytest.raises(AssertionError) as failure:
        check_promises(run, allow=KeyError)
    report, timeline = str(failure.value).split("\n\n")
    assert report.startswith("No errors: the responder failed (key 'ann'). If that is meant, pass")
    assert 'in obey\n    raise ValueError("boom")' in report
    assert [line.split(None, 1) for line in timeline.splitlines()[1:]] == [
        ["0:00:00.000", "the host starts"],
        ["0:00:00.000", "ann  ann writes 'sleep:5 fail'"],
        ["0:00:00.000", "ann  a turn begins for 'sleep:5 fail'"],
        ["0:00:02.000", "CRASH"],
        ["0:00:03.000", "the host starts"],
        ["0:00:03.000", "ann  a turn begins for 'sleep:5 fail', attempt 2"],
        ["0:00:08.000", "ann  the responder raises ValueError: boom"],
        ["0:00:08.000", "ann  the turn fails: ValueError: boom"],
    ]
    for allow in (ValueError, (OSError, Exception), lambda error: "boom" in str(error)):
        check_promises(run, allow=allow)


def test_timeouts_and_cancellations_do_not_count_whatever_they_turn_into(loop):
    async def respond(turn):
        try:
            await anyio.sleep_forever()
        finally:
            raise OSError("connection closed")

    schedule = [Send("a", "x"), Wait(21), Send("a", "y"), Cancel("a"), Send("a", "z"), Crash()]
    check_promises(simulate(schedule, SETTINGS, responder=respond, loop=loop))


async def returns_a_number(turn):
    return 7


async def keeps_a_set(turn):
    turn.state["seen"] = {1}


async def exits(*_):
    raise SystemExit(3)


async def explodes(*_):
    raise KeyError("mine")


async def explodes_later(*_):
    await anyio.sleep(5)
    raise KeyError("the process died")


@pytest.mark.parametrize(
    ("host", "complaint"),
    [
        (Host(returns_a_number), "not int"),
        (Host(keeps_a_set), "turn.state"),
        (Host(exits), "SystemExit: 3"),
        (Host(lambda turn: "hi"), "async def"),
        (Host(obey, deliver=explodes), "the delivery failed"),
        (Host(obey, reflections=[explodes]), "the explodes failed"),
        (Host(obey, actions={"x": explodes}), "the action x failed"),
        (Host(explodes_later), "the responder failed"),
        (Host(obey, actions={"x": explodes_later}), "the action x failed"),
        (Host(), "A simulation ignores settings.model"),
    ],
)
def test_every_way_for_a_host_to_fail_counts(loop, host, complaint):
    schedule = [*HELLO, End("a"), *[Act(name, "a") for name in host.actions]]
    with pytest.raises(AssertionError, match=complaint):
        check_promises(simulate(schedule, host=lambda: host, loop=loop))


def test_a_delivery_that_recovers_or_is_refused_on_purpose_does_not_count(loop):
    failures = [Undeliverable("blocked"), OSError("reset")]

    async def deliver(outcome):
        if failures:
            raise failures.pop(0)

    run = simulate([*HELLO * 2, Wait(5)], responder=obey, deliver=deliver, loop=loop)
    check_promises(run)
    assert len(run.delivered) == 1


@pytest.mark.parametrize(
    ("sleep", "ran_on", "meant"),
    [(asyncio.sleep, "trio", "asyncio"), (trio.sleep, "asyncio", "trio")],
)
def test_the_wrong_loop_is_named_and_cannot_be_allowed(sleep, ran_on, meant):
    run = simulate(HELLO, responder=lambda turn: sleep(1), loop=ran_on)
    with pytest.raises(AssertionError, match=f'ran on {ran_on}: pass loop="{meant}"'):
        check_promises(run, allow=Exception)


def test_a_tool_on_the_wrong_loop_is_named():
    async def look_up() -> str:
        """Look it up."""
        await asyncio.sleep(1)
        return "found"

    model = ScriptedModel(Completion(tool_requests=(ToolRequest("1", "look_up", {}),)), "Sorry.")
    run = simulate(HELLO, responder=Agent(tools=[look_up]), model=model)
    with pytest.raises(AssertionError, match=r'the tool look_up failed.*pass loop="asyncio"'):
        check_promises(run)


def test_forget_breaks_no_promise(loop):
    host = Host(obey, deliver=id, actions={"forget": lambda runtime, key: runtime.forget(key)})
    hello = Send("a", "sleep:5", "m1")
    schedule = [hello, End("a"), hello, *HELLO * 2, Act("forget", "a"), Wait(9), hello, Wait("2m")]
    settings = SETTINGS.replace(enable_conversation_retrospection=True)
    run = simulate(schedule, settings, host=lambda: host, loop=loop)
    check_promises(run)
    assert run.forgotten == {"a"}


async def withdraw_the_last(runtime, key):
    assert await runtime.withdraw(key, runtime.unanswered(key)[-1].id)


@pytest.mark.parametrize(
    "action", [withdraw_the_last, lambda runtime, key: runtime.record(key, "assistant", "Hello")]
)
def test_a_withdrawal_or_a_record_that_waits_breaks_no_promise(loop, action):
    schedule = [Send("a", "sleep:5"), *HELLO, End("a"), Act("x", "a"), Wait(99)]
    host = Host(obey, actions={"x": action})
    check_promises(simulate(schedule, SETTINGS, host=lambda: host, loop=loop))


def test_an_id_that_comes_again_after_the_dedupe_window_is_another_message(loop):
    async def respond(turn):
        if turn.text == "fail":
            raise KeyError("mine")
        if turn.text == "hurry":
            turn.idle_timeout = 5

    schedule = [
        step for text in ("hurry", "fail", "hi") for step in (Send("a", text, "m1"), Wait("8d"))
    ]
    check_promises(simulate(schedule, SETTINGS, responder=respond, loop=loop), allow=KeyError)


def nap():
    time.sleep(0.02)
    return "rested"


async def in_a_generator():
    async def naps():
        yield await anyio.to_thread.run_sync(nap, limiter=anyio.CapacityLimiter(1))

    return [each async for each in naps()].pop()


async def in_an_own_pool():
    pool = ThreadPoolExecutor(1)
    done = pool.submit(nap)
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(done)


async def in_an_own_thread():
    """As aiosqlite does it."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()
    threading.Thread(target=lambda: loop.call_soon_threadsafe(done.set_result, nap())).start()
    return await done


@pytest.mark.parametrize(
    ("on", "work"),
    [
        ("asyncio", lambda: asyncio.to_thread(nap)),
        ("asyncio", in_an_own_pool),
        ("asyncio", in_an_own_thread),
        ("asyncio", in_a_generator),
        ("trio", in_a_generator),
        ("trio", lambda: trio.to_thread.run_sync(nap)),
    ],
)
def test_a_thread_is_waited_for_and_takes_no_time(on, work):
    run = simulate([*HELLO, Crash()], SETTINGS, responder=lambda turn: work(), loop=on)
    (call,) = run.calls
    assert (replies(run), call.finished) == (["rested"], call.began)


def test_a_thread_that_waits_for_virtual_time_is_given_up_on(loop, monkeypatch, caplog):
    monkeypatch.setattr(outside, "THREAD_PATIENCE_SECONDS", 0.02)
    released = threading.Event()

    async def respond(turn):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, released.wait)
            await anyio.sleep(1)
            released.set()
        return "free"

    assert replies(simulate(HELLO, responder=respond, loop=loop)) == ["free"]
    assert "goes on without it" in caplog.text


def test_synchronous_tools_of_pydantic_ai_work():
    ai = pytest.importorskip("pydantic_ai")
    agent = ai.Agent("test", tools=[nap])

    async def respond(turn):
        return (await agent.run(turn.text)).output

    run = simulate(HELLO, SETTINGS, responder=respond, loop="asyncio")
    check_promises(run)
    assert replies(run) == ['{"nap":"rested"}']


def test_a_socket_is_reported_as_a_socket(loop):
    async def respond(turn):
        async with httpx.AsyncClient(trust_env=False) as client:
            await client.get(f"http://127.0.0.1:{port}")

    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        run = simulate(HELLO, SETTINGS, responder=respond, loop=loop)
    assert f"waited for a socket to 127.0.0.1:{port}" in run.conversations[0].messages[0].error
    with pytest.raises(AssertionError, match="waited for a socket") as failure:
        check_promises(run, allow=Exception)
    assert "turn_timeout" not in str(failure.value)


def test_a_child_process_is_no_turn_timeout(loop):
    async def respond(turn):
        await anyio.run_process([sys.executable, "-S", "-c", "import time; time.sleep(0.1)"])

    run = simulate(HELLO, SETTINGS, responder=respond, loop=loop)
    assert "a socket or a pipe" in run.conversations[0].messages[0].error


def test_a_model_that_reviews_over_a_socket_is_reported(loop):
    def model(client):
        return OpenAIModel(client, "any", base_url=f"http://127.0.0.1:{port}/v1")

    settings = SETTINGS.replace(enable_conversation_retrospection=True)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        run = simulate([*HELLO, End("a")], settings, responder=obey, model=model, loop=loop)
    with pytest.raises(AssertionError, match="The model waited for a socket"):
        check_promises(run)


@pytest.mark.parametrize("stop", [Crash(), Deploy()])
def test_a_factory_loses_what_was_only_in_memory(loop, stop):
    def start():
        seen = []

        async def respond(turn):
            seen.append(turn.text)
            return str(len(seen))

        return Host(respond, on_start=lambda runtime: runtime.send("a", "up"))

    run = simulate([*HELLO * 2, stop, *HELLO], host=start, loop=loop)
    assert replies(run) == ["up", "1", "2", "up", "1"]


def test_a_seed_varies_the_order_of_tasks_and_repeats_it(loop):
    def order(seed):
        async def respond(turn):
            await anyio.sleep(1)
            woken.append(turn.key)

        woken = []
        simulate([Send(key, "hi") for key in "abcd"], responder=respond, seed=seed, loop=loop)
        return "".join(woken)

    orders = [order(seed) for seed in range(8)]
    assert len(set(orders)) > 3
    assert orders == [order(seed) for seed in range(8)]


def test_outages_are_over_and_made_up_for_by_the_end(loop):
    settings = SETTINGS.replace(enable_conversation_retrospection=True)
    schedule = [DeliveryOutage(900), ModelOutage(600), *HELLO, End("a")]
    run = simulate(schedule, settings, model=ScriptedModel(default="Fine."), deliver=id, loop=loop)
    check_promises(run)
    assert ([each.type for each in run.delivered], run.jobs) == (["turn_failed"], [])
    assert "Fine." in run.retrospections


def test_a_job_may_give_up_in_an_outage_that_outlasts_retry_for(loop):
    settings = SETTINGS.replace(enable_conversation_retrospection=True, retry_for=40)
    schedule, model = [ModelOutage(600), *HELLO, End("a")], ScriptedModel(default="Fine.")
    run = simulate(schedule, settings, responder=obey, model=model, loop=loop)
    check_promises(run)
    assert [job.state for job in run.jobs] == ["failed"]


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: simulate([], host=Host()), "function that returns"),
        (lambda: simulate([], host=Host, responder=obey), "go into that Host"),
        (lambda: simulate([], host=lambda: obey), "must return a Host"),
        (lambda: simulate([], loop="uvloop"), "'trio' or 'asyncio'"),
        (lambda: simulate([Act("refund", "a")]), "no action 'refund'"),
        (lambda: simulate([], obey), "takes Settings"),
        (lambda: simulate([Wait(-1)]), "cannot be -1"),
        (lambda: simulate(["hello"]), "not a step"),
        (lambda: schedules(SETTINGS, users="ann"), "takes a list"),
        (lambda: schedules(SETTINGS, also=[Act]), "their own arguments"),
    ],
)
def test_misuse_is_named(misuse, complaint):
    with pytest.raises((InvalidInput, InvalidSettings), match=complaint):
        misuse()
