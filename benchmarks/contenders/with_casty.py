"""The count is a local variable, which spares casty the cost of saving state."""

from dataclasses import dataclass

from casty import ActorSystem, Askable, Context, actor

from benchmarks.measuring import Figures, answer, keys_for, new_id, throughput, wait_once


@dataclass(frozen=True)
class Say(Askable[str]):
    key: str
    id: str
    text: str


@actor(initial=0)
async def counter(context: Context[int, Say]) -> None:
    count = 0
    async for message in context.inbox:
        await wait_once()
        count += 1
        message.reply_to.tell(answer(message.key, count, message.text))


async def run(keys: int, asks: int) -> Figures:
    async with ActorSystem() as system:
        actors = {key: system.ref(counter, key) for key in keys_for(keys)}
        return await throughput(
            lambda key, text: actors[key].ask(Say(key, new_id(), text)), keys, asks
        )
