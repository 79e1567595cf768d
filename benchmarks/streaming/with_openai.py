"""OpenAI's SDK with no runtime: the history is a list, and nothing is stored."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from openai import AsyncOpenAI, DefaultAioHttpClient
from openai.types.chat import ChatCompletionMessageParam

from benchmarks.streaming.load import Chat, Setting, Show


@asynccontextmanager
async def sdk(setting: Setting, aiohttp: bool = False) -> AsyncIterator[Chat]:
    histories: defaultdict[str, list[ChatCompletionMessageParam]] = defaultdict(list)

    async def chat(key: str, text: str, show: Show) -> str:
        history, pieces = histories[key], []
        history.append({"role": "user", "content": text})
        stream = await client.chat.completions.create(model="any", messages=history, stream=True)
        async for chunk in stream:
            if chunk.choices and (piece := chunk.choices[0].delta.content):
                pieces.append(piece)
                show(piece)
        history.append({"role": "assistant", "content": (reply := "".join(pieces))})
        return reply

    transport = DefaultAioHttpClient() if aiohttp else None
    url = setting.server.openai_url
    async with AsyncOpenAI(base_url=url, api_key="none", http_client=transport) as client:
        yield chat
