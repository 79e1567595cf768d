import threading
import time
from contextlib import closing

import anyio
import pytest

from smarthole_actors.actors import open_supervisor
from smarthole_actors.actors.threads import THREADS_PER_KIND, OwnThread
from tests.support import real_time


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
async def test_work_that_keeps_giving_up_the_gil_finishes_beside_a_busy_loop(run):
    def work():
        for _ in range(200):
            time.sleep(0)
        threads.append(threading.current_thread())

    threads = []
    async with open_supervisor() as supervisor, anyio.create_task_group() as host:
        host.start_soon(keep_the_loop_busy)
        await run(supervisor, work)
        host.cancel_scope.cancel()
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


@pytest.mark.parametrize("run", [in_the_pool, in_its_own_thread])
@real_time
async def test_an_exception_reaches_the_caller(run):
    async with open_supervisor() as supervisor:
        with pytest.raises(ZeroDivisionError):
            await run(supervisor, lambda: 1 / 0)


@real_time
async def test_neither_the_hosts_threads_nor_another_kind_of_work_crowd_out_disk_work():
    release = threading.Event()
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    async with open_supervisor() as supervisor, anyio.create_task_group() as stuck:
        stuck.start_soon(anyio.to_thread.run_sync, release.wait)
        for _ in range(THREADS_PER_KIND + 1):
            stuck.start_soon(lambda: supervisor.run_blocking(release.wait, kind="slow"))
        await anyio.wait_all_tasks_blocked()
        try:
            assert await supervisor.run_blocking(release.is_set) is False
        finally:
            release.set()
