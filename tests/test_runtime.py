import asyncio
import gc
import sys
import threading

import anyio
import pytest

from smarthole_actors import (
    InvalidInput,
    InvalidSettings,
    RuntimeClosed,
    Settings,
    StorageError,
    Undeliverable,
    open_runtime,
)
from tests.hosts import obey, transcripts
from tests.support import LONG, real_time, task_count, until_blocked, virtual_time


@virtual_time
async def test_leaving_drains_refuses_new_mail_and_ends_nothing(configure):
    delivered, refusals = [], []

    async def latecomer():
        await anyio.sleep(1)
        for call in (runtime.ask("a", "late"), runtime.record("a", "user", "x"), runtime.end("a")):
            with pytest.raises(RuntimeClosed) as caught:
                await call
            refusals.append(caught.value)

    settings = configure(idle_timeout=1)
    async with (
        anyio.create_task_group() as tasks,
        open_runtime(settings, responder=obey, deliver=delivered.append) as runtime,
    ):
        await runtime.ask("quiet", "hush")
        await runtime.tell("a", "sleep:2")
        await runtime.tell("a", "sleep:3")
        tasks.start_soon(latecomer)
    assert anyio.current_time() == 5
    assert ([each.text for each in delivered], len(refusals)) == (["re sleep:2", "re sleep:3"], 3)
    assert runtime.statistics().open_conversations == 2


@virtual_time
async def test_a_turn_in_the_drain_can_still_call_other_keys(configure):
    async def respond(turn):
        await anyio.sleep(1)
        return (await runtime.ask("helper", "hi")).text if turn.key == "a" else "helped"

    delivered = []
    async with open_runtime(configure(), responder=respond, deliver=delivered.append) as runtime:
        await runtime.tell("a", "hello")
    assert [(each.key, each.text) for each in delivered] == [("helper", "helped"), ("a", "helped")]


@pytest.mark.parametrize(("cancelled", "closed_at"), [(False, 10), (True, 0)])
@virtual_time
async def test_waiting_callers_are_released_and_no_task_is_left(configure, cancelled, closed_at):
    released = []

    async def call(function, *arguments):
        with pytest.raises(RuntimeClosed):
            await function(*arguments)
        released.append(anyio.current_time())

    before = task_count()
    async with anyio.create_task_group() as callers:
        with anyio.CancelScope() as scope:
            async with open_runtime(configure(mailbox_size=1), responder=obey) as runtime:
                for _ in range(3):
                    callers.start_soon(call, runtime.ask, "a", "hang")
                callers.start_soon(call, runtime.wait_settled)
                await until_blocked()
                callers.start_soon(call, runtime.end, "a")
                await until_blocked()
                if cancelled:
                    scope.cancel()
                    await anyio.sleep_forever()
    assert (released, task_count()) == ([closed_at] * 5, before)
    for function in (runtime.history, runtime.cancel, runtime.forget):
        await call(function, "a")


@virtual_time
async def test_an_exception_from_the_body_comes_out_as_itself_after_the_drain(configure):
    delivered = []

    async def body():
        async with open_runtime(configure(), responder=obey, deliver=delivered.append) as runtime:
            await runtime.tell("a", "sleep:1")
            raise KeyError("mine")

    with pytest.raises(KeyError) as caught:
        await body()
    assert (caught.value.__context__, len(delivered)) == (None, 1)


def test_asyncio_can_cancel_the_host_natively_at_any_step(with_vault):
    async def host():
        async with open_runtime(with_vault(), responder=obey) as runtime:
            await runtime.ask("a", "hello")
            answered.set()
            await anyio.sleep_forever()

    async def main():
        steps = 0
        while not answered.is_set():
            task = asyncio.create_task(host())
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert (task.cancelled(), task_count()) == (True, 1)
            steps += 1 + steps // 4

    answered = threading.Event()
    asyncio.run(main())


@pytest.mark.parametrize("ending", ["cancel all tasks", "exit from another task"])
def test_a_program_that_ends_abruptly_on_asyncio_fails_no_turn(with_vault, ending):
    async def hang(turn):
        await anyio.sleep_forever()

    async def end_the_program():
        if ending == "exit from another task":
            sys.exit()
        for task in asyncio.all_tasks():
            task.cancel()

    async def first_run():
        async with open_runtime(with_vault(), responder=hang) as runtime:
            for key in "abc":
                await runtime.tell(key, "hello")
            while runtime.statistics().running_turns < 3:  # noqa: ASYNC110
                await asyncio.sleep(0)
            telling = [asyncio.create_task(runtime.tell("d", "hush")) for _ in range(20)]
            await asyncio.wait([*telling, asyncio.create_task(end_the_program())])
            await anyio.sleep_forever()

    async def second_run():
        async with open_runtime(with_vault(), responder=obey) as runtime:
            await runtime.wait_settled()
            return [await transcripts(runtime, key) for key in "abc"]

    with pytest.raises((asyncio.CancelledError, SystemExit)):
        asyncio.run(first_run())
    assert asyncio.run(second_run()) == [[["hello", "re hello"]]] * 3


@real_time
async def test_without_a_vault_no_thread_is_used():
    before = set(threading.enumerate())
    settings = Settings(enable_conversation_retrospection=True)
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("a", "bye", message_id="m1")
        await runtime.wait_settled()
        assert (await runtime.history("a"))[0].retrospection
        assert set(threading.enumerate()) <= before


@virtual_time
async def test_in_memory_the_last_thousand_ended_conversations_are_kept():
    async with open_runtime(responder=obey) as runtime:
        for key in range(1_001):
            await runtime.ask(str(key), "bye", message_id="m1")
        assert await runtime.history("0") == []
        assert await transcripts(runtime, "1") == [["bye", "re bye"]]
        assert (await runtime.ask("0", "new", message_id="m1")).text == "re bye"


@virtual_time
async def test_in_memory_a_reply_that_nobody_got_outlasts_newer_conversations():
    delivered, down = [], True

    async def deliver(outcome):
        if outcome.key == "first" and down:
            raise Undeliverable
        delivered.append(outcome.key)

    async with open_runtime(responder=obey, deliver=deliver) as runtime:
        await runtime.ask("first", "bye")
        await runtime.wait_settled()
        for key in range(1_100):
            await runtime.ask(str(key), "bye")
        down = False
        await runtime.retry_jobs()
        await runtime.wait_settled()
        assert (delivered[-1], await runtime.history("first")) == ("first", [])


@virtual_time
async def test_in_memory_ids_are_known_up_to_their_byte_limit(monkeypatch):
    monkeypatch.setattr("smarthole_actors.journal.retention.ID_BYTES_IN_MEMORY", 1_000_000)
    async with open_runtime(responder=obey) as runtime:
        for number in range(200):
            await runtime.ask("a", "x" * 10_000, message_id=str(number))
        known = [
            (await runtime.tell("a", "hush", message_id=id_)).duplicate for id_ in ("110", "80")
        ]
    assert known == [True, False]


@pytest.mark.long
@pytest.mark.timeout(400)
@virtual_time
async def test_memory_returns_after_many_conversations_have_ended():
    async def churn(first, count):
        for start in range(first, first + count, 1_000):
            async with anyio.create_task_group() as users:
                for key in range(start, start + 1_000):
                    users.start_soon(runtime.ask, str(key), "bye" if key % 2 else "hello")
            await anyio.sleep(2)
        gc.collect()
        return sys.getallocatedblocks()

    async with open_runtime(Settings(idle_timeout=1), responder=obey) as runtime:
        start, count = await churn(0, 2_000), 100_000 if LONG else 15_000
        # This finds a leak of one object in three conversations, and in the long run one in twenty.
        assert await churn(2_000, count) - start < 5_000


@real_time
async def test_a_vault_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for vault in (tmp_path / "file", tmp_path / "file" / "inside"):
        with pytest.raises(StorageError, match="choose another vault"):
            async with open_runtime(Settings(vault=vault)):
                pass


@real_time
async def test_a_missing_key_is_refused_at_the_start():
    with pytest.raises(InvalidSettings, match="ANTHROPIC_API_KEY"):
        async with open_runtime(Settings(model="anthropic:any")):
            pass


async def yields(turn):
    yield "piece"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"settings": {"vault": "x"}}, "is a Settings"),
        ({"model": "openai:x"}, "takes a factory"),
        ({"responder": yields}, "async function that returns"),
        ({"deliver": "url"}, "async function"),
    ],
)
def test_wrong_arguments_are_named(arguments, cause):
    with pytest.raises(InvalidSettings, match=cause):
        open_runtime(**arguments)


@virtual_time
async def test_history_gives_the_newest_so_many(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for text in ("a bye", "b bye", "c"):
            await runtime.ask("ann", text)
        for limit, texts in ((2, ["b bye", "c"]), (10**30, ["a bye", "b bye", "c"])):
            found = await runtime.history("ann", limit=limit)
            assert [each.messages[0].text for each in found] == texts
        for limit in (0, True, "2"):
            with pytest.raises(InvalidInput, match="limit"):
                await runtime.history("ann", limit=limit)
