"""pydantic-ai's `run_stream`, which by default joins text for 100 ms. History stays in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelMessage
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.streaming.load import Chat, Setting, Show


@asynccontextmanager
async def agent(setting: Setting) -> AsyncIterator[Chat]:
    histories: dict[str, list[ModelMessage]] = {}

    async def chat(key: str, text: str, show: Show) -> str:
        async with assistant.run_stream(text, message_history=histories.get(key)) as run:
            async for piece in run.stream_text(delta=True):
                show(piece)
            reply = await run.get_output()
        histories[key] = run.all_messages()
        return reply

    provider = OpenAIProvider(base_url=setting.server.openai_url, api_key="none")
    async with Agent(OpenAIChatModel("any", provider=provider)) as assistant:
        yield chat
