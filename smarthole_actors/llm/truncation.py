"""Finds out when a server has cut a prompt to fit its context, and answered as if it had not.

Ollama does that: it drops the oldest messages, then part of what is left. Its OpenAI-compatible
address has no way to forbid it or to ask for more room.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import httpx

from smarthole_actors.llm.attachments import as_text, is_text
from smarthole_actors.llm.endpoint import Endpoint
from smarthole_actors.llm.failures import AttemptFailed, Overflow
from smarthole_actors.llm.json_values import dump
from smarthole_actors.llm.protocol import AssistantMessage, Request, UserMessage

_SMALLEST_CONTEXT = 1_000
_BYTES_IN_A_TOKEN = 3.5
_ADVICE = "If this is Ollama, start it with a larger OLLAMA_CONTEXT_LENGTH."


async def check_ollama_context(
    client: httpx.AsyncClient, endpoint: Endpoint, headers: Mapping[str, str], request: Request
) -> None:
    """Ask Ollama how much room the model has, once `request` has made it load the model."""
    tokens = int(
        sum(len(text.encode(errors="replace")) for text in _texts(request)) / _BYTES_IN_A_TOKEN
    )
    if tokens < _SMALLEST_CONTEXT:
        return
    url, model, limit = endpoint.url, endpoint.model, 0
    listing = url.copy_with(path=url.path.rpartition("/v1/")[0] + "/api/ps")
    # Where the list is not served, `check_token_count` still finds a deep cut.
    with suppress(httpx.HTTPError, OSError, ValueError, LookupError, TypeError):
        for loaded in (await client.get(listing, headers=headers, timeout=5)).json()["models"]:
            if loaded["name"].lower() in (model.lower(), f"{model.lower()}:latest"):
                limit = int(loaded["context_length"])
    if 0 < limit * 0.9 < tokens:  # The answer needs room too.
        raise _cut(f"about {tokens:,} tokens to fit a context of {limit:,}", limit, tokens)


def check_token_count(request: Request, request_bytes: int, counted: int) -> None:
    """A word is at least a token, so a server that `counted` far fewer has not read them all."""
    if counted >= _SMALLEST_CONTEXT and request_bytes > 5 * counted:
        words = sum(len(text.split()) for text in _texts(request))
        if counted < 0.8 * words:
            raise _cut(f"{words:,} words to {counted:,} tokens", counted, None)


def _cut(how: str, limit: int, tokens: int | None) -> AttemptFailed:
    failure = AttemptFailed(f"cut a prompt of {how}", advice=_ADVICE)
    failure.overflow = Overflow(limit, tokens)
    return failure


def _texts(request: Request) -> Iterator[str]:
    yield request.system
    yield from (tool.description + dump(tool.parameters) for tool in request.tools)
    for message in request.messages:
        yield message.text
        if isinstance(message, AssistantMessage):
            yield from (dump(call.arguments) for call in message.tool_requests)
        elif isinstance(message, UserMessage):
            yield from map(as_text, filter(is_text, message.attachments))
