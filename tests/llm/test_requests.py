import functools
from dataclasses import replace
from types import MappingProxyType

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.llm import (
    AssistantMessage,
    Request,
    ToolRequest,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from smarthole_actors.llm.history import (
    CLOSING,
    OPENING,
    UNANSWERED,
    UserTurn,
    alternating,
    universal_id,
)
from smarthole_actors.testing import run_in_virtual_time
from tests.llm.mock import Mock, each_provider
from tests.llm.streams import stream
from tests.llm.wire_rules import CHECK_REQUEST
from tests.support import virtual_time

PARAMETERS = {"type": "object", "properties": {"q": {"type": "string"}}}
TOOL_LOOP = Request(
    [
        UserMessage("Find milk"),
        AssistantMessage("", (ToolRequest("a", "find", {"q": "milk"}),)),
        ToolResult("a", "No index", is_error=True),
    ],
    system="Be brief.",
    tools=[ToolSpec("find", "Search.", MappingProxyType(PARAMETERS))],
)

TEXT = st.sampled_from(["", " \n", "\ud83d", "Hi"]) | st.text(max_size=5)
IDS = st.sampled_from(["a", "b", "", "call_1", "functions.find:0", "x" * 80])
CALLS = st.builds(ToolRequest, IDS, TEXT, st.dictionaries(TEXT, TEXT | st.floats(), max_size=2))
THINKING = {"type": "thinking", "thinking": "", "signature": "sig"}
STATES = st.sampled_from(
    [
        None,
        "another model's",
        {
            "from": "tiny at api.anthropic.com/v1/messages",
            "replay": [THINKING, {"type": "text", "text": "Hi"}, THINKING, {"type": "tool_use"}],
        },
        {"from": "another", "replay": {"reasoning": "Hm."}},
    ]
)
MESSAGES = st.lists(
    st.builds(UserMessage, TEXT)
    | st.builds(AssistantMessage, TEXT, st.lists(CALLS, max_size=3).map(tuple), STATES)
    | st.builds(ToolResult, IDS, TEXT, st.booleans()),
    max_size=12,
)


def with_own_ids(message, number):
    if "anthropic" not in str(getattr(message, "provider_state", None)):
        return message
    calls = tuple(replace(call, id=f"toolu_{number}") for call in message.tool_requests)
    return replace(message, tool_requests=calls)


@each_provider
@given(messages=MESSAGES, system=TEXT)
def test_any_list_of_messages_is_encoded_validly(provider, messages, system):
    if provider == "anthropic":  # Only ids that it gave itself come with its own state.
        messages = [with_own_ids(each, n) for n, each in enumerate(messages)]
    mock = Mock(provider, stream(provider, "OK"))
    run_in_virtual_time(functools.partial(mock.complete, Request(messages, system)))
    CHECK_REQUEST[provider](mock.body)


def test_mending_keeps_all_that_was_said():
    call = ToolRequest("a", "find", {})
    messages = [
        AssistantMessage("Welcome"),
        UserMessage(" "),
        AssistantMessage("Looking", (call, call)),
        UserMessage("Stop"),
        ToolResult("a", ""),
        ToolResult("lost", "42"),
        AssistantMessage("Stopped"),
    ]
    second = universal_id("1")
    results = (ToolResult("a", "(no output)"), ToolResult(second, UNANSWERED, is_error=True))
    assert alternating(messages) == [
        UserTurn(text=OPENING),
        AssistantMessage("Welcome\n\nLooking", (call, ToolRequest(second, "find", {}))),
        UserTurn(results, "Stop\n\nResult of an earlier tool call: 42"),
        AssistantMessage("Stopped"),
        UserTurn(text=CLOSING),
    ]


@virtual_time
async def test_a_request_to_anthropic():
    mock = Mock("anthropic", stream("anthropic"), api_key="secret\n", max_output_tokens=9)
    await mock.complete(TOOL_LOOP)
    request = mock.requests[0]
    assert request.url == "https://api.anthropic.com/v1/messages"
    assert request.headers["x-api-key"] == "secret"
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert "authorization" not in request.headers
    call = {"type": "tool_use", "id": "a", "name": "find", "input": {"q": "milk"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "No index", "is_error": True}
    assert mock.body == {
        "model": "tiny",
        "max_tokens": 9,
        "stream": True,
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Find milk"}]},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ],
        "tools": [{"name": "find", "description": "Search.", "input_schema": PARAMETERS}],
        "cache_control": {"type": "ephemeral"},
    }


@virtual_time
async def test_a_request_in_chat_completions():
    mock = Mock("openai", stream("openai"), api_key="secret\n", max_output_tokens=9)
    await mock.complete(TOOL_LOOP)
    assert mock.requests[0].url == "http://localhost/v1/chat/completions"
    assert mock.requests[0].headers["authorization"] == "Bearer secret"
    function = {"name": "find", "arguments": '{"q":"milk"}'}
    call = {"id": "a", "type": "function", "function": function}
    tool = {"name": "find", "description": "Search.", "parameters": PARAMETERS}
    assert mock.body == {
        "model": "tiny",
        "max_tokens": 9,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Find milk"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "Error: No index"},
        ],
        "tools": [{"type": "function", "function": tool}],
    }


@pytest.mark.parametrize("field", [None, "max_completion_tokens"])
@virtual_time
async def test_a_compatible_server_gets_the_old_limit_field_unless_told(field):
    mock = Mock("openai", stream("openai"), base_url="http://localhost/v1/", max_tokens_field=field)
    await mock.complete()
    assert mock.requests[0].url == "http://localhost/v1/chat/completions"
    assert "authorization" not in mock.requests[0].headers
    assert mock.body[field or "max_tokens"] == 32_000


@virtual_time
async def test_the_clients_timeout_is_kept_unless_it_is_httpxs_default():
    mock = Mock("openai", stream("openai"))
    await mock.complete()
    mock.client.timeout = httpx.Timeout(30)
    await mock.complete()
    assert [request.extensions["timeout"]["read"] for request in mock.requests] == [600, 30]
