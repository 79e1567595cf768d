import json
import subprocess

import anyio
import pytest

from smarthole_actors import Settings
from smarthole_actors.reflection.memories.changes import apply_headless
from smarthole_actors.reflection.memories.mining import Sources, asks_for_full_mode, mine
from smarthole_actors.reflection.memories.work_history import (
    audit_candidates,
    commit_candidates,
    read_audit_history,
    read_commits,
)
from smarthole_actors.testing import ScriptedModel
from tests.reflection.learning_kit import START, operation, operations
from tests.support import real_time


def rejected(track, *codes, wrong=()):
    return {
        "track": track,
        "verdict": "rejected",
        "rejection_codes": codes,
        "false_positives": wrong,
    }


def candidates(*records, track=None):
    history = read_audit_history("audit.jsonl", "\n".join(map(json.dumps, records)).encode())
    return audit_candidates(history, track, START)


def met(*records, **options):
    return [each.name for each in candidates(*records, **options) if not each.skipped]


def test_each_threshold_at_its_edge():
    assert met(*[rejected("", "lint")] * 2) == []
    assert met(*[rejected("", "lint")] * 3) == ["rejected_lint"]
    wrong, right = rejected("", "lint", wrong=["lint"]), rejected("", "lint")
    assert "false_positives_lint" not in met(*[wrong] * 3, *[right] * 7)
    assert "false_positives_lint" in met(*[wrong] * 4, *[right] * 9)
    assert met(*[rejected("OR")] * 4) == []
    assert met(*[rejected("OR")] * 5) == ["rounds_track_or"]
    assert met(*[rejected("Café")] * 4, rejected("cafe\u0301 ")) == ["rounds_track_cafe"]
    assert met({"track": "UI", "verdict": "approved"}) == ["approved_first_time"]
    assert met(rejected("UI"), {"track": "UI", "verdict": "approved"}) == []


def test_one_track():
    records = [rejected("OR", "lint"), *[rejected("UI", "lint")] * 3]
    assert (met(*records, track="or"), met(*records, track="ui")) == ([], ["rejected_lint"])
    assert candidates(*records, track="ui")[0].source == "audit.jsonl:2,3,4"


def test_other_spellings_are_read_and_bad_lines_are_named():
    lines = [
        '{"Track": "A", "Verdict": "PENDING", "rejectionCodes": [{"code": "Lint"}]}',
        '{"verdict": "Rejected", "rejection_codes": "lint, types"}',
        "",
        "{",
        "[]",
        '{"verdict": "maybe"}',
        '{"verdict": "rejected", "rejection_codes": [[]]}',
    ]
    history = read_audit_history("a", ("\ufeff" + "\r\n".join(lines)).encode())
    assert [audit.codes for audit in history.audits] == [("lint",), ("lint", "types")]
    assert [warning.split()[0] for warning in history.warnings] == ["a:4", "a:5", "a:6", "a:7"]


def test_findings_from_one_template_stay_apart_and_are_updated(vault):
    tracks = ["OR", "A", "IN", "B", "user"]
    records = [rejected(track, f"code-{track}") for track in tracks for _ in range(5)]
    for more, summary in ([], "10 created"), ([], "10 skipped"), (records[:1], "2 updated"):
        memories = vault.folder().read().items
        sources = Sources(START, audit=candidates(*records, *more), full=True)
        found, _ = anyio.run(mine, sources, memories, None, Settings())
        assert summary in apply_headless(vault, vault.folder().path, found).summary()
    assert (len(vault.descriptions()), vault.deferred()) == (10, [])


def test_a_model_words_a_finding_and_cannot_change_its_count_or_source():
    reasons = {
        "why": "왜냐하면",
        "how_to_apply": "먼저 확인",
        "description": "린트",
        "name": "other",
    }
    model = ScriptedModel(operations(operation(quote="lint: 3 rejections", **reasons)))
    sources = Sources(START, audit=candidates(*[rejected("", "lint")] * 3), full=True)
    (found,), _ = anyio.run(mine, sources, [], model, Settings(language="ko"))
    assert (found.name, found.description, found.certain) == ("rejected_lint", "린트", True)
    assert found.source == "audit.jsonl:1,2,3"
    assert "language: ko" in model.requests[0].system


@real_time
async def test_a_run_of_fixes_in_the_git_log_is_a_candidate_for_a_person(tmp_path):
    assert await read_commits(tmp_path) == []
    make_history(tmp_path, ["Start", "fix: a", "Fix b", "Fixed c", "Rework the parser"])
    (found,) = commit_candidates(await read_commits(tmp_path), START)
    assert found.description == "3 fixes in a row ended in a large change: Rework the parser"
    assert (found.quote, found.certain) == ("fix: a", False)


def make_history(folder, subjects):
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for subject in subjects:
        (folder / "file").write_text(f"{subject}\n" * (300 if "Rework" in subject else 1))
        subprocess.run([*git, "add", "file"], check=True)
        subprocess.run([*git, "commit", "--no-gpg-sign", "-qm", subject], check=True)


@pytest.mark.parametrize(
    ("request_", "full"),
    [
        ("", False),
        ("learnings", False),
        ("뭘 배웠지?", False),
        ("Clean up", True),
        ("메모리 정리", True),
    ],
)
def test_the_mode_follows_the_request(request_, full):
    assert asks_for_full_mode(request_) is full
