"""What one writes with anyio alone: a task, a memory stream and `move_on_after` for each actor."""

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from benchmarks.measuring import Figures, answer, new_id, throughput, wait_once


class Request:
    def __init__(self, message_id: str, text: str) -> None:
        self.id = message_id
        self.text = text
        self.reply = ""
        self.answered = anyio.Event()


async def actor(key: str, mailbox: MemoryObjectReceiveStream[Request]) -> None:
    count = 0
    with mailbox:
        while True:
            with anyio.move_on_after(1_800) as idle:
                request = await mailbox.receive()
            if idle.cancelled_caught:
                return
            await wait_once()
            count += 1
            request.reply = answer(key, count, request.text)
            request.answered.set()


async def run(keys: int, asks: int) -> Figures:
    mailboxes: dict[str, MemoryObjectSendStream[Request]] = {}

    async def ask(key: str, text: str) -> str:
        if key not in mailboxes:
            mailboxes[key], mailbox = anyio.create_memory_object_stream[Request](64)
            actors.start_soon(actor, key, mailbox)
        request = Request(new_id(), text)
        await mailboxes[key].send(request)
        await request.answered.wait()
        return request.reply

    async with anyio.create_task_group() as actors:
        figures = await throughput(ask, keys, asks)
        actors.cancel_scope.cancel()
    return figures
