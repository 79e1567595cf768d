"""Why one attempt to call a model failed, whether another could go better, and when."""

import json
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from smarthole_actors.errors import describe
from smarthole_actors.llm.json_values import dump
from smarthole_actors.records import Json

# An error inside a stream arrives under status 200, so its type has to stand in for the status.
_STATUS_OF_ERROR_TYPE = {
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}

_REFUSALS = (None, 400, 402, 404, 413, 415, 422, 500)
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)"
    r"|(prompt|input|request|messages?) (is |are )?too (long|large)"
    r"|(prompt|input)( tokens?| length)?( count)?( of)?( \(?[\d,]+\)?)? exceeds?\b"
    r"(?= (the )?(configured |model's )?(limit|max(imum)?( allowed)?( input)? length))"
    r"|content\S*: string too long"
    r"|maximum (prompt|model|input) length|input token count|too many (input )?tokens"
    r"|reduce the length|token limit|`inputs` tokens|range of input length|max_model_len",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"(?:(?:context|prompt|model|allowed input) (?:length|window|size)(?: is| of)?(?: only)?"
    r"|n_ctx\W+|<=|allowed"
    r"|limit(?: of| is)?(?=:? [\d,]+(?![\d,]| \+))):? ?\(?(\d[\d,]{2,})"
    r"|(\d[\d,]{2,}) maximum|> (\d[\d,]{2,})",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![\w.-])(?:\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?![\w-])")
_BAD_CALL = re.compile(r"tool_use_failed|malformed_function_call|pars\w+ tool call", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Overflow:
    """A prompt was too long. The numbers are tokens, where the server names them."""

    limit: int | None
    tokens: int | None


class AttemptFailed(Exception):
    """One failed attempt. It never leaves the client, which retries or raises `ModelError`.

    `what` continues a sentence that starts with the server. `detail` comes from outside, may
    hold the API key, and is kept out of `args` for that reason.
    """

    def __init__(
        self,
        what: str,
        detail: str = "",
        *,
        advice: str = "",
        status: int | None = None,
        transient: bool = False,
        wait: float | None = None,
    ) -> None:
        super().__init__(what)
        self.what = what
        self.detail = detail
        self.advice = advice
        self.status = status
        self.wait = wait
        self.overflow = _overflow(status, detail) if self.is_refusal else None
        self.is_bad_call = bool(_BAD_CALL.search(detail))
        self.is_about_attachment = False
        self.transient = transient and not (
            self.overflow or self.is_bad_call or "insufficient_quota" in detail
        )

    @property
    def is_refusal(self) -> bool:
        """Whether the fault may lie in the request. Some local servers say so with status 500."""
        return self.status in _REFUSALS


def numbers_in(text: str) -> list[int]:
    return [int(number.replace(",", "")) for number in _NUMBER.findall(text)]


def _overflow(status: int | None, detail: str) -> Overflow | None:
    if status != 413 and not _OVERFLOW.search(detail):
        return None
    found = _LIMIT.search(detail)
    limit = int(found[found.lastindex or 0].replace(",", "")[:9]) if found else None
    larger = [number for number in numbers_in(detail) if limit and number > limit]
    return Overflow(limit, max(larger, default=None))


def rejected(response: httpx.Response, body: str) -> AttemptFailed:
    """The server answered with a status other than success."""
    status = response.status_code
    location = response.headers.get("location") if response.is_redirect else None
    return AttemptFailed(
        f"answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip(),
        f"it points to {location}" if location else _message_of(_error_in(body)),
        status=status,
        transient=is_transient(status, response.headers),
        wait=requested_wait(response.headers),
    )


def reported(body: str) -> AttemptFailed:
    """The server answered with success, and put an error in the body."""
    error = _error_in(body)
    status = _status_of(error) if isinstance(error, dict) else None
    return AttemptFailed(
        "reported an error",
        _message_of(error),
        status=status,
        transient=status is not None and is_transient(status, {}),
    )


def disconnected(error: Exception) -> AttemptFailed:
    """The network, or the HTTP exchange itself, broke down."""
    detail = describe(error if str(error) else _tls_error_behind(error) or error)
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        advice = "If you trust its issuer, name that certificate in SSL_CERT_FILE."
        return AttemptFailed("has a certificate that cannot be verified", detail, advice=advice)
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        advice = "Check that the server is running, and that base_url and any proxy are right."
        return AttemptFailed("could not be reached", detail, advice=advice, transient=True)
    if isinstance(error, httpx.TimeoutException):
        return AttemptFailed("did not answer in time", detail, transient=True)
    if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError | OSError):
        return AttemptFailed("dropped the connection", detail, transient=True)
    return AttemptFailed("could not be called", detail)


def _tls_error_behind(error: BaseException | None) -> ssl.SSLError | None:
    """On trio, httpx's own transport wraps it in errors that say nothing."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error


def _error_in(body: str) -> Json:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return body
    if isinstance(document, list) and document:  # Gemini's way.
        document = document[0]
    return (document.get("error") or document) if isinstance(document, dict) else body


def _message_of(error: Json) -> str:
    if not isinstance(error, dict):
        return error if isinstance(error, str) else dump(error)
    message = error.get("message") or error.get("detail") or error
    text = message if isinstance(message, str) else dump(message)
    # A router's own message says only that its provider failed.
    if isinstance(metadata := error.get("metadata"), dict) and (raw := metadata.get("raw")):
        cause = _error_in(raw) if isinstance(raw, str) else raw
        text += f": {metadata.get('provider_name') or 'it'} said: {_message_of(cause)}"
    labels = [error.get("code"), error.get("param")]
    if named := [each for each in labels if isinstance(each, str) and each not in text]:
        text += f" ({', '.join(named)})"
    return text


def _status_of(error: dict[str, Json]) -> int | None:
    code, kind = str(error.get("code")), str(error.get("type"))
    if len(code) == 3 and code.isdecimal():
        return int(code)
    return _STATUS_OF_ERROR_TYPE.get(code) or _STATUS_OF_ERROR_TYPE.get(kind)


def is_transient(status: int, headers: Mapping[str, str]) -> bool:
    verdict = headers.get("x-should-retry", "").lower()
    if verdict in ("true", "false"):
        return verdict == "true"
    return status in (408, 409, 429) or status >= 500


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """Seconds that the server asks us to wait, if it names a time in the future."""
    return next((seconds for seconds in _hints(headers) if seconds > 0), None)


def _hints(headers: Mapping[str, str]) -> Iterator[float]:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            yield float(headers.get(name, "")) / per_second
    if until := _date(headers.get("retry-after", "")):
        # The server's own clock, where it shows it, cancels out any error in ours.
        now = _date(headers.get("date", "")) or datetime.now(UTC)
        yield (until - now).total_seconds()


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
