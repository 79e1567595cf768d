"""An answer as it builds up from events. Each provider fills it in its own way."""

import json
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from smarthole_actors.llm.failures import AttemptFailed, reported
from smarthole_actors.llm.json_values import load, portable
from smarthole_actors.llm.protocol import Completion, StopReason, ToolRequest, Usage
from smarthole_actors.llm.reasoning import ReasoningFilter
from smarthole_actors.llm.sse import ServerEvent
from smarthole_actors.records import Json
from smarthole_actors.text import well_formed

# What reading JSON of the wrong shape raises.
_SHAPE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
_WRONG_PROTOCOL = "Check that base_url leads to a server that speaks this provider's protocol."
_STOPS: dict[str, StopReason] = {
    **dict.fromkeys(("stop", "end", "end_turn", "stop_sequence", "eos", "eos_token"), "end"),
    # Calls are told by their presence, since servers also report a plain stop after them.
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "end"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "content_filter": "refusal",
}
_PASSING_STOPS = ("insufficient_system_resource", "network_error")


@dataclass(slots=True)
class PartialCall:
    """A tool call whose arguments arrive as fragments of JSON. `fields` are the provider's own."""

    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    fields: dict[str, Json] = field(default_factory=dict)
    is_cut: bool = False

    @property
    def source(self) -> str:
        return well_formed("".join(self.fragments))

    @property
    def is_usable(self) -> bool:
        """Whether the arguments can go back to the provider as they came."""
        return not self.is_cut and bool(self.source.strip()) and not self.as_request().malformed

    def as_request(self) -> ToolRequest:
        call_id = well_formed(self.id) or secrets.token_hex(5)[:9]
        name, source = well_formed(self.name), self.source
        try:
            arguments = portable(json.loads(source)) if source.strip() else {}
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            return ToolRequest(call_id, name, arguments)
        return ToolRequest(call_id, name, {}, malformed=source)


class PartialAnswer(ABC):
    """It `is_whole` from the provider's terminal signal on, and `is_over` once nothing follows."""

    def __init__(self, origin: str, *, expects_reasoning: bool) -> None:
        self.words = ReasoningFilter(expected=expects_reasoning)
        self.is_from_ollama = False
        self.is_whole = False
        self.is_over = False
        self.calls: list[PartialCall] = []
        self.stop: StopReason = "end"
        self.refusal: list[str] = []
        self.usage = Usage()
        self._origin = origin
        self._unknown_stop = ""
        self._half_character = ""

    @abstractmethod
    def read_event(self, event: Json) -> str:
        """Take in one streamed event, and return the text that it adds."""

    @abstractmethod
    def read_document(self, document: Json) -> str:
        """Take in an answer that came in one piece, and return its text."""

    @abstractmethod
    def replay(self) -> Json:
        """What it takes to send this answer back as it came. It is empty if the text will do."""

    def note_stop(self, reason: str) -> None:
        if reason.lower() in _STOPS:
            self.stop = _STOPS[reason.lower()]
        else:
            self._unknown_stop = reason

    def read_done(self) -> None:
        """Take in the `[DONE]` that ends some streams."""
        self.is_over = True

    def add(self, event: ServerEvent) -> str:
        """Take in `event`, and return the text that is now ready to show."""
        if self.is_over:
            return ""
        try:
            return self._add_text(self._read(event))
        except _SHAPE_ERRORS:
            if event.kind != "document" and not event.data.rstrip().endswith("}"):
                raise AttemptFailed("sent a broken event", event.data, transient=True) from None
            raise AttemptFailed(
                "sent an unreadable answer", event.data, advice=_WRONG_PROTOCOL
            ) from None

    def finish(self) -> str:
        """Check that the answer is whole, and return the text that was held back until now."""
        if not self.is_whole:
            raise AttemptFailed("stopped before the end of its answer", transient=True)
        if reason := self._unknown_stop:
            raise AttemptFailed(
                "did not finish its answer. Its stop reason was",
                reason,
                transient=reason in _PASSING_STOPS,
            )
        return self.words.finish(cut=self.stop != "end")

    def completion(self) -> Completion:
        refusal = well_formed("".join(self.refusal))
        if refusal or self.stop == "refusal":
            return Completion(stop="refusal", refusal=refusal or None, usage=self.usage)
        requests = tuple(call.as_request() for call in self.calls)
        cut_call = None
        if self.stop == "length" and requests:
            # The limit cut the last call, even where what is left of it happens to parse.
            # So it may have an earlier one, whose arguments had not begun.
            cut = next((n for n, call in enumerate(self.calls) if not call.source), -1)
            self.calls[cut].is_cut = True
            requests, cut_call = (
                requests[:cut],
                ToolRequest(requests[cut].id, requests[cut].name, {}),
            )
        replay = self.replay()
        return Completion(
            text=self.words.text,
            tool_requests=requests,
            stop="tool_calls" if requests and self.stop == "end" else self.stop,
            usage=self.usage,
            provider_state={"from": self._origin, "replay": portable(replay)} if replay else None,
            cut_call=cut_call,
        )

    def _read(self, event: ServerEvent) -> str:
        if event.kind == "error":
            raise reported(event.data)
        if event.data.strip() == "[DONE]":
            self.read_done()
            return ""
        content = load(event.data)
        if content.get("error"):
            raise reported(event.data)
        if event.kind == "data":
            return self.read_event(content)
        text = self.read_document(content)
        self.is_whole = self.is_over = True
        return text

    def _add_text(self, text: str) -> str:
        # A server may split an escaped surrogate pair between two events.
        text, self._half_character = self._half_character + text, ""
        if "\ud800" <= text[-1:] <= "\udbff" and not self.is_whole:
            text, self._half_character = text[:-1], text[-1]
        return self.words.feed(well_formed(text)) if text else ""
