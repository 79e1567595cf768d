"""One worker, which dies or is replaced again and again. Only what kills it may fail."""

import asyncio

import anyio
import pytest

from smarthole_actors import TurnFailed
from smarthole_actors.cluster import connect
from tests.cluster.host import notes, release, until
from tests.cluster.watching import on_asyncio

pytestmark = pytest.mark.cluster

SETTINGS = {"shutdown_grace": 0}


@pytest.fixture(autouse=True)
def _one_worker(rig):
    for pid in list(rig.workers)[1:]:
        rig.kill_worker(pid)


async def deaths_until(rig, condition):
    deaths = 0
    with anyio.fail_after(180):
        while not condition():
            deaths += await anyio.to_thread.run_sync(rig.replace_dead_workers)
            await anyio.sleep(0.05)
    return deaths


@on_asyncio
async def test_a_turn_that_kills_its_workers_fails_and_those_beside_it_do_not(rig, key):
    others = [f"{key}-{number}" for number in range(3)]
    async with connect(rig.url) as cluster:
        innocent = asyncio.gather(*(cluster.ask(each, "hold") for each in others))
        await until(lambda: all(notes("turn", each) for each in others))
        guilty = asyncio.ensure_future(cluster.ask(key, "+poison"))
        await deaths_until(rig, lambda: len(notes("turn", key)) >= 3)
        for each in others:
            release(each)
        await deaths_until(rig, guilty.done)
        with pytest.raises(TurnFailed, match="the process died during 3 runs"):
            await guilty
        assert {reply.status for reply in await innocent} == {"complete"}
    assert len(notes("turn", key)) <= 6


@on_asyncio
async def test_a_suspect_keeps_its_place_and_lets_through_the_key_that_it_waits_for(rig, key):
    helper, third = f"{key}-helper", f"{key}-third"

    def have_run(times, *keys):
        return until(lambda: all(len(notes("turn", each)) == times for each in keys))

    def operate(action, on):
        (turn,) = rig.query(f"select id from sys_invocation where target like '%/{on}/turn'")
        rig.http.patch(f"{rig.admin_url}/invocations/{turn['id']}/{action}").raise_for_status()

    async with connect(rig.url) as cluster:
        asking = asyncio.gather(cluster.ask(key, f"consult {helper}"), cluster.ask(third, "hold"))
        for runs in (1, 2, 3):  # After three crashes, each runs alone.
            await have_run(runs, key, helper, third)
            rig.kill_worker(*rig.workers)
            if runs == 3:  # So that the one who asks gets the place.
                operate("pause", helper)
                operate("pause", third)
                paused = "select id from sys_invocation where status = 'paused'"
                await until(lambda paused=paused: len(rig.query(paused)) == 2)
            await anyio.to_thread.run_sync(rig.start_workers, 1)
            rig.skip_pauses()
        await have_run(4, key)
        for each in (third, helper):
            operate("resume", each)
            await cluster.ask(f"{key}-new", "new mail goes on")
        await have_run(4, helper)
        assert len(notes("turn", third)) == 3
        for each in (third, helper):
            release(each)
        assert [reply.text for reply in await asking] == ["0 hold"] * 2


@on_asyncio
async def test_a_deadly_delivery_fails_in_the_end(rig, key):
    async with connect(rig.url) as cluster:
        for text in ("deadly", "next"):
            await cluster.tell(key, text)
        assert await deaths_until(rig, lambda: notes("delivered", key)) == 6
    assert [each["text"] for each in notes("delivered", key)] == ["2 next"]


@on_asyncio
async def test_a_deploy_counts_against_no_turn(rig, key):
    async with connect(rig.url) as cluster:
        asking = asyncio.ensure_future(cluster.ask(key, "hold"))
        for runs in range(1, 7):  # As many as fail a turn whose workers die.
            await until(lambda runs=runs: len(notes("turn", key)) == runs)
            (worker,) = rig.workers.values()
            worker.terminate()
            assert worker.wait(30) == 143
            await anyio.to_thread.run_sync(rig.replace_dead_workers)
        release(key)
        assert (await asking).text == "0 hold"
    assert [each["attempt"] for each in notes("turn", key)] == [*range(1, 8)]
