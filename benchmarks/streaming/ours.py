"""This library: the built-in agent, a vault, message ids, and a view for each chat."""

import json
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import httpx
import psutil

from benchmarks.measuring import new_id, require
from benchmarks.streaming.load import Chat, Setting, Show
from smarthole_actors import Runtime, Settings, open_runtime
from smarthole_actors.llm.pool import shared_ssl_context
from smarthole_actors.llm.sse import EventParser
from smarthole_actors.llm.transport import StreamingTransport

_EARLIER_REPLY = "An earlier word. " * 50  # some 200 tokens


@asynccontextmanager
async def agent(
    setting: Setting, protocol: str = "openai", earlier: int = 0, durable: bool = True
) -> AsyncIterator[Chat]:
    if setting.authority:
        os.environ["SSL_CERT_FILE"] = str(setting.authority)
    settings = Settings(
        vault=setting.folder / "vault" if durable else None,
        model=f"{protocol}:any",
        base_url=getattr(setting.server, f"{protocol}_url"),
    )

    async def chat(key: str, text: str, show: Show) -> str:
        await runtime.tell(key, text, message_id=new_id())
        while (event := await anext(views[key])).type != "reply":
            if event.type == "delta":
                show(event.text)
            else:
                require(event.type == "message", f"a view got {event}")
        return event.text

    async with open_runtime(settings) as runtime, AsyncExitStack() as stack:
        async with anyio.create_task_group() as writers:
            for key in setting.keys:
                writers.start_soon(_record_turns, runtime, key, earlier)
        await runtime.wait_settled()
        views = {key: await stack.enter_async_context(runtime.view(key)) for key in setting.keys}
        yield chat


async def _record_turns(runtime: Runtime, key: str, count: int) -> None:
    for _ in range(count):
        await runtime.record(key, "user", "An earlier question?")
        await runtime.record(key, "assistant", _EARLIER_REPLY)


@asynccontextmanager
async def serve(setting: Setting) -> AsyncIterator[Chat]:
    """The `serve` command, whose CPU time is counted, and here an SSE client for each chat."""

    async def chat(key: str, text: str, show: Show) -> str:
        sent = await client.post(f"/api/chats/{key}/messages", json={"text": text, "id": new_id()})
        sent.raise_for_status()
        chunks, parser = streams[key]
        while True:
            for event in [json.loads(each.data) for each in parser.feed(await anext(chunks))]:
                if event["type"] == "reply":
                    return str(event["text"])
                require(event["type"] in ("message", "delta"), f"a stream got {event}")
                show(event["text"] if event["type"] == "delta" else "")

    command = [sys.executable, "-m", "smarthole_actors", "serve", "--port=0", "--model=openai:any"]
    command += [f"--vault={setting.folder}", f"--base-url={setting.server.openai_url}"]
    environment = {**os.environ, "SMARTHOLE_TOKEN": (token := os.urandom(16).hex())}
    async with AsyncExitStack() as stack:
        process = await anyio.open_process(command, stderr=None, env=environment)
        await stack.enter_async_context(process)
        stack.callback(process.terminate)
        address = re.search(r"http://[\d.:]+", (await process.stdout.receive()).decode())[0]
        setting.cpu_seconds = lambda: sum(psutil.Process(process.pid).cpu_times()[:2])
        client = httpx.AsyncClient(
            base_url=address,
            headers={"authorization": f"Bearer {token}"},
            timeout=60,
            transport=StreamingTransport(shared_ssl_context(), httpx.Limits(keepalive_expiry=1)),
        )
        await stack.enter_async_context(client)
        streams = {}
        for key in setting.keys:
            opening = client.stream("GET", f"/api/chats/{key}/events")
            response = (await stack.enter_async_context(opening)).raise_for_status()
            streams[key] = response.aiter_bytes(), EventParser()
        yield chat
