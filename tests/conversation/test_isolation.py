"""A turn is alone, and stopped means stopped."""

import asyncio
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress

import anyio
import pytest
import trio

from smarthole_actors import Agent, TurnFailed, open_runtime
from smarthole_actors.actors import open_supervisor
from smarthole_actors.actors.loops.on_asyncio import STOP_GRACE_SECONDS
from smarthole_actors.llm import Completion, ToolRequest
from smarthole_actors.testing import ScriptedModel, run_in_virtual_time
from tests.actors.helpers import Runner
from tests.hosts import obey
from tests.support import until_blocked, virtual_time


class Panic(BaseException):
    pass


EXITS = [SystemExit(2), Panic(), GeneratorExit(), BaseExceptionGroup("", [SystemExit()])]


@pytest.mark.parametrize("waits", [False, True])
@virtual_time
async def test_each_turn_has_a_task_of_its_own(configure, waits, loop):
    tasks = set()

    async def respond(turn):
        tasks.add(trio.lowlevel.current_task() if loop == "trio" else asyncio.current_task())
        if waits:
            await anyio.sleep(1)

    async with open_runtime(configure(), responder=respond) as runtime:
        for key in "abab":
            await runtime.tell(key, "hi")
        await runtime.wait_settled()
    assert len(tasks) == 4


@pytest.mark.parametrize("waits_first", [False, True])
@virtual_time
async def test_a_cancel_scope_left_open_harms_only_its_own_turn(configure, waits_first):
    async def respond(turn):
        if turn.text == "leak":
            if waits_first:
                await anyio.sleep(0.1)
            anyio.move_on_after(1).__enter__()  # As a generator does that is left at its yield.
        else:
            await anyio.sleep(5)
        return "done"

    async def ask(key, text):
        try:
            outcomes.append((await runtime.ask(key, text)).text)
        except TurnFailed:
            outcomes.append(f"{key} failed")

    outcomes = []
    async with (
        open_runtime(configure(), responder=respond) as runtime,
        anyio.create_task_group() as users,
    ):
        for key, text in (("a", "wait"), ("leaky", "leak"), ("b", "wait"), ("c", "wait")):
            users.start_soon(ask, key, text)
        await anyio.sleep(0.5)
        users.start_soon(ask, "leaky", "wait")
    assert outcomes == ["leaky failed", *["done"] * 4]


@virtual_time
async def test_a_scope_left_open_by_a_kernel_actor_reaches_no_other():
    async def leak(actor):
        anyio.move_on_after(1).__enter__()

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        group.post("leaky", leak)
        await group.ask("other", lambda _: anyio.sleep(5))
    assert anyio.current_time() == 5


def run_program(program, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def test_a_task_group_left_open_in_a_generator_fails_only_its_turn(loop):
    program = """
        import sys, anyio
        from smarthole_actors import TurnFailed, open_runtime

        async def stream():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anyio.sleep_forever)
                yield "piece"

        async def respond(turn):
            if turn.text == "leave":
                async for piece in stream():
                    return piece
            await anyio.lowlevel.checkpoint()
            return "fine"

        async def main():
            async with open_runtime(responder=respond) as runtime:
                try:
                    await runtime.ask("a", "leave")
                except TurnFailed:
                    print("failed")
                print(*[(await runtime.ask(key, "hi")).text for key in "ab"])

        anyio.run(main, backend=sys.argv[1])
    """
    ran = run_program(program, loop)
    assert (ran.returncode, ran.stdout) == (0, "failed\nfine fine\n"), ran.stderr


@pytest.mark.parametrize("error", [*EXITS, KeyboardInterrupt()], ids=repr)
@virtual_time
async def test_an_exit_fails_only_the_turn_reflection_or_delivery_that_raised_it(error):
    async def respond(turn):
        if turn.text == "exit":
            raise error
        return await obey(turn)

    async def reflect(context):
        raise error

    async def deliver(outcome):
        if outcome.key == "undelivered":
            raise error

    name = "SystemExit" if isinstance(error, BaseExceptionGroup) else type(error).__name__
    async with open_runtime(responder=respond, reflections=[reflect], deliver=deliver) as runtime:
        await runtime.tell("innocent", "sleep:5", message_id="m")
        with pytest.raises(TurnFailed, match=name) as caught:
            await runtime.ask("a", "exit")
        assert caught.value.__cause__ is error
        await runtime.ask("undelivered", "bye")
        assert (await runtime.ask("innocent", "again", message_id="m")).text == "re sleep:5"
        await runtime.wait_settled()
        assert [name in job.error for job in await runtime.jobs()] == [True, True]


@pytest.mark.parametrize("error", EXITS, ids=repr)
@virtual_time
async def test_an_exit_in_a_tool_is_that_calls_error(error):
    async def parse() -> str:
        """Parse."""
        raise error

    model = ScriptedModel(Completion(tool_requests=(ToolRequest("1", "parse", {}),)), "Sorry.")
    async with open_runtime(responder=Agent(tools=[parse]), model=model) as runtime:
        reply = await runtime.ask("a", "go")
    assert (reply.text, bool(reply.tool_calls[0].error)) == ("Sorry.", True)


@pytest.mark.skipif(sys.platform == "win32", reason="sends itself signals")
@pytest.mark.parametrize("where", ["responder", "deliver"])
@pytest.mark.parametrize(
    ("handler", "status"), [("leave", 7), ("reset_and_leave", 7), ("ctrl_c", -signal.SIGINT)]
)
def test_a_signals_exit_stops_the_host_and_fails_nothing(tmp_path, loop, where, handler, status):
    program = """
        import signal, sys, anyio
        from smarthole_actors import Settings, open_runtime

        loop, vault, where, handler = sys.argv[1:]

        def leave(number, frame):
            del number, frame
            sys.exit(7)

        def reset_and_leave(*arguments):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            sys.exit(7)

        async def interrupt(place):
            if place == where:
                signal.raise_signal(signal.SIGINT if handler == "ctrl_c" else signal.SIGTERM)
                await anyio.sleep_forever()

        async def respond(turn):
            await interrupt("responder")
            return "fine"

        async def deliver(outcome):
            await interrupt("deliver")
            print(outcome.type)

        async def main():
            settings = Settings(vault=vault)
            async with open_runtime(settings, responder=respond, deliver=deliver) as runtime:
                await runtime.ask("a", "hi", message_id="m")
                await runtime.wait_settled()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, globals().get(handler, signal.SIG_DFL))
        anyio.run(main, backend=loop)
    """
    first = run_program(program, loop, tmp_path, where, handler)
    assert (first.returncode, first.stdout) == (status, ""), first.stderr
    assert "RuntimeClosed" not in first.stderr
    assert run_program(program, loop, tmp_path, "nowhere", handler).stdout == "reply\n"


async def stop_by(how, runtime):
    """Stops the turn on "a", and runs that key's next one."""
    if how == "cancel":
        assert await runtime.cancel("a")
    await runtime.ask("a", "next")


def stopping(configure, how):
    return configure(on_busy="interrupt" if how == "interrupt" else "queue", turn_timeout=30)


async def close_slowly(log, name, seconds):
    try:
        await asyncio.sleep(1_000)
    finally:
        await asyncio.sleep(seconds)
        log.append(name)


async def in_a_task_group(log):
    async with asyncio.TaskGroup() as group:
        group.create_task(close_slowly(log, "quick", 1))
        group.create_task(close_slowly(log, "slow", 2))


async def gathered(log):
    await asyncio.gather(close_slowly(log, "quick", 1), close_slowly(log, "slow", 2))


async def in_turn(log):
    try:
        await asyncio.create_task(close_slowly(log, "quick", 1))
    finally:
        await anyio.sleep(1)
        log.append("slow")


@pytest.mark.parametrize("how", ["cancel", "interrupt", "timeout", "shutdown"])
@pytest.mark.parametrize("work", [in_a_task_group, gathered, in_turn])
def test_on_asyncio_cleanup_finishes_before_the_next_turn(configure, how, work):
    log, detached = [], []

    async def respond(turn):
        if turn.text == "next":
            return log.append("next")
        detached.append(asyncio.create_task(asyncio.sleep(10_000)))
        return await work(log)

    async def main():
        async with open_runtime(stopping(configure, how), responder=respond) as runtime:
            await runtime.tell("a", "go")
            await until_blocked()
            if how != "shutdown":
                await stop_by(how, runtime)
        assert log == ["quick", "slow", *["next"] * (how != "shutdown")]
        assert not detached[0].done()

    run_in_virtual_time(main, loop="asyncio")


@pytest.mark.parametrize("how", ["cancel", "interrupt", "timeout"])
@virtual_time
async def test_a_shield_holds_and_the_stop_lands_right_behind_it(configure, how):
    log = []

    async def respond(turn):
        if turn.text == "go":
            with anyio.move_on_after(40, shield=True):
                await anyio.sleep_forever()
            log.append(anyio.current_time())
            await anyio.lowlevel.checkpoint()
            log.append("went on")

    async with open_runtime(stopping(configure, how), responder=respond) as runtime:
        await runtime.tell("a", "go")
        await until_blocked()
        await stop_by(how, runtime)
    assert log == [40]


def test_on_asyncio_a_swallowed_cancellation_comes_again_and_the_reply_is_not_complete():
    async def respond(turn):
        for _ in range(2):
            try:
                await asyncio.sleep(1_000)
            except asyncio.CancelledError:
                cancelled_at.append(anyio.current_time())
        return "part of it"

    async def main():
        async with open_runtime(responder=respond) as runtime:
            await runtime.tell("a", "go", message_id="m")
            await until_blocked()
            assert await runtime.cancel("a")
            return await runtime.ask("a", "go", message_id="m")

    cancelled_at = []
    reply = run_in_virtual_time(main, loop="asyncio")
    assert cancelled_at == [0, STOP_GRACE_SECONDS]
    assert (reply.status, reply.text) == ("cancelled", "part of it")


def test_cancelling_a_kept_asyncio_task_after_its_turn_harms_nothing(configure):
    async def respond(turn):
        if turn.text == "keep":
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        else:
            await asyncio.sleep(float(turn.text))
        return "done"

    async def main():
        async with open_runtime(configure(turn_timeout=10), responder=respond) as runtime:
            replies = await asyncio.gather(runtime.ask("a", "keep"), runtime.ask("b", "1"))
            assert [reply.text for reply in replies] == ["done", "done"]
            with pytest.raises(TurnFailed, match="turn_timeout"):
                await runtime.ask("a", "100")

    run_in_virtual_time(main, loop="asyncio")


@pytest.mark.parametrize("way", ["swallows", "unwinds its own timeout", "in a task group"])
@virtual_time
async def test_a_stopped_turn_is_never_complete(way):
    async def respond(turn):
        await turn.emit("half")
        if way == "swallows":
            with suppress(BaseException):
                await anyio.sleep(5)
        elif way == "in a task group":
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anyio.sleep, 5)
            went_on.append(True)
        else:
            with anyio.move_on_after(0):
                try:
                    await anyio.sleep(5)
                finally:
                    with anyio.CancelScope(shield=True):
                        await anyio.sleep(5)

    went_on = []
    async with open_runtime(responder=respond) as runtime:
        await runtime.tell("a", "go")
        await anyio.sleep(1)
        assert (await runtime.cancel("a"), went_on) == (True, [])


def test_on_asyncio_an_exit_in_a_task_that_the_turn_started_fails_only_that_turn():
    async def leave():
        sys.exit(2)

    async def respond(turn):
        if turn.text == "mixed":
            raise BaseExceptionGroup("", [ValueError(), asyncio.CancelledError()])
        await asyncio.create_task(leave())

    def hosts_factory(loop, coroutine, **options):
        made.append(coroutine)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def main():
        asyncio.get_running_loop().set_task_factory(hosts_factory)
        async with open_runtime(responder=respond) as runtime:
            before = len(made)
            with pytest.raises(TurnFailed, match="SystemExit: 2"):
                await runtime.ask("a", "go")
            assert len(made) == before + 1
            with pytest.raises(TurnFailed):
                await runtime.ask("a", "mixed")

    made = []
    run_in_virtual_time(main, loop="asyncio")
