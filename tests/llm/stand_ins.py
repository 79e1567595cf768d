"""A strict stand-in for each provider, built from its documented rules, as a mock transport.

Each plays the same model. It answers "find" with two parallel calls, their results with one more
call, and anything else with text. It remembers what it gave, and refuses a history that lacks it.
"""

import json
import re

import httpx

from smarthole_actors.llm import AnthropicModel, OpenAIModel
from tests.llm.streams import block, chunk, ending, message_item, response, sse
from tests.llm.wire_rules import check_anthropic_request, check_openai_request

THOUGHT = "Let me muse."
REPLY = "Found them."


class StandIn:
    model_type, base_url = OpenAIModel, None

    def __init__(self):
        self.bodies, self.refusals, self.given = [], [], []
        self.client = httpx.AsyncClient(transport=httpx.MockTransport(self._serve))

    def __call__(self, _client):
        return self.model_type(self.client, "m", base_url=self.base_url, api_key="unused-key")

    def _serve(self, request):
        body = json.loads(request.content)
        try:
            self.check(request.url.path, body)
        except AssertionError as broken:
            self.refusals.append(reason := str(broken).partition("\n")[0])
            return httpx.Response(400, json=self.error(reason))
        self.bodies.append(body)
        last = json.dumps(body.get("messages", body.get("input"))[-1])
        queries = ["a", "b"] if '"find' in last else ["c"] if "result b" in last else []
        return httpx.Response(200, content=b"".join(sse(*self.answer(queries, len(self.bodies)))))

    def error(self, reason):
        return {"error": {"message": reason}}


class Chat(StandIn):
    """Chat Completions as it is, with no field of a provider's own."""

    base_url = "http://localhost/v1"
    fields = frozenset()

    def check(self, path, body):
        assert path.endswith("/chat/completions")
        for message in body["messages"]:
            extra = message.keys() - {"role", "content", "tool_calls", "tool_call_id"} - self.fields
            assert not extra, f"property {min(extra)!r} is unsupported"
        self.check_own([each for each in body["messages"] if each["role"] == "assistant"], body)

    def check_own(self, _answers, body):
        check_openai_request(body)

    def answer(self, queries, n):
        yield from self.reasoning(n)
        for index, query in enumerate(queries):
            function = {"name": "find", "arguments": '{"q": '}
            call = {"index": index, "id": self.call_id(n, index), "function": function}
            yield chunk(tool_calls=[call | self.call_fields(n, index)])
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": f'"{query}"}}'}}])
        yield chunk("tool_calls") if queries else chunk("stop", content=REPLY)
        yield "[DONE]"

    def reasoning(self, _n):
        return ()

    def call_id(self, n, index):
        return f"call_{n}_{index}"

    def call_fields(self, _n, _index):
        return {}


class Azure(Chat):
    def check_own(self, _answers, body):
        assert "max_tokens" not in body, (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        )
        check_openai_request(body)


class Gemini(Chat):
    def check_own(self, _answers, body):
        start = max(n for n, each in enumerate(body["messages"]) if each["role"] == "user")
        for message in body["messages"][start:]:
            for call in message.get("tool_calls", ())[:1]:
                signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                assert signature in (f"signed {call['id']}", "skip_thought_signature_validator"), (
                    "Function call is missing a thought_signature in functionCall parts."
                )

    def call_fields(self, n, index):
        signature = {"google": {"thought_signature": f"signed {self.call_id(n, index)}"}}
        return {} if index else {"extra_content": signature}

    def error(self, reason):
        return [{"error": {"code": 400, "message": reason}}]


class DeepSeek(Chat):
    fields = frozenset({"reasoning_content"})

    def check_own(self, answers, body):
        assert body["max_tokens"] <= 8192, "The valid range of max_tokens is [1, 8192]"
        assert all(each.get("reasoning_content") for each in answers), (
            "The `reasoning_content` in the thinking mode must be passed back to the API."
        )
        check_openai_request(body)

    def reasoning(self, _n):
        return [chunk(reasoning_content=THOUGHT[:4]), chunk(reasoning_content=THOUGHT[4:])]


class Mistral(Chat):
    def check_own(self, answers, body):
        assert "stream_options" not in body, "Extra inputs are not permitted: stream_options"
        roles = " ".join(each["role"] for each in body["messages"])
        assert "tool user" not in roles, "Unexpected role 'user' after role 'tool'"
        for call in (call for each in answers for call in each.get("tool_calls", ())):
            assert re.fullmatch("[A-Za-z0-9]{9}", call["id"]), (
                "Tool call id must have a length of 9"
            )

    def reasoning(self, _n):
        for piece in (THOUGHT[:4], THOUGHT[4:]):
            yield chunk(
                content=[{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]
            )

    def call_id(self, n, index):
        return f"m{n:04}{index:04}"


class OpenRouter(Chat):
    fields = frozenset({"reasoning", "reasoning_details"})

    def check_own(self, answers, _body):
        for each in answers:
            for call in each.get("tool_calls", ())[:1]:
                if own := re.fullmatch(r"x{50}\.(\d+):0", call["id"]):
                    whole = self._detail(text=THOUGHT, signature=f"signed {own[1]}")
                    assert each.get("reasoning_details") == [whole], "Invalid signature"

    def reasoning(self, n):
        for piece in (THOUGHT[:4], THOUGHT[4:]):
            yield chunk(reasoning=piece, reasoning_details=[self._detail(text=piece)])
        yield chunk(reasoning_details=[self._detail(signature=f"signed {n}")])

    def call_id(self, n, index):
        return f"{'x' * 50}.{n}:{index}"

    def error(self, reason):
        metadata = {"raw": json.dumps(super().error(reason)), "provider_name": "Anthropic"}
        return {"error": {"message": "Provider returned error", "code": 400, "metadata": metadata}}

    def _detail(self, **fields):
        return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, **fields}


class Groq(Chat):
    """It gives a field that it does not take back."""

    def reasoning(self, _n):
        return [chunk(channel="analysis", content="<thi"), chunk(content=f"nk>{THOUGHT}</think>\n")]


class Anthropic(StandIn):
    model_type = AnthropicModel

    def check(self, _path, body):
        check_anthropic_request(body)
        for message in body["messages"]:
            calls = [each for each in message["content"] if each["type"] == "tool_use"]
            if calls and (own := re.fullmatch(r"toolu_(\d+)_0", calls[0]["id"])):
                signed = {"type": "thinking", "thinking": THOUGHT, "signature": f"signed {own[1]}"}
                assert message["content"][0] == signed, "Expected `thinking`, found `tool_use`"

    def answer(self, queries, n):
        thought = {"type": "thinking_delta", "thinking": THOUGHT}
        signature = {"type": "signature_delta", "signature": f"signed {n}"}
        yield from block(0, {"type": "thinking", "thinking": ""}, thought, signature)
        for index, query in enumerate(queries):
            call = {"type": "tool_use", "id": f"toolu_{n}_{index}", "name": "find", "input": {}}
            arguments = {"type": "input_json_delta", "partial_json": json.dumps({"q": query})}
            yield from block(index + 1, call, arguments)
        if not queries:
            yield from block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": REPLY})
        yield from ending("tool_use" if queries else "end_turn")


class OpenAI(StandIn):
    def check(self, path, body):
        assert path == "/v1/responses", "To use function tools, use /v1/responses."
        assert body["store"] is False
        assert "reasoning.encrypted_content" in body["include"]
        items = body["input"]
        for index, item in enumerate(items):
            if "id" in item:
                assert item in self.given, "Item not found. Items are not persisted."
                if item["type"] != "reasoning":
                    assert "id" in items[index - 1], "Item lacks its required 'reasoning' item."
        calls, outputs = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        assert calls == outputs, "No tool output found for function call."
        assert all(len(each) <= 64 for each in calls), "call_id is too long"

    def answer(self, queries, n):
        summary = [{"type": "summary_text", "text": THOUGHT}]
        items = [
            {"type": "reasoning", "id": f"rs_{n}", "summary": summary, "encrypted_content": "x"}
        ]
        for query in queries:
            ids = {"id": f"fc_{n}{query}", "call_id": f"call_{n}{query}"}
            items.append(
                {
                    "type": "function_call",
                    **ids,
                    "name": "find",
                    "arguments": json.dumps({"q": query}),
                }
            )
        items += [] if queries else [message_item(REPLY, f"msg_{n}")]
        self.given += items
        return response(*items)


class OpenAIBehindAProxy(OpenAI):
    base_url = "http://localhost/v1"


STAND_INS = (
    Anthropic,
    OpenAI,
    OpenAIBehindAProxy,
    Azure,
    Chat,
    DeepSeek,
    Gemini,
    Groq,
    Mistral,
    OpenRouter,
)
