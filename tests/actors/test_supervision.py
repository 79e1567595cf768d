import asyncio

import anyio
import pytest

from smarthole_actors.actors import RestartPolicy, open_supervisor
from smarthole_actors.errors import ActorFailed, InvalidSettings, RuntimeClosed
from tests.actors.helpers import Runner, crash, hold, note
from tests.support import task_count, until_blocked, virtual_time


@virtual_time
async def test_a_crash_reaches_the_asker_and_a_new_actor_gets_the_mail(caplog):
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        await group.tell("a", note("old state"))
        with pytest.raises(ValueError, match="boom"):
            await group.ask("a", crash)
        await group.tell("a", crash)
        await group.tell("a", note("kept"))
        assert await group.ask("a", note("new")) == ["kept", "new"]
    assert [record.message for record in caplog.records] == ["Runner 'a' failed"] * 2


@virtual_time
async def test_the_pause_doubles_up_to_its_limit():
    times = []

    async def timed_crash(actor):
        times.append(anyio.current_time())
        raise ValueError

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, restart=RestartPolicy(backoff=1, max_backoff=5))
        for _ in range(5):
            await group.tell("a", timed_crash)
        await supervisor.wait_settled()
    assert times == [0, 1, 3, 7, 12]


@virtual_time
async def test_past_the_limit_mail_is_handed_back_until_the_window_has_passed():
    undelivered = []
    told = note("told")
    async with open_supervisor() as supervisor:
        group = supervisor.group(
            Runner,
            restart=RestartPolicy(max_restarts=1, within=60),
            on_undelivered=lambda key, message, error: undelivered.append((key, message)),
        )
        for message in (crash, crash, told):
            await group.tell("a", message)
        with pytest.raises(ActorFailed, match="ValueError: boom") as caught:
            await group.ask("a", note("asked"))
        assert isinstance(caught.value.__cause__, ValueError)
        assert undelivered == [("a", told)]
        assert await group.ask("b", note("unharmed")) == ["unharmed"]
        await anyio.sleep(59)
        with pytest.raises(ActorFailed):
            await group.tell("a", note("early"))
        await anyio.sleep(2)
        assert await group.ask("a", note("again")) == ["again"]


@virtual_time
async def test_old_crashes_do_not_count():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, restart=RestartPolicy(max_restarts=1, within=10))
        for _ in range(5):
            await group.tell("a", crash)
            await anyio.sleep(11)
        assert await group.ask("a", note(1)) == [1]


@virtual_time
async def test_without_a_policy_the_state_is_kept():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, restart=None)
        await group.tell("a", note(1))
        await group.tell("a", crash)
        assert await group.ask("a", note(2)) == [1, 2]


@virtual_time
async def test_a_stopped_actor_leaves_nothing_and_later_mail_gets_a_new_one():
    async def stop(actor):
        actor.stop()

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        for message in (crash, note(1), stop):
            await group.tell("a", message)
        assert await group.ask("a", note(2)) == [2]
        await group.ask("a", stop)
        await supervisor.wait_settled()
        assert "a" not in group


@virtual_time
async def test_closing_answers_every_waiting_caller_and_leaves_no_task():
    outcomes = []
    undelivered = []

    async def call(function, *arguments):
        with pytest.raises(RuntimeClosed):
            await function(*arguments)
        outcomes.append("closed")

    before = task_count()
    async with anyio.create_task_group() as callers, open_supervisor() as supervisor:
        group = supervisor.group(
            Runner, mailbox_size=2, on_undelivered=lambda key, *_: undelivered.append(key)
        )
        callers.start_soon(call, group.ask, "a", hold(anyio.Event()))
        await until_blocked()
        await group.tell("a", note("told"))
        for _ in range(2):
            callers.start_soon(call, group.ask, "a", note("waits"))
        callers.start_soon(call, supervisor.wait_settled)
        await until_blocked()
    await call(group.tell, "a", note("late"))
    assert (outcomes, undelivered, task_count()) == (["closed"] * 5, ["a"], before)


@virtual_time
async def test_an_exception_from_the_body_comes_out_as_itself():
    async def body():
        async with open_supervisor() as supervisor:
            await supervisor.group(Runner).tell("a", hold(anyio.Event()))
            raise KeyError("mine")

    with pytest.raises(KeyError):
        await body()


@pytest.mark.parametrize("delay", [0, 1])
@virtual_time
async def test_a_cancelled_body_closes_everything(delay):
    before = task_count()
    with anyio.move_on_after(delay) as scope:
        async with open_supervisor() as supervisor:
            await supervisor.group(Runner).ask("a", hold(anyio.Event()))
    assert scope.cancelled_caught
    assert task_count() == before


@virtual_time
async def test_an_exit_in_a_handler_is_a_crash_and_makes_nobody_else_exit():
    async def leave(actor):
        raise SystemExit(2)

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        with pytest.raises(RuntimeError, match="SystemExit: 2"):
            await group.ask("a", leave)
        assert await group.ask("a", note(1)) == [1]


def test_asyncio_cancellation_from_inside_a_handler_is_a_crash():
    async def await_cancelled(actor):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    async def cancel_own_task(actor):
        asyncio.current_task().cancel()

    async def main():
        async with open_supervisor() as supervisor:
            group = supervisor.group(Runner, restart=None)
            with pytest.raises(RuntimeError, match="was cancelled"):
                await group.ask("a", await_cancelled)
            group.post("a", cancel_own_task)
            return await group.ask("a", note(1))

    assert asyncio.run(main()) == [1]


def test_asyncio_timeout_around_the_block():
    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01), open_supervisor() as supervisor:
                await supervisor.group(Runner).ask("a", hold(anyio.Event()))
        return task_count()

    assert asyncio.run(main()) == 1


def test_a_policy_refuses_nonsense():
    with pytest.raises(InvalidSettings, match="backoff"):
        RestartPolicy(backoff=-1)


@virtual_time
async def test_a_crashed_actor_is_let_go_when_its_window_has_passed():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, restart=RestartPolicy(within=60))
        await group.tell("a", crash)
        await anyio.sleep(59)
        assert "a" in group
        await anyio.sleep(2)
        assert "a" not in group


def test_cancelling_a_handlers_asyncio_task_harms_no_other_actor():
    async def cancel_own_task(actor):
        asyncio.current_task().cancel()

    async def remember_task(actor):
        await asyncio.sleep(0)
        tasks.append(asyncio.current_task())

    async def outlast(actor):
        for _ in range(10):
            await asyncio.sleep(0)
            for task in tasks:
                task.cancel()
        return "unharmed"

    async def main():
        async with open_supervisor() as supervisor:
            group = supervisor.group(Runner)
            group.post("a", cancel_own_task)
            first = await group.ask("b", outlast)
            group.post("a", remember_task)
            return first, await group.ask("a", outlast)

    tasks = []
    assert asyncio.run(main()) == ("unharmed", "unharmed")
