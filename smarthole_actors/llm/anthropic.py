"""Anthropic's Messages API."""

from collections import deque

import httpx

from smarthole_actors.llm.answer import PartialAnswer, PartialCall
from smarthole_actors.llm.history import UserTurn, alternating
from smarthole_actors.llm.http_model import Endpoint, HttpModel, Provider
from smarthole_actors.llm.json_values import dump, string
from smarthole_actors.llm.protocol import AssistantMessage, Request, ToolRequest, Usage
from smarthole_actors.records import Json

ANTHROPIC = Provider(
    name="anthropic",
    base_url="https://api.anthropic.com",
    path="/v1/messages",
    key_variable="ANTHROPIC_API_KEY",
    base_url_variable="ANTHROPIC_BASE_URL",
)

_THINKING = ("thinking", "redacted_thinking")
_PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_STREAMED_FIELDS = ("text", "thinking", "signature")


class AnthropicModel(HttpModel):
    """A model behind Anthropic's protocol. `base_url` has no `/v1`. The caller closes `client`."""

    def __init__(
        self,
        client: httpx.AsyncClient,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        max_output_tokens: int = 4_096,
    ) -> None:
        super().__init__(client, Endpoint(ANTHROPIC, name, base_url, api_key))
        self._max_output_tokens = max_output_tokens

    def _headers(self) -> dict[str, str]:
        key = self._endpoint.key
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def _encode(self, request: Request) -> dict[str, Json]:
        messages = [
            _user_message(turn) if isinstance(turn, UserTurn) else _assistant_message(turn)
            for turn in alternating(request.messages)
        ]
        body: dict[str, Json] = {
            "model": self._endpoint.model,
            "max_tokens": self._max_output_tokens,
            "stream": True,
            "messages": messages,
        }
        if request.system.strip():
            body["system"] = request.system
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": {"type": "object", **tool.parameters},
                }
                for tool in request.tools
            ]
        if request.output_schema is not None:
            schema = request.output_schema
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        # Writing to the cache costs extra, so ask only where the prompt is likely to come again.
        if self._endpoint.is_official and (request.tools or len(messages) > 1):
            body["cache_control"] = {"type": "ephemeral"}
        return body

    def _new_answer(self) -> PartialAnswer:
        return _AnthropicAnswer()


def _user_message(turn: UserTurn) -> Json:
    results = [
        {
            "type": "tool_result",
            "tool_use_id": result.request_id,
            "content": result.text,
            "is_error": result.is_error,
        }
        for result in turn.results
    ]
    return {"role": "user", "content": results + _text_blocks(turn.text)}


def _assistant_message(message: AssistantMessage) -> Json:
    calls = deque(_tool_use_block(call) for call in message.tool_requests)
    content = []
    for block in _layout(message):
        if block["type"] in _THINKING:
            content.append(block)
        elif block["type"] == "text":
            content += _text_blocks(block.get("text", ""))
        elif calls:
            content.append(calls.popleft())
    content += calls
    # Thinking may not come last, as it does once the call that followed it was cut off.
    while content[-1]["type"] in _THINKING:
        content.pop()
    return {"role": "assistant", "content": content}


def _layout(message: AssistantMessage) -> list[Json]:
    """The blocks in the model's own order: thinking that is moved or edited gives status 400."""
    state = message.provider_state
    blocks: list[Json] = state.get(ANTHROPIC.name, []) if isinstance(state, dict) else []
    if "".join(block.get("text", "") for block in blocks) == message.text:
        return blocks
    thinking = [block for block in blocks if block["type"] in _THINKING]
    return [*thinking, {"type": "text", "text": message.text}]


def _text_blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _tool_use_block(call: ToolRequest) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


class _Block:
    """A content block, and the pieces streamed into each of its fields."""

    def __init__(self, start: Json) -> None:
        self.type = string(start["type"])
        self._start = start
        self._pieces = {name: [string(start[name])] for name in _STREAMED_FIELDS if name in start}

    def extend(self, delta: Json) -> None:
        for name in _STREAMED_FIELDS:
            if name in delta:
                self._pieces.setdefault(name, []).append(string(delta[name]))

    def for_replay(self) -> Json:
        """Thinking in full; of text and calls, enough to tell where they stood."""
        fields = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        return (self._start if self.type in _THINKING else {"type": self.type}) | fields


class _AnthropicAnswer(PartialAnswer):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, _Block] = {}
        self._call_at: dict[int, PartialCall] = {}
        self._counts: dict[str, int] = {}

    def read_event(self, event: Json) -> str:
        match event["type"]:
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                return self._start_block(event["index"], event["content_block"])
            case "content_block_delta":
                return self._extend_block(event["index"], event["delta"])
            case "message_delta":
                self._note_stop(event["delta"])
                self._count(event.get("usage"))
            case "message_stop":
                self.is_whole = self.is_over = True
        return ""

    def read_document(self, document: Json) -> str:
        self._note_stop(document)
        self._count(document.get("usage"))
        return "".join(self._start_block(*numbered) for numbered in enumerate(document["content"]))

    def provider_state(self) -> Json:
        if not any(block.type in _THINKING for block in self._blocks.values()):
            return None
        blocks = [block.for_replay() for block in self._blocks.values()]
        # Thinking that was cut off has no signature, and would be refused.
        layout = [
            block for block in blocks if block["type"] != "thinking" or block.get("signature")
        ]
        return {ANTHROPIC.name: layout}

    def _start_block(self, index: int, start: Json) -> str:
        if start["type"] in ("text", "tool_use", *_THINKING):
            self._blocks[index] = _Block(start)
        if start["type"] == "tool_use":
            fragments = [dump(start["input"])] if start.get("input") else []
            call = PartialCall(string(start.get("id")), string(start["name"]), fragments)
            self._call_at[index] = call
            self.calls.append(call)
        return string(start.get("text")) if start["type"] == "text" else ""

    def _extend_block(self, index: int, delta: Json) -> str:
        if index in self._call_at:
            self._call_at[index].fragments.append(string(delta.get("partial_json")))
        elif index in self._blocks:
            self._blocks[index].extend(delta)
        return string(delta["text"]) if delta["type"] == "text_delta" else ""

    def _note_stop(self, message: Json) -> None:
        match message.get("stop_reason"):
            case "max_tokens" | "model_context_window_exceeded":
                self.stop = "length"
            case "refusal":
                self.stop = "refusal"
                self.refusal = [string((message.get("stop_details") or {}).get("explanation"))]

    def _count(self, usage: Json) -> None:
        # Each report is a running total, and may leave out what has not changed.
        self._counts |= {name: n for name, n in (usage or {}).items() if isinstance(n, int)}
        prompt = sum(self._counts.get(name, 0) for name in _PROMPT_TOKENS)
        self.usage = Usage(prompt, self._counts.get("output_tokens", 0))
