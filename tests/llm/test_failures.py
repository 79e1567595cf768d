import logging
import traceback

import httpx
import pytest

from smarthole_actors.errors import InvalidSettings, ModelError
from tests.llm.mock import HELLO, Mock, each_provider
from tests.llm.streams import chunk, sse, stream, up_to_first_word
from tests.support import virtual_time

KEY = "sk-very-secret-key"
OVERLOADED = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
MID_STREAM_FAILURES = {
    "overloaded": OVERLOADED,
    "numeric code": sse({"error": {"code": 502, "message": "Provider down"}}),
    "llama.cpp": [b'error: {"code": 500, "message": "Slot lost"}\n\n', b"data: [DONE]\n\n"],
    "reset": [httpx.ReadError("")],
    "silence": [httpx.ReadTimeout("")],
    "early end": [],
    "half an event": [b'data: {"ty'],
}
each_mid_stream_failure = pytest.mark.parametrize(
    "failure", MID_STREAM_FAILURES.values(), ids=MID_STREAM_FAILURES
)


def status(code, message="No", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Response(code, json={"error": {"message": message}}, headers=headers)


async def error_from(mock):
    with pytest.raises(ModelError) as raised:
        await mock.complete()
    return raised.value


@each_provider
@virtual_time
async def test_a_lasting_500_makes_exactly_three_requests(provider):
    mock = Mock(provider, status(500, "Broken"))
    error = await error_from(mock)
    assert error.status == 500
    assert "500 Internal Server Error (tried 3 times): Broken." in str(error)
    first, second = mock.waits
    assert 0.375 <= first <= 0.5
    assert 0.75 <= second <= 1


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        *((status(code), 3) for code in (408, 409, 429, 503, 529)),
        *((status(code), 1) for code in (301, 400, 401, 402, 403, 404, 413)),
        (status(400, x_should_retry="true"), 3),
        (status(500, x_should_retry="false"), 1),
        (status(429, retry_after="3600"), 1),
        (httpx.ConnectError("refused"), 3),
        (httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED]"), 1),
        (httpx.DecodingError("bad gzip"), 1),
        (sse({"error": {"type": "invalid_request_error", "message": "Too long"}}), 1),
        (sse(chunk("error")), 1),
        (httpx.Response(200, json={"error": {"code": 503}}), 3),
        (httpx.Response(200, json={"hello": "world"}), 1),
    ],
)
@virtual_time
async def test_only_transient_failures_are_retried(answer, requests):
    mock = Mock("openai", answer)
    await error_from(mock)
    assert len(mock.requests) == requests


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry_after_ms": "1500", "retry_after": "9"}, 1.5),
        ({"retry_after_ms": "soon", "retry_after": "2.5"}, 2.5),
        ({"retry_after": "Thu, 05 Feb 2026 10:00:30 GMT", "date": "5 Feb 2026 10:00:00"}, 30),
        *(({"retry_after": hint}, 0.44) for hint in ("nan", "-1", "soon", "1 Jan 2001 00:00 GMT")),
    ],
)
@virtual_time
async def test_the_servers_hint_sets_the_wait(headers, seconds):
    mock = Mock("anthropic", status(429, **headers), stream("anthropic", "OK"))
    assert (await mock.complete()).text == "OK"
    assert mock.waits == [pytest.approx(seconds, abs=0.07)]


@each_provider
@each_mid_stream_failure
@virtual_time
async def test_a_stream_that_fails_before_its_text_is_retried(provider, failure):
    mock = Mock(provider, stream(provider)[:1] + failure, stream(provider, "OK"))
    assert (await mock.complete()).text == "OK"
    assert mock.shown == ["OK"]


@each_provider
@each_mid_stream_failure
@virtual_time
async def test_text_is_never_shown_twice(provider, failure):
    answers = (up_to_first_word(provider, "Half") + failure, stream(provider, "Whole"))
    mock = Mock(provider, *answers)
    await error_from(mock)
    assert (mock.shown, len(mock.requests)) == (["Half"], 1)
    # With nobody watching, the same failure can be retried.
    assert (await Mock(provider, *answers).model.complete(HELLO)).text == "Whole"


@virtual_time
async def test_a_connection_lost_after_the_finish_reason_costs_only_the_usage():
    mock = Mock("openai", [*sse(chunk("stop", content="OK")), httpx.ReadError("")])
    assert (await mock.complete()).text == "OK"


@each_provider
@pytest.mark.parametrize("kind", [ValueError, OSError, httpx.ReadError, ModelError])
@virtual_time
async def test_an_error_from_on_text_is_passed_on_untouched(provider, kind):
    mine = kind("mine")

    async def fail(_text):
        raise mine

    mock = Mock(provider, stream(provider, "One two"))
    with pytest.raises(kind) as raised:
        await mock.model.complete(HELLO, fail)
    assert raised.value is mine
    assert len(mock.requests) == 1


@pytest.mark.parametrize(
    ("provider", "options", "answer", "words"),
    [
        ("anthropic", {"api_key": KEY}, status(401), "Check the API key.*ANTHROPIC_API_KEY"),
        ("openai", {}, status(401), "No API key was sent: set api_key or OPENAI_API_KEY"),
        ("anthropic", {"base_url": "http://localhost/v1"}, status(404), "/v1 twice"),
        ("openai", {"base_url": "http://localhost"}, status(404), "no /v1"),
        ("openai", {}, status(404), "a model named 'tiny'"),
        ("openai", {"base_url": "http://localhost:9"}, httpx.ConnectError(""), ":9.*is running"),
        ("openai", {}, status(429, retry_after="3600"), "pause of 3,600 seconds"),
        ("openai", {}, status(308, location="https://localhost"), "points to https://localhost"),
        ("openai", {}, httpx.Response(200, html="<p>Welcome</p>"), "web page. Check base_url"),
        ("openai", {}, httpx.Response(400, text="x" * 9_999), ": x{599}…$"),
        ("openai", {"api_key": "x"}, status(400, "max x"), r"max \[API key\]"),
    ],
)
@virtual_time
async def test_errors_say_what_to_do(provider, options, answer, words):
    with pytest.raises(ModelError, match=words):
        await Mock(provider, answer, **options).complete()


@each_provider
@pytest.mark.parametrize(
    "echo",
    [
        status(401, f"Bad key {KEY}", request_id=KEY),
        status(500, "x" * 590 + KEY),
        sse({"error": {"type": "api_error", "message": KEY}}),
        sse(KEY),
        httpx.RemoteProtocolError(f"illegal status line: {KEY}"),
    ],
)
@virtual_time
async def test_the_key_is_in_no_error_log_or_repr(provider, echo, caplog):
    caplog.set_level(logging.DEBUG)
    mock = Mock(provider, echo, api_key=f" {KEY}\n")
    error = await error_from(mock)
    visible = [*traceback.format_exception(error), repr(error), repr(mock.model), caplog.text]
    assert KEY[:7] not in "".join(visible)
    assert error.__cause__ is error.__context__ is None


@each_provider
@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "secret\nkey"},
        {"api_key": "secret…"},
        {"base_url": "secret:11434"},
        {"base_url": "http://secret:port"},
    ],
)
def test_an_unusable_key_or_address_is_refused_unseen(provider, options):
    with pytest.raises(InvalidSettings) as raised:
        Mock(provider, **options)
    assert "secret" not in str(raised.value)
