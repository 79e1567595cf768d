import asyncio
import contextvars

import anyio
import pytest
import trio

from smarthole_actors.actors import Actor, open_supervisor
from smarthole_actors.errors import InvalidSettings, MailboxFull, WouldDeadlock
from tests.actors.helpers import Runner, hold, note
from tests.support import task_count, until_blocked, virtual_time


@virtual_time
async def test_each_key_has_its_own_actor_and_order():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        for number in range(3):
            await group.tell("a", note(number))
        assert await group.ask("b", note("b")) == ["b"]
        assert await group.ask("a", note(3)) == [0, 1, 2, 3]
        assert len(group) == 2


@virtual_time
async def test_a_quiet_actor_holds_no_task():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        before = task_count()
        for key in range(100):
            await group.tell(str(key), note(key))
        await supervisor.wait_settled()
        await until_blocked()
        assert (len(group), task_count()) == (100, before)


@virtual_time
async def test_a_full_mailbox_refuses_or_admits_senders_in_order():
    gate = anyio.Event()
    async with open_supervisor() as supervisor, anyio.create_task_group() as senders:
        group = supervisor.group(Runner, mailbox_size=1)
        await group.tell("a", hold(gate))
        await group.tell("a", note(0))
        with pytest.raises(MailboxFull, match="limit of 1"):
            await group.tell("a", note("refused"), wait=False)
        for number in range(1, 6):
            senders.start_soon(group.tell, "a", note(number))
            await until_blocked()
        with anyio.move_on_after(1):
            await group.tell("a", note("gave up"))
        gate.set()
        assert await group.ask("a", note(6)) == list(range(7))


@virtual_time
async def test_a_cancelled_caller_takes_nothing_back():
    gate = anyio.Event()
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        await group.tell("a", hold(gate))
        with anyio.move_on_after(1):
            await group.ask("a", note("accepted"))
        with anyio.CancelScope() as scope:
            scope.cancel()
            await group.ask("a", note("never sent"))
        gate.set()
        assert await group.ask("a", note("next")) == ["accepted", "next"]


@virtual_time
async def test_context_variables_stay_with_their_message():
    who = contextvars.ContextVar("who")
    who.set("opener")

    async def read_then_set(actor):
        before = who.get()
        who.set("handler")
        await anyio.sleep(1)
        answers.append((before, who.get()))

    answers = []
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        for caller in ("alice", "bob"):
            who.set(caller)
            await group.tell("a", read_then_set)
        await supervisor.wait_settled()
    assert answers == [("opener", "handler")] * 2
    assert who.get() == "bob"


@virtual_time
async def test_a_busy_actor_lets_others_run():
    rounds = 0

    async def again(actor):
        nonlocal rounds
        rounds += 1
        if rounds < 10_000:
            group.post("busy", again)

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        await group.tell("busy", again)
        await group.ask("other", note(1))
        assert rounds < 20


@pytest.mark.parametrize("length", [1, 2, 5])
@virtual_time
async def test_an_ask_cycle_is_refused_and_other_mail_goes_on(length):
    async def ask_next(actor):
        return await group.ask(str((int(actor.key) + 1) % length), ask_next)

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, restart=None)
        with pytest.raises(WouldDeadlock, match="wait for itself"):
            await group.ask("0", ask_next)
        assert await group.ask("0", note(1)) == [1]


@virtual_time
async def test_two_actors_asking_each_other_do_not_hang():
    outcomes = []

    async def ask_other(actor):
        await anyio.sleep(1)
        try:
            outcomes.append(await group.ask("ab".replace(actor.key, ""), note("asked")))
        except WouldDeadlock:
            outcomes.append("refused")

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        await group.tell("a", ask_other)
        await group.tell("b", ask_other)
        await supervisor.wait_settled()
    assert outcomes == ["refused", ["asked"]]


@virtual_time
async def test_an_answered_ask_is_no_part_of_a_cycle():
    async def answer_then_call_back(actor):
        await group.tell("b", lambda _: group.ask("a", note("back")))

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        for _ in range(30):
            await group.ask("a", lambda _: group.ask("b", answer_then_call_back))
            await supervisor.wait_settled()
        assert await group.ask("a", note("end")) == ["back"] * 30 + ["end"]


@virtual_time
async def test_other_ways_of_waiting_for_oneself_are_refused():
    async def overfill(actor):
        await group.tell("a", note("fits"))
        with pytest.raises(WouldDeadlock):
            await group.tell("a", note("does not"))
        with pytest.raises(WouldDeadlock):
            await supervisor.wait_settled()
        with pytest.RaisesGroup(WouldDeadlock):
            async with anyio.create_task_group() as children:
                children.start_soon(group.ask, "a", note("from a child task"))

    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner, mailbox_size=1)
        await group.ask("a", overfill)
        assert await group.ask("a", note("end")) == ["fits", "end"]


@virtual_time
async def test_a_batch_answers_all_its_askers():
    class Adder(Actor):
        async def receive(self, number):
            await anyio.sleep(1)
            return number + sum(self.take_mail(lambda other: other < 10))

    async def ask(number):
        totals[number] = await group.ask("sum", number)

    totals = {}
    async with open_supervisor() as supervisor, anyio.create_task_group() as askers:
        group = supervisor.group(lambda key: Adder())
        for number in (1, 2, 3, 10):
            askers.start_soon(ask, number)
            await until_blocked()
    assert totals == {1: 6, 2: 6, 3: 6, 10: 10}


async def _open_group(**options):
    async with open_supervisor() as supervisor:
        supervisor.group(Runner, **options)


def test_a_mailbox_needs_room_for_one():
    with pytest.raises(InvalidSettings, match="at least 1"):
        trio.run(lambda: _open_group(mailbox_size=0))


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="needs Python 3.12")
def test_an_eager_task_factory_changes_nothing():
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with open_supervisor() as supervisor:
            return await supervisor.group(Runner).ask("a", note(1))

    assert asyncio.run(main()) == [1]


@virtual_time
async def test_handlers_that_wait_all_run_at_once():
    async with open_supervisor() as supervisor:
        group = supervisor.group(Runner)
        for key in range(1_000):
            group.post(str(key), note(key) if key % 3 else lambda _: anyio.sleep(1))
        await supervisor.wait_settled()
    assert anyio.current_time() == 1
