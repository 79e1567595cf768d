import stat
import unicodedata

import anyio
import pytest

from smarthole_actors import Agent, open_runtime
from smarthole_actors.agent import vault_tools
from smarthole_actors.llm import Completion, ToolResult
from smarthole_actors.testing import ScriptedModel
from tests.agent.vault.conftest import asking_for
from tests.support import real_time, virtual_time


def versions(vault, path):
    return sorted(
        file.read_bytes() for file in vault.folder.glob(f".smarthole/versions/*/*/{path}")
    )


def test_every_text_that_was_overwritten_can_be_had_back(vault_on_each_loop):
    vault, path = vault_on_each_loop, "Lists/Shop.md"
    calls = vault.calls(
        ("write_file", {"path": path, "content": "één"}),
        ("write_file", {"path": path, "content": "two"}),
        ("edit_file", {"path": path, "old_text": "two", "new_text": "three"}),
        ("write_file", {"path": path, "content": ""}),
    )
    assert [call.result for call in calls] == [
        "Created Lists/Shop.md (5 bytes).",
        "Replaced Lists/Shop.md (3 bytes).",
        "Replaced 1 of 1 occurrence in Lists/Shop.md.",
        "Replaced Lists/Shop.md (0 bytes).",
    ]
    assert versions(vault, path) == [b"three", b"two", "één".encode()]
    assert stat.S_IMODE((vault / ".smarthole/versions").stat().st_mode) == 0o700
    assert (vault / ".smarthole/versions/.gitignore").read_text() == "*\n"


def test_a_note_is_left_alone_if_its_old_text_cannot_be_kept(vault):
    vault.put("a.md", "precious")
    vault.put(".smarthole/versions", "a file where the folder should be")
    assert "versions" in vault.refusal("write_file", path="a.md", content="new")


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        ("a a\n", {"old_text": "a", "new_text": "\\1"}, "\\1 a\n"),
        ("a a\n", {"old_text": "a", "new_text": "", "replace_all": True}, " \n"),
        ("a\nb\n", {"old_text": "a\nb", "new_text": "c\nd"}, "c\nd\n"),
        ("a\nb\n", {"insert_after_line": 0, "content": "x"}, "x\na\nb\n"),
        ("a\nb\n", {"insert_after_line": 2, "content": "x\ny\n"}, "a\nb\nx\ny\n"),
        ("a\nb", {"insert_after_line": 2, "content": "x"}, "a\nb\nx"),
        ("a\nb\n", {"insert_before_line": 2, "content": "", "old_text": None}, "a\n\nb\n"),
        ("a\n\nc", {"delete_lines": {"start": 1, "end": 2}}, "c"),
        ("a\nb\nc\n", {"delete_lines": {"start": 2, "end": 3}}, "a\n"),
    ],
)
def test_an_edit_keeps_the_encoding_and_the_line_ends(vault, before, edit, after):
    forms = {"unix": ("utf-8", "\n"), "notepad": ("utf-8-sig", "\r\n"), "wide": ("utf-16", "\r\n")}
    for name, (encoding, end) in forms.items():
        vault.put(name, before.replace("\n", end).encode(encoding))
    vault.calls(*(("edit_file", {"path": name, **edit}) for name in forms))
    for name, (encoding, end) in forms.items():
        assert (vault / name).read_bytes() == after.replace("\n", end).encode(encoding)


def test_bytes_that_are_not_utf8_survive_an_edit(vault):
    note = vault.put("a.md", b"caf\xe9\nmilk\n")
    vault.use("edit_file", path="a.md", old_text="milk", new_text="tea")
    assert note.read_bytes() == b"caf\xe9\ntea\n"


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ({}, "exactly one"),
        ({"old_text": "a", "new_text": "b", "insert_after_line": 1}, "exactly one"),
        ({"old_text": "a", "content": "b"}, "goes with new_text"),
        ({"insert_after_line": 1}, "insertion with content"),
        ({"old_text": "", "new_text": "b"}, "old_text is empty"),
        ({"old_text": "A", "new_text": "b"}, "not in the file"),
        ({"insert_after_line": 3, "content": "x"}, "has 2 lines"),
        ({"insert_before_line": 0, "content": "x"}, "has 2 lines"),
        ({"delete_lines": {"start": 2, "end": 1}}, "out of range"),
        ({"old_text": "a", "new_text": "x" * 20_000, "replace_all": True}, "limit of 16 MiB"),
        ({"old_text": "b", "new_text": "\0"}, "NUL"),
        ({"path": "gone.md", "insert_after_line": 0, "content": "x"}, "no file gone.md"),
        ({"path": "NOTE.md", "old_text": "a", "new_text": "b"}, "write note.md, not NOTE.md"),
    ],
)
def test_an_edit_that_cannot_be_made_changes_nothing(vault, edit, problem):
    vault.put("note.md", "a" * 1_000 + "\nb\n")
    assert problem in vault.refusal("edit_file", **{"path": "note.md", **edit})


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("lists/new.md", "write Lists/new.md"),
        ("Lists", "not a file"),
        ("Lists/photo.png", "not a text file"),
        ("Lists/photo.png/a.md", "A file is where a folder should be"),
        ("Projects/", "names a folder"),
        ("/", "The path is empty"),
    ],
)
def test_a_write_that_would_do_harm_is_refused(vault, path, problem):
    vault.put("Lists/photo.png", b"\x89PNG\0")
    assert problem in vault.refusal("write_file", path=path, content="x")


def test_files_and_folders_move(vault):
    vault.put("Inbox/a.md", "a"), vault.put("Inbox/.DS_Store"), vault.put("b.md", "b")
    calls = vault.calls(
        ("move_file", {"source": "Inbox", "destination": "Archive/2026/"}),
        ("move_file", {"source": "b.md", "destination": "B.md"}),
        ("move_file", {"source": "B.md", "destination": "./B.md"}),
    )
    assert [call.error for call in calls] == [None] * 3
    assert vault.notes() == {"Archive/2026/a.md": b"a", "Archive/2026/.DS_Store": b"", "B.md": b"b"}


def test_a_name_as_a_mac_stores_it_is_the_name_that_the_model_types(vault):
    folder, name = (unicodedata.normalize("NFD", each) for each in ("Café", "회의.md"))
    note = vault.put(f"{folder}/{name}", "a")
    vault.use("edit_file", path="Café/회의.md", old_text="a", new_text="b")
    vault.use("move_file", source="Café/회의.md", destination="Café/new.md")
    assert not note.exists()
    assert (vault / folder / "new.md").read_text() == "b"


def test_names_that_differ_behind_two_colons_are_different_notes(vault):
    vault.put("std::map.md", "map")
    assert "no file" in vault.refusal("read_file", path="std::vector.md")
    assert "Use std - vector.md" in vault.refusal("write_file", path="std::vector.md", content="x")
    assert "Replaced" in vault.use("write_file", path="std::map.md", content="x")


@pytest.mark.parametrize(
    ("source", "destination", "problem"),
    [
        ("b.md", "Inbox/a.md", "exists"),
        ("b.md", "Inbox/A.md", "letter case"),
        ("b.md", "Inbox", "exists"),
        ("b.md", "Archive/", "names a folder"),
        ("b.md", "Archive\\", "names a folder"),
        ("gone.md", "c.md", "no file or folder"),
        ("Inbox", "Inbox/Old", "into itself"),
    ],
)
def test_a_move_never_overwrites(vault, source, destination, problem):
    vault.put("Inbox/a.md", "a"), vault.put("b.md", "b")
    assert problem in vault.refusal("move_file", source=source, destination=destination)


class Appender:
    """Adds the user's text to one note."""

    async def complete(self, request, on_text=None):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return Completion(last.text)
        return asking_for("edit_file", path="log.md", insert_after_line=0, content=last.text)


@real_time
async def test_edits_from_many_keys_at_once_all_count(vault, with_vault):
    note, keys = vault.put("log.md"), [f"key{number:02}" for number in range(20)]
    agent = Agent(tools=vault_tools("."))
    async with (
        open_runtime(with_vault(), responder=agent, model=lambda _: Appender()) as runtime,
        anyio.create_task_group() as tasks,
    ):
        for key in keys:
            tasks.start_soon(runtime.ask, key, key)
    assert sorted(note.read_text().split()) == keys


@virtual_time
async def test_without_a_vault_a_file_tool_says_what_is_missing():
    model = ScriptedModel(asking_for("list_files"), "Sorry")
    async with open_runtime(responder=Agent(tools=vault_tools(".")), model=model) as runtime:
        (call,) = (await runtime.ask("ann", "List")).tool_calls
    assert "Settings(vault=...)" in call.error
