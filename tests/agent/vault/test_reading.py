import os
import re

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors import Agent, open_runtime
from smarthole_actors.agent import vault_tools
from smarthole_actors.agent.vault import reading, searching
from smarthole_actors.agent.vault.searching import Glob
from smarthole_actors.testing import ScriptedModel
from tests.agent.vault.conftest import asking_for
from tests.support import real_time


def names(listing):
    return [row.partition("  (")[0] for row in listing.splitlines()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_note_reads_and_searches_the_same_however_it_was_saved(vault, encoding, end):
    vault.put("Lists/Café.md", end.join(["# Café", "", "- thé\u2028vert", ""]).encode(encoding))
    whole, part, found = vault.calls(
        ("read_file", {"path": "\\lists\\CAFE\u0301.md"}),
        ("read_file", {"path": "/Lists/Café.md", "start_line": 2, "end_line": 9}),
        ("search_files", {"pattern": "^# Café$", "context_lines": 1}),
    )
    assert whole.result == "1: # Café\n2: \n3: - thé\u2028vert"
    assert part.result == "2: \n3: - thé\u2028vert"
    assert found.result == "Lists/Café.md\n1: # Café\n2- "


def test_a_long_note_is_cut_with_a_way_on(vault):
    vault.put("many.md", "x\n" * 2_001)
    vault.put("wide.md", ("y" * 60_000 + "\n") * 2)
    vault.put("one.md", "z" * 100_001)
    many, wide, one = vault.calls(
        *(("read_file", {"path": f"{name}.md"}) for name in ("many", "wide", "one"))
    )
    assert many.result.endswith("2000: x\n[Cut here, of 2,001 lines. Go on with start_line=2001.]")
    assert wide.result.endswith("y\n[Cut here, of 2 lines. Go on with start_line=2.]")
    assert one.result.endswith("z\n[Line 1 is cut at 100,000 characters.]")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"path": "gone.md"}, "There is no file gone.md"),
        ({"path": "a.md/b.md"}, "There is no file"),
        ({"path": "a.md", "start_line": 3}, "has 2 lines"),
        ({"path": "a.md", "start_line": 2, "end_line": 1}, "before start_line"),
        ({"path": "Twins"}, "use list_files"),
        ({"path": "pipe.md"}, "not a file"),
        ({"path": "photo.png"}, "not a text file"),
        ({"path": "huge.md"}, "limit of 16 MiB"),
        ({"path": "twins/note.md"}, "There is no file"),
        ({"path": "n" * 300}, "name too long"),
    ],
)
def test_what_cannot_be_read_says_why(vault, arguments, problem):
    vault.put("a.md", "one\ntwo")
    vault.put("photo.png", b"\x89PNG\0")
    vault.put("Twins/Note.md"), vault.put("Twins/NOTE.md")
    os.mkfifo(vault / "pipe.md")
    os.truncate(vault.put("huge.md"), reading.SIZE_LIMIT + 1)
    assert problem in vault.refusal("read_file", **arguments)


def test_a_list_has_the_newest_first_and_ties_by_path(vault_on_each_loop):
    vault = vault_on_each_loop
    for path, age in [("b.md", 2), ("a.md", 2), ("new.txt", 1), ("Old/deep/c.MD", 3), ("Old", 4)]:
        os.utime(vault.put(path) if "." in path else vault / path, (0, 1e9 - age))
    top, deep, below, few, none = vault.calls(
        ("list_files", {}),
        ("list_files", {"pattern": "**/*.md"}),
        ("list_files", {"pattern": "*/?.md", "path": "old"}),
        ("list_files", {"max_results": 1}),
        ("list_files", {"pattern": "[ab].md"}),
    )
    assert names(top.result) == ["new.txt", "a.md", "b.md", "Old/"]
    assert names(deep.result) == ["a.md", "b.md", "Old/deep/c.MD"]
    assert names(below.result) == ["Old/deep/c.MD"]
    assert names(few.result) == ["new.txt", "[The newest 1 of 4.]"]
    assert none.result == "Nothing matches [ab].md."


def test_a_list_is_capped_in_length_and_in_time(vault, monkeypatch):
    for number in range(1_001):
        vault.put(f"{number}.md")
    assert vault.use("list_files", max_results=5_000).endswith("[The newest 1,000 of 1,001.]")
    monkeypatch.setattr(searching, "WALK_SECONDS", -1)
    assert "Stopped looking" in vault.use("list_files")


@given(
    st.lists(st.sampled_from(["a", "B", "/a", "?", "*a", "a*b", "/**/b", "**a"]), max_size=5),
    st.from_regex(r"[ab]{1,3}(/[ab]{1,3}){0,3}", fullmatch=True),
)
def test_a_glob_agrees_with_its_regular_expression(pieces, path):
    pattern = "".join(pieces).strip("/")
    meaning = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    expression = re.sub(r"\*\*/?|[*?]", lambda match: meaning[match[0]], pattern)
    assert Glob(pattern).matches(path) == bool(re.fullmatch(expression, path, re.IGNORECASE))


def test_a_glob_does_not_backtrack():
    assert not Glob("*a" * 100 + "b").matches("a" * 250)


def test_a_search_counts_files_and_shows_five_excerpts_of_each(vault):
    os.utime(vault.put("old.md", "milk"), (0, 0))
    vault.put("Lists/new.md", "milk\n" * 7 + "Milk\n")
    vault.put("wide.txt", "x" * 1_000 + "milk" + "y" * 1_000)
    first, text, none, no_file = vault.calls(
        ("search_files", {"pattern": "milk", "context_lines": 0, "max_results": 1}),
        ("search_files", {"pattern": "milk", "file_pattern": "*.txt"}),
        ("search_files", {"pattern": "MILK"}),
        ("search_files", {"pattern": "milk", "file_pattern": "new.md"}),
    )
    assert first.result == (
        "Lists/new.md\n1: milk\n2: milk\n3: milk\n4: milk\n5: milk\n[2 more in this file.]\n\n"
        "[More files match. Raise max_results, or narrow the search.]"
    )
    assert re.fullmatch(r"wide.txt\n1: …x{80}milky{156}…", text.result)
    assert none.result == "No match in 2 files."
    assert no_file.result.startswith("No file matches new.md")


@pytest.mark.parametrize("pattern", ["(", "a{99999999999}", "(" * 500 + ")" * 500, "(?au)a"])
def test_a_broken_pattern_is_named(vault, pattern):
    vault.put("a.md", "a")
    assert "not a regular expression" in vault.refusal("search_files", pattern=pattern)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a{999}){999}", "repeats too much"),
        ("(" * 18 + "ab" + ")+" * 18, "repeats too much"),
        ("(?ix)(a{999}) {999}", "without the flag x"),
    ],
)
def test_a_pattern_that_would_fill_the_memory_is_refused(vault, pattern, cause):
    vault.put("a.md", "a")
    assert cause in vault.refusal("search_files", pattern=pattern)


def test_an_ordinary_pattern_may_have_many_repeats(vault):
    line = "# 2026-01-12 10.0.0.1 ann@example.com"
    vault.put("a.md", line.encode() + b" caf\xe9")
    pattern = r"^#+ \d{4}(-\d{2}){2} (\d{1,3}\.){3}\d+ (\w+)@(\w+\.)+\w{2,}"
    assert vault.use("search_files", pattern=pattern) == f"a.md\n1: {line} caf\ufffd"


@real_time
async def test_a_runaway_pattern_is_stopped_and_others_are_answered_meanwhile(
    vault, with_vault, monkeypatch
):
    monkeypatch.setattr(searching, "SEARCH_SECONDS", 3)
    vault.put("a.md", "a" * 100 + "!")
    model = ScriptedModel(asking_for("search_files", pattern="(a|aa)+$"), default="Hello")
    agent = Agent(tools=vault_tools("."))
    async with open_runtime(with_vault(), responder=agent, model=model) as runtime:
        await runtime.tell("ann", "Search", message_id="1")
        while not model.requests:
            await anyio.lowlevel.checkpoint()
        assert (await runtime.ask("bob", "Hi")).text == "Hello"
        assert runtime.statistics().running_turns == 1
        (call,) = (await runtime.ask("ann", "Search", message_id="1")).tool_calls
    assert call.error == "The search was stopped after 3 s. Simplify the pattern."
