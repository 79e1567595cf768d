"""The tools keep notes valid for Obsidian, and on Windows."""

import errno
import os
from pathlib import Path

import anyio
import pytest

from smarthole_actors import Agent, Settings, open_runtime
from smarthole_actors.agent import vault_tools
from smarthole_actors.agent.vault.links import Relinker
from smarthole_actors.testing import ScriptedModel
from tests.agent.vault.conftest import asking_for

LIST = "- bread\n- eggs\n"
READ = ("read_file", {"path": "List.md"})
WRITE = ("write_file", {"path": "List.md", "content": "- milk\n"})
DELETE = ("edit_file", {"path": "List.md", "delete_lines": {"start": 1, "end": 1}})
REPLACE = ("edit_file", {"path": "List.md", "old_text": "eggs", "new_text": "ham"})


def errors_around_a_hand_edit(vault, before, typed, after):
    """The runtime restarts between the two turns."""

    async def turn(calls):
        model = ScriptedModel(*(asking_for(tool, **given) for tool, given in calls), "Done")
        agent = Agent(tools=vault_tools("."))
        async with open_runtime(Settings(vault=vault.folder), responder=agent, model=model) as chat:
            return [call.error for call in (await chat.ask("ann", "Go")).tool_calls]

    note = vault.put("List.md", LIST)
    assert not any(anyio.run(turn, before))
    note.unlink() if typed is None else note.write_text(typed)
    return anyio.run(turn, after)


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        ([READ], LIST + "- candles\n", [WRITE]),
        ([READ], "- bread\n", [WRITE]),
        ([READ], None, [WRITE]),
        ([READ], "- candles\n" + LIST, [DELETE]),
        ([READ], LIST + "- candles\n", [REPLACE, WRITE]),
        ([WRITE], "- milk\n- candles\n", [("write_file", {"path": "List", "content": "x"})]),
        ([("read_file", {"path": "./list", "end_line": 1})], LIST, [WRITE]),
        (
            [READ],
            LIST + "- candles\n",
            [
                ("move_file", {"source": "List.md", "destination": "Old/New.md"}),
                ("write_file", {"path": "Old/New.md", "content": "x"}),
            ],
        ),
    ],
)
def test_a_change_from_an_older_reading_is_refused(vault, before, typed, after):
    *others, last = errors_around_a_hand_edit(vault, before, typed, after)
    assert not any(others)
    assert "since you read it" in last


@pytest.mark.parametrize(
    ("typed", "after"),
    [
        (LIST, [REPLACE, DELETE, WRITE, WRITE]),
        (LIST.replace("\n", "\r\n"), [WRITE]),
        (LIST + "- candles\n", [DELETE]),
        ("- bread\n", [READ, WRITE]),
        (None, [READ, WRITE]),
    ],
)
def test_a_change_from_what_the_note_says_now_goes_through(vault, typed, after):
    assert errors_around_a_hand_edit(vault, [READ], typed, after)[-1] is None


NOTE = "---\ntags: [a]\n---\n| a |\n|---|\n| 1 |\n| 2 |\n\n```py\nx\n```\n$$\ny\n$$\nEnd\n"


def test_an_edit_that_breaks_the_structure_is_refused(vault):
    vault.put("N.md", NOTE)
    edits = [
        *({"delete_lines": {"start": n, "end": n}} for n in (1, 3, 5, 9, 11, 14)),
        {"insert_after_line": 2, "content": "Some words"},
        {"insert_after_line": 6, "content": "Some words"},
        {"old_text": "---\ntags", "new_text": "# Title\n---\ntags"},
        {"old_text": "[a]", "new_text": "a: b: ["},
    ]
    calls = vault.calls(*(("edit_file", {"path": "N.md", **edit}) for edit in edits))
    assert [call.arguments for call in calls if "That would" not in (call.error or "")] == []
    assert (vault / "N.md").read_text() == NOTE


@pytest.mark.parametrize("indent", ["> ", "  "], ids=["callout", "list"])
def test_a_nested_table_keeps_its_head(vault, indent):
    vault.put("N.md", "".join(f"{indent}{row}\n" for row in ("| a |", "|---|", "| 1 |", "| 2 |")))
    head, row = vault.calls(
        *(("edit_file", {"path": "N.md", "delete_lines": {"start": n, "end": n}}) for n in (2, 3))
    )
    assert "cut rows off" in head.error
    assert row.error is None


def test_whole_parts_can_be_added_and_removed(vault):
    vault.put("N.md", NOTE)
    edits = [
        {"delete_lines": {"start": 9, "end": 14}},
        {"insert_after_line": 7, "content": "| 3 |"},
        {"insert_after_line": 2, "content": "done: true"},
        {"insert_after_line": 0, "content": "# Title"},
    ]
    vault.calls(*(("edit_file", {"path": "N.md", **edit}) for edit in edits))
    assert (vault / "N.md").read_text() == (
        "---\ntags: [a]\ndone: true\n---\n# Title\n| a |\n|---|\n| 1 |\n| 2 |\n| 3 |\n\nEnd\n"
    )


def test_a_new_name_gets_its_ending(vault):
    vault.put("photo.png")
    vault.calls(
        *(("write_file", {"path": p, "content": "x"}) for p in ("Ideas", "Plan v1.2", "a.csv")),
        ("move_file", {"source": "Ideas", "destination": "Node.js"}),
        ("move_file", {"source": "photo.png", "destination": "Cat"}),
    )
    assert sorted(vault.notes()) == ["Cat.png", "Node.js.md", "Plan v1.2.md", "a.csv"]


def test_a_bad_name_is_refused_with_one_that_is_taken(vault):
    names = {
        "Meeting: budget?.md": "Meeting - budget.md",
        "C# [draft]": "C (draft).md",
        "Old. /a|b.md": "Old/a - b.md",
        "nul.md": "nul note.md",
        "é" * 127 + ".md": "é" * 117 + ".md",
    }
    for given, better in names.items():
        refused, taken = vault.calls(
            *(("write_file", {"path": path, "content": "x"}) for path in (given, better))
        )
        assert f"Use {better} instead" in refused.error
        assert taken.error is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[[Plan]] ![[plan#Goal|g]]", "[[Big plan]] ![[Big plan#Goal|g]]"),
        ("| [[A/Plan.md\\|p]] |", "| [[B/C/Big plan.md\\|p]] |"),
        ('up: "[[Plan#^b1]]"', 'up: "[[Big plan#^b1]]"'),
        ('[p](Plan.md#goal "t")', '[p](../B/C/Big%20plan.md#goal "t")'),
        ("[p](<A/Plan.md>)\n[r]: ./Plan.md", "[p](<B/C/Big plan.md>)\n[r]: ../B/C/Big%20plan.md"),
        ("[[Big plan]]", "[[Z/Big plan]]"),
        ("`[[Plan]]`\n```\n[[Plan]]\n```\n[[Plans]] [x](https://example.org/Plan.md)", None),
    ],
)
def test_links_follow_a_note(text, expected):
    rival = ["Z/Big plan.md"] if "Z/" in (expected or "") else []
    moves = {"A/Plan.md": "Big plan.md" if rival else "B/C/Big plan.md"}
    relinker = Relinker(["A/Plan.md", "A/Index.md", *rival], moves)
    assert relinker.relinked(text, "A/Index.md") == (expected or text)


def test_a_move_mends_the_links_to_and_from_a_folder(vault):
    vault.put("A/Plan.md", "[i](../Index.md) ![](cat.png)")
    vault.put("A/cat.png", b"\0")
    vault.put("Index.md", "\ufeff[[A/Plan]]\r\n[[Plan]]\r\n")
    vault.put("Board.canvas", '{"file":"A/cat.png"}')
    vault.put("CLAUDE.md", "[[A/Plan]]")
    result = vault.use("move_file", source="A", destination="Old/A")
    assert "links in 3 notes. 1 note could not be changed, and kept old links: CLAUDE.md" in result
    notes = vault.notes()
    assert notes["Old/A/Plan.md"] == b"[i](../../Index.md) ![](cat.png)"
    assert notes["Index.md"] == "\ufeff[[Old/A/Plan]]\r\n[[Plan]]\r\n".encode()
    assert notes["Board.canvas"] == b'{"file":"Old/A/cat.png"}'
    assert notes["CLAUDE.md"] == b"[[A/Plan]]"


@pytest.mark.parametrize("pattern", ["^b$", r"\Ab\Z", r"(?<!\s)b(?!\s)", r"b\s*+$", "(?i)B"])
def test_a_search_matches_line_by_line(vault, pattern):
    vault.put("N.md", "a\r\nb\r\n c\r\n")
    assert "2: b" in vault.use("search_files", pattern=pattern)


def test_a_disk_without_inode_numbers_hides_what_is_private_and_no_more(vault, monkeypatch):
    real = os.stat

    def stat(*arguments, **options):
        status = real(*arguments, **options)
        return os.stat_result((status[0], 0, *status[2:]), {"st_mtime_ns": status.st_mtime_ns})

    vault.put("housekeep/reference/lessons.md", "word")
    vault.put("N.md", "word")
    monkeypatch.setattr(os, "stat", stat)
    assert vault.use("search_files", pattern="word") == "N.md\n1: word"


def test_a_move_waits_for_an_open_file(vault, monkeypatch):
    real, denials = Path.rename, [PermissionError(errno.EACCES, "Access is denied")] * 2

    def rename(old, new):
        if denials:
            raise denials.pop()
        return real(old, new)

    vault.put("a.md")
    monkeypatch.setattr(Path, "rename", rename)
    assert vault.use("move_file", source="a.md", destination="b.md") == "Moved a.md to b.md."


def test_a_rename_may_change_only_the_letter_case(vault, monkeypatch):
    """As on Windows, such paths are equal and lead to one file."""
    real = os.lstat

    def either_case(path, **options):
        is_new = str(path).endswith("Plan.md") and "plan.md" in os.listdir(vault.folder)  # noqa: PTH208
        return real(str(path).replace("Plan.md", "plan.md") if is_new else path, **options)

    vault.put("plan.md")
    vault.put("Index.md", "[[plan]]")
    monkeypatch.setattr(type(vault.folder), "__eq__", lambda a, b: str(a).lower() == str(b).lower())
    monkeypatch.setattr(os, "lstat", either_case)
    assert "Moved plan.md to Plan.md" in vault.use("move_file", source="plan", destination="Plan")
    assert (vault / "Index.md").read_text() == "[[Plan]]"
