"""A LangGraph graph as the responder: `open_runtime(settings, responder=respond)`."""

import os

from langchain_core import messages as lc
from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from smarthole_actors import Turn


def in_stock(item: str) -> int:
    """How many of an item the shop has."""
    if item != "tea":
        raise LookupError(f"There is no {item}.")
    return 12


async def think(state: MessagesState) -> dict:
    return {"messages": [await model.bind_tools([in_stock]).ainvoke(state["messages"])]}


model = ChatOpenAI(model=os.environ.get("MODEL", "gpt-4.1-mini"), stream_usage=True)
builder = StateGraph(MessagesState).add_node(think).set_entry_point("think")
builder.add_node(ToolNode([in_stock], handle_tool_errors=True)).add_edge("tools", "think")
graph = builder.add_conditional_edges("think", tools_condition).compile()  # No checkpointer.


async def respond(turn: Turn) -> None:
    history = [each for old in turn.history for each in old.private_data or ()]
    # If the turn is cut short, later ones still see what the user wrote.
    turn.private_data = lc.messages_to_dict([lc.HumanMessage(turn.text), lc.AIMessage("…")])
    state = {"messages": lc.messages_from_dict(history + turn.private_data[:1])}
    async for mode, event in graph.astream(state, stream_mode=["messages", "values"]):
        match event[0] if mode == "messages" else (state := event):
            case lc.AIMessage(text=text, usage_metadata=usage):
                await turn.emit(text)
                if usage:
                    turn.record_usage(usage["input_tokens"], usage["output_tokens"])
            case lc.ToolMessage(tool_call_id=id_, status=status, content=content):
                call = next(it for it in state["messages"][-1].tool_calls if it["id"] == id_)
                outcome = {"error" if status == "error" else "result": content}
                turn.record_tool_call(call["name"], call["args"], **outcome)
    turn.private_data = lc.messages_to_dict(state["messages"][len(history) :])
    if state["messages"][-1].response_metadata.get("finish_reason") == "length":
        raise RuntimeError("The answer was cut by the token limit.")
