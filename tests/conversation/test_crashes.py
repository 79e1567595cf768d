"""Only the guilty fail, and a finished step runs once."""

import sys
from collections import Counter

import anyio
import pytest

from smarthole_actors import InvalidInput, RuntimeClosed, Settings, TurnFailed, Usage, open_runtime
from smarthole_actors.testing import open_simulation
from tests.hosts import obey, transcripts
from tests.support import until_blocked, virtual_time


async def crash_whenever(simulation, poisoned):
    """Returns how often the process died."""
    crashes = 0
    for _ in range(400):
        await simulation.advance(0.25)
        if poisoned:
            poisoned.clear()
            crashes += 1
            await simulation.crash()
    return crashes


@pytest.mark.parametrize("place", ["turn", "reflection", "delivery"])
@virtual_time
async def test_only_the_work_that_kills_the_process_fails(place):
    async def work(here, key):
        if (here, key) == (place, "bad"):
            poisoned.append(True)
        await anyio.sleep(1)

    async def respond(turn):
        await work("turn", turn.key)
        return await obey(turn)

    async def reflect(context):
        await work("reflection", context.conversation.key)

    async def deliver(outcome):
        await work("delivery", outcome.key)

    poisoned, settings = [], Settings(max_concurrent_reflections=100)
    async with open_simulation(
        settings, responder=respond, reflections=[reflect], deliver=deliver
    ) as simulation:
        for key in (*map(str, range(25)), "bad", *map(str, range(25, 50))):
            await simulation.runtime.tell(key, "bye")
        assert 3 <= await crash_whenever(simulation, poisoned) <= 7
    failed = [event.key for event in simulation.run.events if event.type == "turn_failed"]
    assert failed + [job.key for job in simulation.run.jobs] == ["bad"]


@virtual_time
async def test_a_suspect_that_asks_another_suspect_is_not_stuck_behind_it():
    async def respond(turn):
        await anyio.sleep(10)
        if turn.key == "a":
            return (await simulation.runtime.ask("b", "help", message_id="help")).text
        return "done"

    async with open_simulation(responder=respond) as simulation:
        for key in "ab":
            await simulation.runtime.tell(key, "go")
        for _ in range(2):
            await simulation.advance(1)
            await simulation.crash()
    assert {event.type for event in simulation.run.events} == {"message", "reply"}


@virtual_time
async def test_deploys_and_failed_starts_raise_the_attempt_and_fail_nothing(with_vault):
    async def respond(turn):
        attempts.append(turn.attempt)
        return await obey(turn)

    async def run(*, exits):
        async with open_runtime(with_vault(shutdown_grace=1), responder=respond) as runtime:
            await runtime.tell("a", "sleep:5", message_id="m")
            await until_blocked()
            if exits:
                sys.exit(1)

    attempts = []
    for _ in range(3):
        await run(exits=False)
        with pytest.raises(SystemExit):
            await run(exits=True)
    async with open_runtime(with_vault(), responder=respond) as runtime:
        assert (await runtime.ask("a", "again", message_id="m")).text == "re sleep:5"
    assert attempts == [1, 2, 3, 4, 5, 6, 7]


@virtual_time
async def test_a_drain_leaves_late_turns_and_what_is_behind_them_for_the_next_start(with_vault):
    async def respond(turn):
        runs.append(turn.text)
        return await obey(turn)

    async def end():
        with pytest.raises(RuntimeClosed):
            await runtime.end("a")

    runs = []
    async with (
        anyio.create_task_group() as tasks,
        open_runtime(with_vault(), responder=respond) as runtime,
    ):
        for text in ("sleep:1", "sleep:7", "sleep:8"):
            await runtime.tell("a", text)
        tasks.start_soon(end)
        await until_blocked()
    assert (runs, anyio.current_time()) == (["sleep:1", "sleep:7"], 8)
    async with open_runtime(with_vault(), responder=respond) as runtime:
        await runtime.wait_settled()
        (conversation,) = await runtime.history("a")
    assert (runs[2:], len(conversation.messages), conversation.end_reason) == (
        ["sleep:8"],
        6,
        "explicit",
    )


@virtual_time
async def test_a_rolling_restart_loses_nothing(with_vault):
    async def old():
        async with open_runtime(with_vault(), responder=obey) as runtime:
            for text in ("sleep:3", "queued"):
                await runtime.tell("a", text)

    async with anyio.create_task_group() as processes:
        processes.start_soon(old)
        await anyio.sleep(1)
        async with open_runtime(with_vault(lock_timeout=30), responder=obey) as runtime:
            assert (await runtime.ask("a", "new")).text == "re new"
            assert (await transcripts(runtime, "a"))[0][::2] == ["sleep:3", "queued", "new"]


@virtual_time
async def test_a_rerun_gets_the_results_and_the_effects_of_its_finished_steps():
    async def charge(turn, amount):
        runs[amount] += 1
        turn.state["cart"].append(amount)
        turn.state.pop("stale", None)
        turn.reply_data, turn.idle_timeout = {"total": amount}, 60 * amount
        turn.record_tool_call("charge", amount)
        turn.record_usage(amount, 1)
        turn.schedule(f"receipt {amount}", after="1d")
        await simulation.runtime.send(turn.key, f"Charged {amount}")
        await turn.emit(f"{amount} ")
        await anyio.sleep(10)
        return {"receipt": (amount,)}

    async def both(turn):
        return [await turn.step("charge", charge, turn, amount) for amount in (1, 2)]

    async def respond(turn):
        turn.state["stale"] = True
        cart = turn.state.setdefault("cart", [])
        results.append(
            [await turn.step("both", both, turn), await turn.step("charge", charge, turn, 3)]
        )
        cart.append("paid")

    runs, results = Counter(), []
    async with open_simulation(responder=respond) as simulation:
        await simulation.runtime.tell("a", "pay", message_id="m")
        for _ in range(2):
            await simulation.advance(15)
            await simulation.crash()
        runtime = simulation.runtime
        reply = await runtime.ask("a", "pay", message_id="m")
        assert await runtime.state("a") == {"cart": [1, 2, 3, "paid"]}
        assert [timer.name for timer in await runtime.timers("a")] == [
            f"receipt {n}" for n in (1, 2, 3)
        ]
        (conversation,) = await runtime.history("a")
    assert runs == {1: 1, 2: 2, 3: 2}
    assert results == [[[{"receipt": [1]}, {"receipt": [2]}], {"receipt": [3]}]]
    assert (reply.text, reply.data, reply.usage) == ("1 2 3 ", {"total": 3}, Usage(6, 3))
    assert [call.arguments for call in reply.tool_calls] == [1, 2, 3]
    assert [each.text for each in conversation.messages[1:4]] == [f"Charged {n}" for n in (1, 2, 3)]
    assert (conversation.idle_at - reply.at).total_seconds() == 180


@virtual_time
async def test_steps_that_run_side_by_side_keep_their_own_effects():
    async def work(turn, seconds):
        turn.record_tool_call("work", seconds)
        await anyio.sleep(seconds)
        turn.state[str(seconds)] = True

    async def respond(turn):
        async with anyio.create_task_group() as tasks:
            for seconds in (1, 9):
                tasks.start_soon(turn.step, f"work {seconds}", work, turn, seconds)

    async with open_simulation(responder=respond) as simulation:
        await simulation.runtime.tell("a", "go", message_id="m")
        await simulation.advance(5)
        await simulation.crash()
        reply = await simulation.runtime.ask("a", "go", message_id="m")
        assert await simulation.runtime.state("a") == {"1": True, "9": True}
    assert sorted(call.arguments for call in reply.tool_calls) == [1, 9]


@virtual_time
async def test_steps_go_with_their_turn_and_their_results_must_be_json(configure):
    async def echo(value):
        return value

    async def respond(turn):
        return await turn.step("echo", echo, {1} if turn.text == "set" else turn.text)

    async with open_runtime(configure(), responder=respond) as runtime:
        assert [(await runtime.ask("a", text)).text for text in "xy"] == ["x", "y"]
        with pytest.raises(TurnFailed, match="step 'echo' must be JSON") as caught:
            await runtime.ask("a", "set")
        assert isinstance(caught.value.__cause__, InvalidInput)
        left = await runtime._journal.read(lambda s: s.tables.number("SELECT count(*) FROM steps"))
    assert left == 0


@virtual_time
async def test_turns_that_ask_another_key_and_then_kill_the_process_are_found_out():
    async def respond(turn):
        await anyio.sleep(0.1)
        if turn.text == "poison":
            await simulation.runtime.ask(f"helper of {turn.key}", "hello")
            poisoned.append(True)
            await anyio.sleep_forever()
        return await obey(turn)

    poisoned = []
    async with open_simulation(responder=respond) as simulation:
        for key, text in (("a", "poison"), ("b", "poison"), ("c", "sleep:5")):
            await simulation.runtime.tell(key, text)
        assert await crash_whenever(simulation, poisoned) <= 8
    failed = [event.key for event in simulation.run.events if event.type == "turn_failed"]
    assert sorted(failed) == ["a", "b"]


@virtual_time
async def test_a_send_does_not_end_the_conversation_of_a_turn_that_waits_to_run_again():
    async def respond(turn):
        if turn.decision:
            await anyio.sleep(10)
        else:
            turn.request_approval("pay")
        return "ok"

    async with open_simulation(Settings(approval_timeout="2h"), responder=respond) as simulation:
        for key in "ab":
            await simulation.runtime.ask(key, "buy")
        await simulation.advance(7_200)
        for _ in range(2):
            await simulation.advance(1)
            await simulation.crash()
        for key in "ab":
            await simulation.runtime.send(key, "note")
        await simulation.advance(30)
        assert [len(await simulation.runtime.history(key)) for key in "ab"] == [1, 1]
