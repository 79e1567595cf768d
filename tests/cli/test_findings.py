import json

from tests.llm.fake_server import Fail
from tests.support import sample


def booking(day, error=None, **fields):
    result = {"role": "tool", "name": "book", "content": f"Error: {error}" if error else "ok"}
    messages = [{"role": "user", "content": f"Book me in on day {day}."}, result]
    return json.dumps({"time": f"2026-03-{day:02}T12:00Z", "messages": messages, **fields}) + "\n"


def test_a_log_goes_in_and_a_ranked_list_comes_out(shell, vault):
    replayed = shell.run("replay", sample("transcripts/airline.jsonl"))
    assert "What to fix first" in replayed.out
    rows = {each["title"]: each["conversations"] for each in shell.json("findings")}
    assert (
        rows["update_reservation_flights and book_reservation failed: not enough seats on flight …"]
        == 3
    )
    assert (
        rows["book_reservation failed: payment amount does not add up, total price is … but paid …"]
        == 2
    )
    assert list(rows.values())[:4] == [3, 2, 2, 1]
    assert list(rows)[1].endswith("gift card balance is not enough")
    table = shell.run("findings")
    assert (table.status, table.err) == (0, "")
    assert "smarthole-actors history ID" in table.out
    quote = shell.json("findings")[0]["quotes"][0]
    assert quote["text"] in shell.run("history", quote["conversation_id"]).out
    for text in (table.out, (vault / ".smarthole/findings.md").read_text("utf-8")):
        assert "too rare to prove anything" in text
        assert "not enough seats on flight HAT139" in text


def test_scores_and_times_come_from_the_log(shell, tmp_path):
    log = [booking(1, "full", rating=1), booking(2, rating=5), booking(9, "full", rating=4)]
    (tmp_path / "log.jsonl").write_text("".join(log))
    refused = shell.run("replay", "log.jsonl")
    assert (refused.status, "from 1 to 5" in refused.err) == (1, True)
    assert shell.json("findings")[0]["outcomes"] is None

    assert shell.run("replay", "log.jsonl", "--score-range", 1, 5).status == 0
    (finding,) = shell.json("findings")
    assert finding["outcomes"]["failed_with"] == {"count": 1, "of": 2}
    assert [each["start"] for each in finding["periods"]] == [
        "2026-03-01",
        "2026-03-02",
        "2026-03-09",
    ]
    assert shell.json("findings", "--since", "2026-03-05")[0]["of"] == 1
    refused = shell.run("findings", "--since", "03/05/26")
    assert (refused.status, "such as 2026-03-01" in refused.err) == (2, True)


def test_a_model_is_asked_by_findings_alone_and_only_once(shell, model, three):
    model("Title: A chat\n\nThe assistant never cites its source.")
    assert "smarthole-actors findings" in shell.run("replay", three).out

    model(Fail(400, "out of order"))
    failed = shell.run("findings")
    assert (failed.status, "out of order" in failed.err, "3 reviews" in failed.err) == (
        1,
        True,
        True,
    )

    evidence = [{"review": n, "quote": "never cites its source"} for n in (1, 2, 3)]
    finding = {
        "title": "No sources",
        "topic": "prompt",
        "fix": "Ask for them.",
        "evidence": evidence,
    }
    server = model(json.dumps({"findings": [finding]}))
    for _ in range(2):
        assert [(row["title"], row["conversations"]) for row in shell.json("findings")] == [
            ("No sources", 3)
        ]
    assert len(server.requests) == 1
