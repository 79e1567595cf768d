import json

import pytest

from tests.cli.harness import record
from tests.cli.in_process import in_process  # noqa: F401
from tests.reflection.learning_kit import lesson, lessons, operations
from tests.support import sample

LESSONS_ON = {"SMARTHOLE_ENABLE_LESSONS": "1"}
NOTHING = "RETROSPECTIVE: no qualifying lessons this session — skipped"


@pytest.fixture
def talk(tmp_path):
    file = tmp_path / "talk.jsonl"
    file.write_text(record("Add this to the rules: run the migrations before the tests", "Noted."))
    return file


def test_from_a_replay_to_an_approved_rule(shell, vault, talk):
    assert "1 lesson, 0 recurring" in shell.run("replay", talk, **LESSONS_ON).out
    (row,) = shell.run("lessons", "list").out.splitlines()[1:]
    slug, *rest = row.split("\t")
    assert rest == ["1", "pending advisor", "CLAUDE.md"]
    added = "+- Run the migrations before the tests"
    assert added in shell.run("lessons", "show", slug).out

    def approve(answer, meanwhile=lambda: None):
        asking = shell.start_at_terminal("lessons", "approve", slug)
        asking.expect(added)
        asking.expect("Apply this?")
        meanwhile()
        asking.type(f"{answer}\r")
        return asking.finish()

    assert "Nothing was changed" in approve("").out
    overtaken = approve("y", lambda: (vault / "CLAUDE.md").write_text("Typed meanwhile\n"))
    assert (overtaken.status, (vault / "CLAUDE.md").read_text()) == (1, "Typed meanwhile\n")
    assert "[advisor APPROVED]" in shell.run("lessons", "approve", slug).out
    assert shell.json("lessons", "list")[0]["status"] == "PROMOTED"
    assert f"-{added[1:]}" in shell.run("lessons", "reject", slug).out
    assert "migrations" not in (vault / "CLAUDE.md").read_text()


def test_run_is_the_fallback_for_a_failed_job(shell, vault, talk, model):
    shell.env["SMARTHOLE_MAX_CONCURRENT_REFLECTIONS"] = "1"
    model("A review.", "Not JSON", "Still not", lessons(lesson()), lessons())
    failed = shell.run("replay", talk, **LESSONS_ON)
    assert (failed.status, failed.err[:20]) == (1, "1 lessons job failed")
    assert not (vault / ".groundwork").exists()
    assert "migrate-first → housekeep" in shell.run("lessons", "run").out
    assert shell.json("jobs") == []
    assert NOTHING in shell.run("lessons", "run").out


@pytest.mark.parametrize("again", ["retry", "replay"])
def test_failed_jobs_of_both_kinds_are_run_again(shell, talk, model, again):
    shell.env |= LESSONS_ON | {"SMARTHOLE_ENABLE_MEMORIES": "1"}
    either = json.dumps(json.loads(lessons(lesson())) | json.loads(operations()))
    model(*["Not JSON"] * 5, either, either)
    assert shell.run("replay", talk).status == 1
    assert sorted(job["kind"] for job in shell.json("jobs")) == ["lessons", "memories"]
    assert shell.run(*(("jobs", "retry") if again == "retry" else ("replay", talk))).status == 0
    assert (shell.json("jobs"), shell.json("lessons", "list")[0]["recurrence"]) == ([], 1)


def test_run_reads_the_signals_of_another_programs_session(shell, vault):
    (vault / ".groundwork/learnings").mkdir(parents=True)
    (vault / ".groundwork/learnings/bad.md").write_text("---\n")
    signal = {"kind": "repeat-command", "fingerprint": "f", "detail": {"cmd": "npm test -w"}}
    lines = [json.dumps(signal | {"session_id": id_}) for id_ in ("s1", "s2")]
    (vault / ".groundwork/struggle-signals.jsonl").write_text("\n".join(lines))
    assert shell.run("lessons", "run", "--all").status == 0
    listed = shell.run("lessons", "list")
    assert "repeated-calls-of-npm-test\t2\tpromoted" in listed.out
    assert listed.err.count("bad.md is damaged") == 1
    unknown = shell.run("lessons", "run", "s3")
    assert (unknown.status, "'s3'" in unknown.err) == (2, True)


def test_the_airline_recordings_yield_signals_and_recurring_lessons(shell):
    replayed = shell.run("replay", sample("transcripts/airline.jsonl"), "--lessons").out
    assert "5 struggle signals" in replayed
    recurring = [each["slug"] for each in shell.json("lessons", "list") if each["recurrence"] > 1]
    assert recurring == ["not-enough-seats-on-flight", "payment-amount-does-not-add-up-total-price"]
