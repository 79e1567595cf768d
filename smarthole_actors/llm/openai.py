"""OpenAI and the servers that imitate it: which API to use, and which fields each takes."""

import re
from collections.abc import Mapping
from typing import Literal

import httpx

from smarthole_actors.llm.chat_completions import ChatAnswer, chat_messages
from smarthole_actors.llm.endpoint import Endpoint, Provider
from smarthole_actors.llm.failures import AttemptFailed
from smarthole_actors.llm.http_model import Call, HttpModel
from smarthole_actors.llm.protocol import Request, ToolSpec
from smarthole_actors.llm.quirks import DEFAULT_OUTPUT_TOKENS, Quirks
from smarthole_actors.llm.responses import ResponsesAnswer, input_items
from smarthole_actors.records import Json

OPENAI = Provider(
    name="openai",
    base_url="https://api.openai.com/v1",
    path="/chat/completions",
    key_variable="OPENAI_API_KEY",
    base_url_variable="OPENAI_BASE_URL",
)

_ASKS_FOR_RESPONSES = re.compile(r"/responses\b|responses (api|endpoint)", re.IGNORECASE)
_ABOUT_FORMAT = re.compile(
    r"response.?format|text\.format|json.?(schema|object|mode)|structured.output", re.IGNORECASE
)
_REFUSES_A_FIELD = re.compile(
    r"unsupported|not (supported|permitted|allowed)|unknown|unrecognized|unexpected|extra|remove",
    re.IGNORECASE,
)


class OpenAIModel(HttpModel):
    """A model behind OpenAI's protocols. `base_url` ends in `/v1`. The caller closes `client`.

    It uses the Responses API at OpenAI's own address and wherever an error asks for it, and
    Chat Completions elsewhere. There the output limit is sent as `max_tokens`, unless the server
    or `max_tokens_field` names the other field. `options` are further fields for each request.
    """

    def __init__(
        self,
        client: httpx.AsyncClient,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        max_output_tokens: int = DEFAULT_OUTPUT_TOKENS,
        max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None,
        options: Mapping[str, Json] | None = None,
        quirks: Quirks | None = None,
    ) -> None:
        endpoint = Endpoint(OPENAI, name, base_url, api_key)
        super().__init__(client, endpoint, max_output_tokens, options, quirks)
        self._responses = Endpoint(OPENAI, name, base_url, api_key, path="/responses")
        self._max_tokens_field = max_tokens_field or "max_tokens"

    def _headers(self) -> dict[str, str]:
        key = self._endpoint.key
        return {"authorization": f"Bearer {key}"} if key else {}

    def _encode(self, request: Request) -> Call:
        if self._endpoint.is_official or "responses" in self._quirks.wanted:
            return self._responses_call(request)
        return self._chat_call(request)

    def _chat_call(self, request: Request) -> Call:
        system, turns = self._prompt(request, self._endpoint)
        wants_new_field = "max_completion_tokens" in self._quirks.wanted
        limit_field = "max_completion_tokens" if wants_new_field else self._max_tokens_field
        body: dict[str, Json] = {
            "model": self._endpoint.model,
            limit_field: self._output_tokens(),
            "stream": True,
            "messages": chat_messages(system, turns, self._quirks),
        }
        if "stream_options" not in self._quirks.refused:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [{"type": "function", "function": _function(t)} for t in request.tools]
        if form := self._output_form(request):
            kind = form.pop("type")
            body["response_format"] = {"type": kind} | ({kind: form} if form else {})
        return Call(self._endpoint, self._with_options(body), ChatAnswer)

    def _responses_call(self, request: Request) -> Call:
        system, turns = self._prompt(request, self._responses)
        body: dict[str, Json] = {
            "model": self._endpoint.model,
            "max_output_tokens": max(self._output_tokens(), 16),  # The API's minimum.
            "stream": True,
            "store": False,
            "input": input_items(turns),
        }
        if "include" not in self._quirks.refused:
            body["include"] = ["reasoning.encrypted_content"]
        if system.strip():
            body["instructions"] = system
        if request.tools:
            # Strict is the default here, and would make every optional argument required.
            body["tools"] = [
                {"type": "function", **_function(tool), "strict": False} for tool in request.tools
            ]
        if form := self._output_form(request):
            body["text"] = {"format": form}
            if form["type"] == "json_object":  # It looks for the word in the input alone.
                body["input"].insert(0, {"role": "system", "content": "Answer in JSON."})
        body = self._with_options(body)
        # The user cannot know beforehand which API a server will ask for.
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {"effort": effort} | body.get("reasoning", {})
        return Call(self._responses, body, ResponsesAnswer)

    def _output_form(self, request: Request) -> dict[str, Json] | None:
        if request.output_schema is None or "json_object" in self._quirks.refused:
            return None
        if "json_schema" in self._quirks.refused:
            return {"type": "json_object"}
        schema = request.output_schema
        return {"type": "json_schema", "name": "output", "schema": schema, "strict": True}

    def _learn(self, failure: AttemptFailed, body: dict[str, Json]) -> bool:
        said, refused, wanted = failure.detail, self._quirks.refused, self._quirks.wanted
        is_refusal = _REFUSES_A_FIELD.search(said)
        form = body.get("response_format") or body.get("text", {}).get("format")
        replayed = {name for each in body.get("messages", ()) for name in each}
        replayed -= {"role", "content", "tool_calls", "tool_call_id"}
        if "messages" in body and _ASKS_FOR_RESPONSES.search(said):
            wanted.add("responses")
        elif "max_tokens" in body and "max_completion_tokens" in said and is_refusal:
            wanted.add("max_completion_tokens")
        elif "stream_options" in body and "stream_options" in said:
            refused.add("stream_options")
        elif "include" in body and re.search(r"(?i)encrypted.content is not|'include'", said):
            refused.add("include")
        elif form and _ABOUT_FORMAT.search(said):
            refused.add(form["type"])
        elif is_refusal and (named := replayed.intersection(re.findall(r"\w+", said))):
            refused.update(named)
        elif asked := {"reasoning_content", "thought_signature"} & set(re.findall(r"\w+", said)):
            wanted.update(asked)
        else:
            return False
        return True


def _function(tool: ToolSpec) -> dict[str, Json]:
    parameters = {"type": "object", "properties": {}, **tool.parameters}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}
