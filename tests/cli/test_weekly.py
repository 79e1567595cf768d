import signal
from datetime import datetime, timedelta

import pytest

from tests.llm.fake_server import Fail, Hang
from tests.reflection.weekly.vaults import OBSERVATIONS, REPORT, WEEK, Vault, plant


@pytest.fixture
def notes(vault):
    return Vault(vault)


def test_a_week_from_review_to_finalize(shell, notes, model):
    reader = plant(notes)
    notes.write("tasks/bad/_task.md", "---\nstatus: [\n---\n")
    server = model(
        lambda request: reader.answer(
            request.body["response_format"]["json_schema"]["schema"],
            request.body["messages"][-1]["content"],
        )
    )
    done = shell.run("weekly", "2026-01-14", "--language", "Korean")
    assert done.status == 0
    assert done.out.splitlines()[:2] == [
        f"Wrote [{WEEK}]({REPORT}) in {notes.root.resolve()}",
        "2 themes, 1 contradiction, 1 stale workspace, 1 decision, 2 observation candidates",
    ]
    assert done.err.startswith("Reading notes...\ntasks/bad/_task.md was left out.")
    assert done.err.endswith("Asking the model...\n")
    assert all("Korean" in each.body["messages"][0]["content"] for each in server.requests)

    again = shell.run("weekly", "2026-01-12")
    message = f"{WEEK}.md already exists. Use --rerun to overwrite or --view to display.\n"
    assert (again.status, again.out) == (0, message)
    assert shell.run("weekly", "2026-01-18", "--view").out == f"{notes.root.resolve() / REPORT}\n"
    notes.replace("[ ] Works", "[x] Works")
    command = done.out.rpartition("run: smarthole-actors ")[2].split()
    assert shell.run(*command).out.startswith("Added 1 observation to ")
    assert "Works late." in notes.read(OBSERVATIONS)


def test_a_month_offline_with_a_bar_on_a_terminal(shell, notes):
    plant(notes)
    done = shell.start_at_terminal("monthly", "2026-01").finish()
    assert done.status == 0
    assert "Reading notes" in done.out
    assert "14/14" in done.out
    assert "need a model" in done.out
    assert "Postgres." in notes.read("reports/retrospective/monthly-2026-01.md")
    assert shell.run("monthly", "--finalize", "2026-01").out.startswith("Added 0 observations")


def test_the_nudge_and_the_default_week_follow_the_local_date(shell, notes):
    today = datetime.now().astimezone().date()
    monday = today - timedelta(days=today.weekday() + 7)
    assert (str(monday) in shell.run("weekly", "--nudge").out) == (today.weekday() >= 3)
    assert f"weekly-{monday}.md" in shell.run("weekly").out
    assert shell.run("weekly", "--nudge").out == ""


def test_a_refusing_server_gives_a_partial_report_and_says_why(shell, notes, model):
    plant(notes)
    model(Fail(401, "bad key"))
    done = shell.run("weekly", "2026-01-12")
    assert done.status == 0
    assert "bad key" in done.err
    assert "The report is partial" in done.err
    assert "(partial — 5 agents failed)" in notes.read()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_it_before_any_write(shell, notes, model, number, status):
    plant(notes)
    before = notes.files()
    model(Hang())
    running = shell.start_at_terminal("weekly", "2026-01-12")
    running.expect("Asking the model")
    running.process.send_signal(number)
    assert running.finish().status == status
    assert notes.files() == before


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("weekly --view --rerun", 2, "only one of --view and --rerun"),
        ("weekly 2026-01-12 --nudge", 2, "does not go with --nudge"),
        ("weekly 2026-01", 2, "names no week"),
        ("monthly 2026-13", 2, "names no month"),
        ("weekly --finalize 2026-01-12", 2, "no report"),
        ("weekly --vault mistyped", 2, "no vault at mistyped"),
        ("weekly 2026-01-12 --view", 1, "no report"),
    ],
)
def test_a_mistake_is_named(shell, notes, arguments, status, message):
    done = shell.run(*arguments.split())
    assert (done.status, done.out, notes.files()) == (status, "", {})
    assert message in done.err
