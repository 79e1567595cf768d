from contextvars import ContextVar

import anyio
import pytest

from smarthole_actors import RuntimeClosed
from smarthole_actors.actors import open_supervisor
from smarthole_actors.actors.context import Pause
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
