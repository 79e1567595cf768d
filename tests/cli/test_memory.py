import json

import pytest

from smarthole_actors.cli.prompts import chosen_by
from tests.cli.harness import record
from tests.cli.in_process import in_process  # noqa: F401
from tests.reflection.learning_kit import operation, operations

NOTE = "---\nname: {0}\ndescription: {1}\ntype: user\nupdated: {2}\n---\n{1}\n"


@pytest.fixture
def folder(tmp_path):
    """Two memories on one topic, outside any vault."""
    folder = tmp_path / "memory"
    folder.mkdir()
    (folder / "tea.md").write_text(NOTE.format("tea", "Loves tea", "2026-01-01"))
    (folder / "drink.md").write_text(NOTE.format("drink", "Hates tea", "2026-02-01"))
    (folder / "MEMORY.md").write_text("- [tea](tea.md) — x\n- [drink](drink.md) — y\n", "utf-8")
    return folder


@pytest.fixture
def audit(tmp_path):
    file = tmp_path / "audit.jsonl"
    codes = [["lint"], ["lint"], ["lint", "types"]]
    lines = [json.dumps({"verdict": "rejected", "rejection_codes": each}) for each in codes]
    file.write_text("\n".join([*lines, "oops"]))
    return file


def names(folder):
    return sorted(path.name for path in folder.glob("*.md"))


def test_headless_applies_a_threshold_and_leaves_a_deletion_to_review(shell, folder, audit):
    del shell.env["SMARTHOLE_VAULT"]
    mined = shell.run("memory", "mine", "--dir", folder, "--audit", audit)
    rows = [line.split("\t") for line in mined.out.splitlines() if "\t" in line][1:]
    assert [(row[1], row[3]) for row in rows] == [
        ("create", "rejected_lint"),
        ("delete", "tea"),
        ("skipped", "rejected_types"),
    ]
    assert (
        "1 created, 0 updated, 0 deleted, 1 skipped, 1 deferred. The index has 3 entries"
        in mined.out
    )
    assert (mined.status, "audit.jsonl:4" in mined.err) == (1, True)
    assert f"{folder / 'tea.md'}: duplicate" in mined.out

    id_ = shell.run("memory", "review", "--dir", folder).out.splitlines()[2].split()[0]
    assert "tea.md" in names(folder)
    assert "1 deleted" in shell.run("memory", "review", "--dir", folder, "--approve", id_).out
    assert names(folder) == ["MEMORY.md", "drink.md", "feedback_rejected_lint.md"]
    assert shell.run("memory", "check", "--dir", folder).status == 0


def test_a_terminal_waits_for_a_choice_which_may_revive_a_skipped_one(shell, folder, audit):
    del shell.env["SMARTHOLE_VAULT"]
    mining = shell.start_at_terminal("memory", "mine", "--dir", folder, "--audit", audit)
    for text in ("create", "delete", "skipped", "Apply which?"):
        mining.expect(text)
    mining.type("7\r")
    mining.expect("7 cannot be chosen")
    mining.expect("Apply which?")
    assert names(folder) == ["MEMORY.md", "drink.md", "tea.md"]
    mining.type("2-3\r")
    assert mining.finish().status == 0
    assert names(folder) == ["MEMORY.md", "drink.md", "feedback_rejected_types.md"]


def test_check_names_each_file_and_can_mend_the_index(shell, folder):
    (folder / "tea.md").rename(folder / "job.md")
    (folder / "job.md").write_text(NOTE.format("job", "A nurse", "2026-01-01"))
    checked = shell.run("memory", "check", "--dir", folder)
    assert checked.status == 1
    assert f"{folder / 'tea.md'}: missing file" in checked.out
    assert f"{folder / 'job.md'}: not indexed" in checked.out
    assert shell.run("memory", "check", "--dir", folder, "--mend").status == 0


def test_mining_the_latest_conversation_and_reviewing_at_a_terminal(shell, tmp_path, model):
    file = tmp_path / "talk.jsonl"
    file.write_text(record("I love coffee, and the export is broken", "You must be a nurse."))
    shell.run("replay", file)
    work = operation(
        action="work_item", quote="export is broken", name="export", description="Mend it"
    )
    job = operation(quote="must be a nurse", name="job", description="A nurse")
    server = model(operations(operation(), work, job))
    mined = shell.run("memory", "mine", "what did we learn?", "--language", "German").out
    assert mined.startswith("Quick mode: conversation replay-")
    assert "Work item: Mend it" in mined
    assert "German" in json.dumps(server.requests[0].body)

    reviewing = shell.start_at_terminal("memory", "review")
    reviewing.expect("Apply which?")
    reviewing.type("all but 2\r")
    reviewing.expect("Discard which?")
    reviewing.type("all\r")
    reviewing.finish()
    assert [each["name"] for each in shell.json("memory", "list")] == ["coffee", "job"]
    assert "Nothing waits" in shell.run("memory", "review").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine"], "Name a user with --user"),
        (["mine", "--user", "ann", "--track", "OR"], "no audit history has a track OR"),
        (["check", "--dir", "nowhere"], "There is no folder"),
    ],
)
def test_misuse_is_named(shell, vault, arguments, cause):
    vault.mkdir()
    refused = shell.run("memory", *arguments)
    assert (refused.status, cause.lower() in refused.err.lower()) == (2, True)


@pytest.mark.parametrize(
    ("answer", "chosen"),
    [("", set()), ("all", {1, 2}), ("all 3", {1, 2, 3}), ("all but 1", {2}), ("1, 3", {1, 3})],
)
def test_an_answer_chooses(answer, chosen):
    assert chosen_by(answer, {1, 2}, {1, 2, 3}) == chosen


@pytest.mark.parametrize("answer", ["all but", "3-1", "0", "one"])
def test_an_unclear_answer_chooses_nothing(answer):
    with pytest.raises(ValueError, match=r"not a number|cannot be chosen"):
        chosen_by(answer, {1, 2}, {1, 2, 3})


@pytest.mark.parametrize(
    ("text", "flags", "kind"),
    [
        ("Pays [red]€5[/red] for: *tea* # daily", [], "user"),
        ("猫を飼っている", [], "user"),
        ("Answer in German", ["--standing"], "feedback"),
    ],
)
def test_a_memory_is_added_for_one_user_and_removed_by_its_name(shell, vault, text, flags, kind):
    vault.mkdir()
    assert shell.run("memory", "add", text, "--user", "ann", *flags).status == 0
    (memory,) = shell.json("memory", "list")
    assert (memory["user"], memory["type"], memory["description"]) == ("ann", kind, text)
    refused = shell.run("memory", "remove", memory["name"], "--user", "bob")
    assert f"There is no memory {memory['name']}" in refused.err
    assert shell.run("memory", "remove", memory["name"], "--user", "ann").status == 0
    assert shell.json("memory", "list") == []
    assert not [each for each in vault.rglob("*.md") if text in each.read_text("utf-8")]
