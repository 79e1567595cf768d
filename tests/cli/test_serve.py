import os
import shlex
import shutil
import signal
import socket
import sysconfig

import httpx
import pytest

from tests.cli.harness import ENTRIES, entries
from tests.llm.fake_server import Say
from tests.support import sample
from tests.web.serving import TOKEN, serve

ASK = "chats/web/messages?reply=true"


def test_it_listens_on_loopback_with_its_token_and_stops_under_an_open_stream(shell):
    first = serve(shell)
    assert first.link.startswith("http://127.0.0.1:")
    assert first.call("GET", "session").json()["needs_model"] is True
    headers = {"authorization": f"Bearer {first.link.partition('=')[2]}"}
    with httpx.stream("GET", f"{first.url}api/chats/a/events", headers=headers, trust_env=False):
        result = first.stop()
    assert (result.status, result.err) == (143, "")

    second = serve(shell, port=first.port)
    assert second.link == first.link
    second.command.process.send_signal(signal.SIGINT)
    assert second.command.finish().status == 130


def test_the_token_is_kept_privately_outside_the_vault_until_it_is_renewed(shell, vault):
    first = serve(shell)
    assert shell.run("serve", "--new-token", "--port", first.port).status == 2
    first.stop()
    token = first.link.partition("=")[2]
    files = [each for each in shell.folder.rglob("*") if each.is_file()]
    (kept,) = [each for each in files if token.encode() in each.read_bytes()]
    assert (vault in kept.parents, kept.stat().st_mode & 0o777) == (False, 0o600)

    renewed = serve(shell, "--new-token", port=first.port)
    assert first.call("GET", "session").status_code == 401
    assert renewed.link.endswith(kept.read_text())
    command = renewed.call("GET", "session").json()["command"]
    assert command.endswith(f" serve --port {first.port} --vault {vault}")


@pytest.mark.parametrize("active", [True, False])
def test_the_command_that_it_advises_runs_in_the_same_shell(shell, monkeypatch, active):
    scripts = sysconfig.get_path("scripts")
    program = shutil.which("smarthole-actors", path=scripts)
    monkeypatch.setattr("tests.cli.harness.COMMAND", [os.path.relpath(program, shell.folder)])
    served = serve(shell, PATH=scripts if active else str(shell.folder))
    advised = shlex.split(served.call("GET", "session").json()["command"])[0]
    assert os.path.normpath(advised) == ("smarthole-actors" if active else program)


def test_flags_and_variables_fix_their_settings_and_no_secret_is_shown(shell, model, vault):
    model()
    secrets = {"SMARTHOLE_TOKEN": TOKEN, "SMARTHOLE_API_KEY": "sk-secret"}
    served = serve(shell, "--no-retrospection", **secrets)
    answer = served.call("PATCH", "settings", {"idle_timeout": "1h"})
    assert answer.json()["fixed"] == {
        "model": "SMARTHOLE_MODEL",
        "enable_conversation_retrospection": "--no-retrospection",
    }
    assert (vault / ".smarthole/settings.toml").read_text() == 'idle_timeout = "1h"\n'
    shown = served.link + answer.text + served.stop().out
    assert [secret for secret in secrets.values() if secret in shown] == []


def test_a_busy_port_is_named(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = shell.run("serve", "--port", taken.getsockname()[1])
    assert result.status == 2
    assert "Address already in use. Choose another --port" in result.err


@pytest.mark.parametrize("command", ["serve", "chat"])
def test_the_agent_works_in_a_vault_that_the_plugin_has_used(shell, model, vault, command):
    shutil.copytree(sample("smarthole-vault"), vault, copy_function=shutil.copyfile)
    data, note = ".obsidian/plugins/smarthole-client/data.json", "Lists/Shopping.md"
    before = {path: (vault / path).read_bytes() for path in (data, note, ENTRIES)}
    calls = [
        ("edit_file", {"path": note, "insert_after_line": 0, "content": "- tea"}),
        ("write_file", {"path": data, "content": "{}"}),
        ("read_file", {"path": ENTRIES}),
        ("search_files", {"pattern": "—", "file_pattern": "**"}),
    ]
    server = model(Say(calls=calls), "Added.", "Title: Tea\n\nNothing to improve.")
    if command == "chat":
        assert shell.run("chat", "--retrospection", typed="Add tea\n").status == 0
    else:
        served = serve(shell)
        served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
        assert served.call("POST", ASK, {"text": "Add tea"}).json()["text"] == "Added."
        served.call("POST", "chats/web/end")
        served.stop()
    assert (vault / note).read_bytes() == b"- tea\n" + before[note]
    assert (vault / data).read_bytes() == before[data]
    assert (vault / ENTRIES).read_bytes().endswith(before[ENTRIES])
    assert len(entries(vault)) == 1
    old_title = before[ENTRIES].decode().partition(" — ")[0]
    assert old_title not in str([request.body for request in server.requests])
