"""LangGraph: one node that calls `ChatOpenAI`, a thread for each chat, and SQLite checkpoints."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import langsmith
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.streaming.load import Chat, Setting, Show


@asynccontextmanager
async def graph(setting: Setting) -> AsyncIterator[Chat]:
    langsmith.configure(enabled=False)
    model = ChatOpenAI(model="any", base_url=setting.server.openai_url, api_key="none")
    replies: dict[str, str] = {}

    async def respond(state: MessagesState, config: RunnableConfig) -> MessagesState:
        message = await model.ainvoke(state["messages"])
        replies[config["configurable"]["thread_id"]] = message.text
        return {"messages": [message]}

    async def chat(key: str, text: str, show: Show) -> str:
        update, config = {"messages": [("user", text)]}, {"configurable": {"thread_id": key}}
        async for chunk, _ in compiled.astream(update, config, stream_mode="messages"):
            show(chunk.content)
        return replies.pop(key)

    async with AsyncSqliteSaver.from_conn_string(f"{setting.folder}/chats.sqlite3") as saver:
        builder = StateGraph(MessagesState).add_node(respond).add_edge(START, "respond")
        compiled = builder.compile(saver)
        yield chat
