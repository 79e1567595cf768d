from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors import InvalidSettings
from smarthole_actors.agent import vault_tools
from smarthole_actors.agent.vault.fence import root_of

EVERYTHING = [
    ("list_files", {"pattern": "**"}),
    ("list_files", {"pattern": "../*"}),
    ("search_files", {"pattern": "SECRET", "file_pattern": "**"}),
    ("search_files", {"pattern": "SECRET", "file_pattern": ".smarthole/*"}),
]


def changes_to(path):
    return [
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "insert_after_line": 0, "content": "x"}),
        ("move_file", {"source": path, "destination": "taken.md"}),
        ("move_file", {"source": "note.md", "destination": path}),
    ]


def assert_refused(vault, requests, reason):
    before = vault.notes()
    for call in vault.calls(*requests):
        assert reason in (call.error or ""), call
    assert vault.notes() == before


def assert_out_of_reach(vault, *paths):
    for path in paths:
        looks = [("read_file", {"path": path}), ("list_files", {"path": path})]
        assert_refused(vault, looks + changes_to(path), "out of reach")
    for call in vault.calls(*EVERYTHING):
        assert "secret" not in call.result.lower()


@pytest.fixture(autouse=True)
def _a_note(vault):
    vault.put("note.md", "mine")


def test_dot_folders_are_out_of_reach_however_they_are_spelled(vault):
    for path in (".smarthole/retrospection.md", ".obsidian/data.json", "a/.git/secret", ".secret"):
        vault.put(path, "SECRET")
    assert_out_of_reach(
        vault,
        ".smarthole/retrospection.md",
        "./.SmartHole/retrospection.md",
        "a/../.smarthole/retrospection.md",
        "\\.obsidian\\data.json",
        "a/.git/secret",
        ".secret",
        ".groundwork/new.md",
    )


def test_no_link_leads_out(vault, tmp_path):
    (tmp_path / "secret.md").write_text("SECRET")
    vault.put(".smarthole/retrospection.md", "SECRET")
    (vault / "out").symlink_to(tmp_path)
    (vault / "out.md").symlink_to(tmp_path / "secret.md")
    (vault / "dangling.md").symlink_to(tmp_path / "new.md")
    (vault / "own").symlink_to(".smarthole")
    (vault / "hard.md").hardlink_to(vault / ".smarthole/retrospection.md")
    paths = ["../secret.md", "out/secret.md", "OUT/secret.md", "out.md", "dangling.md"]
    assert_out_of_reach(vault, *paths, "own/retrospection.md", "hard.md")
    assert not (tmp_path / "new.md").exists()


def test_private_files_stay_hidden_when_they_live_among_the_notes(vault):
    vault.put("Reviews/secret.md", "SECRET")
    (vault / ".smarthole").mkdir()
    (vault / ".smarthole/retrospection.md").symlink_to(vault / "Reviews/secret.md")
    vault.put("Notes/secret.md", "SECRET")
    vault.settings = {"lesson_reference_file": "Notes/secret.md"}
    assert_out_of_reach(vault, "Reviews/secret.md", "notes/SECRET.md")
    assert_refused(vault, changes_to("Reviews")[2:3], "cannot be moved")

    vault.settings["state_dir"] = vault / "State"
    read, listed = vault.calls(("read_file", {"path": "State/journal.sqlite3"}), EVERYTHING[0])
    assert "out of reach" in read.error
    assert "State" not in listed.result


def test_the_journal_is_out_of_reach_where_the_vault_is_the_state_folder(vault):
    vault.settings["state_dir"] = vault.folder
    names = ["journal.sqlite3", "journal.sqlite3-wal", "runtime.lock", "search.sqlite3"]
    *moves, listed = vault.calls(*(changes_to(name)[2] for name in names), EVERYTHING[0])
    assert ["out of reach" in (call.error or "") for call in moves] == [True] * 4
    assert [row.split()[0] for row in listed.result.splitlines()] == ["note.md"]


def test_a_link_inside_the_root_works_and_a_loop_does_no_harm(vault):
    (vault / "alias.md").symlink_to("note.md")
    (vault / "again").symlink_to(".")
    (vault / "loop").symlink_to("loop")
    vault.use("edit_file", path="alias.md", old_text="mine", new_text="ours")
    assert (vault / "note.md").read_text() == "ours"
    assert len(vault.use("list_files", pattern="**").splitlines()) == 3
    assert "links" in vault.refusal("read_file", path="loop")


@pytest.mark.parametrize("path", ["a\0b", "a\nb", "C:\\Windows\\win.ini", "a/" * 600])
def test_what_is_no_path_is_refused(vault, path):
    assert_refused(vault, changes_to(path), "is not a path")


def test_what_changes_only_by_approval_can_be_read_but_not_written(vault):
    vault.settings = {"lesson_rules_file": "Rules/house.md", "lesson_skills_folder": "Know-how"}
    guarded = [
        "Rules/house.md",
        "Know-how/tea/notes.md",
        "tasks/CLAUDE.md",
        "knowledge/self/observations.md",
        "reports/retrospective/weekly-2026-01-12.md",
        "People/ann/MEMORY.md",
        "People/ann/user_tea.md",
        "shared-rules.md",
    ]
    for path in guarded:
        vault.put(path, "approved")
    (vault / "AGENTS.md").symlink_to("shared-rules.md")
    (vault / "door.md").symlink_to("Rules/house.md")
    new = ["RULES/House.md", "claude.md", "CLAUDE.md.", "a/SKILL.md", "People/ann/new.md"]
    new += ["CLAUDE.local.md", "CLAUDE.md::$DATA"]
    requests = [each for path in (*guarded, *new, "door.md") for each in changes_to(path)]
    assert_refused(vault, requests, "only when the user approves")
    reads = vault.calls(*(("read_file", {"path": path}) for path in guarded))
    assert {call.result for call in reads} == {"1: approved"}
    assert vault.use("write_file", path="Rules/other.md", content="x")


@pytest.mark.parametrize(
    ("link", "target"),
    [
        (".claude/CLAUDE.md", "Notes/tea.md"),
        (".claude/rules", "Notes"),
        (".claude/skills/tea/SKILL.md", "Notes/tea.md"),
        ("skills/tea/steps.md", "Notes/tea.md"),
        ("reports/retrospective/weekly-2026-01-12.md", "Notes/tea.md"),
    ],
)
def test_a_note_that_a_link_makes_a_rule_or_a_skill_cannot_be_written(vault, link, target):
    vault.put("Notes/tea.md", "approved")
    (vault / "skills").mkdir()
    (vault / "skills/whole-vault").symlink_to(vault.folder)
    (vault / link).parent.mkdir(parents=True, exist_ok=True)
    (vault / link).symlink_to(vault / target)
    assert_refused(vault, changes_to("Notes/tea.md"), "only when the user approves")
    assert vault.use("write_file", path="note.md", content="x")


def test_a_folder_cannot_carry_a_guarded_file_in_or_out(vault):
    vault.put("tasks/CLAUDE.md"), vault.put("draft/self/observations.md"), vault.put("a/.git/HEAD")
    vault.put("links/keep.md")
    (vault / "links/self").symlink_to("../draft/self")
    moves = [("tasks", "old"), ("draft", "knowledge"), ("a", "b"), ("links", "knowledge")]
    requests = [("move_file", {"source": old, "destination": new}) for old, new in moves]
    assert_refused(vault, requests, "cannot be moved")


def test_each_key_stays_in_its_own_root(vault):
    vault.root = "users/{key}"
    vault.put("users/bob/secret.md", "SECRET")
    assert vault.use("list_files") == "Nothing matches *."
    assert vault.use("write_file", path="note.md", content="x") == "Created note.md (1 byte)."
    assert (vault / "users/ann/note.md").exists()
    (vault / "users/ann/bob").symlink_to("../bob")
    assert_out_of_reach(vault, "../bob/secret.md", "bob/secret.md")
    for vault.key in ("Bob", "bob/", "../users/bob", "."):
        assert "no file" in vault.refusal("read_file", path="secret.md")


@pytest.mark.parametrize("key", [".", "..", "../bob", "/", ".smarthole"])
def test_a_key_that_a_host_puts_in_raw_cannot_widen_its_root(vault, key):
    vault.root, vault.key = lambda key: f"users/{key}", key
    assert "cannot be the root" in vault.refusal("list_files")


def test_a_root_that_is_a_link_out_of_the_vault_is_refused(vault, tmp_path):
    vault.root = "users/{key}"
    (vault / "users").symlink_to(tmp_path)
    assert "leads out" in vault.refusal("list_files")


@pytest.mark.parametrize("root", ["", "/notes", "../notes", ".smarthole", "C:/notes", Path("a")])
def test_a_root_outside_the_notes_is_refused_at_once(root):
    with pytest.raises(InvalidSettings, match="root of the vault tools"):
        vault_tools(root)


@given(st.lists(st.text("aA./\\ é+", min_size=1, max_size=3), min_size=2, max_size=20, unique=True))
def test_no_two_keys_share_a_folder(keys):
    folders = [root_of("{key}", key) for key in keys]
    assert len({name.casefold() for (name,) in folders}) == len(keys)
