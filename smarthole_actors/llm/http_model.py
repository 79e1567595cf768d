"""What the providers' clients share: one streamed call, with its retries."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import anyio
import httpx

from smarthole_actors.backoff import Backoff
from smarthole_actors.llm.answer import PartialAnswer
from smarthole_actors.llm.attachments import is_text
from smarthole_actors.llm.endpoint import LONGEST_WAIT, Endpoint
from smarthole_actors.llm.failures import AttemptFailed, disconnected, rejected
from smarthole_actors.llm.history import UserTurn, alternating
from smarthole_actors.llm.json_values import dump
from smarthole_actors.llm.outage import Outage
from smarthole_actors.llm.pacing import read_pacer
from smarthole_actors.llm.protocol import (
    AssistantMessage,
    Completion,
    ModelMessage,
    OnText,
    Request,
    UserMessage,
)
from smarthole_actors.llm.quirks import Quirks
from smarthole_actors.llm.reasoning import OPENS_IN_THE_PROMPT
from smarthole_actors.llm.sse import EventParser, ServerEvent
from smarthole_actors.llm.transport import WHOLE_READS
from smarthole_actors.llm.truncation import check_ollama_context, check_token_count
from smarthole_actors.records import Json

logger = logging.getLogger("smarthole_actors.llm")

# These are the numbers of the providers' SDKs.
MAX_ATTEMPTS = 3
BACKOFF = Backoff(first=0.5, longest=8.0)
MAX_ADAPTATIONS = 8
_ABOUT_REPLAY = re.compile(r"signature|thinking|reasoning|encrypted|\bitem\b", re.IGNORECASE)
_ABOUT_ATTACHMENT = re.compile(
    r"image|\bfile|pdf|document|vision|multi.?modal|media.type|content.{0,30}(type|string)",
    re.IGNORECASE,
)

TIMEOUT = httpx.Timeout(600.0, connect=5.0)
MAX_ERROR_BYTES = 64 * 1024
MAX_RESPONSE_BYTES = 128 * 1024 * 1024

# After a read of this size, more is likely to be waiting already.
_BUSY_READ_BYTES = 16 * 1024

_NETWORK_ERRORS = (httpx.HTTPError, OSError)
# More than a socket read can hold; it only stops a transport that never waits.
_MAX_BUFFERED_CHUNKS = 20_000
_HTTPX_DEFAULT_TIMEOUT = httpx.Timeout(5.0)


@dataclass(frozen=True, slots=True)
class Call:
    """A request as it goes over the wire, and what reads its answer."""

    endpoint: Endpoint
    body: dict[str, Json]
    answer_type: type[PartialAnswer]


@dataclass(slots=True)
class _Reader:
    """Whoever watches an answer arrive. Once they have text, the call cannot be made again."""

    on_text: OnText | None
    outage: Outage
    has_text: bool = False

    async def show(self, text: str) -> None:
        if text and self.on_text is not None:
            if not self.has_text:
                self.has_text = True
                self.outage.note_answer()
            await self.on_text(text)


class HttpModel(ABC):
    """A `Model` that leaves only the wire format to its subclass."""

    def __init__(
        self,
        client: httpx.AsyncClient,
        endpoint: Endpoint,
        max_output_tokens: int,
        options: Mapping[str, Json] | None,
        quirks: Quirks | None,
    ) -> None:
        self._client = client
        self._endpoint = endpoint
        self._max_output_tokens = max_output_tokens
        self._options = dict(options or {})
        self._quirks = quirks or Quirks()

    @abstractmethod
    def _headers(self) -> dict[str, str]: ...

    @abstractmethod
    def _encode(self, request: Request) -> Call: ...

    @abstractmethod
    def _learn(self, failure: AttemptFailed, body: dict[str, Json]) -> bool:
        """Note among the quirks what the server disliked in `body`. Returns whether it said."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._endpoint}>"

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        """Answer `request`, passing each piece of text to `on_text` as it arrives.

        A passing failure is retried twice, or for the request's `patience`, unless `on_text` has
        already been given text. If a refusal names what to change, the request is sent again
        with that change. Whatever `on_text` raises is passed on as it is.

        Raises:
            ModelError: naming the cause, and what to do about it.
        """
        call, quirks, outage = self._encode(request), self._quirks, self._quirks.outage
        deadline = anyio.current_time() + (request.patience or 0)
        attempts = adaptations = 0
        reader = _Reader(on_text, outage)
        while not request.patience or await outage.wait_to_try(deadline):
            try:
                completion = await self._attempt(request, call, reader.show)
            except AttemptFailed as failed:
                failure = failed.with_traceback(None)
            else:
                outage.note_answer()
                return completion
            if failure.is_refusal and not reader.has_text and adaptations < MAX_ADAPTATIONS:
                request = self._adapt(request, call, failure)
                refused, call = call, self._encode(request)
                if call != refused:
                    logger.info("Adapting the request. %s", refused.endpoint.explain(failure, 1))
                    adaptations += 1
                    continue
            attempts += 1
            if failure.transient:
                quirks.last_failure = failure
                outage.note_failure(failure.wait)
            wait = None if reader.has_text else self._pause(failure, attempts, deadline)
            error = call.endpoint.explain(failure, attempts)
            if wait is None:
                # Raised out here, so that it carries no httpx error, whose request holds the key.
                raise error
            logger.info("Retrying in %.1f s. %s", wait, error)
            await anyio.sleep(wait)
        assert quirks.last_failure is not None
        raise call.endpoint.explain(quirks.last_failure, attempts)

    def _pause(self, failure: AttemptFailed, attempts: int, deadline: float) -> float | None:
        """How long to wait for the next attempt, or `None` to give up."""
        wait = failure.wait or BACKOFF.pause_after(attempts)
        if not failure.transient or wait > LONGEST_WAIT:
            return None
        is_outage = failure.status is not None or self._quirks.outage.has_answered
        is_patient = is_outage and anyio.current_time() + (failure.wait or 0) < deadline
        return wait if attempts < MAX_ATTEMPTS or is_patient else None

    def _adapt(self, request: Request, call: Call, failure: AttemptFailed) -> Request:
        """Learn from a refusal, and return the request to encode next."""
        if failure.is_bad_call or (not failure.overflow and self._learn(failure, call.body)):
            return request
        limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        if asked := next((call.body[name] for name in limits if name in call.body), None):
            self._quirks.learn_output_limit(failure, asked)
        if failure.overflow:
            return request
        if _has_files(request) and _ABOUT_ATTACHMENT.search(failure.detail):
            failure.is_about_attachment, failure.transient = True, False
        elif failure.status in (400, 404, 422) and _ABOUT_REPLAY.search(failure.detail):
            # Signed reasoning is refused after a change of account, or of what stood before it.
            return replace(request, messages=[_unsigned(each) for each in request.messages])
        return request

    def _output_tokens(self) -> int:
        return min(self._max_output_tokens, self._quirks.output_tokens or self._max_output_tokens)

    def _prompt(
        self, request: Request, endpoint: Endpoint
    ) -> tuple[str, list[UserTurn | AssistantMessage]]:
        """The system prompt and the turns, with all that changes between turns near the end."""
        system = request.system
        if request.notes:
            system = system.removesuffix(request.notes).rstrip()
        # Compatible servers ignore a schema, or enforce it without showing it to the model.
        is_enforced = endpoint.is_official and "json_schema" not in self._quirks.refused
        if request.output_schema is not None and not is_enforced:
            rule = f"Answer only with JSON that follows this schema: {dump(request.output_schema)}"
            system = f"{system}\n\n{rule}".lstrip()
        return system, alternating(request.messages, endpoint.origin, request.notes)

    def _with_options(self, body: dict[str, Json]) -> dict[str, Json]:
        """A table or a list is added to ours, and `None` takes our field out."""
        for name, value in self._options.items():
            ours = body.pop(name, None)
            if isinstance(ours, dict) and isinstance(value, dict):
                body[name] = ours | value
            elif isinstance(ours, list) and isinstance(value, list):
                body[name] = ours + [each for each in value if each not in ours]
            elif value is not None:
                body[name] = value
        return body

    async def _attempt(self, request: Request, call: Call, show: OnText) -> Completion:
        endpoint, content, quirks = call.endpoint, dump(call.body).encode(), self._quirks
        expects = quirks.only_closes_reasoning
        if expects is None:
            expects = not endpoint.is_official and bool(OPENS_IN_THE_PROMPT.search(endpoint.model))
        answer = call.answer_type(endpoint.origin, expects_reasoning=expects)
        is_checked = False

        async def show_if_uncut(text: str) -> None:
            nonlocal is_checked
            if answer.is_from_ollama and not is_checked:
                is_checked = True
                await check_ollama_context(self._client, endpoint, self._headers(), request)
            await show(text)

        response = await self._post(endpoint.url, content)
        async with _ResponseBody(response) as body:
            if not response.is_success:
                reason = await body.read_rest(max_bytes=MAX_ERROR_BYTES, seconds=5)
                raise rejected(response, reason.decode(errors="replace"))
            if response.headers.get("content-type", "").startswith("text/html"):
                raise AttemptFailed("answered with a web page", advice="Check base_url.")
            await _read_answer(body, answer, show_if_uncut)
        await show_if_uncut(answer.finish())
        if not endpoint.is_official:
            check_token_count(request, len(content), answer.usage.input_tokens)
            if answer.words.began_unmarked:
                quirks.only_closes_reasoning = True
            elif answer.words.text and request.output_schema is None:  # A schema may bar thought.
                quirks.only_closes_reasoning = bool(quirks.only_closes_reasoning)
        return answer.completion()

    async def _post(self, url: httpx.URL, content: bytes) -> httpx.Response:
        # No model fits in the five seconds of a client that was made without a thought for them.
        timeout = self._client.timeout
        request = self._client.build_request(
            "POST",
            url,
            content=content,
            headers={"content-type": "application/json", **self._headers()},
            timeout=TIMEOUT if timeout == _HTTPX_DEFAULT_TIMEOUT else timeout,
        )
        request.stream = _RequestBody(content)
        try:
            response = await self._client.send(request, stream=True)
        except _NETWORK_ERRORS as error:
            raise disconnected(error) from None
        if request_id := response.headers.get("request-id") or response.headers.get("x-request-id"):
            logger.debug("Request %s to %s", self._endpoint.quote(request_id), self._endpoint)
        return response


def _has_files(request: Request) -> bool:
    users = (each for each in request.messages if isinstance(each, UserMessage))
    return not all(is_text(file) for message in users for file in message.attachments)


def _unsigned(message: ModelMessage) -> ModelMessage:
    return (
        replace(message, provider_state=None) if isinstance(message, AssistantMessage) else message
    )


# httpx moves bodies through nested async generators, and closing the outer one does not close those
# inside. Left to the garbage collector, each is a `ResourceWarning` on trio and a stray task on
# asyncio. So these bodies can be abandoned half-way.
class _RequestBody(httpx.AsyncByteStream):
    """Bytes to send, with no generator to leave behind if the upload is cut short."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _OneChunk(self._content)


class _OneChunk:
    def __init__(self, chunk: bytes) -> None:
        self._chunks = [chunk]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._chunks:
            raise StopAsyncIteration
        return self._chunks.pop()


class _ResponseBody:
    """Reads a streamed response, and closes it however the block is left."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._chunks = response.aiter_bytes()
        self._size = self._last_size = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # Read on under cancellation: the innermost wait raises, which unwinds every generator.
        with anyio.CancelScope(shield=True) as unwinding, suppress(*_NETWORK_ERRORS):
            unwinding.cancel()
            for _chunk in range(_MAX_BUFFERED_CHUNKS):
                if not await anext(self._chunks, b""):
                    break
        with anyio.CancelScope(shield=True):
            await self._response.aclose()

    async def read(self) -> bytes:
        """The next chunk, which is empty at the end."""
        try:
            chunk = await anext(self._chunks, b"")
        except _NETWORK_ERRORS as error:
            raise disconnected(error) from None
        self._size += len(chunk)
        self._last_size = len(chunk)
        if self._size > MAX_RESPONSE_BYTES:
            raise AttemptFailed(f"sent an answer of more than {MAX_RESPONSE_BYTES >> 20} MiB")
        return chunk

    @property
    def can_pause(self) -> bool:
        """Whether the next read could take at once all the tokens that arrive until then."""
        return WHOLE_READS in self._response.extensions and self._last_size < _BUSY_READ_BYTES

    async def read_rest(self, *, max_bytes: int, seconds: float) -> bytes:
        """Whatever still arrives within these limits, for a call whose outcome is settled."""
        rest = bytearray()
        with anyio.move_on_after(seconds), suppress(AttemptFailed):
            while len(rest) < max_bytes and (chunk := await self.read()):
                rest += chunk
        return bytes(rest)


async def _read_answer(body: _ResponseBody, answer: PartialAnswer, show: OnText) -> None:
    parser, pacer = EventParser(), read_pacer()
    first_text: float | None = None  # Until it has come, nothing is held back.
    try:
        while not answer.is_over:
            chunk = await body.read()
            read_at = anyio.current_time()
            text, failure = _text_in(parser.feed(chunk), answer)
            if text:
                first_text = first_text or read_at
                await show(text)
            if failure:
                raise failure
            if not chunk:
                break
            if first_text is not None and body.can_pause and not answer.is_whole:
                await pacer.pause(first_text, read_at)
    except AttemptFailed as failed:
        # Past the terminal signal, only the token counts can be lost.
        if not answer.is_whole or failed.overflow:
            raise
    # A connection is reused only if its response was read to the end.
    await body.read_rest(max_bytes=MAX_ERROR_BYTES, seconds=0.25)


def _text_in(
    events: Iterator[ServerEvent], answer: PartialAnswer
) -> tuple[str, AttemptFailed | None]:
    """The text up to any failure, which is shown just as if it had come in a read of its own."""
    pieces = []
    try:
        for event in events:
            pieces.append(answer.add(event))
    except AttemptFailed as failure:
        return "".join(pieces), failure
    return "".join(pieces), None
