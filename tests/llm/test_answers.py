import json
from contextlib import suppress

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.errors import ModelError
from smarthole_actors.llm import Completion, Request, ToolRequest, Usage, UserMessage
from smarthole_actors.testing import run_in_virtual_time
from tests.llm.mock import HELLO, Mock, each_provider
from tests.llm.streams import block, chunk, ending, sse, stream
from tests.llm.wire_rules import check_anthropic_request
from tests.support import sample, virtual_time

USAGE = Usage(11, 7)
THINKING = {"type": "thinking", "thinking": "", "signature": ""}
SIGNATURE = {"type": "signature_delta", "signature": "sig"}


def calls_of(completion):
    return [(call.name, call.arguments) for call in completion.tool_requests]


@virtual_time
async def test_recorded_streams_give_what_the_sdks_give():
    stops = {"end_turn": "end", "stop": "end", "max_tokens": "length", "tool_use": "tool_calls"}
    for name, expected in json.loads(sample("streams/expected.json").read_bytes()).items():
        mock = Mock(name.partition("-")[0], [sample(f"streams/{name}").read_bytes()])
        completion = await mock.complete()

        stop = "refusal" if "refusal" in expected else stops.get(expected["stop"], expected["stop"])
        calls = [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
        assert completion.text == "".join(mock.shown) == expected["text"], name
        assert completion.stop == stop, name
        assert calls_of(completion) == ([] if stop == "length" else calls), name
        assert completion.refusal == expected.get("refusal", completion.refusal), name
        assert completion.usage.input_tokens, name


@each_provider
@virtual_time
async def test_text_calls_and_usage(provider):
    mock = Mock(provider, stream(provider, "Let me look.", [("find", {"q": "é"}), ("list", "")]))
    calls = (ToolRequest("call_0", "find", {"q": "é"}), ToolRequest("call_1", "list", {}))
    assert await mock.complete() == Completion("Let me look.", calls, "tool_calls", usage=USAGE)
    assert mock.shown == ["Let ", "me ", "look."]


@each_provider
@given(text=st.text(), newline=st.sampled_from([b"\n", b"\r", b"\r\n"]), data=st.data())
def test_any_chunking_gives_the_same_answer(provider, loop, text, newline, data):
    escaped = b"".join(stream(provider, f"☕ {text}", [("find", {"q": text})]))
    body = escaped.replace(rb"\u2615", "☕".encode(), 1).replace(b"\n", newline)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(body) - 1), max_size=200)))
    chunks = [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]

    completion = run_in_virtual_time(Mock(provider, chunks).complete, loop=loop)

    call = ToolRequest("call_0", "find", {"q": text})
    assert completion == Completion(f"☕ {text}", (call,), "tool_calls", usage=USAGE)


@each_provider
@pytest.mark.parametrize("cut_off", ['{"path": "a', "", '{"path": "a"}'])
@virtual_time
async def test_a_call_cut_off_by_the_limit_is_never_returned(provider, cut_off):
    answer = stream(provider, calls=[("read", {"path": "a"}), ("delete", cut_off)], stop="length")
    completion = await Mock(provider, answer).complete()
    assert (completion.stop, calls_of(completion)) == ("length", [("read", {"path": "a"})])


@each_provider
@pytest.mark.parametrize("arguments", ['{"q": ', "[1]", "null", "[" * 100_000], ids=len)
@virtual_time
async def test_arguments_that_are_no_object_are_marked(provider, arguments):
    completion = await Mock(provider, stream(provider, calls=[("find", arguments)])).complete()
    assert completion.tool_requests == (ToolRequest("call_0", "find", {}, arguments),)


@each_provider
@virtual_time
async def test_a_refusal_discards_partial_output(provider):
    answer = stream(provider, "Sure", [("find", {})], stop="refusal")
    assert await Mock(provider, answer).complete() == Completion(stop="refusal", usage=USAGE)


@virtual_time
async def test_surrogates_are_paired_across_events_or_replaced():
    call = {"id": "a", "function": {"name": "find", "arguments": r'{"q": "\udc00"}'}}
    pieces = [chunk(content=text) for text in ("a\ud83d", "\ude00", "\udc00b\ud83d")]
    mock = Mock("openai", sse(*pieces, chunk("stop", tool_calls=[call])))
    completion = await mock.complete()
    assert completion.text == "".join(mock.shown) == "a😀\ufffdb\ufffd"
    assert calls_of(completion) == [("find", {"q": "\ufffd"})]


@pytest.mark.parametrize(
    "labels",
    [[{"index": 0, "id": "a"}, {"index": 0, "id": "b"}], [{"id": "a"}, {"id": "b"}], [{}, {}]],
)
@virtual_time
async def test_calls_are_told_apart_without_a_proper_index_or_id(labels):
    fragments = [
        {**label, "function": {"name": "find", "arguments": {"n": n}}}
        for n, label in enumerate(labels)
    ]
    events = [chunk(tool_calls=[fragment]) for fragment in fragments]
    completion = await Mock("openai", sse(*events, chunk("stop"))).complete()
    assert calls_of(completion) == [("find", {"n": 0}), ("find", {"n": 1})]
    assert len({call.id for call in completion.tool_requests}) == 2
    assert completion.stop == "tool_calls"


@each_provider
@virtual_time
async def test_a_server_may_ignore_the_request_to_stream(provider):
    call = {"id": "a", "name": "find", "input": {"q": 1}}
    function = {"id": "a", "function": {"name": "find", "arguments": '{"q": 1}'}}
    document = {
        "anthropic": {
            "content": [{"type": "text", "text": "Hi"}, {"type": "tool_use", **call}],
            "usage": {"input_tokens": 11, "output_tokens": 7},
        },
        "openai": {
            "choices": [{"message": {"content": "Hi", "tool_calls": [function]}}],
            "usage": {"prompt_tokens": 11, "completion_tokens": 7},
        },
    }
    mock = Mock(provider, httpx.Response(200, json=document[provider]))
    calls = (ToolRequest("a", "find", {"q": 1}),)
    assert await mock.complete() == Completion("Hi", calls, "tool_calls", usage=USAGE)
    assert mock.shown == ["Hi"]


@virtual_time
async def test_thinking_goes_back_unchanged_and_in_order():
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    text = {"type": "text", "text": "Looking."}
    call = {"type": "tool_use", "id": "a", "name": "find", "input": {}}
    events = [
        *block(0, THINKING, {"type": "thinking_delta", "thinking": "Hm."}, SIGNATURE),
        {"type": "ping"},
        *block(1, text, {"type": "citations_delta", "citation": {}}),
        *block(2, redacted),
        *block(3, THINKING, SIGNATURE),
        *block(4, call),
        *block(5, {"type": "invented_later"}, {"type": "invented_later_delta"}),
    ]
    mock = Mock("anthropic", sse(*events, *ending("tool_use")))
    completion = await mock.complete()
    assert mock.shown == ["Looking."]

    await mock.complete(Request([*HELLO.messages, completion.as_message()]))
    signed = THINKING | {"signature": "sig"}
    replayed = [
        signed | {"thinking": "Hm."},
        text,
        redacted,
        signed,
        call,
        {"type": "invented_later"},
    ]
    assert mock.body["messages"][1]["content"] == replayed


@virtual_time
async def test_thinking_that_was_cut_off_is_not_sent_back():
    text = {"type": "text", "text": "So"}
    events = [*block(0, text), *block(1, THINKING, SIGNATURE), *block(2, THINKING)]
    mock = Mock("anthropic", sse(*events, *ending("max_tokens")))
    await mock.complete(Request([(await mock.complete()).as_message()]))
    check_anthropic_request(mock.body)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@virtual_time
async def test_reasoning_stays_out_of_the_reply_and_goes_back_to_its_provider_only(field):
    details = [{"type": "reasoning.encrypted", "data": "opaque"}]
    events = [chunk(**{field: "Let me "}), chunk(**{field: "see."}, reasoning_details=details)]
    mock = Mock("openai", sse(*events, chunk("stop", content="Yes")))
    follow_up = Request([UserMessage("Hm?"), (await mock.complete()).as_message()])
    assert mock.shown == ["Yes"]

    await mock.complete(follow_up)
    reasoning = {field: "Let me see.", "reasoning_details": details}
    assert mock.body["messages"][1] == {"role": "assistant", "content": "Yes", **reasoning}

    other = Mock("anthropic", stream("anthropic", "OK"))
    await other.complete(follow_up)
    assert other.body["messages"][1]["content"] == [{"type": "text", "text": "Yes"}]


FIELDS = st.sampled_from(
    "type index delta text message usage content content_block choices tool_calls function "  # noqa: SIM905
    "name id arguments finish_reason error code output_tokens prompt_tokens".split()
)
KINDS = st.sampled_from(["content_block_start", "content_block_delta", "message_delta", "text"])
NONSENSE = st.recursive(
    st.none() | st.integers(0, 1) | st.floats() | KINDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=5),
)


@each_provider
@given(events=st.lists(NONSENSE, max_size=3))
def test_nonsense_gives_an_answer_or_a_model_error(provider, events):
    mock = Mock(provider, sse(*events) + stream(provider, "OK"))
    with suppress(ModelError):
        assert run_in_virtual_time(mock.complete).text == "".join(mock.shown)
