import signal
import threading

import pytest

from tests.cli.harness import ENTRIES, entries
from tests.llm.fake_server import Fail, Hang, Say

ENTER, CTRL_C, CTRL_D = "\r", "\x03", "\x04"
PROMPT = "\x1b[?2004h"  # The prompt turns on bracketed paste once it reads keys.
REVIEW = "Title: Small talk\n\nNothing to improve."


def said(shell):
    return [[message["text"] for message in each["messages"]] for each in shell.json("history")]


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_piped_chat_ends_by_tool_and_is_reviewed(shell, model, vault, provider):
    def answer(request):
        if "tools" not in request.body:
            return REVIEW
        return script.pop(0)

    script = ["Hello to you.", Say("Bye!", [("end_conversation", {})]), ""]
    model(answer, provider=provider)
    result = shell.run("chat", "--retrospection", typed="\ufeffHello\r\n\r\nBye\r\n")
    assert (result.status, result.err) == (0, "")
    assert result.out.startswith(
        "assistant: Hello to you.\nassistant: Bye!\ntool: end_conversation\n"
        "The conversation ended.\n"
    )
    assert "Retrospection: Small talk" in result.out
    assert len(entries(vault)) == 1
    assert said(shell) == [["Hello", "Hello to you.", "Bye", "Bye!"]]


def test_retrospection_is_off_unless_asked_for(shell, model, vault):
    server = model("Hi.")
    assert shell.run("chat", typed="Hello\n/end\n/end\n/quit\nUnread\n").out == (
        "assistant: Hi.\nThe conversation ended.\nNo conversation is open.\n"
    )
    assert len(server.requests) == 1
    assert not (vault / ENTRIES).exists()


def test_a_failed_turn_is_one_line_and_the_key_is_nowhere(shell, model, vault):
    key = "sk-secret-0123456789"
    server = model(Fail(401, f"{key} is wrong"), "Better.", Fail(401, f"{key} is wrong"))
    result = shell.run("chat", "--retrospection", typed="One\nTwo\n", OPENAI_API_KEY=key)
    assert server.requests[0].headers["authorization"] == f"Bearer {key}"
    assert result.status == 1
    assert "assistant: Better." in result.out
    assert ["401" in line for line in result.err.splitlines()] == [True, True]
    assert key not in result.out + result.err
    assert not any(key.encode() in file.read_bytes() for file in vault.rglob("*") if file.is_file())


def test_escape_codes_and_markup_are_shown_as_text(shell, model):
    text = "[bold]a[/x] \x1b[2J \x9b2J &#27;[2J <setup> :smile:"
    model(text)
    chat = shell.run("chat", "--retrospection", typed=f"{text}\n")
    (conversation,) = shell.json("history")
    assert conversation["messages"][0]["text"] == text
    for output in (chat.out, shell.run("history", conversation["id"]).out):
        assert not {"\x1b", "\x9b"} & set(output)
        assert output.count("[bold]a[/x]") == output.count("<setup> :smile:") >= 2


def test_a_retrospection_arrives_while_the_user_is_typing(shell, model):
    typing = threading.Event()
    server = model("Hi.", lambda _: typing.wait() and REVIEW, "Yes.", REVIEW)
    chat = shell.start_at_terminal("chat", "--retrospection", "--idle-timeout", "50ms")
    chat.expect(PROMPT)
    chat.type(f"Hello{ENTER}")
    chat.expect("Hi.")
    chat.expect(PROMPT)
    chat.type("half")
    chat.expect("half")
    typing.set()
    chat.expect("Retrospection: Small talk")
    chat.expect("half")
    chat.type(f"way{ENTER}")
    chat.expect("Yes.")
    chat.expect(PROMPT)
    chat.type(CTRL_D)
    result = chat.finish()
    assert result.status == 0
    assert "went idle" in result.out
    assert server.requests[2].body["messages"][-1]["content"] == "halfway"


def test_ctrl_c_stops_a_reply_then_drops_a_line_then_leaves(shell, model):
    server = model(Hang("Thinking"))
    chat = shell.start_at_terminal("chat")
    for _ in range(2):
        chat.expect(PROMPT)
        chat.type(f"Hello{ENTER}")
        chat.expect("Thinking")
        chat.type(CTRL_C)
        chat.expect("Stopped.")
    server.client_hung_up.wait()
    chat.expect(PROMPT)
    chat.type(f"never sent{CTRL_C}")
    chat.expect(PROMPT)
    chat.type(CTRL_C)
    assert chat.finish().status == 0
    assert said(shell) == [["Hello", "Thinking"] * 2]


def test_ctrl_c_leaves_a_slow_retrospection_owed(shell, model):
    model("Hi.", Hang())
    chat = shell.start_at_terminal("chat", "--retrospection")
    chat.expect(PROMPT)
    chat.type(f"Hello{ENTER}/quit{ENTER}")
    chat.expect("Waiting for the retrospection")
    chat.type(CTRL_C)
    assert chat.finish().status == 130
    assert [job["state"] for job in shell.json("jobs")] == ["owed"]


def test_sigterm_lets_the_reply_finish_and_ends_nothing(shell, model):
    asked, released = threading.Event(), threading.Event()
    model(lambda _: asked.set() or (released.wait() and "In time."))
    chat = shell.start("chat")
    chat.type("Hello\n")
    asked.wait()
    chat.process.terminate()
    released.set()
    result = chat.finish()
    assert (result.status, result.out) == (143, "assistant: In time.\n")
    assert [each["ended_at"] for each in shell.json("history")] == [None]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_next_chat_answers_what_was_cut_off_first(shell, model, stop):
    model(Hang("Thinking"), "First.", "Second.")
    chat = shell.start("chat", SMARTHOLE_SHUTDOWN_GRACE="0")
    chat.type("One\n")
    chat.expect("Thinking")
    chat.process.send_signal(stop)
    assert chat.finish().status == 128 + stop
    assert "left unanswered" in shell.run("chat", typed="Two\n").out
    assert said(shell) == [["One", "First.", "Two", "Second."]]
