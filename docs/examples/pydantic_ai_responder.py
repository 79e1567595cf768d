"""A pydantic-ai agent as the responder. It needs pydantic-ai and the key of its model.

    python pydantic_ai_responder.py VAULT anthropic:claude-haiku-4-5

Each line of standard input is a message. pydantic-ai answers and calls the tools. The runtime keeps
the history, orders the turns, ends the conversation and reviews it.
"""

import sys

import anyio
import pydantic_ai as ai

from smarthole_actors import Message, Settings, Turn, open_runtime

STOCK = {"tea": 12, "coffee": 0}

agent = ai.Agent(deps_type=Turn, instructions="You answer questions about a shop's stock.")


@agent.instructions
def notes(context: ai.RunContext[Turn]) -> str:
    """Memories and other advice from the runtime, when those are switched on."""
    names = ("rules", "memories", "flow_advice")
    return "\n\n".join(context.deps.context.get(name, "") for name in names).strip()


@agent.tool_plain
def in_stock(item: str) -> int:
    """How many of an item the shop has."""
    if item not in STOCK:
        raise ai.ModelRetry(f"There is no {item}. Choose from: {', '.join(STOCK)}.")
    return STOCK[item]


@agent.tool
async def end_conversation(context: ai.RunContext[Turn]) -> str:
    """End the conversation when the user says goodbye."""
    context.deps.end_conversation()
    return "It ends after your reply."


def as_model_message(message: Message) -> ai.ModelMessage:
    if message.role == "assistant":
        return ai.ModelResponse([ai.TextPart(message.text)])
    part = ai.UserPromptPart if message.role == "user" else ai.SystemPromptPart
    return ai.ModelRequest([part(message.text)])


async def respond(turn: Turn) -> None:
    """Returns nothing, so the reply is what it has emitted."""
    history = [as_model_message(each) for each in turn.history if each.text]
    calls: dict[str, ai.ToolCallPart] = {}
    run = agent.run_stream_events(turn.text, deps=turn, message_history=history)
    async with run as events:
        async for event in events:
            match event:
                case ai.PartStartEvent(part=ai.TextPart(content=text)):
                    await turn.emit(text)
                case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                    await turn.emit(text)
                case ai.FunctionToolCallEvent(part=call):
                    calls[call.tool_call_id] = call
                case ai.FunctionToolResultEvent(part=part):
                    # Recorded, so that views show it and the review can judge it.
                    call = calls.pop(part.tool_call_id)
                    worked = isinstance(part, ai.ToolReturnPart) and part.outcome == "success"
                    outcome = {"result" if worked else "error": part.content}
                    turn.record_tool_call(call.tool_name, call.args_as_dict(), **outcome)


async def main(vault: str, model: str) -> None:
    agent.model = model
    settings = Settings(vault=vault, enable_conversation_retrospection=True)
    async with open_runtime(settings, responder=respond) as runtime:
        async for line in anyio.wrap_file(sys.stdin):
            if line.strip():
                print((await runtime.ask("shopper", line.strip())).text, flush=True)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
