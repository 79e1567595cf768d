"""The wire format of OpenAI's Chat Completions API, which many servers imitate."""

from collections.abc import Sequence

from smarthole_actors.llm.answer import PartialAnswer, PartialCall
from smarthole_actors.llm.attachments import PDF, as_data_url, media_type
from smarthole_actors.llm.failures import reported
from smarthole_actors.llm.history import UserTurn, result_text
from smarthole_actors.llm.json_values import dump, string
from smarthole_actors.llm.protocol import AssistantMessage, ToolRequest, Usage
from smarthole_actors.llm.quirks import Quirks
from smarthole_actors.records import Attachment, Json

# Mistral refuses a user's message right after a tool's.
BRIDGE = "(No reply.)"
# What Google documents for a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_NOT_REPLAYED = frozenset({"role", "content", "tool_calls", "refusal", "index", "token_id"})
_CALL_FIELDS = frozenset({"index", "id", "type", "function"})
# These stream in pieces. Of any other text field, each event has the whole value.
_STREAMED = frozenset(
    {"reasoning", "reasoning_content", "reasoning_text", "thinking", "text", "summary", "tool_plan"}
)


def chat_messages(
    system: str, turns: Sequence[UserTurn | AssistantMessage], quirks: Quirks
) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": system}] if system.strip() else []
    for turn in turns:
        if isinstance(turn, AssistantMessage):
            messages.append(_assistant_message(turn, quirks))
            continue
        messages += [
            {"role": "tool", "tool_call_id": result.request_id, "content": result_text(result)}
            for result in turn.results
        ]
        if turn.text or turn.attachments:
            if turn.results:
                messages.append(_assistant_message(AssistantMessage(BRIDGE), quirks))
            messages.append({"role": "user", "content": _user_content(turn)})
    return messages


def _user_content(turn: UserTurn) -> Json:
    if not turn.attachments:
        return turn.text
    text = [{"type": "text", "text": turn.text}] if turn.text else []
    return [*map(_part, turn.attachments), *text]


def _part(attachment: Attachment) -> Json:
    url = as_data_url(attachment)
    if media_type(attachment) == PDF:
        return {
            "type": "file",
            "file": {"filename": attachment.name or "file.pdf", "file_data": url},
        }
    return {"type": "image_url", "image_url": {"url": url}}


def _assistant_message(message: AssistantMessage, quirks: Quirks) -> Json:
    encoded: dict[str, Json] = {"role": "assistant", "content": message.text or None}
    if "reasoning_content" in quirks.wanted:
        encoded["reasoning_content"] = " "
    state = message.provider_state or {}
    encoded |= {name: value for name, value in state.items() if name not in quirks.refused}
    as_they_came = iter(encoded.pop("tool_calls", ()))
    if message.tool_requests:
        encoded["tool_calls"] = [
            _call(each, next(as_they_came, {})) for each in message.tool_requests
        ]
        if "thought_signature" in quirks.wanted:
            encoded["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    return encoded


def _call(call: ToolRequest, as_it_came: Json) -> Json:
    function = {"name": call.name, "arguments": dump(call.arguments)}
    function |= as_it_came.get("function", {})
    return as_it_came | {"id": call.id, "type": "function", "function": function}


class ChatAnswer(PartialAnswer):
    def __init__(self, origin: str, *, expects_reasoning: bool) -> None:
        super().__init__(origin, expects_reasoning=expects_reasoning)
        self._call_at: dict[int | None, PartialCall] = {}
        self._fields: dict[str, Json] = {}
        self._content_parts: list[Json] = []

    def read_event(self, event: Json) -> str:
        self._read_envelope(event)
        if not event.get("choices"):
            return ""
        choice = event["choices"][0]
        delta = choice.get("delta") or {}
        for fragment in delta.get("tool_calls") or ():
            _extend(self._call_for(fragment), fragment)
        text = self._read_words(delta)
        self._read_finish(choice)
        return text

    def read_document(self, document: Json) -> str:
        self._read_envelope(document)
        choice = document["choices"][0]
        for whole_call in choice["message"].get("tool_calls") or ():
            self.calls.append(PartialCall())
            _extend(self.calls[-1], whole_call)
        text = self._read_words(choice["message"])
        self._read_finish(choice)
        return text

    def read_done(self) -> None:
        self.is_whole = self.is_over = True

    def replay(self) -> Json:
        state = dict(self._fields)
        if self._content_parts:
            text = [{"type": "text", "text": self.words.raw}] if self.words.raw else []
            state["content"] = self._content_parts + text
        elif self.words.raw != self.words.text:
            state["content"] = self.words.raw
        if self.calls:
            # Arguments that are no JSON object would be refused.
            state["tool_calls"] = [
                call.fields | ({"function": {"arguments": call.source}} if call.is_usable else {})
                for call in self.calls
            ]
        return state

    def _read_words(self, message: Json) -> str:
        if not message.keys() <= _NOT_REPLAYED:
            _merge(self._fields, message, _NOT_REPLAYED)
            if message.get("reasoning") or message.get("reasoning_content"):
                self.words.expect_none()
        if message.get("refusal"):
            self.refusal.append(string(message["refusal"]))
        content = message.get("content")
        if isinstance(content, list):
            _append(self._content_parts, [part for part in content if part["type"] != "text"])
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

    def _read_finish(self, choice: Json) -> None:
        if reason := string(choice.get("finish_reason")):
            if reason == "error":
                raise reported(dump(choice))
            self.note_stop(reason)
            self.is_whole = True

    def _read_envelope(self, event: Json) -> None:
        if event.get("system_fingerprint") == "fp_ollama":
            self.is_from_ollama = True
        if usage := event.get("usage"):
            prompt, output = usage.get("prompt_tokens"), usage.get("completion_tokens")
            self.usage = Usage(int(prompt or 0), int(output or 0))


def _extend(call: PartialCall, fragment: Json) -> None:
    function = fragment.get("function") or {}
    call.id = call.id or string(fragment.get("id"))
    call.name = call.name or string(function.get("name"))
    if arguments := function.get("arguments"):
        call.fragments.append(arguments if isinstance(arguments, str) else dump(arguments))
    _merge(call.fields, fragment, _CALL_FIELDS)


def _merge(whole: dict[str, Json], piece: Json, skipped: frozenset[str] = frozenset()) -> None:
    """Join a streamed piece to what came before it, into what an unstreamed answer would hold."""
    for name, value in piece.items():
        if name in skipped or value is None or value == []:
            continue
        if isinstance(value, dict):
            _merge(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            _append(whole.setdefault(name, []), value)
        elif name in _STREAMED:
            whole[name] = whole.get(name, "") + value
        elif value != "" or name not in whole:
            whole[name] = value


def _append(blocks: list[Json], pieces: list[Json]) -> None:
    for piece in pieces:
        if blocks and _continues(blocks[-1], piece):
            _merge(blocks[-1], piece)
        else:
            blocks.append(piece)


def _continues(block: Json, piece: Json) -> bool:
    return (
        isinstance(block, dict)
        and isinstance(piece, dict)
        and all(block.get(name) == piece.get(name) for name in ("type", "index"))
        and not _STREAMED.isdisjoint(block)
        and not block.get("signature")
    )
