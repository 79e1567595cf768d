"""An answer as it builds up from events. Each provider fills it in its own way."""

import json
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from smarthole_actors.llm.failures import AttemptFailed, reported
from smarthole_actors.llm.json_values import load, portable
from smarthole_actors.llm.protocol import Completion, StopReason, ToolRequest, Usage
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


@dataclass(slots=True)
class PartialCall:
    """A tool call whose arguments arrive as fragments of JSON."""

    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)

    def as_request(self) -> ToolRequest:
        call_id = well_formed(self.id) or f"call_{secrets.token_hex(12)}"
        name, source = well_formed(self.name), well_formed("".join(self.fragments))
        try:
            arguments = portable(json.loads(source)) if source.strip() else {}
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            return ToolRequest(call_id, name, arguments)
        return ToolRequest(call_id, name, {}, malformed=source)


class PartialAnswer(ABC):
    """It `is_whole` from the provider's terminal signal on, and `is_over` once nothing follows."""

    def __init__(self) -> None:
        self.is_whole = False
        self.is_over = False
        self.calls: list[PartialCall] = []
        self.stop: StopReason = "end"
        self.refusal: list[str] = []
        self.usage = Usage()
        self._text: list[str] = []
        self._half_character = ""

    @abstractmethod
    def read_event(self, event: Json) -> str:
        """Take in one streamed event, and return the text that it adds."""

    @abstractmethod
    def read_document(self, document: Json) -> str:
        """Take in an answer that came in one piece, and return its text."""

    @abstractmethod
    def provider_state(self) -> Json:
        """What the provider wants to see again with this answer, or `None`."""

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

    def completion(self) -> Completion:
        if not self.is_whole:
            raise AttemptFailed("stopped before the end of its answer", transient=True)
        refusal = well_formed("".join(self.refusal))
        if refusal or self.stop == "refusal":
            return Completion(stop="refusal", refusal=refusal or None, usage=self.usage)
        requests = tuple(call.as_request() for call in self.calls)
        if self.stop == "length":
            # The limit cut the last call, even where what is left of it happens to parse.
            requests = tuple(request for request in requests[:-1] if request.arguments)
        return Completion(
            text="".join(self._text),
            tool_requests=requests,
            # Servers are known to report a plain stop after asking for tools.
            stop="tool_calls" if requests and self.stop == "end" else self.stop,
            usage=self.usage,
            provider_state=portable(self.provider_state()),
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
        if text := well_formed(text):
            self._text.append(text)
        return text
