"""What the clients make of each refusal, stop reason and outage."""

import json

import anyio
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from smarthole_actors import InvalidSettings, ModelError, Settings
from smarthole_actors.errors import AttachmentRefused, ContextOverflow, InvalidModelOutput
from smarthole_actors.llm import AssistantMessage, OpenAIModel, Request, UserMessage, complete_json
from smarthole_actors.llm.reasoning import ReasoningFilter
from smarthole_actors.llm.shrinking import ShrinkingModel
from smarthole_actors.records import Attachment
from tests.llm.mock import HELLO, Mock, each_provider
from tests.llm.streams import chunk, message_item, response, sse, stream
from tests.llm.test_failures import error_from, status
from tests.support import virtual_time

OK = stream("openai", "OK")


class Rating(BaseModel):
    stars: int


def served_by(serve, name="m"):
    client = httpx.AsyncClient(transport=httpx.MockTransport(serve))
    return OpenAIModel(client, name, base_url="http://localhost/v1")


@pytest.mark.parametrize(
    ("code", "message", "limit"),
    [
        (400, "max_tokens: 32000 > 8192, which is the most for claude-20240620", 8192),
        (400, "max_tokens is too large: 32000. gpt-4o-2024-05-13 supports at most 16,384.", 16384),
        (400, "Invalid max_tokens value", 4096),
        (
            400,
            "The maximum context length is 8192 tokens. You requested 32009.",
            2048,
        ),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 9 and 32000", 1024),
        (413, "Request too large on tokens per minute (TPM): Limit 6000, Requested 32009", 1500),
        (402, "This request requires more credits, or fewer max_tokens.", 4096),
    ],
)
@virtual_time
async def test_a_refused_output_limit_is_lowered_for_good(code, message, limit):
    mock = Mock("openai", status(code, message), OK)
    await mock.complete()
    await mock.complete()
    assert [json.loads(each.content)["max_tokens"] for each in mock.requests] == [
        32_000,
        limit,
        limit,
    ]


@pytest.mark.parametrize(
    ("message", "limit", "tokens"),
    [
        ("prompt is too long: 210,000 tokens > 200,000 maximum", 200_000, 210_000),
        (
            "input length and `max_tokens` exceed context limit: 188240 + 32000 > 200000",
            200_000,
            None,
        ),
        (
            "This model's maximum context length is 128000 tokens. Your messages have 130001.",
            128_000,
            130_001,
        ),
        ("Prompt exceeds max length", None, None),
        ("prompt token count of 130000 exceeds the limit of 128000", 128_000, 130_000),
        ("Input tokens exceed the configured limit of 272000 tokens.", 272_000, None),
        ("Input length 9000 exceeds the maximum allowed input length of 8192 tokens", 8192, 9000),
        ("Invalid 'input[3].content': string too long.", None, None),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", 8192, 9000),
        (
            "input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            1_048_576,
            1_200_000,
        ),
        (
            "Prompt has 140000 tokens, too large for model with 131072 maximum context length",
            131_072,
            140_000,
        ),
        ("Your input exceeds the context window of this model.", None, None),
    ],
)
@virtual_time
async def test_an_overflow_names_the_limit(message, limit, tokens):
    error = await error_from(Mock("openai", status(400, message)))
    assert (type(error), error.limit, error.tokens) == (ContextOverflow, limit, tokens)


@pytest.mark.parametrize("refusals", [1, 2])
@virtual_time
async def test_a_refused_schema_falls_back(refusals):
    refusal = status(400, "This response_format type is unavailable")
    mock = Mock("openai", *[refusal] * refusals, stream("openai", '{"stars": 4}'))
    assert await complete_json(mock.model, HELLO, Rating) == Rating(stars=4)
    assert mock.body.get("response_format") == ({"type": "json_object"} if refusals == 1 else None)
    assert "stars" in mock.body["messages"][0]["content"]


@pytest.mark.parametrize(
    ("text", "stars"),
    [
        ('Sure {ok}! ```json\n{"stars": 4}\n``` Any {"more": 1}?', 4),
        ('Like {"stars": 0}. Mine: {"stars": 4}', 4),
        ('<think>{"stars": 4}</think>None.', None),
        ('{"reviews": [{"stars": 4}, ', None),
    ],
)
@virtual_time
async def test_json_is_found_among_other_words(text, stars):
    asking = complete_json(Mock("openai", stream("openai", text)).model, HELLO, Rating)
    if stars is None:
        with pytest.raises(InvalidModelOutput):
            await asking
    else:
        assert (await asking).stars == stars


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("\n<think>Hm <b></think>\n\nHi <b>", "Hi <b>"),
        ("[THINK]Hm[/THINK]<thought>Hm</thought> Hi", "Hi"),
        ("<|channel|>analysis<|message|>Hm<|end|><|channel|>final<|message|>Hi", "Hi"),
        ("One.\n<think>Hm</think>Two.", "One.\nTwo."),
        ("One. <think>Hm</think>Two.", "One. Two."),
        ("<think>Hm, and no end", ""),
        *(
            (same, same)
            for same in (
                "Use `<think>` and `</think>`.",
                "The <think> tag ends at </think>",
                "Qwen ends its thoughts with </think> and then answers.",
                'It writes "</think>".',
                " <thin",
                "[1] a < b",
                "```\n<think>a</think>\n```",
                "A\n<think> opens it",
            )
        ),
    ],
)
@given(size=st.integers(1, 12))
def test_reasoning_in_the_text_is_never_shown(raw, text, size):
    words = ReasoningFilter()
    shown = "".join(words.feed(raw[n : n + size]) for n in range(0, len(raw), size))
    assert shown + words.finish(cut=False) == words.text == text


@pytest.mark.parametrize(
    "thought",
    ['I will say "Hi"', "A stray ` here.\n", "They ask about `</think>`.\n", "Greet them "],
)
def test_unmarked_reasoning_is_dropped_however_it_ends(thought):
    words = ReasoningFilter()
    words.feed(f"{thought}</think>\nHi")
    words.finish(cut=False)
    assert words.text == "Hi"


@pytest.mark.parametrize(
    ("first", "pieces"),
    [
        ([{"content": "Let me muse."}, {"content": "</think>Hi"}], ["Hi", " there"]),
        ([{"reasoning_content": "Let me muse."}, {"content": "Hi"}], ["Hi", " there"]),
        ([{"content": "Hi"}], ["Hi there"]),
    ],
    ids=["unmarked", "in a field", "none"],
)
@virtual_time
async def test_a_thinking_models_first_answer_shows_no_reasoning(first, pieces):
    async def events():
        for delta in [*first, {"content": " there"}]:
            yield f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode()
        yield b"data: [DONE]\n\n"

    async def show(text):
        shown.append(text)

    class Body(httpx.AsyncByteStream):
        def __aiter__(self):
            return events()

    transport = httpx.MockTransport(lambda _: httpx.Response(200, stream=Body()))
    async with httpx.AsyncClient(transport=transport) as client:
        model = OpenAIModel(client, "Qwen/QwQ-32B", base_url="http://127.0.0.1:8000/v1")
        for expected in (pieces, ["Hi", " there"]):
            shown = []
            await model.complete(HELLO, show)
            assert shown == expected


@virtual_time
async def test_reasoning_with_no_opening_tag_is_dropped_and_then_expected():
    answers = [stream("openai", "Let me muse.\n</think>\n\nHi there")] * 2
    mock = Mock("openai", *answers, stream("openai", "No thought"))
    assert (await mock.complete()).text == "Hi there"
    for text in ("Hi there", "No thought"):
        mock.shown.clear()
        assert (await mock.complete()).text == "".join(mock.shown) == text


@each_provider
@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("eos", "end"),
        ("eos_token", "end"),
        ("STOP", "end"),
        ("model_length", "length"),
        ("abort", None),
    ],
)
@virtual_time
async def test_only_a_known_stop_reason_is_a_success(provider, reason, stop):
    mock = Mock(provider, stream(provider, "Half", stop=reason))
    if stop:
        assert (await mock.complete()).stop == stop
    else:
        assert "stop reason was: abort" in str(await error_from(mock))


@virtual_time
async def test_the_responses_api_reports_cuts_refusals_and_failures():
    call = {"type": "function_call", "id": "fc", "call_id": "c", "name": "f", "arguments": '{"a'}
    refusal = message_item("") | {"content": [{"type": "refusal", "refusal": "No."}]}
    mock = Mock(
        "openai",
        sse(
            *response(
                message_item("So"),
                call,
                status="incomplete",
                incomplete_details={"reason": "max_output_tokens"},
            )
        ),
        sse(*response(refusal)),
        sse(*response(status="failed", error={"code": "context_length_exceeded", "message": "No"})),
        sse(*response(message_item("Half")))[:-1],
        base_url=None,
    )
    cut = await mock.complete()
    assert (cut.text, cut.stop, cut.tool_requests, cut.cut_call.name) == ("So", "length", (), "f")
    assert (await mock.complete()).refusal == "No."
    assert isinstance(await error_from(mock), ContextOverflow)
    assert "stopped before the end" in str(await error_from(mock))


@virtual_time
async def test_reasoning_that_is_refused_is_left_out():
    signed = sse(chunk("stop", content="Yes", reasoning_details=[{"signature": "stale"}]))
    mock = Mock("openai", signed, status(400, "Invalid `signature` in `thinking` block"), OK)
    await mock.complete(Request([UserMessage("Hm?"), (await mock.complete()).as_message()]))
    assert [b"stale" in each.content for each in mock.requests] == [False, True, False]


@virtual_time
async def test_a_routers_error_shows_its_providers_cause():
    raw = json.dumps({"error": {"message": "Tools are off"}})
    error = {
        "message": "Provider returned error",
        "metadata": {"raw": raw, "provider_name": "Acme"},
    }
    mock = Mock("openai", httpx.Response(400, json=[{"error": error}]))
    assert "Provider returned error: Acme said: Tools are off" in str(await error_from(mock))


@virtual_time
async def test_options_add_to_a_request():
    given = '{"top_p": 0.5, "stream_options": null, "reasoning_effort": "low"}'
    options = Settings(model_options=given).model_options
    chat = Mock("openai", OK, options=options)
    responses = Mock("openai", sse(*response(message_item("OK"))), base_url=None, options=options)
    await chat.complete()
    await responses.complete()
    assert (chat.body["top_p"], chat.body["reasoning_effort"]) == (0.5, "low")
    assert "stream_options" not in chat.body
    assert responses.body["reasoning"] == {"effort": "low"}
    for bad in ({"stream": False}, "[1]", "{", {"a": object()}):
        with pytest.raises(InvalidSettings, match="model_options"):
            Settings(model_options=bad)


@virtual_time
async def test_notes_stand_behind_what_anthropic_is_asked_to_cache():
    mock = Mock("anthropic", stream("anthropic", "OK"))
    messages = [UserMessage("Hi"), AssistantMessage("Hello"), UserMessage("Well?")]
    await mock.complete(Request(messages, "Base.\n\nLikes tea.", notes="Likes tea."))
    _, cached, last = (each["content"][0] for each in mock.body["messages"])
    assert (mock.body["system"], cached["cache_control"]) == ("Base.", {"type": "ephemeral"})
    assert last["text"] == "<application_notes>\nLikes tea.\n</application_notes>\n\nWell?"


@virtual_time
async def test_attachments_are_sent_or_clearly_refused():
    mock = Mock("openai", OK, status(500, "image input is not supported"))

    def sending(*attachment):
        return mock.complete(Request([UserMessage("", (Attachment(*attachment),))]))

    await sending("é".encode("utf-16"), "Text/CSV; charset=utf-16", "a.csv")
    assert mock.body["messages"][0]["content"] == "[Attached file: a.csv]\né\n[End of the file]"
    with pytest.raises(AttachmentRefused, match=r"a\.ogg \(audio/ogg\)"):
        await sending(b"Ogg", "audio/ogg", "a.ogg")
    with pytest.raises(AttachmentRefused, match=r"not supported\. Choose a model"):
        await sending(b"PNG", "image/png")
    assert len(mock.requests) == 2


@pytest.mark.parametrize("lists_models", [True, False])
@virtual_time
async def test_ollama_does_not_cut_a_prompt_unnoticed(lists_models):
    def serve(request):
        if request.url.path == "/api/ps":
            loaded = {"models": [{"name": "llama:latest", "context_length": 4096}]}
            return httpx.Response(200, json=loaded) if lists_models else httpx.Response(404)
        usage = {"prompt_tokens": min(len(request.content) // 5, 4096)}
        event = chunk("stop", content="OK") | {"system_fingerprint": "fp_ollama", "usage": usage}
        return httpx.Response(200, content=b"".join(sse(event, "[DONE]")))

    model, shown = served_by(serve, "llama"), []

    async def show(text):
        shown.append(text)

    assert (await model.complete(Request([UserMessage("word " * 2_000)]))).text == "OK"
    with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH") as raised:
        await model.complete(Request([UserMessage("word " * 9_000)]), show)
    assert (raised.value.limit, bool(shown)) == (4096, not lists_models)


@pytest.mark.parametrize(
    ("filler", "summaries"),
    [("x" * 60_000, False), ("a line\n" * 6_000, True)],
    ids=["results", "turns"],
)
@virtual_time
async def test_a_reflections_prompt_is_shrunk_to_fit(filler, summaries):
    def serve(request):
        if (tokens := len(request.content) // 4) > 4_000:
            return status(400, f"prompt is too long: {tokens} tokens > 4000 maximum")
        prompt = json.loads(request.content)["messages"][-1]["content"]
        answer = "A gist." if prompt.startswith("Summary so far") else prompt
        return httpx.Response(200, json={"choices": [{"message": {"content": answer}}]})

    request = Request([UserMessage(f"Setup\n{filler}\nNow review it.")])
    seen = (await ShrinkingModel(served_by(serve)).complete(request)).text
    assert seen.startswith("Setup\n")
    assert seen.endswith("\nNow review it.")
    assert ("A gist." in seen, "characters cut" in seen) == (summaries, not summaries)


@pytest.mark.parametrize(("outage", "answered"), [(45, 200), (600, 0)])
@virtual_time
async def test_a_crowd_rides_out_an_outage_without_a_storm(outage, answered):
    start, refused, outcomes = anyio.current_time(), [], []

    def serve(_request):
        if anyio.current_time() - start < outage:
            refused.append(1)
            return status(529, "Overloaded")
        return httpx.Response(200, content=b"".join(OK))

    async def call():
        try:
            outcomes.append((await model.complete(Request(HELLO.messages, patience=60))).text)
        except ModelError as error:
            outcomes.append((error.status, error.passing, anyio.current_time() - start >= 60))

    model = served_by(serve)
    async with anyio.create_task_group() as crowd:
        for _ in range(200):
            crowd.start_soon(call)
    assert outcomes == ["OK"] * answered + [(529, True, True)] * (200 - answered)
    assert len(refused) <= 200 + 70  # Each call's first try, and then one a second.
    assert anyio.current_time() - start < 75


@pytest.mark.parametrize(
    "answer",
    [
        httpx.ConnectError("refused"),
        httpx.Response(429, json={"error": {"code": "insufficient_quota"}}),
    ],
)
@virtual_time
async def test_a_wrong_address_or_an_empty_account_is_no_outage(answer):
    mock = Mock("openai", answer)
    with pytest.raises(ModelError):
        await mock.complete(Request(HELLO.messages, patience=60))
    assert len(mock.requests) <= 3
