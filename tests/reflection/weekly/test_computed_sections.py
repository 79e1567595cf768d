"""Stale workspaces and the decision digest, which need no model."""

import re
import shutil

import pytest

from tests.reflection.weekly.vaults import HEADINGS, NOW, WEEK, Vault, on_one_loop
from tests.support import real_time, sample, virtual_time

NEEDS_MODEL = "(needs a model — the offline model cannot write this section)"


def rows(vault):
    return re.findall(r"\| \[(.*)\]\(.*\) \| (\S+) \| (\S+) \| (\S+) \|", vault.read())


def digested(vault, *path):
    return re.findall(r"\(source \[(.*?)\]", vault.section("Decision Digest", *path))


@real_time
async def test_the_sample_vault(tmp_path):
    shutil.copytree(sample("rill-vault"), tmp_path / "copy", copy_function=shutil.copyfile)
    vault = Vault(tmp_path / "copy")
    for folder in [vault.root, *(path for path in vault.root.rglob("*") if path.is_dir())]:
        folder.chmod(0o755)
    before = vault.files()
    result = await vault.review("2026-01-15")
    assert (result.period, result.written, result.warnings) == (WEEK, True, ())
    assert [row[1:] for row in rows(vault)] == [("2026-01-10", "8d", "on-hold")]
    assert vault.section("Decision Digest").startswith(
        "- 2026-01-12: [decision] Option A: Silent Refresh is adopted."
    )
    assert result.decisions == 1
    assert [vault.section(HEADINGS[n]) for n in (0, 1, 4)] == [NEEDS_MODEL] * 3
    assert [(vault.root / path).is_file() for _, path in vault.links()] == [True, True]
    assert before.items() <= vault.files().items()


@virtual_time
async def test_an_empty_vault_gets_every_heading_and_placeholder(vault):
    result = await vault.review()
    assert vault.read() == (
        "---\ncreated: 2026-01-22T09:30+09:00\ntype: retrospective\ndate: 2026-01-22\n"
        "period: weekly-2026-01-12\n---\n\n# Retrospective — weekly-2026-01-12\n\n"
        "## Cross-WS Themes\n\n(no data this period)\n\n"
        "## Contradictions\n\n(no contradictions this period)\n\n"
        "## Stale Workspaces\n\n(no stale workspaces)\n\n"
        "## Decision Digest\n\n(no decisions recorded this period)\n\n"
        "## Self Observations\n\n(no journal data this period)\n"
    )
    assert "nothing in workspace/" in result.warnings[0]


@virtual_time
async def test_stale_is_more_than_seven_days_and_close_is_more_than_thirty(vault):
    vault.workspace("seven", created="2026-01-11")
    vault.workspace("eight", created="2026-01-10T23:59+09:00")
    vault.workspace("touched", created="2025-01-01", updated="2026-01-17")
    vault.workspace("resting", created="2025-01-01", status="on-hold")
    vault.workspace("thirty", created="2025-01-01", updated="2025-12-02")
    vault.note("workspace/thirty/001-a.md", created="2025-12-19")
    vault.workspace("older", created="2025-12-01")
    vault.note("workspace/older/001-a.md", created="2025-12-18")
    vault.note("workspace/older/002-after-the-week.md", created="2026-01-19")
    assert (await vault.review()).stale_workspaces == 3
    assert vault.section("Stale Workspaces").startswith(
        "| WS | Last updated | Days stale | Suggestion |\n|---|---|---|---|\n"
        "| [Older](../../workspace/older/_workspace.md) | 2025-12-01 | 48d | close |\n"
    )
    assert rows(vault)[1:] == [
        ("Thirty", "2025-12-02", "47d", "on-hold"),
        ("Eight", "2026-01-10", "8d", "close"),
    ]


@virtual_time
async def test_a_week_that_is_not_over_counts_age_up_to_today(vault):
    vault.workspace("fresh", created="2026-01-16")
    result = await vault.review(NOW.date())
    assert result.stale_workspaces == 0
    assert result.warnings == ("weekly-2026-01-19 is not over. Rerun its review after 2026-01-25.",)


@virtual_time
async def test_the_digest_has_the_seven_best_by_weight_times_mentions(vault):
    def mentions(count):
        return f"[{', '.join(f'people/p{n}' for n in range(count))}]"

    vault.workspace("a")
    vault.workspace("c", status="completed")
    for name, count in {"a/1-a4": 4, "a/2-a3": 3, "a/3-a1": 1, "a/4-a0": 0, "c/1-c4": 4}.items():
        vault.decision(name, f"# {name[4:]}", mentions=mentions(count))
    vault.decision("c/2-c6", "# c6\n\n[x](orgs/x.md), projects/y, people/p0", mentions=mentions(4))
    vault.task("t4", mentions=mentions(4))
    vault.task("t1", mentions=mentions(1))
    await vault.review()
    assert digested(vault) == ["c6", "a4", "t4", "c4", "a3", "a1", "t1"]


@virtual_time
async def test_only_the_periods_decisions_and_finished_tasks_count(vault):
    vault.workspace("w", status="on-hold")
    vault.decision("w/1-monday", created="2026-01-12T00:00+09:00")
    vault.decision("w/2-sunday", created="2026-01-18T23:59-08:00")
    vault.decision("w/3-before", created="2026-01-11T23:59-08:00", updated="2026-01-14")
    vault.decision("w/4-after", created="2026-01-19T00:00+09:00")
    vault.decision("w/5-research", type="research")
    vault.decision("w/_summary")
    vault.task("finished", created="2025-01-01", updated="2026-01-13")
    vault.task("finished-later", updated="2026-01-20")
    vault.task("open", status="open")
    vault.note("tasks/flat.md", created="2026-01-13", status="done")
    vault.note("tasks/CLAUDE.md", created="2026-01-13", status="done")
    vault.write("workspace/CLAUDE.md", "A guide.")
    assert (await vault.review()).warnings == ()
    assert digested(vault) == ["finished", "flat", "2-sunday", "1-monday"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("## Problem\n\nSlow.\n\n## Decision\n\n**Cache** it,\nnow.\n\nMore.", "Cache it, now."),
        ("## Decision drivers\n\n- Cost\n\n## Decision Outcome\n\nBuy.", "Buy."),
        ("## Decision criteria\n\nCost.\n\n## Pricing decision\n\nFree.", "Free."),
        ("## 背景\n\n遅い。\n\n## 決定事項\n\n- 移行する", "移行する"),
        ("## Lage\n\nAlt.\n\n## 3. Entscheidung\n\nNeu.", "Neu."),
        ("## Why\n\nSlow.\n\n## Decision: Use Redis\n\nToday.", "Decision: Use Redis; Today."),
        ("## Why\n\nSlow.\n\n## Conclusion\n\nWait.", "Wait."),
        ("## Ratiba\n\n- One\n  - detail\n- [x] Two\n\n## Zaidi\n\nNo.", "One; Two"),
        ("## Decision\n\nWe will:\n\n1. Build\n2. Ship", "We will: Build; Ship"),
        ("## Decision\n\n### Option B\n\nCheaper.", "Option B; Cheaper."),
        ("## Plan\n\nGo.\n\n```\n## Decision\nNo.\n```", "Go."),
        ("## Decision\n\n<!-- fill in -->\n\nSee [this](002-x.md).", "See this."),
        ("Why\n---\nSlow.\n\nDECISION\n---\n> Rewrite.", "Rewrite."),
        ("# Why\n\nSlow.\n\n# Decision\n\nBuy.", "Buy."),
        ("# Decision: Use Redis\n\n## Why\n\nSlow.", "Decision: Use Redis"),
        ("# Decision\n\n## Plan\n\nGo.", "Go."),
        ("Decided: 2026-01-14\n**Decision**: Buy\nit.\n\n## Why\n\nSlow.", "Decision: Buy it."),
        ("# Plans\n\n## Why\n\nSlow.\n\n## Decision\n\n| a |\n|---|\n| b |", "Plans"),
        ("# Title\n\nNo sections.", "No sections."),
        ("# Only a title", "Only a title"),
    ],
)
@on_one_loop
async def test_a_heading_that_names_the_decision_goes_before_the_first(vault, body, expected):
    vault.decision("w/001-d", body)
    await vault.review()
    assert vault.section("Decision Digest").startswith(f"- 2026-01-14: [decision] {expected} (sou")


@virtual_time
async def test_a_task_is_its_title_and_the_first_line_of_its_goal(vault):
    vault.task("t", "# Ship it\n\n## Background\nLong.\n\n## Goal\nBe done.\nAnd rest.")
    await vault.review()
    assert vault.section("Decision Digest") == (
        "- 2026-01-14: [task] Ship it — Be done. (source [Ship it](../../tasks/t/_task.md))"
    )


@virtual_time
async def test_a_week_across_new_year_and_a_month(vault):
    for day in ("2025-12-28", "2025-12-29", "2025-12-31", "2026-01-04", "2026-01-05"):
        vault.task(day, created=day)
    week = await vault.review("2026-01-01")
    assert week.path.name == "weekly-2025-12-29.md"
    assert digested(vault, week.path) == ["2026-01-04", "2025-12-31", "2025-12-29"]
    month = await vault.review("monthly")
    assert month.path.name == "monthly-2025-12.md"
    assert digested(vault, month.path) == ["2025-12-31", "2025-12-29", "2025-12-28"]
    assert vault.state()["last_period"] == "weekly-2025-12-29"
    assert vault.state()["pending_finalize"] == ["weekly-2025-12-29", "monthly-2025-12"]
