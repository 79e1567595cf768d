from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from smarthole_actors import Message, MessageAdded, Settings, open_runtime
from smarthole_actors.journal.commit import Commit, Open
from smarthole_actors.journal.database import open_storage
from smarthole_actors.testing import check_promises, open_simulation
from tests.hosts import arrived, obey, transcripts
from tests.support import real_time, virtual_time


@pytest.mark.parametrize("down_for", [10, 7 * 86_400])
@virtual_time
async def test_a_deadline_resumes_and_an_overdue_one_has_its_true_end_time(down_for):
    settings = Settings(idle_timeout=60, enable_conversation_retrospection=True)
    async with open_simulation(settings, responder=obey) as simulation:
        reply = await simulation.runtime.ask("a", "hello")
        await simulation.crash(down_for=down_for)
        assert simulation.runtime.statistics().open_conversations == (down_for < 60)
        await simulation.advance(51)
    assert simulation.run.conversations[0].ended_at == reply.at + timedelta(seconds=60)
    check_promises(simulation.run)


@virtual_time
async def test_a_crowd_of_overdue_conversations_ends_oldest_first_and_lets_live_mail_pass(
    with_vault,
):
    settings, keys = with_vault(idle_timeout=60), [f"chat {number}" for number in range(200)]
    yesterday = datetime.now(UTC) - timedelta(days=1)
    with closing(open_storage(settings).store) as store, store.transaction():
        for age, key in enumerate(keys):
            at = yesterday - timedelta(seconds=age)
            added = MessageAdded(key, key, at, Message("m", "user", "old", at, key))
            store.apply(Commit(key, Open(key, at), (added,), opens=True))
    async with open_runtime(settings, responder=obey) as runtime, runtime.view_all() as view:
        await runtime.ask(keys[0], "new")
        assert runtime.statistics().open_conversations > len(keys) / 2
        await runtime.wait_settled()
        ended = [event.key for event in await arrived(view) if event.type == "ended"]
        assert await transcripts(runtime, keys[0]) == [["old"], ["new", "re new"]]
        assert runtime.statistics().open_conversations == 1
    ended.remove(keys[0])
    assert sorted(ended) == sorted(keys[1:])
    # A few expire at once, and trio runs their tasks in any order.
    assert all(abs(keys[::-1].index(key) - place) < 32 for place, key in enumerate(ended))


@virtual_time
async def test_turns_that_run_again_hold_up_no_other_deadline():
    async with open_simulation(Settings(idle_timeout=60), responder=obey) as simulation:
        await simulation.runtime.ask("quiet", "hello")
        for number in range(40):
            await simulation.runtime.tell(f"busy {number}", "sleep:500")
        await simulation.advance(1)
        await simulation.crash(down_for=10)
        await simulation.advance(50)
        assert (await simulation.runtime.history("quiet"))[0].end_reason == "idle"
    check_promises(simulation.run)


@virtual_time
async def test_mail_accepted_in_time_continues_however_late_it_is_answered():
    async with open_simulation(Settings(idle_timeout=60), responder=obey) as simulation:
        for text in ("hello", "sleep:5", "queued"):
            await simulation.runtime.tell("a", text)
        await simulation.advance(1)
        await simulation.crash(down_for=3_600)
    (conversation,) = simulation.run.conversations
    assert [message.text for message in conversation.messages][::2] == [
        "hello",
        "sleep:5",
        "queued",
    ]
    assert [call.attempt for call in simulation.run.calls] == [1, 1, 2, 1]


@virtual_time
async def test_a_merged_turn_runs_again_as_it_was():
    turns = []

    async def respond(turn):
        turns.append((turn.text, len(turn.history)))
        return await obey(turn)

    async with open_simulation(Settings(on_busy="merge"), responder=respond) as simulation:
        await simulation.runtime.tell("a", "one")
        await simulation.runtime.tell("a", "sleep:5")
        await simulation.advance(2)
        await simulation.runtime.tell("a", "later")
        await simulation.crash()
    assert turns == [("one\nsleep:5", 0), ("one\nsleep:5", 0), ("later", 3)]


@virtual_time
async def test_waiting_for_a_slot_uses_up_no_attempt():
    async with open_simulation(Settings(max_concurrent_turns=1), responder=obey) as simulation:
        await simulation.runtime.tell("a", "sleep:5")
        await simulation.advance()
        await simulation.runtime.tell("b", "hello")
        await simulation.advance()
        await simulation.crash()
    assert [call.attempt for call in simulation.run.calls if call.key == "b"] == [1]


@real_time
async def test_a_repeated_id_after_a_restart_gives_one_reply(with_vault):
    replies = []
    for text in ("first", "second"):
        async with open_runtime(with_vault(), responder=obey) as runtime:
            replies.append(await runtime.ask("a", text, message_id="m1"))
            assert await transcripts(runtime, "a") == [["first", "re first"]]
    assert replies[0] == replies[1]
