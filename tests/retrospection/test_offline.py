import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from smarthole_actors.records import AttachmentRef, Conversation, Message, ToolCall
from smarthole_actors.reflection.phrases import correction_in
from smarthole_actors.retrospection.offline import MAX_FINDINGS, review
from tests.support import sample

NOW = datetime(2026, 2, 5, tzinfo=UTC)


def user(text, **fields):
    return Message("id", "user", text, NOW, **fields)


def assistant(*calls, **fields):
    return Message("id", "assistant", "Done.", NOW, tool_calls=calls, **fields)


def review_of(*messages):
    return review(Conversation("id", "alice", NOW, messages))


def test_a_review_of_every_kind_of_finding():
    failed = ToolCall("read", {"path": "a", "lines": 1}, error="No  such file")
    reordered = ToolCall("read", {"lines": 1, "path": "a"}, error="No  such file")
    text = review_of(
        user("Hi! Add milk to my list."),
        assistant(failed, reordered, ToolCall("read", {"path": "b"}, result="")),
        user("That's not what I asked. Try again.", status="failed", error="Timed out"),
        assistant(status="failed", error="Timed out"),
        user("Stop", status="cancelled"),
    )
    assert text.split("\n\n") == [
        "Title: Add milk to my list",
        "The offline reviewer checked 5 messages and 3 tool calls by rule, without a model.",
        "### Failed tool calls (2)",
        "`read` failed 2 times: `No  such file`",
        "### Repeated tool calls (2)",
        '`read` was called 2 times with `{"lines": 1, "path": "a"}`',
        "### Corrections (1)",
        "The user said: `That's not what I asked.`",
        "### Unfinished turns (2)",
        "The turn for `That's not what I asked. Try again.` failed: `Timed out`",
        "The turn for `Stop` was cancelled.",
    ]


def test_it_says_when_it_finds_nothing():
    text = review_of(user("That's wrong, my colleague says. Is it?"), assistant())
    assert "offline reviewer found nothing" in text
    assert "###" not in text


@pytest.mark.parametrize(
    ("said", "title"),
    [
        ([], "Untitled"),
        (["", "hi"], "hi"),
        (["Hello there!", "ok", "Hey, plan my week"], "plan my week"),
        (["# Fix <b>this\x1b now\nplease"], "Fix b this now"),
        (["你好", "请帮我把牛奶加到清单"], "请帮我把牛奶加到清单"),
    ],
)
def test_the_title_is_the_first_substantial_sentence(said, title):
    assert review_of(*map(user, said)).startswith(f"Title: {title}\n\n")


def test_errors_past_the_cap_are_counted():
    calls = [ToolCall("read", {"n": n}, error=f"Error {n}.") for n in range(MAX_FINDINGS + 3)]
    text = review_of(assistant(*calls))
    assert all(call.error in text for call in calls[:MAX_FINDINGS])
    assert "And 3 more" in text


MARKDOWN = st.lists(
    st.sampled_from(
        ["`", "```", "\n", "\r", "\n\n", "# ", "<b>", "*a*", "[a](b)", "---", " ", "\\"]
    )
).map("".join)


@given(name=MARKDOWN, error=MARKDOWN, said=MARKDOWN)
def test_quoted_text_stays_text(name, error, said):
    call = ToolCall(name, {"q": said}, error=error)
    text = review_of(
        assistant(call, call), user(f"You forgot {said}", status="failed", error=error)
    )
    assert not error.strip() or error in text
    blocks = MarkdownIt().parse(text)
    assert sum(block.type == "heading_open" for block in blocks) == 4
    kinds = {token.type.partition("_")[0] for b in blocks for token in b.children or [b]}
    assert kinds <= {"paragraph", "heading", "fence", "text", "code"}


@pytest.mark.parametrize("piece", ["`", " ", "no ", "you a ", ".", "\n", "\ud83d"])
def test_huge_messages_give_a_small_review(piece):
    huge = "x" + piece * (2**20 // len(piece))
    call = ToolCall(huge, {"q": huge}, error=huge)
    text = review_of(assistant(call, call), user(huge, status="failed", error=huge))
    assert len(text.encode()) < 20_000


@pytest.mark.parametrize(
    "text",
    [
        "No, I meant Tuesday.",
        "Thanks, but that\N{RIGHT SINGLE QUOTATION MARK}s wrong.",
        "That isn't what I asked for",
        "I already told you the date",
        "You put it in the wrong folder.",
        "Wrong file!",
        "No, not that one.",
    ],
)
def test_a_correction(text):
    assert correction_in(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "No, thank you.",
        "No, that's all.",
        "No, not that I know of.",
        "Actually, let's add a bag.",
        "Sorry, I gave you the wrong id.",
        "Tell me if that's wrong.",
        "I meant to ask about bags.",
        "What is wrong with my code?",
    ],
)
def test_no_correction(text):
    assert correction_in(text) is None


def test_only_real_corrections_are_found_in_the_airline_transcripts():
    lines = sample("transcripts/airline.jsonl").read_bytes().splitlines()
    found = [
        correction_in(message["content"])
        for line in lines
        for message in json.loads(line)["messages"][2:]
        if message["role"] == "user"
    ]
    assert list(filter(None, found)) == [
        "I think there might have been a misunderstanding.",
        "I believe there is some confusion.",
        "I think there might be some mix-up.",
    ]


def test_attachments_are_named():
    files = [
        AttachmentRef(id="1", media_type=kind, name=name, size=4)
        for kind, name in (("image/png", "[[cat]].png"), ("application/pdf", ""))
    ]
    text = review_of(user("", attachments=tuple(files)), assistant())
    assert text.startswith("Title: cat .png\n")
    assert text.endswith(" Attached, and not read: `[[cat]].png`, `application/pdf`.")
