"""Themes, contradictions and observations."""

import json
import math

import anyio
import pytest

from smarthole_actors.reflection import weekly
from smarthole_actors.testing import ScriptedModel
from tests.reflection.weekly.vaults import HEADINGS, NOW, Reader, broken, plant
from tests.support import task_count, virtual_time


def theme(workspace, name="Cache", conclusion="Yes.", anchor="", summary="Caching."):
    return {
        "name": name,
        "workspace": workspace,
        "summary": summary,
        "conclusion": conclusion,
        "anchor": anchor,
    }


@virtual_time
async def test_a_planted_theme_contradiction_and_habit_are_found_under_other_names(vault):
    model = plant(vault)
    assert await weekly.latest_contradictions(vault.settings) == []
    result = await vault.review(model=model)

    assert (result.themes, result.contradictions, result.observations) == (2, 1, 2)
    assert (result.partial, result.warnings) == (False, ())
    assert (
        "### Theme: Database\n\nSeveral workspaces deal with Database.\n\nMulti-WS:\n"
        "- [Billing](../../workspace/billing/_workspace.md): About Database.\n"
        "- [Search](../../workspace/search/_workspace.md): About Storage engine."
    ) in vault.section("Cross-WS Themes")
    assert vault.section("Contradictions") == (
        "### Contradiction 1: Database\n\n"
        "- **WS A**: Use Postgres. — [source](../../workspace/billing/001-store.md)\n"
        "- **WS B**: Use SQLite only. — [source](../../workspace/search/001-notes.md)\n"
        "- **Proposed action**: prefer one"
    )
    early, late = (
        f"[{name}](../../inbox/journal/{name}.md)"
        for name in ("2026-01-12-090000", "2026-01-15-220000")
    )
    assert vault.section("Self Observations") == (
        "Candidates below — mark `[x]` to approve, then run `smarthole-actors weekly --finalize "
        "weekly-2026-01-12`. Unmarked items are dropped at finalize.\n\n"
        f"- [ ] Decides after a walk. (sources: {early}; {late})\n"
        f"- [ ] Works late. (sources: {late})"
    )
    sources = ("workspace/billing/001-store.md", "workspace/search/001-notes.md")
    assert await weekly.latest_contradictions(vault.settings) == [
        weekly.Contradiction(
            "Database", ("Use Postgres.", "Use SQLite only."), sources, "prefer one"
        )
    ]


@virtual_time
async def test_the_latest_report_is_the_one_whose_period_ends_last(vault):
    for name in ("weekly-2026-01-19", "monthly-2026-01", "weekly-2026-03-02 copy"):
        text = (
            f"## contradictions\r\n### Contradiction 1: {name}\r\n* **Ops**: No - [s](../../a b.md)"
        )
        vault.write(f"reports/retrospective/{name}.md", text.encode("utf-8-sig"))
    assert await weekly.latest_contradictions(vault.settings) == [
        weekly.Contradiction("monthly-2026-01", ("No",), ("a b.md",), "")
    ]
    assert not (vault.root / ".smarthole").exists()


@pytest.mark.parametrize(("workspaces", "actors"), [(3, 3), (60, 5), (61, 8), (200, 8)])
@virtual_time
async def test_themes_have_five_actors_and_eight_above_sixty(vault, workspaces, actors):
    for number in range(workspaces):
        vault.workspace(f"w{number}")
        vault.journal(f"2026-01-13-{number:06}", "A day.")
    model, tasks = Reader(seconds=1), task_count()
    await vault.review(model=model)
    assert [len(model.asked(kind)) for kind in ("themes", "observations")] == [actors, 1]
    assert sum(map(len, model.asked("themes"))) == workspaces
    assert len(set(map(id, model.clients))) == actors + 1
    assert all(client.is_closed for client in model.clients)
    assert model.most_at_once == min(actors + 1, vault.settings.max_concurrent_reflections)
    assert task_count() == tasks


@pytest.mark.parametrize(("workspaces", "filler"), [(10, "word "), (200, '語"\t')])
@virtual_time
async def test_a_large_vault_stays_within_the_budget(vault, workspaces, filler):
    text = filler * (200_000 // workspaces)
    vault.write(".claude/rules/personal-language.md", text)
    vault.note("reports/daily/2026-01-13.md", text)
    for number in range(workspaces):
        vault.workspace(f"w{number}", f"theme: T{number} = {'Long words. ' * 9}\n" * 5 + text)
        vault.decision(f"w{number}/001-a", text)
        vault.journal(f"2026-01-13-{number:06}", f"habit: {number} {'Long words. ' * 17}\n{text}")
    vault.workspace("oldest", created="2020-01-01")
    model = Reader()
    result = await vault.review(model=model)

    prompts = [
        f"{r.system}{r.messages[0].text}{json.dumps(r.output_schema)}" for r in model.requests
    ]
    tokens = [len(prompt.encode()) / 3 + 4_096 for prompt in prompts]
    assert max(tokens) <= 30_000
    assert 100_000 < sum(tokens) <= 175_000
    read = {note["workspace"] for notes in model.asked("themes") for note in notes}
    assert result.partial == (workspaces == 200) == ("workspace/oldest/" not in read)
    if result.partial:
        assert f"(partial — {201 - len(read)} workspaces beyond the token budget)" in vault.read()
        assert "notes beyond the token budget)" in vault.section("Self Observations")


@virtual_time
async def test_what_an_actor_reads(vault):
    lines = "\n".join(f"line {number}" for number in range(1, 121))
    vault.workspace("w", mentions="[people/kim, orgs/unknown]")
    vault.note("knowledge/people/kim.md", name="Jordan Kim")
    for number in range(1, 5):
        vault.note(f"workspace/w/00{number}-a.md", lines, created=f"2026-01-0{number}")
    vault.decision("w/005-d", lines)
    vault.workspace("done-before", status="completed", created="2026-01-11")
    vault.workspace("begun-later", created="2026-01-19")
    vault.workspace("planned", status="planning")
    for day in (11, 12, 19):
        vault.journal(f"2026-01-{day}-090000", lines)
    for week, mark in (("2025-12-29", "x"), ("2026-01-05", "X"), ("2026-01-19", "x")):
        text = f"## Self Observations\n- [{mark}] {week} (sources: [a](b))\n- [ ] Not approved\n"
        vault.write(f"reports/retrospective/weekly-{week}.md", text)
    model = Reader()
    await vault.review(model=model)

    ((main, *artifacts),) = model.asked("themes")
    assert main["mentions"] == "Jordan Kim, orgs/unknown"
    assert [len(each["text"].splitlines()) for each in artifacts] == [120, 120, 120, 10, 10]
    asked = model.asked("observations")
    read = {n["path"]: len(n["text"].splitlines()) for each in asked for n in each["notes"]}
    assert read == {"inbox/journal/2026-01-12-090000.md": 120, "workspace/w/005-d.md": 100}
    assert asked[0]["approved"] == ["2026-01-05"]


@virtual_time
async def test_daily_reports_are_background_for_the_themes(vault):
    model = plant(vault)
    for day in (11, 14):
        vault.note(f"reports/daily/2026-01-{day}.md", f"Day {day}.")
    await vault.review(model=model)
    (material,) = model.asked("theme groups")
    assert material["daily_reports"] == [{"date": "2026-01-14", "text": "Day 14."}]


@virtual_time
async def test_what_the_model_invents_is_never_cited(vault):
    vault.workspace("a")
    vault.decision("a/001-d")
    vault.note("workspace/a/002-newer.md", created="2026-01-16")
    vault.workspace("b")
    entry = vault.journal("2026-01-13-090000", "A day.")
    themes = [
        theme("./Workspace/A", anchor="workspace/a/009-invented.md"),
        theme("b", conclusion="No.", anchor="../../etc/hosts"),
        theme("workspace/invented/", conclusion="Maybe."),
        *(theme(id_, name="(skipped — unreadable)") for id_ in "ab"),
    ]
    candidates = [
        {"observation": "Unfounded.", "sources": ["inbox/journal/2026-01-14-000000.md"]},
        {"observation": "Founded. " + "More " * 50, "sources": ["nowhere.md", f"../../{entry}"]},
    ]
    group = {"name": "Cache", "summary": "", "action": "integrate"}
    group |= {"members": [0, 1, 2, 3, 99, -1], "conflicting": [99, 1, 2]}
    answers = {
        "themes": lambda _: {"themes": themes},
        "theme groups": lambda _: {"groups": [group, group]},
        "observations": lambda _: {"candidates": candidates},
    }
    model = Reader(answers=answers)
    result = await vault.review(model=model)

    assert (result.themes, result.contradictions, result.observations) == (1, 1, 1)
    assert sorted(warning.partition(":")[0] for warning in result.warnings) == [
        "Some observations were dropped",
        "Some themes were dropped",
    ]
    assert len(model.asked("theme groups")[0]["themes"]) == 2
    cited = [path for text, path in vault.links() if text == "source"]
    assert cited == ["workspace/a/001-d.md", "workspace/b/_workspace.md"]
    assert all((vault.root / path).is_file() for _, path in vault.links())
    assert f"Founded. {'More ' * 33}More… (sources" in vault.read()


@pytest.mark.parametrize("other", ["(in progress)", "In progress", "use redis"])
@virtual_time
async def test_an_open_or_equal_conclusion_or_a_reversal_is_no_contradiction(vault, other):
    vault.workspace("a", "theme: Cache = Use Redis.\ntheme: Queue = Kafka.")
    vault.decision("a/001-d", "theme: Queue = No queue.")
    vault.workspace("b", f"theme: Cache = {other}")
    assert (await vault.review(model=Reader())).themes == 1
    assert vault.section("Contradictions") == "(no contradictions this period)"


@virtual_time
async def test_the_limits_of_each_section(vault):
    for number in range(8):
        for side in "abc" if number == 7 else "ab":
            vault.workspace(f"{side}{number}", f"theme: T{number} = Take {side}.")
    for day in range(12, 15):
        habits = range(12) if day < 14 else [11]
        for half in (0, 1):
            text = "\n".join(f"habit: H{n}." for n in habits if n % 2 == half)
            # So long that the entries go to several actors.
            vault.journal(f"2026-01-{day}-00000{half}", text + "\n" + "word " * 12_000)
    result = await vault.review(model=Reader())
    assert (result.themes, result.contradictions, result.observations) == (5, 5, 10)
    assert vault.section("Cross-WS Themes").startswith("### Theme: T7")
    assert vault.section("Self Observations").splitlines()[2].startswith("- [ ] H11.")


@virtual_time
async def test_observations_with_one_source_only_fill_a_list_of_five(vault):
    vault.journal("2026-01-13-090000", "\n".join(f"habit: H{n}." for n in range(9)))
    assert (await vault.review(model=Reader())).observations == 5


@virtual_time
async def test_an_empty_input_skips_its_batch(vault):
    vault.decision("gone/001-d")
    model = Reader()
    await vault.review(model=model)
    assert model.requests == []
    vault.journal("2026-01-13-090000", "Nothing to see.")
    await vault.review(model=model, rerun=True)
    assert model.asked("themes") == []
    assert vault.read().endswith("\n## Self Observations\n")
    vault.workspace("w")
    await vault.review(model=model, rerun=True)
    assert vault.section("Cross-WS Themes") == "(no cross-WS themes detected this period)"


@virtual_time
async def test_failed_actors_leave_their_sections_partial_and_the_rest_stands(vault):
    model = plant(vault)

    def some_fail(notes):
        is_unlucky = not any("billing" in n["path"] or "search" in n["path"] for n in notes)
        return {"wrong": "shape"} if is_unlucky else model.themes(notes)

    model.answers["themes"] = some_fail
    result = await vault.review(model=model)
    assert (result.partial, result.contradictions, len(result.warnings)) == (True, 1, 3)
    marked = [vault.section(each).startswith("(partial — 3 agents failed)\n") for each in HEADINGS]
    assert marked == [True, True, False, False, False]


@virtual_time
async def test_if_grouping_fails_equal_names_are_grouped(vault):
    vault.workspace("a", "theme: Cache = Yes.")
    vault.workspace("b", "theme: cache = No.")
    for day in (13, 14):
        vault.journal(f"2026-01-{day}-090000", f"habit: Same.\nhabit: Day {day}.")
    model = Reader(answers={"theme groups": broken, "observation groups": broken})
    result = await vault.review(model=model)
    assert (result.themes, result.contradictions, result.observations) == (1, 1, 3)
    assert vault.read().count("(partial — 1 agents failed)") == 3
    assert "the server is down" in result.warnings[0]


@virtual_time
async def test_a_hanging_actor_times_out_and_waiting_for_a_slot_does_not_count(vault):
    model = plant(vault)
    model.seconds = 59
    slow = {"model": model, "reflection_timeout": 60, "max_concurrent_reflections": 1}
    assert not (await vault.review(**slow)).partial
    model.seconds = math.inf
    result = await vault.review(rerun=True, **slow)
    assert "(partial — 5 agents failed)" in vault.section("Cross-WS Themes")
    assert "reflection_timeout of 60 s" in result.warnings[0]


@virtual_time
async def test_a_cancelled_review_writes_nothing_and_leaves_no_task(vault):
    model = plant(vault)
    model.seconds = 100
    before, tasks = vault.files(), task_count()
    with anyio.move_on_after(10):
        await vault.review(model=model)
    assert (vault.files(), task_count()) == (before, tasks)
    assert model.clients
    assert all(client.is_closed for client in model.clients)


@pytest.mark.parametrize(
    ("language", "rule", "expected"),
    [
        (None, None, "Write in English."),
        (None, "Écrivez toujours en français.", "Écrivez toujours en français."),
        ("Korean", "Écrivez toujours en français.", "in this language: Korean."),
    ],
)
@virtual_time
async def test_every_actor_is_told_the_language(vault, language, rule, expected):
    model = plant(vault)
    if rule:
        vault.write(".claude/rules/personal-language.md", rule)
    await vault.review(model=model, language=language)
    assert len(model.requests) == 8
    assert all(expected in request.system for request in model.requests)


@virtual_time
async def test_progress_goes_through_both_stages_to_their_ends(vault):
    plant(vault)
    steps = []
    model = ScriptedModel(default='{"themes": [], "candidates": []}')
    await weekly.review(
        vault.settings, model=model, on_progress=lambda *s: steps.append(s), now=NOW
    )
    assert steps[:2] == [("reading", 0, 14), ("reading", 14, 14)]
    assert steps[-1] == ("asking", 6, 6)
