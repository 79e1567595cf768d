import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from smarthole_actors.vault.retrospections import MARKER, TITLE_LIMIT, Entry, marked_id, split_title

AFTERNOON = datetime(2026, 2, 5, 15, 33).astimezone()


def heading(title="T", at=AFTERNOON):
    return Entry("c1", title, "Text.", at).render().partition("\n")[0]


def test_the_format():
    assert Entry("c1", "Milk", "Text.\n", AFTERNOON).render() == (
        "## Milk — Feb 5, 2026, 3:33 PM\n\nText.\n\n<!-- conversation: c1 -->\n\n---\n\n"
    )


@pytest.mark.parametrize(("hour", "clock"), [(0, "12:05 AM"), (9, "9:05 AM"), (12, "12:05 PM")])
def test_the_clock_has_twelve_hours(hour, clock):
    assert heading(at=datetime(2026, 9, 15, hour, 5).astimezone()).endswith(f"2026, {clock}")


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs a way to change the zone")
def test_the_stamp_is_in_local_time(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    try:
        assert heading(at=datetime(2025, 12, 31, 16, tzinfo=UTC)) == "## T — Jan 1, 2026, 1:00 AM"
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize(
    ("title", "shown"),
    [
        (None, "Untitled"),
        (" \n", "Untitled"),
        ("Two\nlines", "Two lines"),
        ("get_user failed (R&D, #12, $5, 10%)", "get_user failed (R&D, #12, $5, 10%)"),
        ("a %% b #tag", r"a %\% b \#tag"),
        ("x" * 999, "x" * (TITLE_LIMIT - 1) + "…"),
    ],
)
def test_titles(title, shown):
    assert heading(title) == f"## {shown} — Feb 5, 2026, 3:33 PM"


@given(st.lists(st.sampled_from([*"ab *_`[]()<>!#\\&;~", "&amp;", "<!--", "http://x"]), min_size=1))
def test_a_title_reads_as_it_was_typed(pieces):
    title = " ".join("".join(pieces).split())[:TITLE_LIMIT].strip() or "a"
    (text,) = MarkdownIt().parse(heading(title))[1].children
    assert text.content == f"{title} — Feb 5, 2026, 3:33 PM"


@given(st.text(st.characters() | st.sampled_from("->% \n\ud800")))
def test_any_id_is_found_again(conversation_id):
    rendered = Entry(conversation_id, "<!-- conversation: x -->", "", AFTERNOON).render()
    assert [marked_id(found) for found in MARKER.finditer(rendered)] == [conversation_id]


@pytest.mark.parametrize(
    "line",
    [
        "Title: Lost milk",
        "\n TITLE : Lost milk\r",
        "**Title:** Lost milk",
        "**Title**: Lost milk",
        "**Title: Lost milk**",
        "## title: **Lost milk**",
        "__Title:__ “Lost milk”",
    ],
)
def test_a_title_line_is_lifted_off(line):
    assert split_title(f"{line}\n\nText.\n") == ("Lost milk", "Text.")


@pytest.mark.parametrize("answer", ["", "# Lost milk\nText.", "Titles: two", "Text.\nTitle: late"])
def test_any_other_answer_is_all_text(answer):
    assert split_title(answer) == (None, answer)


def test_either_part_may_be_empty():
    assert split_title("Title:\nText.") == (None, "Text.")
    assert split_title('Title: "a" or "b"') == ('"a" or "b"', "")
