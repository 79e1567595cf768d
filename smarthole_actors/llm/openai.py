"""OpenAI's Chat Completions API, and the many servers that imitate it."""

from typing import Literal

import httpx

from smarthole_actors.llm.answer import PartialAnswer, PartialCall
from smarthole_actors.llm.failures import reported
from smarthole_actors.llm.history import UserTurn, alternating
from smarthole_actors.llm.http_model import Endpoint, HttpModel, Provider
from smarthole_actors.llm.json_values import dump, string
from smarthole_actors.llm.protocol import AssistantMessage, Request, Usage
from smarthole_actors.records import Json

OPENAI = Provider(
    name="openai",
    base_url="https://api.openai.com/v1",
    path="/chat/completions",
    key_variable="OPENAI_API_KEY",
    base_url_variable="OPENAI_BASE_URL",
)

_REASONING_FIELDS = ("reasoning", "reasoning_content")


class OpenAIModel(HttpModel):
    """A model behind OpenAI's protocol. `base_url` ends in `/v1`. The caller closes `client`.

    OpenAI's newer models refuse `max_tokens`, and other servers ignore `max_completion_tokens`.
    Unless `max_tokens_field` names one, the address decides.
    """

    def __init__(
        self,
        client: httpx.AsyncClient,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        max_output_tokens: int = 4_096,
        max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None,
    ) -> None:
        super().__init__(client, Endpoint(OPENAI, name, base_url, api_key))
        usual_field = "max_completion_tokens" if self._endpoint.is_official else "max_tokens"
        self._output_limit = {max_tokens_field or usual_field: max_output_tokens}

    def _headers(self) -> dict[str, str]:
        key = self._endpoint.key
        return {"authorization": f"Bearer {key}"} if key else {}

    def _encode(self, request: Request) -> dict[str, Json]:
        messages = [{"role": "system", "content": request.system}] if request.system.strip() else []
        for turn in alternating(request.messages):
            messages += _user_side(turn) if isinstance(turn, UserTurn) else [_assistant_side(turn)]
        body: dict[str, Json] = {
            "model": self._endpoint.model,
            **self._output_limit,
            "stream": True,
            "stream_options": {"include_usage": True},
            "messages": messages,
        }
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": {"type": "object", "properties": {}, **tool.parameters},
                    },
                }
                for tool in request.tools
            ]
        if request.output_schema is not None:
            schema = {"name": "output", "schema": request.output_schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def _new_answer(self) -> PartialAnswer:
        return _OpenAIAnswer()


def _user_side(turn: UserTurn) -> list[Json]:
    messages = [
        {
            "role": "tool",
            "tool_call_id": result.request_id,
            # The protocol has no flag for a failed call.
            "content": f"Error: {result.text}" if result.is_error else result.text,
        }
        for result in turn.results
    ]
    return messages + ([{"role": "user", "content": turn.text}] if turn.text else [])


def _assistant_side(message: AssistantMessage) -> Json:
    state = message.provider_state
    reasoning = state.get(OPENAI.name, {}) if isinstance(state, dict) else {}
    encoded: dict[str, Json] = {"role": "assistant", "content": message.text or None, **reasoning}
    if message.tool_requests:
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": dump(call.arguments)},
            }
            for call in message.tool_requests
        ]
    return encoded


class _OpenAIAnswer(PartialAnswer):
    def __init__(self) -> None:
        super().__init__()
        self._call_at: dict[int | None, PartialCall] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._reasoning_details: list[Json] = []

    def read_event(self, event: Json) -> str:
        self._count(event.get("usage"))
        if not event.get("choices"):
            return ""
        choice = event["choices"][0]
        delta = choice.get("delta") or {}
        for fragment in delta.get("tool_calls") or ():
            _extend(self._call_for(fragment), fragment)
        text = self._read_words(delta)
        self._note_stop(choice)
        return text

    def read_document(self, document: Json) -> str:
        self._count(document.get("usage"))
        choice = document["choices"][0]
        for whole_call in choice["message"].get("tool_calls") or ():
            self.calls.append(PartialCall())
            _extend(self.calls[-1], whole_call)
        text = self._read_words(choice["message"])
        self._note_stop(choice)
        return text

    def read_done(self) -> None:
        self.is_whole = self.is_over = True

    def provider_state(self) -> Json:
        state: dict[str, Json] = {name: "".join(text) for name, text in self._reasoning.items()}
        if self._reasoning_details:
            state["reasoning_details"] = self._reasoning_details
        return {OPENAI.name: state} if state else None

    def _read_words(self, message: Json) -> str:
        for name in _REASONING_FIELDS:
            if message.get(name):
                self._reasoning.setdefault(name, []).append(string(message[name]))
        self._reasoning_details += message.get("reasoning_details") or ()
        if message.get("refusal"):
            self.refusal.append(string(message["refusal"]))
        content = message.get("content")
        if isinstance(content, list):
            return "".join(string(part["text"]) for part in content if part["type"] == "text")
        return string(content)

    def _call_for(self, fragment: Json) -> PartialCall:
        """Some servers leave out the index or reuse it, so a new id also starts a new call."""
        index, call_id = fragment.get("index"), fragment.get("id")
        call = self._call_at.get(index)
        named_afresh = (
            index is None and not call_id and (fragment.get("function") or {}).get("name")
        )
        if call is None or named_afresh or (call_id and call.id and call_id != call.id):
            call = self._call_at[index] = PartialCall()
            self.calls.append(call)
        return call

    def _note_stop(self, choice: Json) -> None:
        match string(choice.get("finish_reason")):
            case "":
                return
            case "error":
                raise reported(dump(choice))
            case "length":
                self.stop = "length"
            case "content_filter":
                self.stop = "refusal"
        self.is_whole = True

    def _count(self, usage: Json) -> None:
        if usage:
            prompt, output = usage.get("prompt_tokens"), usage.get("completion_tokens")
            self.usage = Usage(int(prompt or 0), int(output or 0))


def _extend(call: PartialCall, fragment: Json) -> None:
    function = fragment.get("function") or {}
    call.id = call.id or string(fragment.get("id"))
    call.name = call.name or string(function.get("name"))
    if arguments := function.get("arguments"):
        call.fragments.append(arguments if isinstance(arguments, str) else dump(arguments))
