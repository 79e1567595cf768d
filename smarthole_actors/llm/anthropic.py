"""Anthropic's Messages API."""

import re
from collections import deque
from collections.abc import Mapping

import httpx

from smarthole_actors.llm.answer import PartialAnswer, PartialCall
from smarthole_actors.llm.attachments import PDF, as_base64, media_type
from smarthole_actors.llm.endpoint import Endpoint, Provider
from smarthole_actors.llm.failures import AttemptFailed
from smarthole_actors.llm.history import UserTurn
from smarthole_actors.llm.http_model import Call, HttpModel
from smarthole_actors.llm.json_values import dump, string
from smarthole_actors.llm.protocol import AssistantMessage, Request, ToolRequest, Usage
from smarthole_actors.llm.quirks import DEFAULT_OUTPUT_TOKENS, Quirks
from smarthole_actors.records import Attachment, Json

ANTHROPIC = Provider(
    name="anthropic",
    base_url="https://api.anthropic.com",
    path="/v1/messages",
    key_variable="ANTHROPIC_API_KEY",
    base_url_variable="ANTHROPIC_BASE_URL",
)

_THINKING = ("thinking", "redacted_thinking")
_PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_CACHED = {"cache_control": {"type": "ephemeral"}}
_ABOUT_FORMAT = re.compile(r"output.?(config|format)|structured.output|json.?schema", re.IGNORECASE)
_STREAMED_FIELDS = ("text", "thinking", "signature")


class AnthropicModel(HttpModel):
    """A model behind Anthropic's protocol. `base_url` has no `/v1`. The caller closes `client`.

    `options` are further fields for each request.
    """

    def __init__(
        self,
        client: httpx.AsyncClient,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        max_output_tokens: int = DEFAULT_OUTPUT_TOKENS,
        options: Mapping[str, Json] | None = None,
        quirks: Quirks | None = None,
    ) -> None:
        endpoint = Endpoint(ANTHROPIC, name, base_url, api_key)
        super().__init__(client, endpoint, max_output_tokens, options, quirks)

    def _headers(self) -> dict[str, str]:
        key = self._endpoint.key
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def _encode(self, request: Request) -> Call:
        system, turns = self._prompt(request, self._endpoint)
        messages = [
            _user_message(turn) if isinstance(turn, UserTurn) else _assistant_message(turn)
            for turn in turns
        ]
        body: dict[str, Json] = {
            "model": self._endpoint.model,
            "max_tokens": self._output_tokens(),
            "stream": True,
            "messages": messages,
        }
        if system.strip():
            body["system"] = system
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": {"type": "object", **tool.parameters},
                }
                for tool in request.tools
            ]
        if request.output_schema is not None and "json_schema" not in self._quirks.refused:
            schema = request.output_schema
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        # Writing to the cache costs extra, so ask only where the prompt is likely to come again.
        if self._endpoint.is_official and (request.tools or len(messages) > 1):
            body |= _CACHED
            # The next turn comes without these notes, and finds only what was cached before them.
            for earlier, turn in zip(messages, turns[1:], strict=False):
                if isinstance(turn, UserTurn) and turn.has_notes:
                    earlier["content"][-1] = earlier["content"][-1] | _CACHED
        return Call(self._endpoint, self._with_options(body), _AnthropicAnswer)

    def _learn(self, failure: AttemptFailed, body: dict[str, Json]) -> bool:
        if "format" in body.get("output_config", ()) and _ABOUT_FORMAT.search(failure.detail):
            self._quirks.refused.add("json_schema")
            return True
        return False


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
    files = map(_attachment_block, turn.attachments)
    return {"role": "user", "content": [*results, *files, *_text_blocks(turn.text)]}


def _attachment_block(attachment: Attachment) -> Json:
    kind = media_type(attachment)
    source = {"type": "base64", "media_type": kind, "data": as_base64(attachment)}
    return {"type": "document" if kind == PDF else "image", "source": source}


def _assistant_message(message: AssistantMessage) -> Json:
    calls = deque(_tool_use_block(call) for call in message.tool_requests)
    content = []
    for block in message.provider_state or _text_blocks(message.text):
        if block["type"] != "tool_use":
            content.append(block)
        elif calls:
            content.append(block | calls.popleft())
    content += calls
    # Thinking may not come last, as it does once the call that followed it was cut off.
    while content[-1]["type"] in _THINKING:
        content.pop()
    return {"role": "assistant", "content": content}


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
        self._citations: list[Json] = []
        self.call = PartialCall(string(start.get("id")), string(start.get("name")))
        if start.get("input"):
            self.call.fragments.append(dump(start["input"]))

    def extend(self, delta: Json) -> None:
        for name in _STREAMED_FIELDS:
            if name in delta:
                self._pieces.setdefault(name, []).append(string(delta[name]))
        if "partial_json" in delta:
            self.call.fragments.append(string(delta["partial_json"]))
        elif delta.get("citation"):
            self._citations.append(delta["citation"])

    def whole(self) -> Json:
        """The block as an unstreamed answer would hold it. A call's input is in its request."""
        block = self._start | {name: "".join(pieces) for name, pieces in self._pieces.items()}
        if self._citations:
            block["citations"] = self._citations
        if "input" in block:
            block["input"] = {} if self.type == "tool_use" else self.call.as_request().arguments
        return block


def _is_taken_back(block: Json) -> bool:
    """Blank text is refused, and so is thinking that was cut off before its signature."""
    needed = {"text": "text", "thinking": "signature"}.get(block["type"])
    return needed is None or bool(block.get(needed, "").strip())


class _AnthropicAnswer(PartialAnswer):
    def __init__(self, origin: str, *, expects_reasoning: bool) -> None:
        super().__init__(origin, expects_reasoning=expects_reasoning)
        self._blocks: dict[int, _Block] = {}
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

    def replay(self) -> Json:
        blocks = [block.whole() for block in self._blocks.values()]
        if blocks == [{"type": "text", "text": self.words.text}]:
            return None
        return list(filter(_is_taken_back, blocks))

    def _start_block(self, index: int, start: Json) -> str:
        block = self._blocks[index] = _Block(start)
        if block.type == "tool_use":
            self.calls.append(block.call)
        return string(start.get("text")) if block.type == "text" else ""

    def _extend_block(self, index: int, delta: Json) -> str:
        if index not in self._blocks and delta["type"] == "text_delta":
            self._start_block(index, {"type": "text"})
        if index in self._blocks:
            self._blocks[index].extend(delta)
        return string(delta["text"]) if delta["type"] == "text_delta" else ""

    def _note_stop(self, message: Json) -> None:
        if reason := string(message.get("stop_reason")):
            self.note_stop(reason)
        if reason == "refusal":
            self.refusal = [string((message.get("stop_details") or {}).get("explanation"))]

    def _count(self, usage: Json) -> None:
        # Each report is a running total, and may leave out what has not changed.
        self._counts |= {name: n for name, n in (usage or {}).items() if isinstance(n, int)}
        prompt = sum(self._counts.get(name, 0) for name in _PROMPT_TOKENS)
        self.usage = Usage(prompt, self._counts.get("output_tokens", 0))
