import asyncio
from contextlib import suppress
from contextvars import ContextVar

import anyio
import pytest

from smarthole_actors import RuntimeClosed
from smarthole_actors.actors import open_supervisor
from smarthole_actors.actors.context import Pause
from smarthole_actors.testing.virtual_time import run_in_virtual_time
from tests.actors.helpers import Runner, note
from tests.support import task_count, until_blocked, virtual_time

whose = ContextVar("whose")


@pytest.mark.parametrize("waits_first", [False, True])
@virtual_time
async def test_a_paused_handler_keeps_its_context_and_its_place(waits_first):
    async def handler(actor):
        whose.set(actor.key)
        if waits_first:
            await anyio.lowlevel.checkpoint()
        await pauses[actor.key]
        await anyio.sleep(1)
        actor.seen.append(whose.get())

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        pauses = {key: Pause(supervisor.workers) for key in "abc"}
        for key in pauses:
            await group.tell(key, handler)
            await group.tell(key, note("next"))
        await anyio.sleep(5)
        assert [group.actor(key).seen for key in pauses] == [[], [], []]
        for pause in pauses.values():
            pause.end()
        await supervisor.wait_settled()
        assert [group.actor(key).seen for key in pauses] == [[key, "next"] for key in pauses]


@virtual_time
async def test_paused_handlers_hold_no_tasks():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        await until_blocked()
        before = task_count()
        for key in range(1_000):
            group.post(str(key), lambda _: Pause(supervisor.workers))
        await until_blocked()
        assert len(supervisor.workers.paused) == 1_000
        assert task_count() <= before + 2  # trio keeps finished tasks while there is work.


@pytest.mark.parametrize("ends_at_the_last_moment", [False, True])
@virtual_time
async def test_closing_ends_a_pause_once(ends_at_the_last_moment):
    async def handler(_):
        await pause
        woken.append(supervisor.closed)

    woken = []
    async with open_supervisor() as supervisor:
        group, pause = supervisor.group(Runner), Pause(supervisor.workers)
        await group.tell("a", handler)
        group.post("a", note("never"), behind := supervisor.promise())
        await until_blocked()
        if ends_at_the_last_moment:
            pause.end()
    pause.end()
    assert woken == [True]
    with pytest.raises(RuntimeClosed):
        await behind.wait()


@virtual_time
async def test_closing_frees_shielded_work_that_waits_for_a_paused_handler():
    async def paused(_):
        await Pause(supervisor.workers)
        raise supervisor.closed_error()

    async def shielded(_):
        with anyio.CancelScope(shield=True), anyio.move_on_after(60), suppress(RuntimeClosed):
            await group.ask("paused", paused)

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        await group.tell("shielded", shielded)
        await until_blocked()
    assert anyio.current_time() < 60


def test_an_interrupt_on_trio_stops_the_loop_before_a_pause_ends():
    async def paused(_):
        await Pause(supervisors[0].workers)
        woken.append(supervisors[0].closed)

    async def interrupted(_):
        raise KeyboardInterrupt

    async def main():
        async with open_supervisor() as supervisor:
            supervisors.append(supervisor)
            group = supervisor.group(Runner)
            await group.tell("a", paused)
            await group.tell("b", interrupted)
            await anyio.sleep_forever()

    supervisors, woken = [], []
    with pytest.RaisesGroup(KeyboardInterrupt, allow_unwrapped=True, flatten_subgroups=True):
        run_in_virtual_time(main, loop="trio")
    assert woken == [True]


def test_cancelling_every_asyncio_task_ends_thousands_of_pauses():
    async def paused(_):
        await Pause(supervisors[0].workers)
        raise supervisors[0].closed_error()

    async def hold():
        async with open_supervisor() as supervisor:
            supervisors.append(supervisor)
            group = supervisor.group(Runner)
            for key in range(2_000):
                answers.append(supervisor.promise())
                group.post(str(key), paused, answers[-1])
            await anyio.sleep_forever()

    async def main():
        holder = asyncio.create_task(hold())
        await asyncio.sleep(1)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.wait([holder])

    supervisors, answers = [], []
    run_in_virtual_time(main, loop="asyncio")
    assert [type(answer.error) for answer in answers] == [RuntimeClosed] * 2_000
