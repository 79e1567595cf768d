import json
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.records import ToolCall
from smarthole_actors.transcripts import (
    BadRecord,
    RecordedMessage,
    RecordedTurn,
    Recording,
    fragments,
    read_recordings,
)
from tests.support import sample


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*calls):
    listed = [{"id": id_, "function": {"name": name, "arguments": "{}"}} for id_, name in calls]
    return said("assistant", None, tool_calls=listed)


HELLO = said("user", "Hello")
MESSAGES = [
    said("system", "Be brief."),
    said("user", 'Add café\u2028milk 🙂 ]} "now"'),
    said(
        "assistant",
        "Adding.",
        tool_calls=[{"id": "a", "function": {"name": "add", "arguments": '{"n": 1, "k": "x"}'}}],
    ),
    said("tool", "ok", tool_call_id="a"),
    said("assistant", "Done."),
]
RECORD = {"messages": MESSAGES}
LINE = json.dumps(RECORD, ensure_ascii=False)
PRETTY = json.dumps(RECORD, indent=2, sort_keys=True)
PRETTY_LINES = PRETTY.count("\n") + 1


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "chats"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_recordings(path))

    return read


@pytest.fixture
def steps(read):
    return lambda *messages: read(json.dumps({"messages": messages}))[0].steps


def outline(results):
    """The line of each result, negative for a bad one."""
    lines = [int(result.where.rpartition(":")[2]) for result in results]
    return [-n if isinstance(r, BadRecord) else n for n, r in zip(lines, results, strict=True)]


def plugin_data(*conversations):
    return json.dumps({"conversationData": {"conversations": conversations}}, indent=1)


def test_a_record_becomes_steps(read, tmp_path):
    call = ToolCall("add", {"n": 1, "k": "x"}, result="ok")
    exchange = RecordedTurn(MESSAGES[1]["content"], (call,), "Adding.\n\nDone.")
    # Identities are stored in vaults: if this one changes, past replays are no longer recognised.
    identity = "70fa07604d09124963baf57f"
    assert read(LINE) == [
        Recording(
            f"{tmp_path / 'chats'}:1",
            identity,
            None,
            (RecordedMessage("system", "Be brief."), exchange),
        )
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        f"\r\n \r\n  {LINE}\r\n\r\n",
        PRETTY,
        PRETTY.replace("\n", "\r\n\r\n"),
        json.dumps(RECORD, indent=0),
        f"[{LINE}]",
        f"[\n{LINE}\n]",
        f"[{PRETTY}]",
        json.dumps(MESSAGES),
        json.dumps(MESSAGES, indent=2),
        json.dumps([MESSAGES], indent=2),
        LINE.replace('"user"', '"User"').replace('"system"', '"DEVELOPER"'),
        LINE.replace('"a"', '"another id"').replace(": 1, ", ":1,"),
    ],
    ids=lambda text: f"{len(text)} characters",
)
def test_how_it_is_saved_makes_no_difference(read, text, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (found,), (expected,) = read((mark + text).encode(encoding)), read(LINE)
    assert (found.identity, found.steps) == (expected.identity, expected.steps)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("text", [f"{LINE}\n{LINE}\n", PRETTY], ids=["lines", "document"])
def test_another_encoding_is_refused_with_its_cause(read, text, encoding):
    (result,) = read(text.encode(encoding))
    assert result.problem.startswith("The text is not valid UTF-8; save the file as UTF-8.")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("encoding", "invalid"), [("utf-8", b"\xff"), ("utf-16-le", b"\0\xd8")])
def test_invalid_bytes_spoil_no_other_record_of_a_long_file(read, encoding, invalid, line_end):
    line = json.dumps([said("user", "🙂" * 333)], ensure_ascii=False) + line_end
    good = line.encode(encoding)
    bad = good.replace("🙂".encode(encoding), invalid, 1)
    results = read("\ufeff".encode(encoding) + (bad + good) * 200)
    assert outline(results) == [-n if n % 2 else n for n in range(1, 401)]


def test_another_conversation_has_another_identity(read):
    first, second = read(LINE + "\n" + LINE.replace('"ok"', '"OK"'))
    assert first.identity != second.identity


def test_the_spelling_of_an_accent_is_no_part_of_the_identity(read):
    first, second = read(LINE + "\n" + LINE.replace("é", "e\u0301"))
    assert first.identity == second.identity


def test_files_may_be_joined_end_to_end(read):
    assert outline(read(f"\ufeff{LINE}\n" * 2)) == [1, 2]
    assert outline(read(f"{PRETTY}\n" * 2)) == [1, PRETTY_LINES + 1]


def test_content_as_parts_or_null(steps):
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "x"}}]
    assert steps(
        said("user", parts),
        said("assistant", None, refusal="No."),
        said("user", None),
        said("assistant", " "),
        said("user", "a\ud800"),
    ) == (
        RecordedTurn("Look\n[image]", (), "No."),
        RecordedTurn("[empty message]"),
        RecordedTurn("a\ufffd"),
    )


def test_history_that_is_no_turn(steps):
    assert steps(
        said("assistant", "Welcome."),
        calling(("a", "load")),
        said("tool", "ok"),
        HELLO,
        said("system", "Hurry."),
        said("assistant", "Hi."),
    ) == (
        RecordedMessage("assistant", "Welcome."),
        RecordedMessage("assistant", "[called load]"),
        RecordedTurn("Hello", (), "Hi."),
        RecordedMessage("system", "Hurry."),
    )


def test_results_find_their_calls_though_ids_repeat(steps):
    (exchange,) = steps(
        HELLO,
        calling(("a", "unanswered")),
        calling(("a", "first"), ("a", "second"), ("b", "third")),
        said("tool", "3", tool_call_id="b"),
        said("tool", "1", tool_call_id="a"),
        said("tool", "2", tool_call_id="a"),
        said("tool", "4", tool_call_id="z", name="unrecorded"),
    )
    assert [(call.name, call.result) for call in exchange.tool_calls] == [
        ("unanswered", None),
        ("first", "1"),
        ("second", "2"),
        ("third", "3"),
        ("unrecorded", "4"),
    ]


def test_a_legacy_function_call_with_broken_arguments(steps):
    (exchange,) = steps(
        HELLO,
        said("assistant", None, function_call={"name": "add", "arguments": '{"n": '}),
        said("function", [{"type": "economy"}], name="add"),
    )
    assert exchange.tool_calls == (ToolCall("add", '{"n": ', result='[{"type": "economy"}]'),)


@pytest.mark.parametrize(
    ("text", "flagged", "failed"),
    [
        ("Error: no seat", None, True),
        ("\nTraceback (most recent call last):", None, True),
        ('{"error": {"code": 4}}', None, True),
        ("no seat", True, True),
        ("Errors: 0", None, False),
        ("Error-free", None, False),
        ('{"error": null}', False, False),
        ('["error"]', None, False),
        ("", None, False),
    ],
)
def test_which_results_are_errors(steps, text, flagged, failed):
    (exchange,) = steps(HELLO, calling(("a", "book")), said("tool", text, is_error=flagged))
    (call,) = exchange.tool_calls
    assert (call.result, call.error) == ((None, text) if failed else (text, None))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"Exported on Monday, by {me}", "not valid JSON"),
        (b'{"messages": [', "cut off"),
        (b'{"messages": [{"role": "us', "cut off"),
        (b"[", "cut off"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "not valid UTF-8"),
        pytest.param(b'{"a":' * 50_000 + b"1" + b"}" * 50_000, "nested", id="absurd nesting"),
        pytest.param(b"[" * 200 + b"]" * 200, "nested", id="deep nesting"),
        (b"42", "should be an object, not 42"),
        (b"[1, 2]", "messages[0] should be an object"),
        (b'{"text": "hi"}', 'no "messages" list'),
        (b'{"messages": "hi"}', "messages should be a list"),
        (b'{"messages": [{"content": "hi"}]}', "messages[0].role is missing"),
        (b'{"messages": [{"role": "robot"}]}', 'not "robot"'),
        (b'{"messages": [{"role": "user", "body": "hi"}]}', 'with "content"'),
        (b'{"messages": [{"role": "system", "content": "hi"}]}', "no user message"),
    ],
)
def test_a_bad_line_spoils_no_other(read, line, problem):
    good = LINE.encode()
    assert outline(read(b"\n".join([line, good]))) == [-1, 2]
    results = read(b"\n".join([line, line, good, b"", line, good, good]))
    assert outline(results) == [-1, -2, 3, -5, 6, 7]
    assert problem in results[0].problem


@pytest.mark.parametrize(
    "bad",
    [b'{"messages": []}', b"{oops}", b'{"a": "\xff"}', b"null", b"[" * 5000 + b"]" * 5000],
    ids=["no user", "syntax", "encoding", "null", "nesting"],
)
def test_a_bad_element_of_an_array_spoils_no_other(read, bad):
    results = read(b"[\n%s,\n%s,\n%s\n]" % (PRETTY.encode(), bad, PRETTY.encode()))
    assert outline(results) == [2, -(PRETTY_LINES + 2), PRETTY_LINES + 3]


def test_records_that_share_a_line_are_counted(read):
    assert "record 2 on this line" in read(f"[{LINE}, {{}}]")[1].problem


def test_a_syntax_error_is_placed_on_its_own_line(read):
    assert outline(read('{\n "messages": [\n  oops\n ]\n}')) == [-3]


def test_an_array_that_was_cut_off_is_reported(read):
    assert outline(read(f"[\n {LINE},\n {LINE}")) == [2, 3, -3]


def test_a_file_that_cannot_be_used_is_one_bad_record(read, tmp_path):
    for results in (
        list(read_recordings(tmp_path / "missing")),
        list(read_recordings(tmp_path)),
        read(""),
        read("\ufeff\n \n"),
        read("[]"),
        read("role,content\nuser,hi\nassistant,hello\n"),
        read(bytes(range(256))),
        read(plugin_data()),
    ):
        assert [type(result) for result in results] == [BadRecord]


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(fragments, "SIZE_LIMIT", len(LINE))
    assert outline(read(f"{LINE * 3}\n{LINE}\n{LINE} \n{LINE}")) == [-1, 2, -3, 4]
    (too_large,) = read(PRETTY)
    assert "on its own line" in too_large.problem


def test_json_lines_are_streamed(tmp_path):
    path = tmp_path / "many.jsonl"
    path.write_text("a bad first line\n" + f"{LINE}\n" * 20_000, encoding="utf-8")
    results = read_recordings(path)
    tracemalloc.start()
    try:
        assert outline([next(results), next(results)]) == [-1, 2]
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
        results.close()


@given(st.sampled_from([LINE, f"[{PRETTY}]", plugin_data({"id": "c", **RECORD})]), st.data())
def test_no_damage_makes_the_reader_raise(text, data):
    content = text.encode()
    start = data.draw(st.integers(0, len(content)))
    end = start + data.draw(st.integers(0, 40))
    patch = data.draw(st.binary(max_size=3) | st.sampled_from([b"\n", b'"', b"]", b"{", b"null"]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged")
        path.write_bytes(content[:start] + patch + content[end:])
        assert list(read_recordings(path))


def test_the_airline_transcripts():
    recordings = list(read_recordings(sample("transcripts/airline.jsonl")))
    assert outline(recordings) == list(range(1, 51))
    assert len({recording.identity for recording in recordings}) == 50
    calls = [
        (recording.identity, call)
        for recording in recordings
        for step in recording.steps
        if isinstance(step, RecordedTurn)
        for call in step.tool_calls
    ]
    failed = [identity for identity, call in calls if call.error]
    assert (len(calls), len(failed), len(set(failed))) == (282, 17, 7)
    assert all((call.result is None) != (call.error is None) for _, call in calls)


def test_the_plugins_data():
    path = sample("smarthole-vault/.obsidian/plugins/smarthole-client/data.json")
    first, _, still_open = recordings = list(read_recordings(path))
    assert (first.title, still_open.title) == ("Shopping list update", None)
    assert [(each.text, each.tool_calls, each.reply) for each in first.steps] == [
        ("add milk to my list", (ToolCall("write_file"),), "Done."),
        ("and bread", (), "Noted."),
    ]
    lines = path.read_text(encoding="utf-8").split("\n")
    assert all('"id": "conv-' in lines[number] for number in outline(recordings))


def test_a_plugin_conversation_keeps_its_identity_as_it_grows(read):
    opened = {"id": "conv-1", "startedAt": "2026-02-05T15:30:00.000Z", "messages": [HELLO]}
    ended = {**opened, "startedAt": "2026-02-05 16:30+01:00", "messages": [HELLO, HELLO]}
    other = {**opened, "id": "conv-2"}
    first, second, third = read(plugin_data(opened, ended, other))
    assert first.identity == second.identity == "cd06a8eba2d925156ac71ffe" != third.identity


def test_a_bad_plugin_conversation_is_named_by_its_line(read):
    assert outline(read(plugin_data({"id": "conv-1"}, {"id": "conv-2", **RECORD}))) == [-4, 7]


def test_legacy_history_is_one_conversation(read):
    def old(day, tools):
        return {
            "id": f"m{day}",
            "timestamp": f"2026-01-0{day}T10:00:00.000Z",
            "userMessage": f"Day {day}",
            "assistantResponse": "Noted.",
            "toolsUsed": tools,
        }

    history = {"recentConversations": [old(2, ["edit"]), {"id": "m3"}, old(1, [])]}
    bad, recording = read(json.dumps({"conversationHistory": history}, indent=2))
    assert "timestamp is missing" in bad.problem
    assert [(each.text, each.tool_calls, each.at.day) for each in recording.steps] == [
        ("Day 1", (), 1),
        ("Day 2", (ToolCall("edit"),), 2),
    ]
