"""A pydantic-ai agent as the responder: `open_runtime(settings, responder=respond)`."""

import os

import pydantic_ai as ai
from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages

from smarthole_actors import Turn


def in_stock(item: str) -> int:
    """How many of an item the shop has."""
    if item != "tea":
        raise ai.ModelRetry(f"There is no {item}.")
    return 12


agent = ai.Agent(os.environ.get("MODEL", "openai-chat:gpt-4.1-mini"), tools=[in_stock])


async def respond(turn: Turn) -> None:
    history = Messages.validate_python([m for old in turn.history for m in old.private_data or ()])
    # If the turn is cut short, later ones still see what the user wrote.
    cut = [ai.ModelRequest([ai.UserPromptPart(turn.text)]), ai.ModelResponse([ai.TextPart("…")])]
    turn.private_data = Messages.dump_python(cut, mode="json")
    calls = {}
    async with agent.run_stream_events(turn.text, message_history=history) as events:
        async for event in events:
            match event:
                case ai.PartStartEvent(part=ai.TextPart(content=text)):
                    await turn.emit(text)
                case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                    await turn.emit(text)
                case ai.FunctionToolCallEvent(part=call):
                    calls[call.tool_call_id] = call
                case ai.FunctionToolResultEvent(part=part):
                    call = calls.pop(part.tool_call_id)
                    worked = isinstance(part, ai.ToolReturnPart) and part.outcome == "success"
                    outcome = {"result" if worked else "error": part.content}
                    turn.record_tool_call(call.tool_name, call.args_as_dict(), **outcome)
                case ai.AgentRunResultEvent(result=result):
                    turn.private_data = Messages.dump_python(result.new_messages(), mode="json")
                    turn.record_usage(result.usage.input_tokens, result.usage.output_tokens)
    if result.response.finish_reason == "length":
        raise RuntimeError("The answer was cut by the token limit.")
