"""The narrow interface between the runtime and any model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

import httpx

from smarthole_actors.records import Attachment, Json
from smarthole_actors.records import Usage as Usage

StopReason: TypeAlias = Literal["end", "tool_calls", "length", "refusal"]
OnText: TypeAlias = Callable[[str], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool on offer. `parameters` is the JSON schema of its arguments."""

    name: str
    description: str
    parameters: Mapping[str, Json]


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A call that the model asks for. `malformed` holds arguments that were no JSON object."""

    id: str
    name: str
    arguments: Mapping[str, Json]
    malformed: str | None = None


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """`provider_state` is JSON that goes back unchanged to the model that gave it, and no other."""

    text: str = ""
    tool_requests: tuple[ToolRequest, ...] = ()
    provider_state: Json = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    request_id: str
    text: str
    is_error: bool = False


ModelMessage: TypeAlias = UserMessage | AssistantMessage | ToolResult


@dataclass(frozen=True, slots=True)
class Request:
    """One model call.

    Attributes:
        output_schema: With it, the answer is JSON that follows it.
        notes: The end of `system`, if that changes from turn to turn. The built-in clients move it
            to the last user message, so that what stands before can be cached.
        patience: For how many seconds to keep trying a server that is busy or down.
    """

    messages: Sequence[ModelMessage]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    output_schema: Mapping[str, Json] | None = None
    notes: str = ""
    patience: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's whole answer. A call that was cut off is `cut_call`, and not in `tool_requests`."""

    text: str = ""
    tool_requests: tuple[ToolRequest, ...] = ()
    stop: StopReason = "end"
    refusal: str | None = None
    usage: Usage = Usage()
    provider_state: Json = field(default=None, compare=False, repr=False)
    cut_call: ToolRequest | None = None

    def as_message(self) -> AssistantMessage:
        """This answer as part of the next request."""
        return AssistantMessage(self.text, self.tool_requests, self.provider_state)


class Model(Protocol):
    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        """Answer `request`, passing each piece of text to `on_text` as it arrives.

        Retrying is the model's job: nothing above it calls again after a failure.
        """
        ...


ModelFactory: TypeAlias = Callable[[httpx.AsyncClient], Model]
