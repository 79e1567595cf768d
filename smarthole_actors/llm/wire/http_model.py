"""One streamed model call over httpx, with the only retries in the library."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import count

import anyio
import httpx

from smarthole_actors.llm.clients import TIMEOUT
from smarthole_actors.llm.protocol import Completion, OnText, Request
from smarthole_actors.llm.wire.answer import Answer
from smarthole_actors.llm.wire.body import NETWORK_ERRORS, RequestBody, ResponseBody
from smarthole_actors.llm.wire.endpoint import Endpoint
from smarthole_actors.llm.wire.failure import Failure, disconnected, rejected
from smarthole_actors.llm.wire.retry import LONGEST_WAIT, MAX_ATTEMPTS, backoff
from smarthole_actors.llm.wire.sse import EventParser
from smarthole_actors.llm.wire.values import dump
from smarthole_actors.records import Json

logger = logging.getLogger("smarthole_actors.llm")

MAX_ERROR_BYTES = 64 * 1024

_HTTPX_DEFAULT_TIMEOUT = httpx.Timeout(5.0)


class HttpModel(ABC):
    """A `Model` that leaves only the wire format to its subclass."""

    def __init__(self, client: httpx.AsyncClient, endpoint: Endpoint) -> None:
        self._client = client
        self._endpoint = endpoint

    @abstractmethod
    def _headers(self) -> dict[str, str]: ...

    @abstractmethod
    def _encode(self, request: Request) -> dict[str, Json]: ...

    @abstractmethod
    def _new_answer(self) -> Answer: ...

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._endpoint}>"

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        """Answer `request`, passing each piece of text to `on_text` as it arrives.

        A transient failure is retried twice, unless `on_text` has already been given text.
        Whatever `on_text` raises is passed on as it is.

        Raises:
            ModelError: naming the cause, and what to do about it.
        """
        content = dump(self._encode(self._with_schema_in_prompt(request))).encode()
        text_shown = False

        async def show(text: str) -> None:
            nonlocal text_shown
            if text and on_text is not None:
                text_shown = True
                await on_text(text)

        for attempt in count(1):
            try:
                return await self._attempt(content, show)
            except Failure as failure:
                error = self._endpoint.explain(failure, attempt)
                wait = failure.wait or backoff(attempt)
                if not failure.transient or text_shown:
                    break
            if attempt == MAX_ATTEMPTS or wait > LONGEST_WAIT:
                break
            logger.info("Retrying in %.1f s. %s", wait, error)
            await anyio.sleep(wait)
        # Raised out here so that it carries no httpx error, whose request would hold the API key.
        raise error

    def _with_schema_in_prompt(self, request: Request) -> Request:
        """Compatible servers ignore a schema, or enforce it without showing it to the model."""
        if request.output_schema is None or self._endpoint.is_official:
            return request
        rule = f"Answer only with JSON that follows this schema: {dump(request.output_schema)}"
        return replace(request, system=f"{request.system}\n\n{rule}".lstrip())

    async def _attempt(self, content: bytes, show: OnText) -> Completion:
        response = await self._post(content)
        async with ResponseBody(response) as body:
            if not response.is_success:
                reason = await body.read_rest(max_bytes=MAX_ERROR_BYTES, seconds=5)
                raise rejected(response, reason.decode(errors="replace"))
            if response.headers.get("content-type", "").startswith("text/html"):
                raise Failure("answered with a web page", advice="Check base_url.")
            return await _read_answer(body, self._new_answer(), show)

    async def _post(self, content: bytes) -> httpx.Response:
        # No model fits in the five seconds of a client that was made without a thought for them.
        timeout = self._client.timeout
        request = self._client.build_request(
            "POST",
            self._endpoint.url,
            content=content,
            headers={"content-type": "application/json", **self._headers()},
            timeout=TIMEOUT if timeout == _HTTPX_DEFAULT_TIMEOUT else timeout,
        )
        request.stream = RequestBody(content)
        try:
            response = await self._client.send(request, stream=True)
        except NETWORK_ERRORS as error:
            raise disconnected(error) from None
        if request_id := response.headers.get("request-id") or response.headers.get("x-request-id"):
            logger.debug("Request %s to %s", self._endpoint.quote(request_id), self._endpoint)
        return response


async def _read_answer(body: ResponseBody, answer: Answer, show: OnText) -> Completion:
    parser = EventParser()
    try:
        while not answer.is_over:
            chunk = await body.read()
            for event in parser.feed(chunk):
                await show(answer.add(event))
            if not chunk:
                break
    except Failure:
        # Past the terminal signal, only the token counts can be lost.
        if not answer.is_whole:
            raise
    # A connection is reused only if its response was read to the end.
    await body.read_rest(max_bytes=MAX_ERROR_BYTES, seconds=0.25)
    return answer.completion()
