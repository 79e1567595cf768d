import codecs
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smarthole_actors.vault import notes as front_matter
from smarthole_actors.vault.notes import BrokenFrontMatter, Document, read_note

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
        (f"a: &a [{'x,' * 200}]\nb: [{'*a ,' * 200}]\n---", "more than 10,000 values"),
        (f"a: {'x' * 70_000}\n---", "longer than 65,536"),
    ],
    ids=lambda value: value[:16],
)
def test_broken_front_matter_names_its_cause(header, cause):
    for read in (read_note, Document):
        with pytest.raises(BrokenFrontMatter, match=cause):
            read(f"---\n{header}\n".encode())


PIECES = st.sampled_from(
    [*"ab1é :#-[],'\"\t~{}&?.\\", "null", "\nk: ", "\nj:", "\n- ", "\n  - ", "\n", "[a, b]", "\xa0"]
)


@settings(max_examples=1_500)
@given(st.lists(PIECES, max_size=7).map("".join))
def test_the_fast_path_agrees_with_the_parser(rest):
    header = f"a: {rest}\n"
    try:
        scanned = front_matter._scanned(header)
    except front_matter._NotPlain:
        return
    assert scanned == front_matter._parsed(header)


def test_threads_do_not_disturb_each_other():
    def edit(number):
        document = Document(NOTE.encode())
        document.set(number=number)
        return read_note(document.render()).text("number")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(edit, range(64))) == [str(number) for number in range(64)]


def test_a_plain_note_loads_no_yaml_library():
    program = (
        "import sys; from smarthole_actors.vault.notes import read_note; "
        r"assert read_note('---\na: [b]\nc:\n- d\n---\n').fields == {'a': ['b'], 'c': ['d']}; "
        "assert 'ruamel.yaml' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
