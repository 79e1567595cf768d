"""One conversation as each program saves it, and what is particular to each."""

import gzip
import json
import re
import tracemalloc
import zipfile
from collections import deque
from datetime import UTC, datetime

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.records import ToolCall
from smarthole_actors.transcripts import (
    BadRecord,
    RecordedMessage,
    Recording,
    fragments,
    read_recordings,
    sessions,
)
from tests.support import sample

SYSTEM, ASKED, ERROR, REPLY = "You sell tea.", "One sencha.", "No sencha left", "It is sold out."
ARGUMENTS = {"tea": "sencha"}
CALL = json.dumps({"name": "order", "arguments": ARGUMENTS})
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
STAMP = "2026-03-02T12:00:00.000Z"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def lines(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


def claude(kind, content, **more):
    return {
        "type": kind,
        "sessionId": "s",
        "timestamp": STAMP,
        "message": said(kind, content),
        **more,
    }


def codex(kind, **payload):
    return {"timestamp": STAMP, "type": kind, "payload": payload}


def node(parent, role, content, name=None, **more):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    author = {"role": role, "name": name}
    return {"parent": parent, "message": {"author": author, "content": content, **more}}


USE = {"type": "tool_use", "id": "t", "name": "order", "input": ARGUMENTS}
FAILURE = {"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": ERROR}
FUNCTION = {
    "type": "function_call",
    "call_id": "c",
    "name": "order",
    "arguments": json.dumps(ARGUMENTS),
}
RECORDS = {
    "anthropic": {
        "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
        "messages": [
            said("user", ASKED),
            said("assistant", [{"type": "thinking", "thinking": "Hm."}, USE]),
            said("user", [FAILURE]),
            said("assistant", [{"type": "text", "text": REPLY}]),
        ],
    },
    "bedrock": {
        "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
        "messages": [
            said("user", [{"text": ASKED}]),
            said(
                "assistant", [{"toolUse": {"toolUseId": "t", "name": "order", "input": ARGUMENTS}}]
            ),
            said(
                "user",
                [
                    {
                        "toolResult": {
                            "toolUseId": "t",
                            "status": "error",
                            "content": [{"text": ERROR}],
                        }
                    }
                ],
            ),
        ],
        "output": {"message": said("assistant", [{"text": REPLY}])},
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "contents": [
            {"parts": [{"text": ASKED, "function_call": None}]},
            {
                "role": "model",
                "parts": [
                    {"text": "Hm.", "thought": True},
                    {"text": None, "function_call": {"name": "order", "args": ARGUMENTS}},
                ],
            },
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "order", "response": {"error": ERROR}}}],
            },
        ],
        "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": REPLY}]}}]},
    },
    "responses": {
        "instructions": SYSTEM,
        "input": [
            said("user", [{"type": "input_text", "text": ASKED}]),
            {"type": "reasoning", "summary": []},
            {**FUNCTION, "type": "mcp_call", "error": ERROR},
        ],
        "output": [
            {"type": "message", **said("assistant", [{"type": "output_text", "text": REPLY}])}
        ],
    },
    "chatgpt": {
        "current_node": "f",
        "mapping": {
            "a": node(
                None, "user", {"content_type": "user_editable_context", "user_instructions": SYSTEM}
            ),
            "b": node("a", "user", ASKED),
            "c": node(
                "b",
                "assistant",
                {"content_type": "code", "text": json.dumps(ARGUMENTS)},
                recipient="order",
            ),
            "d": node("c", "tool", {"content_type": "system_error", "text": ERROR}, "order"),
            "f": node("d", "assistant", REPLY, recipient="all"),
            "g": node("d", "assistant", "An answer that was regenerated."),
        },
    },
}
LOGS = {
    "claude code": [
        claude("user", SYSTEM, isMeta=True),
        claude("user", ASKED, uuid="1"),
        claude("user", ASKED, uuid="1"),
        claude("assistant", [USE]),
        {"type": "progress", "sessionId": "s"},
        claude("user", [FAILURE]),
        claude("assistant", [{"type": "text", "text": REPLY}]),
    ],
    "codex": [
        codex("session_meta", id="s", base_instructions={"text": SYSTEM}),
        codex(
            "response_item", type="message", **said("user", [{"type": "input_text", "text": ASKED}])
        ),
        codex("event_msg", type="user_message", message=ASKED),
        codex("response_item", **FUNCTION),
        codex(
            "response_item",
            type="function_call_output",
            call_id="c",
            output=f"Exit code: 1\nWall time: 0 seconds\nOutput:\n{ERROR}",
        ),
        codex("event_msg", type="agent_message", message=REPLY),
        codex("event_msg", type="token_count"),
        codex(
            "response_item",
            type="message",
            **said("assistant", [{"type": "output_text", "text": REPLY}]),
        ),
    ],
    "old codex": [
        {"id": "s", "timestamp": STAMP, "instructions": SYSTEM},
        {"record_type": "state"},
        {"type": "message", **said("user", ASKED)},
        FUNCTION,
        {
            "type": "function_call_output",
            "call_id": "c",
            "output": json.dumps({"output": ERROR, "metadata": {"exit_code": 2}}),
        },
        {"type": "message", **said("assistant", REPLY)},
    ],
    "messages": [said("system", SYSTEM), *RECORDS["anthropic"]["messages"]],
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "log"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return list(read_recordings(path))

    return read


def assert_is_the_order(results, error=ERROR):
    (recording,) = results
    system, turn = recording.steps
    assert (system.role, system.text, recording.unread) == ("system", SYSTEM, ())
    assert (turn.text, turn.reply) == (ASKED, REPLY)
    assert turn.tool_calls == (ToolCall("order", ARGUMENTS, error=error),)


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda record: record,
        lambda record: [record],
        lambda record: {"id": 7, "request": {"body": record}},
        lambda record: {"body": json.dumps(record)},
        lambda record: {"data": [{"row": record}]},
    ],
    ids=["bare", "list", "request", "string", "rows"],
)
def test_a_record_in_any_wrapper(read, name, wrap):
    assert_is_the_order(read(wrap(RECORDS[name])))


@pytest.mark.parametrize("name", LOGS)
def test_a_conversation_spread_over_lines(read, name):
    assert_is_the_order(read(lines(*LOGS[name])))
    if name != "old codex":
        assert_is_the_order(read(LOGS[name]))
        assert_is_the_order(read({"exported": STAMP, "events": LOGS[name]}))


@pytest.mark.parametrize(
    "middle",
    [
        [
            {"from": "function_call", "value": CALL},
            {"from": "observation", "value": f"Error: {ERROR}"},
        ],
        [said("function_call", f"[{CALL}]"), said("observation", f"Error: {ERROR}")],
        [
            {"from": "gpt", "value": f"<tool_call>\n{CALL}\n</tool_call>"},
            {"from": "tool", "value": f"<tool_response>\nError: {ERROR}\n</tool_response>"},
        ],
        [
            said(
                "assistant",
                [{"type": "reasoning", "value": "Hm."}, {"type": "tool_call", "value": CALL}],
            ),
            said("tool", [{"type": "text", "value": f"Error: {ERROR}"}]),
        ],
    ],
    ids=["sharegpt", "roles", "hermes", "value parts"],
)
def test_sharegpt_and_its_relatives(read, middle):
    messages = [{"from": "Human", "value": ASKED}, *middle, {"from": "gpt", "value": REPLY}]
    assert_is_the_order(read({"system": SYSTEM, "conversations": messages}), f"Error: {ERROR}")


def test_alpaca(read):
    (recording,) = read(
        [{"instruction": "Add", "input": "1 1", "output": "2", "history": [["Hi", "Hello"]]}]
    )
    assert [(turn.text, turn.reply) for turn in recording.turns] == [
        ("Hi", "Hello"),
        ("Add\n1 1", "2"),
    ]


def test_what_langchain_writes(read):
    kinds = pytest.importorskip("langchain_core.messages")
    load = pytest.importorskip("langchain_core.load")
    messages = [
        kinds.SystemMessage(SYSTEM),
        kinds.HumanMessage(ASKED),
        kinds.AIMessage([USE], tool_calls=[{"name": "order", "args": ARGUMENTS, "id": "t"}]),
        kinds.ToolMessage(ERROR, tool_call_id="t", status="error"),
        kinds.AIMessageChunk(REPLY),
    ]
    dumped = [each.model_dump() for each in messages]
    assert_is_the_order(read(kinds.messages_to_dict(messages)))
    assert_is_the_order(
        read({"checkpoint": {"channel_values": {"messages": load.dumpd(messages)}}})
    )
    assert_is_the_order(read({"values": {"messages": dumped}, "next": []}))
    assert_is_the_order(read({"inputs": {"messages": dumped[:2]}, "outputs": {"messages": dumped}}))


def test_what_pydantic_ai_writes(read):
    ai = pytest.importorskip("pydantic_ai")
    function = pytest.importorskip("pydantic_ai.models.function")
    answers = iter([ai.ToolCallPart("order", ARGUMENTS), ai.TextPart(REPLY)])

    async def answer(*_):
        return ai.ModelResponse([next(answers)])

    async def order(tea: str):
        raise ai.ModelRetry(ERROR)

    agent = ai.Agent(function.FunctionModel(answer), instructions=SYSTEM, tools=[order])
    assert_is_the_order(read(anyio.run(agent.run, ASKED).all_messages_json().decode()))


def test_what_the_openai_sdk_writes(read):
    chat = pytest.importorskip("openai.types.chat")
    types = pytest.importorskip("openai.types.responses")
    text = types.ResponseOutputText(type="output_text", text=REPLY, annotations=[])
    reply = types.ResponseOutputMessage(
        id="m", type="message", role="assistant", status="completed", content=[text]
    )
    failure = {"type": "function_call_output", "call_id": "c", "output": f"Error: {ERROR}"}
    call = types.ResponseFunctionToolCall(**FUNCTION).model_dump()
    asked = [said("developer", SYSTEM), said("user", ASKED), call, failure]
    assert_is_the_order(read([*asked, reply.model_dump()]), f"Error: {ERROR}")
    choice = {"message": chat.ChatCompletionMessage(role="assistant", content=REPLY).model_dump()}
    logged = {"response": {"body": {"choices": [choice]}}, "request": {"messages": asked}}
    assert_is_the_order(read(logged), f"Error: {ERROR}")


def test_the_shared_samples():
    recordings = list(read_recordings(sample("chat-logs")))
    assert len(recordings) == 12
    for recording in recordings:
        first = recording.turns[0]
        assert (first.text[:9], first.reply[-10:], recording.unread) == (
            "Book room",
            "is closed.",
            (),
        )
        errors = [call.error for call in first.tool_calls if "closed" in call.error]
        assert len(errors) == ("chatgpt" not in recording.where)


@pytest.mark.parametrize(
    "stamp", [STAMP, "2026-03-02 13:00+01:00", "2026-03-02T12:00:00", 1772452800, 1772452800000]
)
def test_users_times_and_scores(read, stamp):
    messages = [
        said("user", "Hi", name="Ann B."),
        said("assistant", "Hello", createdAt="2026-03-03"),
    ]
    (recording,) = read(
        {"metadata": {"userId": 7, "reward": "0.5"}, "created_at": stamp, "messages": messages}
    )
    (turn,) = recording.turns
    assert (turn.user, turn.at, turn.answered_at.day, recording.score) == ("7", NOON, 3, 0.5)


def test_the_same_words_from_another_user_or_day_are_another_conversation(read):
    hello = {"messages": [said("user", "Hi")]}
    found = read(
        lines(hello, {"user": "ann", **hello}, {"user": "bob", **hello}, {"time": STAMP, **hello})
    )
    assert len({each.identity for each in found}) == 4


def test_what_is_not_understood_is_named(read):
    messages = [
        said(
            "user", [{"type": "text", "text": "Look"}, {"type": "hologram"}], timestamp="03/04/26"
        ),
        {"type": "weather_report"},
        said("assistant", [{"surprise": 1}]),
    ]
    (recording,) = read({"messages": messages, "score": "so-so"})
    assert (recording.turns[0].text, recording.turns[0].reply) == ("Look\n[hologram]", "[surprise]")
    assert recording.unread == (
        "time that is not ISO 8601",
        "hologram",
        "weather_report",
        "surprise",
        "score that is no number",
    )


@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
def test_text_under_an_unknown_key_does_not_pass_for_silence(read, role):
    (recording,) = read([said("user", ASKED), {"role": role, "body": REPLY}])
    assert recording.unread == (f'{role} message without "content"',)


def test_a_call_and_a_spoken_reply_need_no_content(read):
    call = {"role": "assistant", "tool_calls": [{"function": json.loads(CALL)}]}
    spoken = said("assistant", None, audio={"id": "a", "transcript": REPLY})
    (recording,) = read([said("user", ASKED), call, spoken])
    assert (recording.turns[0].reply, recording.unread) == (REPLY, ())


@pytest.mark.parametrize("answer", [None, "Try again"])
def test_a_call_that_langchain_could_not_parse_has_failed(read, answer):
    kinds = pytest.importorskip("langchain_core.messages")
    broken = {"name": "order", "args": "{", "id": "t", "error": "Not JSON"}
    messages = [kinds.HumanMessage(ASKED), kinds.AIMessage("", invalid_tool_calls=[broken])]
    messages += [kinds.ToolMessage(answer, tool_call_id="t", status="error")] if answer else []
    (recording,) = read(kinds.messages_to_dict(messages))
    assert recording.turns[0].tool_calls == (ToolCall("order", "{", error=answer or "Not JSON"),)


def test_a_codex_message_without_text_still_opens_its_turn(read):
    opening, _, _, *rest = LOGS["codex"]
    (recording,) = read(lines(opening, codex("event_msg", type="user_message"), *rest))
    assert recording.turns[0].tool_calls == (ToolCall("order", ARGUMENTS, error=ERROR),)


def test_what_claude_code_says_in_the_users_role_is_no_turn(read):
    main, subagent = read(
        lines(
            {"type": "summary", "summary": "Tea", "leafUuid": "9"},
            {"type": "summary", "summary": "Another session", "leafUuid": "0"},
            claude("user", "<command-name>/order</command-name>\n<command-args>tea</command-args>"),
            claude("user", "<local-command-stdout>ok</local-command-stdout>"),
            claude("user", "Search the shelves.", isSidechain=True, agentId="a"),
            claude("user", [{"type": "text", "text": "[Request interrupted by user]"}]),
            claude("user", "<system-reminder>Be brief.</system-reminder>\nGo on.", uuid="9"),
            claude(
                "assistant", [{"type": "text", "text": "API Error: 529"}], isApiErrorMessage=True
            ),
            {
                "type": "queue-operation",
                "operation": "remove",
                "sessionId": "s",
                "content": "Green!",
            },
        )
    )[::-1]
    assert [(turn.text, turn.status, turn.error) for turn in main.turns] == [
        ("/order tea", "interrupted", None),
        ("Go on.", "failed", "API Error: 529"),
        ("Green!", "complete", None),
    ]
    assert (main.title, subagent.turns[0].text) == ("Tea", "Search the shelves.")
    assert isinstance(main.steps[1], RecordedMessage)


def test_a_session_is_the_same_when_it_has_grown(read):
    (short,), (long,) = read(lines(*LOGS["codex"][:3])), read(lines(*LOGS["codex"]))
    assert short.identity == long.identity


def test_a_forked_rollout_is_one_conversation(read):
    assert_is_the_order(read(lines(codex("session_meta", id="fork"), *LOGS["codex"])))


@pytest.mark.parametrize("log", [*RECORDS.values(), LOGS["claude code"], LOGS["codex"]])
def test_the_case_of_roles_and_types_makes_no_difference(read, log):
    tag = re.compile(r'("(?:role|type|content_type|status)": ")(\w+)')
    assert_is_the_order(read(tag.sub(lambda m: f"{m[1]} {m[2].upper()}", json.dumps(log))))


def test_a_bad_record_in_a_wrapper_spoils_no_other(read):
    good = {"role": "support", "conversations": [{"from": "human", "value": "Hi"}]}
    assert [type(each) for each in read(good)] == [Recording]
    first, bad, last = read({"data": [good, {"messages": [{"role": "robot"}]}, good]})
    assert (first.turns, "conversation 2 of" in bad.problem) == (last.turns, True)


def test_bedrocks_invocation_log(read):
    request = dict(RECORDS["bedrock"])
    answer = {"outputBodyJson": {"output": request.pop("output")}}
    assert_is_the_order(read({"input": {"inputBodyJson": request}, "output": answer}))


def test_lines_of_several_conversations_may_alternate(read):
    rows = [
        said(role, f"{role} {n}", conversation_id=n, user_id=f"u{n}")
        for role in ("user", "assistant")
        for n in (1, 2)
    ]
    for found in (read(lines(*rows)), read(rows)):
        assert [(r.turns[0].user, r.turns[0].text, r.turns[0].reply) for r in found] == [
            ("u1", "user 1", "assistant 1"),
            ("u2", "user 2", "assistant 2"),
        ]


def test_an_unknown_format_gets_one_message(read):
    (bad,) = read(lines(*[{"question": "Tea?", "level": n} for n in range(500)]))
    assert "the keys are question, level" in bad.problem
    assert "None of the file's 500 records" in bad.problem


def test_folders_and_archives_are_searched(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "deep/er/A.JSONL").write_text(lines({"other": 1}, RECORDS["gemini"]))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(lines(*LOGS["codex"]).encode()))
    (tmp_path / "c.json").write_text('{"messages": [')
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", json.dumps([RECORDS["chatgpt"]]))
        archive.writestr("message_feedback.json", "[]")
        archive.writestr("user.json", '{"id": "u"}')
    found = [
        (each.where.removeprefix(f"{tmp_path}/"), getattr(each, "passed_over", "read"))
        for each in read_recordings(tmp_path)
    ]
    assert found == [
        ("b.jsonl.gz:1", "read"),
        ("c.json:1", False),
        ("export.zip/conversations.json:1", "read"),
        ("export.zip/message_feedback.json:1", True),
        ("export.zip/user.json:1", True),
        ("deep/er/A.JSONL:1", False),
        ("deep/er/A.JSONL:2", "read"),
    ]


@pytest.mark.parametrize("indent", [None, 1])
def test_an_export_may_be_longer_than_the_limit_of_a_record(read, monkeypatch, indent):
    monkeypatch.setattr(fragments, "_LONG_LIST", 2_000)
    monkeypatch.setattr(fragments, "SIZE_LIMIT", 100_000)
    text = json.dumps([RECORDS["chatgpt"]] * 200, indent=indent)
    assert [type(each) for each in read(text)] == [Recording] * 200
    *whole, last = read(text[:-1])
    assert (len(whole), "cut off" in last.problem) == (200, True)


@pytest.mark.parametrize("shape", ["list", "sessions"])
def test_memory_stays_flat(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(fragments, "_LONG_LIST", 10_000)
    monkeypatch.setattr(sessions, "HELD_CHARACTERS", 100_000)
    rows = [claude("user", "Tea, please. " * 1_000, sessionId=str(n)) for n in range(400)]
    (path := tmp_path / "log").write_text(json.dumps(rows) if shape == "list" else lines(*rows))
    tracemalloc.start()
    try:
        assert deque(enumerate(read_recordings(path), 1), maxlen=1)[0][0] == 400
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@given(st.sampled_from([*RECORDS.values(), *LOGS.values()]), st.data())
def test_no_value_in_the_wrong_place_makes_a_reader_raise(tmp_path_factory, record, data):
    record = json.loads(json.dumps(record))
    holder, key = data.draw(st.sampled_from(list(places(record))))
    holder[key] = data.draw(st.sampled_from([None, 1, True, "", "x", [], [1], [[]], {}, {"a": []}]))
    (path := tmp_path_factory.getbasetemp() / "odd").write_text(json.dumps(record))
    assert {type(each) for each in read_recordings(path)} in (
        {Recording},
        {BadRecord},
        {Recording, BadRecord},
    )
