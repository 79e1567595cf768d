import anyio
import pytest

from smarthole_actors import ConversationBusy, MailboxFull, open_runtime
from tests.hosts import obey, transcripts
from tests.support import until_blocked, virtual_time


async def ask_in_turn(runtime, *timed):
    """Asks each (pause, text) or (pause, text, user), and returns the replies in that order."""
    replies = {}

    async def ask(number, text, user=None):
        replies[number] = await runtime.ask("a", text, user=user)

    async with anyio.create_task_group() as askers:
        for number, (pause, *message) in enumerate(timed):
            await anyio.sleep(pause)
            askers.start_soon(ask, number, *message)
            await until_blocked()
    return [replies[number] for number in range(len(timed))]


@virtual_time
async def test_queue_serves_waiting_senders_in_order(configure):
    async with open_runtime(configure(mailbox_size=2), responder=obey) as runtime:
        texts = [f"sleep:1 {number}" for number in range(8)]
        await ask_in_turn(runtime, *[(0, text) for text in texts])
        assert (await transcripts(runtime, "a"))[0][::2] == texts


@virtual_time
async def test_merge_gives_every_caller_the_one_reply(configure):
    async with open_runtime(configure(on_busy="merge", merge_window=2), responder=obey) as runtime:
        replies = await ask_in_turn(runtime, (0, "so"), (1.5, "about"), (1.5, "that"), (3, "new"))
        assert [reply.text for reply in replies] == ["re so\nabout\nthat"] * 3 + ["re new"]
        (conversation,) = await runtime.history("a")
        assert (replies[0].at - conversation.started_at).total_seconds() == 5
        assert [message.role for message in conversation.messages][:4] == ["user"] * 3 + [
            "assistant"
        ]


@virtual_time
async def test_merge_keeps_users_apart_and_does_not_pass_an_end(configure):
    async with open_runtime(configure(on_busy="merge"), responder=obey) as runtime:
        replies = await ask_in_turn(runtime, (0, "1", "ann"), (0, "2", "ann"), (0, "3", "bob"))
        assert [reply.text for reply in replies] == ["re 1\n2", "re 1\n2", "re 3"]
        async with anyio.create_task_group() as tasks:
            await runtime.tell("b", "before")
            tasks.start_soon(runtime.end, "b")
            await until_blocked()
            await runtime.ask("b", "after")
        assert await transcripts(runtime, "b") == [["before", "re before"], ["after", "re after"]]


@virtual_time
async def test_merge_answers_someone_who_never_pauses(configure):
    async with open_runtime(configure(on_busy="merge"), responder=obey) as runtime:
        replies = await ask_in_turn(runtime, *[(0.7, "more")] * 20)
        assert len(replies[0].message_ids) == 15


@virtual_time
async def test_interrupt_keeps_the_text_shown(configure):
    async with open_runtime(configure(on_busy="interrupt"), responder=obey) as runtime:
        first, second = await ask_in_turn(runtime, (0, "say:Well hang"), (1, "actually"))
        assert (first.status, first.text, second.status) == ("interrupted", "Well", "complete")
        assert await transcripts(runtime, "a") == [
            ["say:Well hang", "Well", "actually", "re actually"]
        ]


@virtual_time
async def test_a_repeated_id_neither_interrupts_nor_is_rejected(configure):
    for policy in ("interrupt", "reject"):
        async with open_runtime(configure(on_busy=policy), responder=obey) as runtime:
            await runtime.ask(policy, "old", message_id="m1")
            await runtime.tell(policy, "sleep:5", message_id="m2")
            assert (await runtime.ask(policy, "old", message_id="m1")).text == "re old"
            assert (await runtime.ask(policy, "sleep:5", message_id="m2")).status == "complete"


@virtual_time
async def test_reject_refuses_at_once_and_uses_up_no_id(configure):
    async with open_runtime(configure(on_busy="reject"), responder=obey) as runtime:
        await runtime.tell("a", "sleep:5")
        with pytest.raises(ConversationBusy, match="still answering") as caught:
            await runtime.ask("a", "second", message_id="m2")
        assert isinstance(caught.value, MailboxFull)
        assert anyio.current_time() == 0
        await runtime.wait_settled()
        assert (await runtime.ask("a", "third", message_id="m2")).text == "re third"
        assert (await runtime.ask("a", "fourth")).text == "re fourth"
