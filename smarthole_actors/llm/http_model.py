"""What the providers' clients share: an endpoint, and one streamed call to it with its retries."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import anyio
import httpx

from smarthole_actors.backoff import Backoff
from smarthole_actors.errors import InvalidSettings, ModelError
from smarthole_actors.llm.answer import PartialAnswer
from smarthole_actors.llm.failures import AttemptFailed, disconnected, rejected
from smarthole_actors.llm.json_values import dump
from smarthole_actors.llm.protocol import Completion, OnText, Request
from smarthole_actors.llm.sse import EventParser, ServerEvent
from smarthole_actors.llm.transport import WHOLE_READS
from smarthole_actors.records import Json
from smarthole_actors.settings import WITHHELD_KEY
from smarthole_actors.text import one_line, well_formed

logger = logging.getLogger("smarthole_actors.llm")

# These are the numbers of the providers' SDKs.
MAX_ATTEMPTS = 3
LONGEST_WAIT = 120.0
BACKOFF = Backoff(first=0.5, longest=8.0)

TIMEOUT = httpx.Timeout(600.0, connect=5.0)
MAX_DETAIL_CHARACTERS = 600
MAX_ERROR_BYTES = 64 * 1024
MAX_RESPONSE_BYTES = 128 * 1024 * 1024

# A read costs far more than a token in it, so tokens are left to gather in the socket.
LONGEST_READ_PAUSE = 0.08
_PAUSE_GRID = 0.01
_BUSY_READ_BYTES = 16 * 1024

_NETWORK_ERRORS = (httpx.HTTPError, OSError)
# More than a socket read can hold; it only stops a transport that never waits.
_MAX_BUFFERED_CHUNKS = 20_000
_HTTPX_DEFAULT_TIMEOUT = httpx.Timeout(5.0)


@dataclass(frozen=True, slots=True)
class Provider:
    """The conventions of a provider's own SDK."""

    name: str
    base_url: str
    path: str
    key_variable: str
    base_url_variable: str

    def hosts(self, base_url: str | None) -> bool:
        """Whether `base_url` is the provider itself, rather than a compatible server."""
        return not base_url or _address(base_url).host == _address(self.base_url).host


class Endpoint:
    """One model at one address. All outside text passes through `quote`, which hides the key."""

    def __init__(
        self, provider: Provider, model: str, base_url: str | None, api_key: str | None
    ) -> None:
        base = _address(base_url or provider.base_url)
        self.provider = provider
        self.model = model
        self.url = base.copy_with(path=base.path.rstrip("/") + provider.path)
        self.is_official = provider.hosts(base_url)
        self.key = usable_key(api_key)

    def __str__(self) -> str:
        # A query or a user name may hold a secret too.
        address = self.url.copy_with(userinfo=b"", query=None, fragment=None)
        return f"{self.provider.name}:{self.model} at {address}"

    def quote(self, text: str) -> str:
        """Outside text, made fit for a message or a log."""
        if self.key:
            # A stand-in such as "x" is hidden only as a word, or no message would be legible.
            edge = r"\b" if len(self.key) < 8 and self.key.isalnum() else ""
            text = re.sub(edge + re.escape(self.key) + edge, "[API key]", text)
        return one_line(well_formed(text), MAX_DETAIL_CHARACTERS)

    def explain(self, failure: AttemptFailed, attempts: int) -> ModelError:
        """The error for a call that is given up: what happened, where, and what to do."""
        cause = f"The model {self} {failure.what}"
        if attempts > 1:
            cause += f" (tried {attempts} times)"
        if detail := self.quote(failure.detail):
            cause += f": {detail}"
        if not cause.endswith((".", "!", "?", "…")):
            cause += "."
        advice = failure.advice or self._advice(failure)
        return ModelError(f"{cause} {advice}".rstrip(), status=failure.status)

    def _advice(self, failure: AttemptFailed) -> str:
        variable = self.provider.key_variable
        if failure.wait and failure.wait > LONGEST_WAIT:
            return f"It asks for a pause of {failure.wait:,.0f} seconds: try again after that."
        match failure.status:
            case 401 | 403 if self.key == WITHHELD_KEY:
                return (
                    "Your API key was not sent, since only the vault's settings.toml names this "
                    "address. If you trust it, confirm it with --base-url or SMARTHOLE_BASE_URL."
                )
            case 401 | 403 if not self.key:
                return f"No API key was sent: set api_key or {variable}."
            case 401 | 403:
                return f"Check the API key, which comes from api_key or else from {variable}."
            case 402:
                return "Check the account's credit."
            case 404 | 405:
                return self._advice_on_address()
            case 429:
                return "Check the account's quota, or make fewer calls at once."
            case int(status) if 300 <= status < 400:
                return "Set base_url to the server's present address."
        return "Try again later." if failure.transient else ""

    def _advice_on_address(self) -> str:
        if "/v1/v1/" in self.url.path:
            return "The address has /v1 twice: leave it off the end of base_url."
        if "/v1" not in self.url.path:
            return "The address has no /v1: most servers need it at the end of base_url."
        return f"Check that this server has a model named {self.model!r}, and check base_url."


def usable_key(key: str | None) -> str:
    """The key without the white space that files and shells leave around it."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidSettings(
            "The API key holds a line break or a character outside ASCII: copy it again."
        )
    return key


def _address(base_url: str) -> httpx.URL:
    try:
        url = httpx.URL(base_url.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65_536:
        raise InvalidSettings("Give base_url as a whole address, such as 'http://localhost:8080'.")
    return url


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
    def _new_answer(self) -> PartialAnswer: ...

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
            except AttemptFailed as failure:
                error = self._endpoint.explain(failure, attempt)
                wait = failure.wait or BACKOFF.pause_after(attempt)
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
        async with _ResponseBody(response) as body:
            if not response.is_success:
                reason = await body.read_rest(max_bytes=MAX_ERROR_BYTES, seconds=5)
                raise rejected(response, reason.decode(errors="replace"))
            if response.headers.get("content-type", "").startswith("text/html"):
                raise AttemptFailed("answered with a web page", advice="Check base_url.")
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
        request.stream = _RequestBody(content)
        try:
            response = await self._client.send(request, stream=True)
        except _NETWORK_ERRORS as error:
            raise disconnected(error) from None
        if request_id := response.headers.get("request-id") or response.headers.get("x-request-id"):
            logger.debug("Request %s to %s", self._endpoint.quote(request_id), self._endpoint)
        return response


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
        self._last_read = 0.0
        self._first_pause: float | None = None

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
        self._last_size, self._last_read = len(chunk), anyio.current_time()
        if self._size > MAX_RESPONSE_BYTES:
            raise AttemptFailed(f"sent an answer of more than {MAX_RESPONSE_BYTES >> 20} MiB")
        return chunk

    async def let_tokens_gather(self) -> None:
        """Pause before the next read, if that read can then take them all at once.

        The pause grows with the answer's age, so a short answer is hardly delayed. It ends on a
        grid, so that the loop wakes once for many streams.
        """
        if WHOLE_READS not in self._response.extensions or self._last_size >= _BUSY_READ_BYTES:
            return
        if self._first_pause is None:
            self._first_pause = self._last_read
        until = self._last_read + min((self._last_read - self._first_pause) / 2, LONGEST_READ_PAUSE)
        if (seconds := until - until % _PAUSE_GRID - anyio.current_time()) > 0:
            await anyio.sleep(seconds)

    async def read_rest(self, *, max_bytes: int, seconds: float) -> bytes:
        """Whatever still arrives within these limits, for a call whose outcome is settled."""
        rest = bytearray()
        with anyio.move_on_after(seconds), suppress(AttemptFailed):
            while len(rest) < max_bytes and (chunk := await self.read()):
                rest += chunk
        return bytes(rest)


async def _read_answer(body: _ResponseBody, answer: PartialAnswer, show: OnText) -> Completion:
    parser, has_text = EventParser(), False
    try:
        while not answer.is_over:
            if has_text and not answer.is_whole:  # The first text is never held back.
                await body.let_tokens_gather()
            chunk = await body.read()
            text, failure = _text_in(parser.feed(chunk), answer)
            if text:
                has_text = True
                await show(text)
            if failure:
                raise failure
            if not chunk:
                break
    except AttemptFailed:
        # Past the terminal signal, only the token counts can be lost.
        if not answer.is_whole:
            raise
    # A connection is reused only if its response was read to the end.
    await body.read_rest(max_bytes=MAX_ERROR_BYTES, seconds=0.25)
    return answer.completion()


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
