"""openai-agents, with a SQLite session for each chat and no tracing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.streaming.load import Chat, Setting, Show

_TEXT = "response.output_text.delta"


@asynccontextmanager
async def agent(setting: Setting) -> AsyncIterator[Chat]:
    set_tracing_disabled(True)
    sessions = {key: SQLiteSession(key, setting.folder / "chats.sqlite3") for key in setting.keys}

    async def chat(key: str, text: str, show: Show) -> str:
        run = Runner.run_streamed(assistant, text, session=sessions[key])
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == _TEXT:
                show(event.data.delta)
        return str(run.final_output)

    async with AsyncOpenAI(base_url=setting.server.openai_url, api_key="none") as client:
        assistant = Agent("assistant", model=OpenAIChatCompletionsModel("any", client))
        yield chat
    for session in sessions.values():
        session.close()
