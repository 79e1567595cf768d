"""Vaults that were not laid out for the review: each note is used or named."""

import json

import pytest

from tests.reflection.weekly.vaults import Reader, on_one_loop


def journal_calls(model):
    return [[note["path"] for note in asked["notes"]] for asked in model.asked("observations")]


@on_one_loop
async def test_statuses_are_read_in_other_words_and_unknown_ones_are_named(vault):
    vault.workspace("hunt", status="In-Progress", created="2025-11-02")
    vault.workspace("odd", status="simmering")
    vault.workspace("resting", status="on-hold", updated="2026-01-14")
    vault.note("workspace/headless/001-a.md")
    vault.task("2026/invoice", "# Invoice", status="Completed")
    vault.task("strange", status="sorted")
    vault.task("later", status="open")
    vault.write("inbox/journal/2026-01-13.txt", "Hello")
    result = await vault.review()
    assert (result.stale_workspaces, result.decisions) == (1, 1)
    assert sorted(warning.split()[0] for warning in result.warnings) == [
        "inbox/journal/2026-01-13.txt",
        "tasks/strange/_task.md",
        "workspace/headless",
        "workspace/odd/_workspace.md",
        "workspace/resting/_workspace.md",
    ]


@on_one_loop
async def test_what_the_digest_has_no_room_for_is_named(vault):
    for number in range(8):
        vault.task(f"t{number}")
    (warning,) = (await vault.review()).warnings
    assert warning.endswith("no room for 1 note: tasks/t7/_task.md.")


@pytest.mark.parametrize(
    ("configuration", "entry"),
    [
        (None, "inbox/journal/2026/01/2026-01-{}.md"),
        (None, "2026-01-{}.md"),
        (None, "Diary/2026/01-January/{}.md"),
        (None, "Diary/Log 2026-01-{}.md"),
        ({"folder": "Days/", "format": "DD-MM-YY [on] dddd"}, "Days/{}-01-26 on Monday.md"),
        ({"format": "MM-DD-YYYY"}, "01-{}-2026.md"),
        ([], "2026-01-{}.md"),
    ],
)
@on_one_loop
async def test_daily_notes_are_found_and_read_in_one_call(vault, configuration, entry):
    if configuration is not None:
        vault.write(".obsidian/daily-notes.json", "\ufeff" + json.dumps(configuration))
    paths = [vault.write(entry.format(day), "habit: Works late.") for day in (12, 13, 14, 19)]
    vault.write("Recipes/Soup.md", "Leeks")
    (vault.root / "Recipes/up").symlink_to(vault.root)
    result = await vault.review(model=(model := Reader()))
    assert journal_calls(model) == [paths[:3]]
    assert (result.observations, result.warnings) == (1, ())


@on_one_loop
async def test_a_large_journal_goes_whole_to_as_few_actors_as_hold_it(vault):
    for day in range(12, 18):
        vault.journal(f"2026-01-{day}", "word " * 4_000)
    await vault.review(model=(model := Reader()))
    assert list(map(len, journal_calls(model))) == [3, 3]
    assert "…" not in str(model.asked("observations"))


@on_one_loop
async def test_folders_are_settings(vault):
    vault.note("My/Projects/Shed.md", "theme: Wood = Oak.", status="active", created="2025-12-01")
    vault.note("My/Projects/Boat/Boat.md", "theme: Wood = Ash.", status="open", date="2026-01-12")
    vault.note("My/Projects/Boat/log/Hull.md", "We use ash.", type="decision", date="2026-01-13")
    vault.note("Todo/Taxes.md", status="done", updated="2026-01-14")
    vault.note("Diary/A good day.md", "habit: Works late.", date="2026-01-15")
    result = await vault.review(
        model=Reader(),
        review_workspaces_folder="My\\Projects/",
        review_tasks_folder="Todo",
        review_journal_folder="Diary",
        review_daily_reports_folder="Mistyped",
    )
    counts = (result.themes, result.stale_workspaces, result.decisions, result.observations)
    assert counts == (1, 1, 2, 1)
    assert result.warnings == (
        "There is nothing in Mistyped/. Check the setting review_daily_reports_folder.",
    )


@pytest.mark.parametrize(
    "body",
    [
        "Oak.\n## Options considered\n- Granite\n- Laminate\n## Next steps\nMeasure.",
        "Oak.\n## Was noch im Rennen war\n- Granite\n- Laminate",
        "## Alternatives\nGranite.\n## What we do\nOak.",
        "## Rejected decisions\nGranite.\n## Conclusion\nOak.",
        "## Not chosen\nGranite.\n### Outcome\nGranite cracks.\n## Chosen option\nOak.",
        "## Options\n### Granite\nDear.\n### Oak (chosen)\nWarm.",
        "## Decision\n### Granite (rejected)\nDear.\n### Option B\nOak.",
        "## Decision\nOptions considered:\n\n- Granite\n- Laminate\n\nOak.",
        "## Decision\n- ~~Granite~~\n- Rejected: Laminate\n- Oak",
        "## Decision\n- [ ] Granite\n- [x] Oak",
        "## Decision\nWe rejected the rest: Oak.",
        "## Decision: Option B, Oak\nWarm.",
        "## 選択肢\nGranite\n## 方針\nOak",
    ],
)
@on_one_loop
async def test_a_rejected_option_is_not_the_decision(vault, body):
    vault.decision("kitchen/001-worktop", f"# Worktop\n{body}")
    await vault.review()
    line = vault.section("Decision Digest")
    assert "Oak" in line
    assert "Granite" not in line
    assert "Laminate" not in line
