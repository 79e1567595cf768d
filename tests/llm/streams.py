"""Answers in each provider's wire format."""

import json
import re

PROVIDERS = ("anthropic", "openai")
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7

_STOP_REASONS = {
    "anthropic": {"end": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"},
    "openai": {"end": "stop", "refusal": "content_filter"},
}


def sse(*events):
    """Each event as bytes. A string is sent as it is, and anything else as JSON."""
    return [f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n".encode() for e in events]


def stream(provider, text="", calls=(), stop=None, id_prefix="call"):
    """A whole answer, with one event for each word. `calls` are (name, arguments) pairs."""
    stop = stop or ("tool_calls" if calls else "end")
    calls = [
        (
            f"{id_prefix}_{n}",
            name,
            arguments if isinstance(arguments, str) else json.dumps(arguments),
        )
        for n, (name, arguments) in enumerate(calls)
    ]
    events = _anthropic_events if provider == "anthropic" else _openai_events
    words = re.findall(r"\S+\s*|\s+", text)
    return sse(*events(words, calls, _STOP_REASONS[provider].get(stop, stop)))


def up_to_first_word(provider, word):
    """The start of an answer, to be followed by a failure."""
    return stream(provider, word)[: 3 if provider == "anthropic" else 2]


def block(index, start, *deltas):
    """The events of one of Anthropic's content blocks."""
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
    yield {"type": "content_block_stop", "index": index}


def ending(stop_reason):
    """The last events of an answer from Anthropic."""
    usage = {"input_tokens": None, "output_tokens": OUTPUT_TOKENS}
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}


def chunk(finish_reason=None, **delta):
    """One of OpenAI's events."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def response(*items, status="completed", **fields):
    """The events of a whole answer in the Responses API."""
    for index, item in enumerate(items):
        for part in item.get("content", ()) if item["type"] == "message" else ():
            if part["type"] == "output_text":
                yield {"type": "response.output_text.delta", "delta": part["text"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    whole = {"status": status, "output": items, "usage": usage, **fields}
    yield {"type": f"response.{status}", "response": whole}


def message_item(text, name="msg_1"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": name,
        "role": "assistant",
        "status": "completed",
        "content": content,
    }


def _anthropic_events(words, calls, stop_reason):
    usage = {"input_tokens": INPUT_TOKENS - 5, "cache_read_input_tokens": 5, "output_tokens": 1}
    yield {"type": "message_start", "message": {"usage": usage}}
    deltas = ({"type": "text_delta", "text": word} for word in words)
    yield from block(0, {"type": "text", "text": ""}, *deltas)
    for index, (call_id, name, arguments) in enumerate(calls, start=1):
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        pieces = (arguments[:3], arguments[3:])
        deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
        yield from block(index, start, *deltas)
    yield from ending(stop_reason)


def _openai_events(words, calls, finish_reason):
    yield chunk(role="assistant", content=None)
    yield from (chunk(content=word) for word in words)
    for index, (call_id, name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments[:3]}
        yield chunk(tool_calls=[{"index": index, "id": call_id, "function": function}])
        yield chunk(tool_calls=[{"index": index, "function": {"arguments": arguments[3:]}}])
    yield chunk(finish_reason)
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    yield {"choices": [], "usage": usage}
    yield "[DONE]"
