"""AutoGen core, whose runtime has message ids of its own."""

from dataclasses import dataclass

from autogen_core import (
    AgentId,
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    message_handler,
)

from benchmarks.measuring import Figures, answer, new_id, throughput, wait_once


@dataclass
class Text:
    content: str


class Counter(RoutedAgent):
    def __init__(self) -> None:
        super().__init__("Counts messages.")
        self.count = 0

    @message_handler
    async def on_text(self, message: Text, ctx: MessageContext) -> Text:
        await wait_once()
        self.count += 1
        return Text(answer(self.id.key, self.count, message.content))


async def run(keys: int, asks: int) -> Figures:
    runtime = SingleThreadedAgentRuntime()
    await Counter.register(runtime, "counter", Counter)
    runtime.start()

    async def ask(key: str, text: str) -> str:
        agent = AgentId("counter", key)
        reply: Text = await runtime.send_message(Text(text), agent, message_id=new_id())
        return reply.content

    try:
        return await throughput(ask, keys, asks)
    finally:
        await runtime.close()
