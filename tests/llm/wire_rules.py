"""The rules by which each provider answers a request with status 400, as assertions."""

import json
import re

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SCHEMA_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties"),
    *("items", "anyOf", "enum", "format", "description"),
}


def check_anthropic_request(body):
    _check_encodable(body)
    assert body["model"]
    assert body["max_tokens"] >= 1
    assert not {"temperature", "top_p", "top_k"} & body.keys(), "new models refuse sampling fields"
    assert body.get("system", "absent").strip(), "blank system prompt"
    for tool in body.get("tools", ()):
        assert NAME.fullmatch(tool["name"])
        assert tool["input_schema"]["type"] == "object"
    if "output_config" in body:
        check_strict_schema(body["output_config"]["format"]["schema"])

    roles = [message["role"] for message in body["messages"]]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "roles must alternate"
    all_ids, unanswered = [], []
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks, "empty message"
        assert blocks[-1]["type"] not in ("thinking", "redacted_thinking"), "ends with thinking"
        for block in blocks:
            _check_anthropic_block(block, message["role"])
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert blocks[: len(results)] == results, "results must come first"
        assert sorted(block["tool_use_id"] for block in results) == sorted(unanswered)
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        all_ids += unanswered
    assert len(set(all_ids)) == len(all_ids), "tool ids must be unique"


def _check_anthropic_block(block, role):
    match block["type"], role:
        case "text", _:
            assert block["text"].strip(), "blank text block"
        case "tool_result", "user":
            assert block["content"].strip(), "blank tool result"
        case "image" | "document", "user":
            assert block["source"]["data"], "empty file"
        case "tool_use", "assistant":
            assert NAME.fullmatch(block["id"])
            assert NAME.fullmatch(block["name"])
            assert isinstance(block["input"], dict)
        case "thinking", "assistant":
            assert block["signature"], "unsigned thinking"
        case other:
            assert other == ("redacted_thinking", "assistant")


def check_openai_request(body):
    _check_encodable(body)
    assert body["model"]
    assert not {"max_tokens", "max_completion_tokens"} <= body.keys(), "two output limits"
    assert body.get("stream") or "stream_options" not in body
    assert body.get("tools") != [], "empty list of tools"
    for tool in body.get("tools", ()):
        assert tool["type"] == "function"
        assert NAME.fullmatch(tool["function"]["name"])
    if "response_format" in body:
        assert NAME.fullmatch(body["response_format"]["json_schema"]["name"])
        check_strict_schema(body["response_format"]["json_schema"]["schema"])

    # The chat templates of local models are stricter about order than OpenAI itself.
    initials = "".join(message["role"][0] for message in body["messages"])
    assert re.fullmatch(r"s?u(a(u|t+u?))*", initials), f"roles out of order: {initials}"
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in unanswered, "a result without a call"
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered, "a call without a result"
            assert message.get("tool_calls") != [], "empty list of calls"
            unanswered = [_checked_call_id(call) for call in message.get("tool_calls", ())]
            assert len(set(unanswered)) == len(unanswered), "tool ids must be unique"
        content = message["content"] or ""
        said = content.strip() if isinstance(content, str) else content
        assert message.get("tool_calls") or said, "blank message"
    assert not unanswered, "a call without a result"


def _checked_call_id(call):
    assert call["type"] == "function"
    assert NAME.fullmatch(call["function"]["name"])
    assert isinstance(json.loads(call["function"]["arguments"]), dict)
    assert 1 <= len(call["id"]) <= 40
    return call["id"]


def check_strict_schema(schema):
    """What both providers accept in strict mode."""
    assert schema.keys() <= SCHEMA_KEYWORDS
    assert schema.keys() & {"type", "anyOf", "enum"}
    properties = schema.get("properties", {})
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False
        assert sorted(schema["required"]) == sorted(properties)
    items = [schema["items"]] if schema.get("type") == "array" else []
    for child in (*properties.values(), *schema.get("anyOf", ()), *items):
        check_strict_schema(child)


def _check_encodable(body):
    try:
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise AssertionError(f"not valid JSON in UTF-8: {error}") from error


CHECK_REQUEST = {"anthropic": check_anthropic_request, "openai": check_openai_request}
