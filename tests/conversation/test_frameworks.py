"""Stopping a real framework as it streams from a socket, or runs a tool."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, suppress

import pytest

from smarthole_actors import RuntimeClosed, Settings, TurnFailed, open_runtime

openai = pytest.importorskip("openai")

TURN_TIMEOUT = 100


class SkippingLoop(asyncio.SelectorEventLoop):
    """A virtual clock would race ahead of the sockets, so this one jumps only when it is told."""

    skipped = 0

    def time(self):
        return super().time() + self.skipped


class Shop:
    """A model server and a tool. The text of a message says in which of the two its turn hangs."""

    def __init__(self):
        self.log = []
        self.hanging = asyncio.Event()
        self.released = asyncio.Event()

    async def order(self, item):
        self.log.append(f"tool starts: {item}")
        if item == "tool":
            try:
                self.hanging.set()
                await self.released.wait()
                self.log.append("tool goes on")
            finally:
                await self.clean_up("tool")
        return "ordered"

    async def clean_up(self, who):
        for _ in range(200 if who == "tool" else 5):  # The tool's must be waited for to come first.
            await asyncio.sleep(0)
        self.log.append(f"{who} cleaned up")

    def responder(self, stream):
        async def respond(turn):
            async def show(text):
                await turn.emit(text)
                if turn.text == "stream":
                    self.hanging.set()

            self.log.append(f"turn starts: {turn.text}")
            try:
                await stream(turn.text, show)
            finally:
                await self.clean_up("turn")

        return respond

    @asynccontextmanager
    async def client(self):
        """It has one connection, so if that is not given back, the next request fails."""
        one = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=1)
        async with (
            asyncio.TaskGroup() as connections,
            await asyncio.start_server(
                lambda *ends: connections.create_task(self.serve(*ends)), "127.0.0.1"
            ) as server,
            openai.AsyncOpenAI(
                base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}",
                api_key="none",
                max_retries=0,
                timeout=openai.Timeout(None, pool=5),
                http_client=openai.DefaultAsyncHttpxClient(limits=one, trust_env=False),
            ) as client,
        ):
            yield client

    async def serve(self, reader, writer):
        def send(delta, finish=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "shop"}
            writer.write(f"data: {json.dumps({**chunk, 'choices': [choice]})}\n\n".encode())

        with suppress(ConnectionError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            size = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            last = json.loads(await reader.readexactly(size))["messages"][-1]
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            if last["role"] == "tool":
                send({"role": "assistant", "content": "Done."}, "stop")
            else:
                send({"role": "assistant", "content": "Wait. "})
                if last["content"] == "stream":
                    await self.released.wait()
                function = {"name": "order", "arguments": json.dumps({"item": last["content"]})}
                call = {"index": 0, "id": "1", "type": "function", "function": function}
                send({"tool_calls": [call]}, "tool_calls")
            writer.write(b"data: [DONE]\n\n")
        writer.close()


def with_langgraph(client, order):
    graphs = pytest.importorskip("langgraph.graph")
    from langchain_core.messages import AIMessage, convert_to_openai_messages
    from langgraph.config import get_stream_writer
    from langgraph.prebuilt import ToolNode, tools_condition

    async def model(state):
        messages, calls = convert_to_openai_messages(state["messages"]), []
        chunks = await client.chat.completions.create(model="shop", messages=messages, stream=True)
        async with chunks:
            async for chunk in chunks:
                delta = chunk.choices[0].delta
                if delta.content:
                    get_stream_writer()(delta.content)
                for call in delta.tool_calls or ():
                    arguments = json.loads(call.function.arguments)
                    calls.append({"id": call.id, "name": call.function.name, "args": arguments})
        return {"messages": [AIMessage("", tool_calls=calls)]}

    builder = graphs.StateGraph(graphs.MessagesState)
    builder.add_node(model).add_node(ToolNode([order])).set_entry_point("model")
    graph = (
        builder.add_conditional_edges("model", tools_condition).add_edge("tools", "model").compile()
    )

    async def stream(text, show):
        async for piece in graph.astream({"messages": [text]}, stream_mode="custom"):
            await show(piece)

    return stream


def with_pydantic_ai(client, order):
    ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("shop", provider=OpenAIProvider(openai_client=client))
    agent = ai.Agent(model, tools=[order])

    async def stream(text, show):
        async def on_events(_, events):
            async for event in events:
                if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
                    await show(event.part.content)

        await agent.run(text, event_stream_handler=on_events)

    return stream


def with_openai_agents(client, order):
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])
    model = agents.OpenAIChatCompletionsModel("shop", client)
    agent = agents.Agent("shop", model=model, tools=[agents.function_tool(order)])

    async def stream(text, show):
        async for event in agents.Runner.run_streamed(agent, text).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
                await show(event.data.delta)

    return stream


@pytest.fixture(autouse=True)
def _no_trace_uploads(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")


async def stop_a_turn(framework, stop, hangs_in):
    shop = Shop()

    async def order(item: str) -> str:
        """Order an item."""
        return await shop.order(item)

    settings = Settings(
        on_busy="interrupt" if stop == "interrupt" else "queue",
        turn_timeout=TURN_TIMEOUT,
        shutdown_grace=0,
    )
    async with shop.client() as client:
        respond = shop.responder(framework(client, order))
        async with open_runtime(settings, responder=respond) as runtime:
            first = asyncio.create_task(runtime.ask("key", hangs_in))
            await shop.hanging.wait()
            if stop != "shutdown":
                second = asyncio.create_task(runtime.ask("key", "next"))
                if stop == "cancel":
                    assert await runtime.cancel("key")
                elif stop == "turn_timeout":
                    asyncio.get_running_loop().skipped += TURN_TIMEOUT
                await asyncio.wait([first])
                shop.released.set()  # Whatever has outlived the stop would go on now.
                await asyncio.wait([second])
        if stop == "shutdown":
            shop.released.set()
            async with open_runtime(settings, responder=respond) as runtime:
                second = asyncio.create_task(runtime.ask("key", "next"))
                await asyncio.wait([first, second])
    return first, second, shop.log


@pytest.mark.parametrize("stop", ["cancel", "interrupt", "turn_timeout", "shutdown"])
@pytest.mark.parametrize(
    ("framework", "hangs_in"),
    [
        (with_langgraph, "stream"),
        (with_langgraph, "tool"),
        (with_pydantic_ai, "stream"),
        (with_pydantic_ai, "tool"),
        (with_openai_agents, "stream"),
        (with_openai_agents, "tool"),
    ],
)
def test_a_stopped_framework_has_cleaned_up_before_the_next_turn(framework, stop, hangs_in):
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        first, second, log = runner.run(stop_a_turn(framework, stop, hangs_in))

    if stop == "shutdown":
        assert isinstance(first.exception(), RuntimeClosed)
    elif stop == "turn_timeout":
        with pytest.raises(TurnFailed, match="turn_timeout"):
            first.result()
    else:
        assert first.result().status == {"cancel": "cancelled", "interrupt": "interrupted"}[stop]
    assert (second.result().status, second.result().text) == ("complete", "Wait. Done.")
    of_the_tool = ["tool starts: tool", "tool cleaned up"] if hangs_in == "tool" else []
    assert sorted(log[:-3]) == sorted([f"turn starts: {hangs_in}", *of_the_tool, "turn cleaned up"])
    assert log[-3:] == ["turn starts: next", "tool starts: next", "turn cleaned up"]
