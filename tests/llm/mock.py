"""A real client on a scripted transport, for exact cases on a virtual clock."""

import json

import anyio
import httpx
import pytest

from smarthole_actors.llm import AnthropicModel, OpenAIModel, Request, UserMessage
from tests.llm.streams import PROVIDERS

HELLO = Request([UserMessage("Hello")])
MODELS = {"anthropic": AnthropicModel, "openai": OpenAIModel}

each_provider = pytest.mark.parametrize("provider", PROVIDERS)


class Mock:
    """Gives the answers in order, and the last one ever after.

    An answer is a response, an exception, or a list of chunks, which may end in an exception.
    """

    def __init__(self, provider, *answers, **options):
        self.requests = []
        self.times = []
        self.shown = []
        self._answers = answers
        self.client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer))
        if provider == "openai":  # Its own address speaks the Responses API.
            options.setdefault("base_url", "http://localhost/v1")
        self.model = MODELS[provider](self.client, "tiny", **options)

    @property
    def body(self):
        return json.loads(self.requests[-1].content)

    @property
    def waits(self):
        return [b - a for a, b in zip(self.times, self.times[1:], strict=False)]

    async def complete(self, request=HELLO):
        return await self.model.complete(request, self._show)

    async def _show(self, text):
        self.shown.append(text)

    def _answer(self, request):
        self.requests.append(request)
        self.times.append(anyio.current_time())
        answer = self._answers[min(len(self.requests), len(self._answers)) - 1]
        if isinstance(answer, Exception):
            raise answer
        return httpx.Response(200, content=_play(answer)) if isinstance(answer, list) else answer


async def _play(chunks):
    for chunk in chunks:
        if isinstance(chunk, Exception):
            raise chunk
        yield chunk
