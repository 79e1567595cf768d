"""An openai-agents agent as the responder: `open_runtime(settings, responder=respond)`."""

import json
import os
from contextlib import suppress

import agents

from smarthole_actors import Turn

agents.set_tracing_disabled(True)  # Or every conversation is uploaded to OpenAI's dashboard.
agents.set_default_openai_api("chat_completions")


@agents.function_tool(failure_error_function=lambda _, error: f"Error: {error}")
def in_stock(item: str) -> int:
    """How many of an item the shop has."""
    if item != "tea":
        raise LookupError(f"There is no {item}.")
    return 12


model, usage = os.environ.get("MODEL", "gpt-4.1-mini"), agents.ModelSettings(include_usage=True)
agent = agents.Agent("shop", model=model, model_settings=usage, tools=[in_stock])


async def respond(turn: Turn) -> None:
    history = [item for old in turn.history for item in old.private_data or ()]
    # If the turn is cut short, later ones still see what the user wrote.
    asked = {"role": "user", "content": turn.text}
    turn.private_data = [asked, {"role": "assistant", "content": "…"}]
    run, calls = agents.Runner.run_streamed(agent, [*history, asked]), {}
    try:
        async for event in run.stream_events():
            match getattr(event, "data", None) or getattr(event, "item", None):
                case object(type="response.output_text.delta", delta=text):
                    await turn.emit(text)
                case agents.ToolCallItem(raw_item=call):
                    calls[call.call_id] = call.name, call.arguments
                    with suppress(ValueError):  # A model's JSON may be broken.
                        calls[call.call_id] = call.name, json.loads(call.arguments)
                case agents.ToolCallOutputItem(raw_item={"call_id": id_}, output=output):
                    outcome = {"error" if str(output).startswith("Error: ") else "result": output}
                    turn.record_tool_call(*calls[id_], **outcome)
    finally:
        run.cancel()  # It runs in a task of its own, which would outlive a stopped turn.
        used = run.context_wrapper.usage
        turn.record_usage(used.input_tokens, used.output_tokens)
    turn.private_data = run.to_input_list()[len(history) :]
