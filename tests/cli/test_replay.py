import json
import shutil
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.cli.harness import ENTRIES, JOURNAL, entries, record
from tests.llm.fake_server import Fail, Hang
from tests.support import sample


def test_the_airline_sample_leaves_50_entries_that_quote_its_tool_errors(shell, vault):
    file = sample("transcripts/airline.jsonl")
    errors = {
        message["content"]
        for line in file.read_text("utf-8").splitlines()
        for message in json.loads(line)["messages"]
        if message["role"] == "tool" and message["content"].startswith("Error")
    }
    result = shell.run("replay", file)
    assert (result.status, result.err) == (0, "")
    assert result.out.startswith(f"Replayed 50 conversations: 50 new entries in vault/{ENTRIES}\n")
    assert len(set(entries(vault))) == len(entries(vault)) == 50
    assert errors
    assert [error for error in errors if error not in (vault / ENTRIES).read_text("utf-8")] == []


def test_the_plugins_data_is_replayed_and_never_written(shell, vault):
    data = vault / ".obsidian/plugins/smarthole-client/data.json"
    data.parent.mkdir(parents=True)
    messages = [{"role": "user", "content": "Add milk"}, {"role": "assistant", "content": "Done"}]
    conversation = {"id": "conv-1", "title": "Milk", "messages": messages}
    data.write_text(json.dumps({"conversationData": {"conversations": [conversation]}}))
    before = data.read_bytes(), data.stat().st_mtime_ns
    assert shell.run("replay", data).status == 0
    assert (vault / ENTRIES).read_text("utf-8").startswith("## Milk — ")
    assert (data.read_bytes(), data.stat().st_mtime_ns) == before
    assert list(data.parent.iterdir()) == [data]


def test_bad_records_are_named_and_the_others_are_replayed(shell, vault, tmp_path):
    lines = [record("one"), "{broken\n", record("two", "fine", "x" * 200), record("one")]
    (tmp_path / "in.jsonl").write_text("".join(lines))
    result = shell.run("replay", "in.jsonl", "absent.json", SMARTHOLE_MAX_MESSAGE_BYTES="100")
    assert result.status == 1
    assert "in.jsonl:2: " in result.err
    assert "in.jsonl:3: The message is larger than the limit" in result.err
    assert "absent.json: There is no such file." in result.err
    assert "Could not use 3 records or files" in result.err
    assert "Replayed 1 conversation: 1 new entry" in result.out
    assert "Skipped 1 repeat" in result.out
    assert [each["id"] for each in shell.json("history")] == entries(vault)


def test_a_deleted_entry_stays_deleted_however_much_later(shell, model, vault, three):
    shell.run("replay", three)
    (vault / ENTRIES).write_text("My own notes\n")
    with closing(sqlite3.connect(vault / JOURNAL)) as journal, journal:
        journal.executescript("UPDATE conversations SET ended_at = 1; UPDATE answered SET at = 1")
    shell.env |= {"SMARTHOLE_RETENTION_AGE": "1s", "SMARTHOLE_RETENTION_COUNT": "1"}
    model()
    shell.run("chat")  # Every runtime applies its retention when it starts.
    result = shell.run("replay", three)
    assert "0 new entries" in result.out
    assert "Skipped 3 conversations replayed before." in result.out
    assert (vault / ENTRIES).read_text() == "My own notes\n"


def test_losing_the_state_folder_adds_no_second_entry(shell, vault, three):
    shell.run("replay", three)
    before = (vault / ENTRIES).read_bytes()
    shutil.rmtree(vault / ".smarthole/state")
    assert "Skipped 3 conversations" in shell.run("replay", three).out
    assert (vault / ENTRIES).read_bytes() == before


def test_failed_reviews_are_counted_and_the_next_run_retries_them(shell, model, vault, three):
    model("Fine.", Fail(400, "out of order"))
    result = shell.run("replay", three, SMARTHOLE_MAX_CONCURRENT_REFLECTIONS="1")
    assert result.status == 1
    assert "Replayed 3 conversations: 1 new entry" in result.out
    assert result.err.count("out of order") == 1
    assert "2 retrospections failed" in result.err

    server = model("Fine.")
    result = shell.run("replay", three)
    assert result.status == 0
    assert "Replayed 2 conversations: 2 new entries" in result.out
    assert "Skipped 1 conversation replayed" in result.out
    assert (len(server.requests), len(entries(vault))) == (2, 3)


def hanging_on_the_third(model):
    """Returns an event, set once three reviews were asked for. Only the first is answered."""
    asked = threading.Event()
    model("Fine.", Hang(), lambda _: asked.set() or Hang())
    return asked


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_run_counts_what_it_finishes_for_a_stopped_one(shell, model, vault, three, stop, status):
    asked = hanging_on_the_third(model)
    replay = shell.start("replay", three, SMARTHOLE_SHUTDOWN_GRACE="0")
    asked.wait()
    replay.process.send_signal(stop)
    assert replay.finish().status == status
    owed = 3 - (len(entries(vault)) if (vault / ENTRIES).exists() else 0)

    model("Fine.")
    result = shell.run("replay", three)
    assert f"Replayed {owed} conversations: {owed} new entries" in result.out
    assert len(set(entries(vault))) == len(entries(vault)) == 3


def test_entries_owed_to_other_records_are_counted_apart(shell, model, three):
    asked = threading.Event()
    model(Hang(), Hang(), lambda _: asked.set() or Hang())
    replay = shell.start("replay", three)
    asked.wait()
    replay.process.kill()
    replay.finish()
    model("Fine.")
    result = shell.run("replay", "/dev/stdin", typed=record("Something else"))
    assert "Replayed 1 conversation: 1 new entry" in result.out
    assert "Also wrote 3 entries owed to other conversations." in result.out


def test_sigterm_is_heard_while_the_input_is_silent_and_drains(shell, model, vault):
    asked, released = threading.Event(), threading.Event()
    model(lambda _: asked.set() or (released.wait() and "Fine."))
    replay = shell.start("replay", "/dev/stdin")
    replay.type(record("Hello", "Hi"))
    asked.wait()
    replay.process.terminate()
    released.set()
    result = replay.finish()
    assert result.status == 143
    assert "Replayed 1 conversation: 1 new entry" in result.out
    assert len(entries(vault)) == 1


def test_records_killed_halfway_get_one_whole_conversation_and_entry(shell, vault, tmp_path):
    # A bad line is reported when a player gets to it, while the long records are being played.
    long = [record(*(f"{n} says {m}" for m in range(60))) for n in range(8)]
    short = [record(f"short {n}", "ok") for n in range(120)]
    (tmp_path / "in.jsonl").write_text("".join([*long, *short[:70], "{\n", *short[70:], "{\n"]))
    for line in (79, 130):
        replay = shell.start_at_terminal("replay", "in.jsonl")
        replay.expect(f"in.jsonl:{line}")
        replay.process.kill()
        replay.process.wait()
    assert "Could not use 2 records" in shell.run("replay", "in.jsonl").err

    conversations = shell.json("history", "--limit", "500")
    assert sorted(entries(vault)) == sorted(each["id"] for each in conversations)
    assert sorted(len(each["messages"]) for each in conversations) == [2] * 120 + [60] * 8


def test_a_terminal_shows_how_many_are_reviewed(shell, model, three):
    hanging_on_the_third(model)
    replay = shell.start_at_terminal("replay", three)
    replay.expect("1/3")
    replay.type("\x03")
    result = replay.finish()
    assert result.status == 130
    assert result.out.rfind("\x1b[?25h") > result.out.rfind("\x1b[?25l"), "the cursor is hidden"


def test_a_record_keeps_its_user_times_and_failed_turns(shell, tmp_path):
    def line(kind, content, minute, **more):
        message = {"role": kind, "content": content}
        at = f"2026-03-02T09:{minute:02}:00Z"
        return json.dumps(
            {"type": kind, "sessionId": "s", "timestamp": at, "message": message} | more
        )

    (logs := tmp_path / "logs").mkdir()
    failure = line("assistant", "API Error: 529", 2, isApiErrorMessage=True)
    (logs / "a.jsonl").write_text("\n".join([line("user", [{"type": "orb"}], 1), failure]))
    said = [{"role": "user", "content": "Remember that I am vegetarian."}]
    (logs / "b.json").write_text(json.dumps({"user": "ann", "messages": said}))
    (logs / "package.json").write_text("{}")
    result = shell.run("replay", logs, "--memories")
    assert result.status == 0
    assert "Passed over 1 file with no conversation" in result.out
    assert "Did not understand 1 piece of content: orb (1)" in result.err
    session = min(shell.json("history"), key=lambda each: each["started_at"])
    (asked,) = session["messages"]
    assert (asked["at"], asked["error"]) == ("2026-03-02T09:01:00Z", "API Error: 529")
    assert session["ended_at"] == "2026-03-02T09:02:00Z"
    assert [(each["user"], each["key"]) for each in shell.json("memory", "list")] == [
        ("ann", "ann")
    ]


def test_a_refused_record_leaves_its_users_other_conversations(shell, tmp_path):
    for texts in (["Hello", "Hi"], ["Again", "Yes", "x" * 200]):
        line = json.dumps({"user": "ann", **json.loads(record(*texts))})
        shell.run("replay", "/dev/stdin", typed=line, SMARTHOLE_MAX_MESSAGE_BYTES="100")
    assert [each["messages"][0]["text"] for each in shell.json("history")] == ["Hello"]
