import threading
import time
from contextlib import closing

import anyio
import pytest

from smarthole_actors.actors import open_supervisor
from smarthole_actors.actors.thread import OwnThread
from tests.support import real_time, task_count


async def in_the_pool(supervisor, function):
    await supervisor.run_blocking(function)


async def in_its_own_thread(supervisor, function):
    with closing(OwnThread(supervisor.loop, "test")) as thread:
        await thread.run(function)


async def keep_the_loop_busy():
    while True:
        await anyio.lowlevel.checkpoint()


@pytest.mark.parametrize("run", [in_the_pool, in_its_own_thread])
@real_time
async def test_a_busy_loop_makes_way_for_a_thread(run, monkeypatch):
    napped, seen = threading.Event(), []
    monkeypatch.setattr(time, "sleep", lambda _: napped.set())
    async with open_supervisor() as supervisor, anyio.create_task_group() as host:
        host.start_soon(keep_the_loop_busy)
        await run(supervisor, lambda: seen.append(napped.wait(30)))
        host.cancel_scope.cancel()
    assert seen == [True]


@real_time
async def test_one_task_makes_way_for_all_calls_to_the_pool():
    release = threading.Event()
    async with open_supervisor() as supervisor, anyio.create_task_group() as callers:
        before = task_count()
        for _ in range(50):
            callers.start_soon(supervisor.run_blocking, release.wait)
        for _ in range(5):
            await anyio.lowlevel.checkpoint()
        added = task_count() - before
        release.set()
    assert added == 50 + 1
