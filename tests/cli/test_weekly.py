import shlex
import signal
from datetime import datetime, timedelta

import anyio
import pytest

from smarthole_actors import InvalidInput
from smarthole_actors.cli.weekly import ReviewFlags, run
from tests.llm.fake_server import Fail, Hang
from tests.reflection.weekly.vaults import OBSERVATIONS, REPORT, WEEK, Vault, broken, plant


@pytest.fixture
def notes(vault):
    return Vault(vault)


@pytest.fixture
def ask(notes, capsys):
    """Runs a command in this process, which is far quicker. Gives its status and output."""

    def ask(kind, when=None, *, view=False, rerun=False, finalize=None, nudge=False):
        flags = ReviewFlags(kind, when, view, rerun, finalize, nudge)
        return anyio.run(run, flags, notes.settings), capsys.readouterr().out

    return ask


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

    assert shell.run("weekly", "2026-01-18", "--view").out == f"{notes.root.resolve() / REPORT}\n"
    del shell.env["SMARTHOLE_VAULT"]
    notes.replace("[ ] Works", "[x] Works")
    command = shlex.split(done.out.rpartition("run: smarthole-actors ")[2])
    assert shell.run(*command).out.startswith("Added 1 observation to ")
    assert "Works late." in notes.read(OBSERVATIONS)


def test_a_month_offline_with_a_bar_on_a_terminal(shell, notes, ask):
    plant(notes)
    done = shell.start_at_terminal("monthly", "2026-01").finish()
    assert done.status == 0
    assert "Reading notes" in done.out
    assert "14/14" in done.out
    assert "need a model" in done.out
    assert "Postgres." in notes.read("reports/retrospective/monthly-2026-01.md")
    assert ask("monthly", finalize="2026-01")[1].startswith("Added 0 observations")


def test_a_report_is_written_again_only_on_request(ask):
    assert ask("weekly", "2026-01-12", view=True) == (1, "")
    assert ".smarthole/versions/" not in ask("weekly", "2026-01-12", rerun=True)[1]
    message = f"{WEEK}.md already exists. Use --rerun to overwrite or --view to display.\n"
    assert ask("weekly", "2026-01-12") == (0, message)
    assert "kept in .smarthole/versions/" in ask("weekly", "2026-01-12", rerun=True)[1]


def test_the_nudge_and_the_default_week_follow_the_local_date(shell, ask):
    today = datetime.now().astimezone().date()
    monday = today - timedelta(days=today.weekday() + 7)
    assert (str(monday) in shell.run("weekly", "--nudge").out) == (today.weekday() >= 3)
    assert f"weekly-{monday}.md" in ask("weekly")[1]
    assert ask("weekly", nudge=True) == (0, "")


def test_a_refusing_server_gives_a_partial_report_and_says_why(shell, notes, model):
    plant(notes)
    model(Fail(401, "bad key"))
    done = shell.run("weekly", "2026-01-12", "--rerun")
    assert done.status == 1
    assert "bad key" in done.err
    assert "The report is partial" in done.err
    assert "(partial — 5 agents failed)" in notes.read()


def test_a_partial_report_with_findings_is_a_success(notes, ask, monkeypatch):
    reader = plant(notes)
    reader.answers["observations"] = broken
    monkeypatch.setattr(
        "smarthole_actors.reflection.weekly.pipeline.model_factory", lambda _: reader
    )
    assert ask("weekly", "2026-01-12")[0] == 0
    assert "agents failed" in notes.read()


def test_a_signal_stops_it_before_any_write(shell, notes, model):
    plant(notes)
    before = notes.files()
    model(Hang())
    running = shell.start_at_terminal("weekly", "2026-01-12")
    running.expect("Asking the model")
    running.process.send_signal(signal.SIGTERM)
    assert running.finish().status == 143
    assert notes.files() == before


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("weekly", {"view": True, "rerun": True}, "only one of --view and --rerun"),
        ("weekly", {"when": "2026-01-12", "nudge": True}, "does not go with --nudge"),
        ("weekly", {"when": "2026-01"}, "names no week"),
        ("monthly", {"when": "2026-13"}, "names no month"),
        ("weekly", {"finalize": "2026-01-12"}, "no report"),
    ],
)
def test_a_mistake_is_named(notes, ask, kind, flags, message):
    with pytest.raises(InvalidInput, match=message):
        ask(kind, **flags)
    assert notes.files() == {}


def test_a_mistyped_vault_is_refused(shell):
    done = shell.run("monthly", "--view", "--vault", "mistyped")
    assert (done.status, done.out) == (2, "")
    assert "no vault at mistyped" in done.err
