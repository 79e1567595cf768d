"""The report, the two lists and the state: each written once, whatever happens in between."""

import json
from datetime import timedelta

import anyio
import pytest

from smarthole_actors import InvalidInput, InvalidSettings, Settings, StorageError, open_runtime
from smarthole_actors.reflection import weekly
from smarthole_actors.vault.files import Folder
from tests.reflection.weekly.vaults import (
    DECISIONS,
    NOW,
    OBSERVATIONS,
    REPORT,
    STATE,
    WEEK,
    Reader,
    Vault,
    broken,
    plant,
)
from tests.support import real_time, virtual_time

LATER = NOW + timedelta(days=1)
ENTRY = (
    "- 2026-01-14: [decision] Go ahead. (source [001-d](../../workspace/w/001-d.md)) "
    "[retrospective: weekly-2026-01-12]"
)


@virtual_time
async def test_a_first_run_writes_three_files_and_a_second_nothing(vault):
    model = plant(vault)
    notes = vault.files()
    first = await vault.review(model=model)
    written, calls = vault.files(), len(model.requests)
    assert dict(written.items() - notes.items()).keys() == {REPORT, DECISIONS, STATE}
    assert vault.state() == {
        "last_run_at": "2026-01-22T09:30+09:00",
        "last_period": WEEK,
        "pending_finalize": [WEEK],
        "run_count": 1,
    }
    second = await vault.review(model=model, now=LATER)
    assert (first.written, second.written, second.contradictions) == (True, False, 1)
    assert (vault.files(), len(model.requests)) == (written, calls)


@virtual_time
async def test_a_rerun_keeps_created_other_fields_and_the_way_the_file_was_saved(vault):
    vault.decision("w/001-d")
    await vault.review()
    vault.replace("type:", "starred: true # mine\ntype:")
    vault.write(REPORT, vault.read().replace("\n", "\r\n").encode("utf-8-sig"))
    vault.task("new")
    assert (await vault.review(rerun=True, now=LATER)).decisions == 2
    assert vault.read().startswith(
        "\ufeff---\r\ncreated: 2026-01-22T09:30+09:00\r\nstarred: true # mine\r\n"
        "type: retrospective\r\ndate: 2026-01-22\r\nperiod: weekly-2026-01-12\r\n"
        "updated: 2026-01-23T09:30+09:00\r\n---\r\n\r\n# Retro"
    )
    assert vault.read(DECISIONS).count("001-d.md") == 1
    assert (vault.state()["run_count"], vault.state()["pending_finalize"]) == (2, [WEEK])


@virtual_time
async def test_a_rerun_over_broken_front_matter_still_keeps_created(vault):
    vault.task("t")
    await vault.review()
    vault.replace("type:", "tags: [open\ntype:")
    (warning,) = (await vault.review(rerun=True, now=LATER)).warnings
    assert "written anew" in warning
    assert vault.read().startswith("---\ncreated: 2026-01-22T09:30+09:00\ntype:")


@virtual_time
async def test_a_rerun_keeps_the_ticks_of_what_comes_up_again_in_any_words(vault):
    habits = "habit: Done.\nhabit: Same *.\nhabit: Unticked.\nhabit: "
    vault.journal("2026-01-13-090000", f"{habits}Walks.\nhabit: Gone.")
    await vault.review(model=Reader())
    vault.replace("[ ] Done", "[x] Done")
    await vault.finalize()
    for text in ("Same", "Walks", "Gone"):
        vault.replace(f"[ ] {text}", f"[x] {text}")
    vault.journal("2026-01-13-090000", f"{habits}Strolls.")
    result = await vault.review(model=Reader({"Strolls.": "Walks."}), rerun=True)
    lines = [line.split(" (")[0] for line in vault.section("Self Observations").splitlines()[2:]]
    assert lines == ["- [X] Done.", r"- [x] Same \*.", "- [x] Walks.", "- [ ] Unticked."]
    (warning,) = result.warnings
    assert warning == "A ticked observation did not come up again, and was left out: Gone."


@virtual_time
async def test_two_ticked_observations_are_not_joined(vault):
    vault.journal("2026-01-13-090000", "habit: Walks.\nhabit: Strolls.")
    await vault.review(model=Reader())
    vault.replace("- [ ]", "- [x]")
    await vault.review(model=Reader({"Strolls.": "Walks."}), rerun=True)
    assert await vault.finalize() == 2


@pytest.mark.parametrize("model", [None, Reader(answers={"observations": broken})])
@virtual_time
async def test_a_rerun_without_a_working_model_loses_no_tick(vault, model):
    await vault.review(model=plant(vault))
    vault.replace("[ ] Works late", "[x] Works late")
    (vault.root / "inbox/journal/2026-01-15-220000.md").unlink()
    assert (await vault.review(model=model, rerun=True)).observations == 1
    assert all((vault.root / path).is_file() for _, path in vault.links())
    assert await vault.finalize() == 1


@virtual_time
async def test_a_rerun_keeps_all_of_the_owners_own_ticked_observations(vault):
    vault.journal("2026-01-13-090000", "habit: Walks.")
    await vault.review(model=Reader())
    own = "".join(f"- [x] Mine {'and more ' * 10 * number}.\n" for number in range(11))
    vault.replace("- [ ] Walks", f"{own}- [x] Walks")
    for _ in range(2):
        assert (await vault.review(model=Reader(), rerun=True)).warnings == ()
    assert await vault.finalize() == 12


@virtual_time
async def test_a_rerun_keeps_a_copy_of_each_report_that_it_replaces(vault):
    await vault.review(model=plant(vault))
    vault.replace("## Stale", "My plan for next week.\n\n## Stale")
    replaced = []
    for _ in range(2):
        replaced.append(vault.files()[REPORT])
        await vault.review(rerun=True)
    copies = vault.root.glob(f".smarthole/versions/2026-01-22/093000-*/{REPORT}")
    assert sorted(copy.read_bytes() for copy in copies) == sorted(replaced)


@virtual_time
async def test_a_tick_set_while_the_model_is_at_work_is_kept(vault):
    model = plant(vault)
    await vault.review(model=model)

    def tick_meanwhile(listed):
        vault.replace("[ ] Works late", "[x] Works late")
        return model.observation_groups(listed)

    model.answers["observation groups"] = tick_meanwhile
    await vault.review(model=model, rerun=True)
    assert "- [x] Works late" in vault.read()


@virtual_time
async def test_decisions_keep_ninety_days_and_the_owners_own_text(vault):
    vault.decision("w/001-d")
    vault.decision("w/002-with space")
    tag = "[retrospective: weekly-2025-10-20]"
    kept = [
        "---\ntype: self\n---\n# Mine\n\nA line of 2020-01-01: prose.\n",
        f"- 2025-10-24: Ninety days. (source [a](../../a.md)) {tag}\n",
        "- 2020-01-01: Typed by hand.\n- 2020-01-02: Too. (source [e](../../e.md))\n",
        f"- 2020-01-03: With a remark. (source [f](../../f.md)) {tag} Still right.\n",
        f"- 2020-01-04: With one below. (source [g](../../g.md)) {tag}\n  - It paid off.\n",
        "- 2026-01-14: In my words. (Source: [b](<../../workspace/w/002-with space.md>))",
    ]
    old = f"- 2025-10-23: Ninety-one days, wrapped.\n  (source [c](../../c.md)) {tag}\n"
    text = "".join([kept[0], old, *kept[1:]])
    vault.write(DECISIONS, text.replace("\n", "\r\n").encode("utf-8-sig"))
    await vault.review()
    expected = f"\ufeff{''.join(kept)}\n{ENTRY}\n"
    assert vault.read(DECISIONS) == expected.replace("\n", "\r\n")


@pytest.mark.parametrize(("usual", "other"), [(" ", "\xa0"), ("\n", "\r")])
@virtual_time
async def test_files_with_other_spaces_or_line_ends_are_read_alike(vault, usual, other):
    model = plant(vault)
    await vault.review(model=model)
    vault.replace("[ ] Works", "[x] Works")
    vault.replace(usual, other)
    decisions = vault.read(DECISIONS).replace(usual, other)
    old = "- 2020-01-01: Old. [retrospective: weekly-2019-12-30]\n"
    vault.write(DECISIONS, old.replace(usual, other) + decisions)
    assert await vault.finalize() == 1
    vault.replace(usual, other, OBSERVATIONS)
    vault.replace("[X]", "[x]")
    assert await vault.finalize() == 0
    await vault.review(model=model, rerun=True)
    assert "- [X] Works" in vault.read()
    assert vault.read(DECISIONS) == decisions


@virtual_time
async def test_only_the_latest_review_lists_decisions_from_before_the_window(vault):
    vault.decision("w/001-d")
    vault.decision("w/000-earlier", created="2026-01-05")
    autumn = NOW + timedelta(days=250)
    await vault.review(WEEK, now=autumn)
    assert vault.read(DECISIONS) == f"# Decisions\n\n{ENTRY}\n"
    for earlier_or_month in ("2026-01-05", "2026-01"):
        await vault.review(earlier_or_month, now=autumn)
        assert vault.read(DECISIONS) == f"# Decisions\n\n{ENTRY}\n"
    await vault.review(now=autumn)
    assert vault.read(DECISIONS) == "# Decisions\n\n"


@virtual_time
async def test_a_decision_that_the_owner_deleted_stays_deleted(vault):
    vault.decision("w/001-d")
    await vault.review()
    vault.replace(ENTRY, "", DECISIONS)
    await vault.review()
    await vault.finalize()
    assert ENTRY not in vault.read(DECISIONS)


@virtual_time
async def test_the_state_is_merged_and_last_period_never_goes_back(vault):
    theirs = {"nudge_state": {"x": {"n": 1.5}}, "skipped_periods": ["a"], "未来": [None, "\ud800"]}
    ours = {"last_period": "weekly-2026-01-19", "pending_finalize": None, "run_count": "8"}
    vault.write(STATE, json.dumps(theirs | ours).encode("utf-8-sig"))
    await vault.review()
    ours |= {"last_run_at": "2026-01-22T09:30+09:00", "pending_finalize": [WEEK], "run_count": 9}
    assert vault.state() == theirs | ours


@pytest.mark.parametrize(
    "content", [b'{"run_count": 3,', b"[1]", b"\xff\x00", b"[" * 100_000], ids=range(4)
)
@virtual_time
async def test_an_unparsable_state_is_moved_aside(vault, content):
    vault.task("t")
    vault.write(STATE, content)
    vault.write(f"{STATE}.broken", "an earlier one")
    (warning,) = (await vault.review()).warnings
    assert f"moved to {STATE}.broken-2" in warning
    assert vault.files()[f"{STATE}.broken-2"] == content
    assert vault.read(f"{STATE}.broken") == "an earlier one"
    assert vault.state()["run_count"] == 1


@virtual_time
async def test_finalize_adds_each_ticked_observation_once(vault):
    await vault.review(model=plant(vault))
    assert not (vault.root / OBSERVATIONS).exists()
    vault.replace("[ ] Decides", "[x] Decides")
    vault.replace("## Decision Digest\n", "## Decision Digest\n- [x] In another section\n")
    ticked = vault.read()
    assert await vault.finalize("2026-01-14") == 1

    sources = "; ".join(
        f"[{name}](../../inbox/journal/{name}.md)"
        for name in ("2026-01-12-090000", "2026-01-15-220000")
    )
    listed = (
        f"# Observations\n\n- 2026-01-22: Decides after a walk. (sources: {sources}, "
        "retrospective: weekly-2026-01-12)\n"
    )
    assert vault.read(OBSERVATIONS) == listed
    assert vault.read() == ticked.replace("[x] Decides", "[X] Decides")
    assert vault.state()["pending_finalize"] == []
    assert await vault.finalize() == 0
    vault.write(REPORT, ticked.replace(sources, "; ".join(reversed(sources.split("; ")))))
    assert await vault.finalize() == 0
    assert vault.read(OBSERVATIONS) == listed


@virtual_time
async def test_finalize_reads_a_report_that_was_edited_by_hand(vault, caplog):
    await vault.review(model=plant(vault))
    vault.replace("- [ ] Works late. (sources", "* [x ] Works *very*\n  late. (sources")
    vault.replace("- [ ] Decides", "- [x] My own, with an x.\n- [X] Decides")
    vault.write(REPORT, vault.read().replace("\n", "\r\n").encode("utf-16"))
    before = vault.files()[REPORT].decode("utf-16")
    assert await vault.finalize() == 2
    assert [path for _, path in vault.links(OBSERVATIONS)] == [
        REPORT,
        "inbox/journal/2026-01-15-220000.md",
    ]
    assert ": Works *very* late. (sources" in vault.read(OBSERVATIONS)
    after = before.replace("[x ]", "[X ]").replace("[x] My", "[X] My")
    assert vault.files()[REPORT] == after.encode("utf-16")
    assert "'Decides after a walk.' is marked [X]" in caplog.text


@pytest.fixture
def crash(monkeypatch):
    """`crash(n)` fails the nth change to any file from then on."""
    countdown = [0]

    def failing(original):
        def change(*arguments, **options):
            countdown[0] -= 1
            if countdown[0] == 0:
                raise StorageError("crashed")
            return original(*arguments, **options)

        return change

    for name in ("replace", "delete"):
        monkeypatch.setattr(Folder, name, failing(getattr(Folder, name)))
    return lambda number: countdown.__setitem__(0, number)


@pytest.mark.parametrize("later_week_first", [False, True])
@virtual_time
async def test_running_again_mends_a_crash_at_any_write(tmp_path, crash, later_week_first):
    async def whole_course(crash_at):
        each, model = Vault(tmp_path / str(crash_at)), Reader()
        each.decision("w/001-d")
        each.journal("2026-01-13-090000", "habit: Works late.")
        if later_week_first:
            each.task("t", created="2026-01-20")
            await each.review("2026-01-19")
        crashes = 0
        crash(crash_at)
        for step in (lambda: each.review(model=model), each.finalize):
            try:
                await step()
            except StorageError:
                crashes += 1
                await step()
            if step != each.finalize:
                assert WEEK in each.state()["pending_finalize"]
                each.replace("[ ] Works", "[x] Works")
        return crashes, each.files()

    _, expected = await whole_course(0)
    for write in range(1, 9):
        assert await whole_course(write) == (1, expected), write
    assert await whole_course(9) == (0, expected), "there is a write that was not cut off"


@virtual_time
async def test_a_rerun_that_version_0_1_left_unfinished_is_counted_once(vault):
    await vault.review(model=plant(vault))
    for _ in range(2):
        vault.write(f".smarthole/state/{WEEK}.unfinished", "2")
        await vault.review()
        assert vault.state()["run_count"] == 2
        assert not (vault.root / f".smarthole/state/{WEEK}.unfinished").exists()


@virtual_time
async def test_a_finalize_that_fails_changes_nothing(vault):
    await vault.review(model=plant(vault))
    vault.replace("[ ] Decides", "[x] Decides")
    before = vault.files()
    (vault.root / STATE).chmod(0o444)
    with pytest.raises(StorageError, match="read-only"):
        await vault.finalize()
    assert vault.files() == before


@pytest.mark.parametrize("reached", [[OBSERVATIONS], [OBSERVATIONS, REPORT]])
@virtual_time
async def test_a_finalize_that_was_killed_is_finished_by_the_next(vault, reached):
    await vault.review(model=plant(vault))
    vault.replace("[ ] Decides", "[x] Decides")
    before = vault.files()
    await vault.finalize()
    whole = vault.files()
    for path in {REPORT, STATE} - set(reached):
        vault.write(path, before[path])
    await vault.finalize()
    assert vault.files() == whole


@virtual_time
async def test_running_again_restores_a_missing_list_or_state(vault):
    await vault.review(model=plant(vault))
    whole = vault.files()
    for path in (DECISIONS, STATE):
        (vault.root / path).unlink()
        await vault.review()
        assert vault.files() == whole


@real_time
async def test_two_reviews_at_once_beside_a_live_runtime_write_one_report(vault):
    async def respond(turn):
        return turn.text

    async def review():
        results.append(await vault.review(model=model))

    model, results = plant(vault), []
    async with (
        open_runtime(vault.settings, responder=respond) as runtime,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(review)
        tasks.start_soon(review)
        assert (await runtime.ask("a", "Hello")).text == "Hello"
    assert sorted(result.written for result in results) == [False, True]
    assert vault.state()["run_count"] == 1
    assert vault.read(DECISIONS).count("001-store.md") == 1


@virtual_time
async def test_what_cannot_be_done_is_refused_by_name(vault, tmp_path):
    with pytest.raises(InvalidSettings, match="needs a vault"):
        await weekly.review(Settings())
    with pytest.raises(InvalidInput, match="no vault at"):
        await weekly.review(Settings(vault=tmp_path / "mistyped"))
    with pytest.raises(InvalidInput, match="has not begun"):
        await vault.review("2026-01-26")
    with pytest.raises(InvalidSettings, match="API key"):
        await weekly.review(vault.settings.replace(model="anthropic:any"))
    with pytest.raises(InvalidInput, match=f"no report {REPORT}"):
        await vault.finalize()
    assert vault.files() == {}
    assert not (tmp_path / "mistyped").exists()
