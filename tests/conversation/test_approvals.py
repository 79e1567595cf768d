import anyio
import pytest

from smarthole_actors import InvalidInput, Settings, WouldDeadlock, open_runtime
from smarthole_actors.testing import open_simulation
from tests.hosts import arrived, obey
from tests.support import until_blocked, virtual_time

DAY = 86_400


async def refunder(turn):
    if made := turn.decision:
        await anyio.sleep(1)
        return f"{made.tool} {made.arguments} for {turn.user}: {made.approved}, {made.reason}"
    if "refund" in turn.text:
        turn.request_approval("refund", {"order": 7})
        return None
    return await obey(turn)


@virtual_time
async def test_an_approval_waits_past_the_idle_timeout_and_is_decided_once(configure):
    delivered = []
    async with (
        open_runtime(configure(), responder=refunder, deliver=delivered.append) as runtime,
        runtime.view("room") as view,
    ):
        (approval,) = (await runtime.ask("room", "refund", user="ann")).approvals
        await runtime.ask("room", "meanwhile", user="bob")
        await anyio.sleep(DAY)
        (waiting,) = await runtime.history("room")
        assert (waiting.approvals, waiting.ended_at, waiting.idle_at) == ((approval,), None, None)
        reply = await runtime.decide("room", approval.id, approve=True, reason="fine")
        assert reply.text == "refund {'order': 7} for ann: True, fine"
        assert await runtime.decide("room", approval.id, approve=False) == reply
        await anyio.sleep(1_801)
        (ended,) = await runtime.history("room")
        states = [event.state for event in await arrived(view) if event.type == "approval"]
    assert (ended.approvals, ended.end_reason, states) == ((), "idle", ["pending", "approved"])
    assert [each.approvals for each in delivered] == [(approval,), (), ()]


@virtual_time
async def test_an_approval_outlasts_crashes_and_its_timeout_denies_it():
    async with open_simulation(Settings(approval_timeout="2d"), responder=refunder) as simulation:
        decided, ignored = [
            (await simulation.runtime.ask(key, "refund")).approvals[0] for key in "ab"
        ]
        await simulation.crash(down_for=DAY)
        with anyio.move_on_after(0.5):
            await simulation.runtime.decide("a", decided.id, approve=True)
        await simulation.crash(down_for=2 * DAY)
        await simulation.advance(2)
        late = await simulation.runtime.decide("b", ignored.id, approve=True)
        assert "False, Nobody decided" in late.text
        assert "True" in (await simulation.runtime.decide("a", decided.id, approve=False)).text
    assert [len(each.messages) for each in simulation.run.conversations] == [4, 4]


@virtual_time
async def test_an_end_denies_it_and_runs_no_turn(configure):
    async with open_runtime(configure(), responder=refunder) as runtime, runtime.view("a") as view:
        (approval,) = (await runtime.ask("a", "refund")).approvals
        await runtime.tell("a", "sleep:5 bye")
        for id_ in (approval.id, approval.id, "unknown"):  # The first queues behind the ending.
            with pytest.raises(InvalidInput, match="No approval"):
                await runtime.decide("a", id_, approve=True)
        *_, denied, ended = await arrived(view)
        assert (denied.state, ended.type, runtime.statistics().queued_mail) == (
            "denied",
            "ended",
            0,
        )


@pytest.mark.parametrize("on_busy", ["merge", "interrupt", "reject"])
@virtual_time
async def test_a_decision_queues_whatever_on_busy_says(configure, on_busy):
    async with open_runtime(
        configure(on_busy=on_busy, merge_window=0), responder=refunder
    ) as runtime:
        (approval,) = (await runtime.ask("a", "refund")).approvals
        await runtime.tell("a", "sleep:5")
        with anyio.move_on_after(5.5):
            await runtime.decide("a", approval.id, approve=True)
        await runtime.ask("a", "during the decision")
        messages = (await runtime.history("a"))[0].messages
    assert ({each.status for each in messages}, len(messages)) == ({"complete"}, 8)


@virtual_time
async def test_deciding_from_the_keys_own_turn_is_refused():
    async def respond(turn):
        for approval in turn.approvals:
            with pytest.raises(WouldDeadlock):
                await runtime.decide(turn.key, approval.id, approve=True)
            return "refused"
        return await refunder(turn)

    async with open_runtime(responder=respond) as runtime:
        await runtime.ask("a", "refund")
        assert (await runtime.ask("a", "yes")).text == "refused"


async def keeper(turn):
    turn.state[turn.user] = turn.text
    turn.private_data = [message.text for message in turn.history]
    turn.schedule(f"remind {turn.user}", after=DAY)
    return await refunder(turn)


@virtual_time
async def test_forgetting_in_a_shared_chat_takes_the_users_timers_and_approvals(configure):
    async with open_runtime(configure(), responder=keeper) as runtime:
        (anns,) = (await runtime.ask("room", "refund SECRET", user="ann")).approvals
        (bobs,) = (await runtime.ask("room", "refund", user="bob")).approvals
        forgotten = await runtime.forget("ann")
        (conversation,) = await runtime.history("room")
        assert (
            conversation.approvals,
            "SECRET" in str([m.private_data for m in conversation.messages]),
        ) == ((bobs,), False)
        assert [timer.name for timer in await runtime.timers("room")] == ["remind bob"]
        assert set(await runtime.state("room")) == {"ann", "bob"}
        assert any("state of 1 shared chat" in each for each in forgotten.not_removed)
        with pytest.raises(InvalidInput):
            await runtime.decide("room", anns.id, approve=True)


@pytest.mark.parametrize("key", ["ann", "chat 7"])
@virtual_time
async def test_forgetting_takes_a_users_own_chat_whole(configure, key):
    async with open_runtime(configure(), responder=keeper) as runtime:
        await runtime.ask(key, "bye", user="ann")
        await runtime.record(key, "assistant", "Your parcel has come")
        await runtime.send(key, "Still there?")
        await runtime.schedule(key, "hosts", after=DAY)
        await runtime.forget("ann")
        await until_blocked()
        left = await runtime.history(key), await runtime.state(key), await runtime.timers(key)
        assert (left, runtime.statistics().open_conversations) == (([], {}, []), 0)


@virtual_time
async def test_a_message_cannot_use_up_the_id_of_a_decision(configure):
    async with open_runtime(configure(), responder=refunder) as runtime:
        (approval,) = (await runtime.ask("a", "refund")).approvals
        with pytest.raises(InvalidInput, match="belongs to an approval"):
            await runtime.ask("a", "hello", message_id=f"decision:{approval.id}")
        assert "True" in (await runtime.decide("a", approval.id, approve=True)).text
