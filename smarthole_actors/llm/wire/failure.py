"""Why one attempt failed, and whether another could go better."""

import json

import httpx

from smarthole_actors.errors import describe
from smarthole_actors.llm.wire.retry import is_transient, requested_wait
from smarthole_actors.llm.wire.values import dump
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


class Failure(Exception):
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


def rejected(response: httpx.Response, body: str) -> Failure:
    """The server answered with a status other than success."""
    status = response.status_code
    location = response.headers.get("location") if response.is_redirect else None
    return Failure(
        f"answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip(),
        f"it points to {location}" if location else _message_of(_error_in(body)),
        status=status,
        transient=is_transient(status, response.headers),
        wait=requested_wait(response.headers),
    )


def reported(body: str) -> Failure:
    """The server answered with success, and put an error in the body."""
    error = _error_in(body)
    status = _status_of(error) if isinstance(error, dict) else None
    return Failure(
        "reported an error",
        _message_of(error),
        status=status,
        transient=status is not None and is_transient(status, {}),
    )


def disconnected(error: Exception) -> Failure:
    """The network, or the HTTP exchange itself, broke down."""
    detail = describe(error)
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        advice = "If you trust its issuer, name that certificate in SSL_CERT_FILE."
        return Failure("has a certificate that cannot be verified", detail, advice=advice)
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        advice = "Check that the server is running, and that base_url and any proxy are right."
        return Failure("could not be reached", detail, advice=advice, transient=True)
    if isinstance(error, httpx.TimeoutException):
        return Failure("did not answer in time", detail, transient=True)
    if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError | OSError):
        return Failure("dropped the connection", detail, transient=True)
    return Failure("could not be called", detail)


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
