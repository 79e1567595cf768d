import anyio
import pytest

from smarthole_actors import MailboxFull, TurnFailed, open_runtime
from tests.hosts import obey, transcripts
from tests.support import until_blocked, virtual_time


@virtual_time
async def test_a_repeated_id_gets_the_first_outcome(configure):
    replies = []

    async def ask():
        replies.append(await runtime.ask("a", "sleep:1 bye", message_id="m1"))

    async with open_runtime(configure(), responder=obey) as runtime:
        async with anyio.create_task_group() as askers:
            for _ in range(5):
                askers.start_soon(ask)
        await ask()
        assert (await runtime.tell("a", "other text", message_id="m1")).duplicate
        assert not (await runtime.tell("b", "another key", message_id="m1")).duplicate
        assert replies == [replies[0]] * 6
        assert await transcripts(runtime, "a") == [["sleep:1 bye", "re sleep:1 bye"]]


@virtual_time
async def test_a_failure_is_an_outcome_too(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for text in ("fail", "hello"):
            with pytest.raises(TurnFailed, match="boom"):
                await runtime.ask("a", text, message_id="m1")
        assert await transcripts(runtime, "a") == [["fail"]]


@virtual_time
async def test_a_receipt_leads_to_the_reply(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        receipt = await runtime.tell("a", "hello")
        assert (await runtime.ask("a", "x", message_id=receipt.message_id)).text == "re hello"


@virtual_time
async def test_an_id_is_free_again_after_the_window(configure):
    async with open_runtime(configure(dedupe_window=100), responder=obey) as runtime:
        await runtime.ask("a", "one", message_id="m1")
        await anyio.sleep(100)
        assert (await runtime.ask("a", "two", message_id="m1")).text == "re one"
        await anyio.sleep(1)
        assert (await runtime.ask("a", "three", message_id="m1")).text == "re three"


@virtual_time
async def test_a_refused_or_abandoned_message_uses_up_no_id(configure):
    async def give_up():
        with anyio.move_on_after(1):
            await runtime.tell("a", "abandoned", message_id="m1")

    async with open_runtime(configure(mailbox_size=1), responder=obey) as runtime:
        await runtime.tell("a", "sleep:5")
        await runtime.tell("a", "fills")
        with pytest.raises(MailboxFull):
            await runtime.tell("a", "refused", message_id="m1", wait=False)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(give_up)
            await until_blocked()
            with pytest.raises(MailboxFull):
                await runtime.tell("a", "will not wait", message_id="m1", wait=False)
            assert anyio.current_time() == 0
            assert (await runtime.ask("a", "kept", message_id="m1")).text == "re kept"
