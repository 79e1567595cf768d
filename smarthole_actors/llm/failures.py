"""Why one attempt to call a model failed, whether another could go better, and when."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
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
        self.transient = transient
        self.wait = wait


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
    detail = describe(error)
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


def _error_in(body: str) -> Json:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return body
    return (document.get("error") or document) if isinstance(document, dict) else body


def _message_of(error: Json) -> str:
    if isinstance(error, dict):
        error = error.get("message") or error.get("detail") or error
    return error if isinstance(error, str) else dump(error)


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
