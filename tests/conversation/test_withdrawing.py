import anyio
import pytest

from smarthole_actors import Attachment, StorageError, open_runtime
from tests.hosts import obey, transcripts
from tests.support import real_time


@real_time
async def test_a_waiting_message_is_taken_back_with_its_attachment(configure):
    async def ask():
        picture = Attachment(b"png", "image/png")
        replies.append(await runtime.ask("ann", "Two", message_id="2", attachments=[picture]))

    replies = []
    async with open_runtime(configure(), responder=obey) as runtime:
        await runtime.tell("ann", "hang", message_id="1")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask)
            while len(runtime.unanswered("ann")) < 2:
                await anyio.lowlevel.checkpoint()
            await runtime.tell("ann", "Three")
            (attachment,) = runtime.unanswered("ann")[1].attachments
            assert [await runtime.withdraw("ann", id_) for id_ in "122"] == [False, True, False]
        assert [each.text for each in runtime.unanswered("ann")] == ["hang", "Three"]
        with pytest.raises(StorageError):
            await runtime.load_attachment("ann", attachment)
        await runtime.cancel("ann")
        await runtime.wait_settled()
        assert await transcripts(runtime, "ann") == [["hang", "Three", "re Three"]]
    assert [reply.status for reply in replies] == ["cancelled"]


@real_time
async def test_it_is_not_answered_after_a_restart(with_vault):
    async def echo(turn):
        return f"re {turn.text}"

    async with open_runtime(with_vault(shutdown_grace=0), responder=obey) as runtime:
        for text in ("hang", "Two", "Three"):
            await runtime.tell("ann", text, message_id=text)
        assert await runtime.withdraw("ann", "Two")
    async with open_runtime(with_vault(), responder=echo) as runtime:
        await runtime.wait_settled()
        assert await transcripts(runtime, "ann") == [["hang", "re hang", "Three", "re Three"]]
