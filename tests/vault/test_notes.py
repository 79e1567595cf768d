import codecs
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.vault.files import MemoryFiles
from smarthole_actors.vault.notes import BrokenFrontMatter, Document, edit_lines, read_note

NOTE = """\
---
# typed by hand
Status: Active  # for now
created: 2026-01-12T14:00+09:00
due: "2026-02-01"
tags: [a, b]
related:
  - notes/x.md
count: 007
---

Body é
"""
FIELDS = {
    "status": "Active",
    "created": "2026-01-12T14:00+09:00",
    "due": "2026-02-01",
    "tags": ["a", "b"],
    "related": ["notes/x.md"],
    "count": "007",
}
SAVED = {
    "plain": str.encode,
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "blank line first": lambda text: f"\n{text}".encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_note_reads_the_same_however_it_is_saved(save):
    assert read_note(save(NOTE)) == (FIELDS, "\nBody é\n")


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_an_edit_changes_only_its_field(save):
    document = Document(save(NOTE))
    assert document.render() == save(NOTE)
    document.set(status="Paused")
    document.body += "More\n"
    assert document.render() == save(NOTE.replace("Active", "Paused") + "More\n")


@pytest.mark.parametrize(
    "line",
    ["b:", "b: null  # none", "b: ~", "b: True", "b: 2026-01-02T03:04:05.000Z", "b: 2026-13-45"],
)
def test_other_values_keep_their_spelling(line):
    document = Document(f"---\n{line}\na: 1\n---\n".encode())
    document.set(a=2)
    assert document.render().decode() == f"---\n{line}\na: 2\n---\n"


def test_a_no_break_space_serves_as_a_space():
    assert read_note("---\na:\xa0b\nc:\n-\xa0d\n---\n").fields == {"a": "b", "c": ["d"]}


def test_a_new_note_quotes_what_needs_it():
    document = Document()
    document.set(day=date(2026, 1, 2), text="a: b # c", word="null", nothing=None, long="x " * 99)
    document.body = "Hi\n"
    written = document.render().decode()
    assert written.startswith("---\nday: 2026-01-02\ntext: 'a: b # c'\nword: 'null'\nnothing: null")
    assert written.count("\n") == 8
    assert read_note(written).fields["word"] == "null"


@pytest.mark.parametrize("text", ["12e45678", "089", "0o7", "true", "2026-01-02"])
def test_text_is_quoted_where_another_program_would_read_something_else(text):
    document = Document()
    document.set(id=text)
    assert document.render().decode() == f"---\nid: '{text}'\n---\n"


@pytest.mark.parametrize("text", ["", "No fields.\n\n---\n", "----\na: b\n----\n"])
def test_a_note_need_not_have_front_matter(text):
    assert read_note(text) == ({}, text)
    assert Document(text.encode()).render() == text.encode()


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("a: b\nc: d: e\n---", "not valid YAML on line 3"),
        ("a: [b\n---", "not valid YAML"),
        ("a: \0\n---", "not valid YAML"),
        ("a: b\n", "no closing"),
        ("a: 1\nA: 2\n---", "sets a twice"),
        ("just words\n---", "'name: value'"),
        ("a: &a [*a]\n---", "nested too deeply"),
        (f"a: {'[' * 60_000}\n---", "nested too deeply"),
        ("a: *b\n---", "on line 2: found undefined alias"),
        (f"a: &a [{'x,' * 200}]\nb: [{'*a ,' * 200}]\n---", "more than 10,000 values"),
        (f"a: {'x' * 70_000}\n---", "longer than 65,536"),
    ],
    ids=lambda value: value[:16],
)
def test_broken_front_matter_names_its_cause(header, cause):
    for read in (read_note, Document):
        with pytest.raises(BrokenFrontMatter, match=cause):
            read(f"---\n{header}\n".encode())


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *((each, None) for each in ("", "~", "null", "NULL # none", "!!null x")),
        *((each, each) for each in ("no", "1e3", "12:30", "C# 10", "http://x.y/?a=b#c", "😀")),
        ("'null'", "null"),
        ("''", ""),
        ("'it''s'", "it's"),
        ("\tword\t", "word"),
        (r'"\u00e9\ud83d\ude00"', "é\ud83d\ude00"),
        ("one\u2028two", "one two"),
        ("one\n  two", "one two"),
        ("|\n  one\n  two", "one\ntwo\n"),
        ("[12:30, http://x.y/?a=b, ~]", ["12:30", "http://x.y/?a=b", None]),
        ("[[A note]]", [["A note"]]),
        ("[&x 1, *x, &x 2, *x]", ["1", "1", "2", "2"]),
        ("\n- B: 1\n  c:", [{"b": "1", "c": None}]),
    ],
)
def test_a_value_is_read_as_its_text(typed, value):
    assert read_note(f"---\na: {typed}\nz: 1\n---\n").fields == {"a": value, "z": "1"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a:\nz: 1", "a: new\nz: 1"),
        ("é😀:   [ 1,2 ]\n'A' : old # why", "é😀:   [ 1,2 ]\n'A': new # why"),
        ("a:\n  - 1\n  - [2]\n\n# next\nz: 1", "a: new\n\n# next\nz: 1"),
        ("a: |\n  old\n\nz: 1", "a: new\n\nz: 1"),
        ("z: &z [1]\na: *z", "z: &z [1]\na: new"),
        ("# only this", "# only this\na: new"),
        ("  z: 1", "  z: 1\n  a: new"),
        ("{}", "{a: new}"),
        ('{"z":1}', '{a: new, "z":1}'),
        ('{"a":1, "z":1}', '{"a": new, "z":1}'),
    ],
)
def test_an_edit_leaves_the_layout_around_it(before, after):
    document = Document(f"--- \n{before}\n...\n".encode())
    document.set(a="new")
    assert document.render().decode() == f"--- \n{after}\n...\n"


def test_an_edit_that_would_change_another_field_is_refused():
    document = Document(b"---\na: &shared 1\nb: *shared\n---\n")
    document.set(a=2)
    with pytest.raises(BrokenFrontMatter, match="other fields"):
        document.render()


@pytest.mark.parametrize(
    "content",
    [
        b"---\r\na: 1\nz: 1\r\n---\n\ncaf\xe9\r\n\r\nx\ry\n",
        b"---\ra: 1\r---\rBody\r",
        b"---\na: 1\n---",
    ],
)
def test_an_edit_keeps_every_other_byte(content):
    document = Document(content)
    document.set(a=1)
    assert document.render() == content
    document.set(a=2)
    assert document.render() == content.replace(b"a: 1", b"a: 2")


def test_lines_that_stay_keep_their_own_ends():
    files = MemoryFiles()
    files.contents["a"] = b"one\ntwo\r\nthree\r\nfour\n"
    edit_lines(files, "a", lambda lines: ["new", *lines[:2], lines[3]])
    assert files.contents["a"] == b"new\none\ntwo\r\nfour\n"


PIECES = [*"ab1é😀 :#-[],'\"\t\n~{}&*!|?.\\\xa0\u2028", "null", "\n---\n", "\nk: ", "\n- "]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
VALUES = st.none() | TEXTS | st.lists(TEXTS, max_size=3)


@given(st.dictionaries(st.sampled_from([*FIELDS, "new", "newer"]), VALUES, min_size=1))
def test_what_is_set_is_read_back_and_the_rest_is_kept(changes):
    document = Document(NOTE.encode())
    document.set(**changes)
    written = document.render()
    assert read_note(written) == (FIELDS | changes, "\nBody é\n")
    assert written.startswith(b"---\n# typed by hand\nStatus:")
    assert b"# for now" in written


def test_threads_do_not_disturb_each_other():
    def edit(number):
        document = Document(NOTE.encode())
        document.set(number=number)
        return read_note(document.render()).text("number")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(edit, range(64))) == [str(number) for number in range(64)]
