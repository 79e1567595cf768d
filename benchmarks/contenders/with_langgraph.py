"""One node, with a thread per key. Its history is plain tuples, lighter than `MessagesState`."""

import operator
import tempfile
from contextlib import AsyncExitStack
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph

from benchmarks.measuring import Figures, IdAndText, answer, new_id, throughput, wait_once


class State(TypedDict):
    messages: Annotated[list[IdAndText], operator.add]


async def respond(state: State, config: RunnableConfig) -> State:
    await wait_once()
    messages, key = state["messages"], config["configurable"]["thread_id"]
    message_id, text = messages[-1]
    return {"messages": [(f"reply-to-{message_id}", answer(key, len(messages) // 2 + 1, text))]}


async def run(keys: int, asks: int, durable: bool) -> Figures:
    async with AsyncExitStack() as stack:
        saver: BaseCheckpointSaver[str] = InMemorySaver()
        if durable:
            path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/checkpoints.sqlite3"
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(path))
        graph = StateGraph(State).add_node(respond).add_edge(START, "respond").compile(saver)

        async def ask(key: str, text: str) -> str:
            update: State = {"messages": [(new_id(), text)]}
            state = await graph.ainvoke(update, {"configurable": {"thread_id": key}})
            return str(state["messages"][-1][1])

        return await throughput(ask, keys, asks)
