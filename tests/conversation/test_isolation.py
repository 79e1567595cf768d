"""Turns can share a task. What one does to it must not reach another."""

import asyncio

import anyio
import pytest

from smarthole_actors import TurnFailed, open_runtime
from smarthole_actors.actors import open_supervisor
from smarthole_actors.testing.virtual_time import run_in_virtual_time
from tests.actors.helpers import Runner
from tests.support import virtual_time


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
