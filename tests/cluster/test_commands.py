"""`worker`, and `chat` and `serve` with `--cluster`, as a user runs them."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from smarthole_actors import InvalidSettings, StorageError
from smarthole_actors.cluster import client, connect
from tests.cli.harness import Shell
from tests.cluster.host import notes, release, until
from tests.cluster.rig import HERE, as_variables
from tests.cluster.watching import on_asyncio
from tests.support import ROOT
from tests.web.serving import BEARER, TOKEN, serve

pytestmark = pytest.mark.cluster

RESPONDER = ("--responder", "host:respond")


@pytest.fixture
def shell():
    with ExitStack() as cleanup:
        yield Shell(HERE, cleanup)


@pytest.fixture
def worker(rig):
    return "worker", "--cluster", rig.url, "--no-register", "--port", 0


def test_chat_shows_replies_tools_and_the_retrospection(shell, rig, key):
    result = shell.run("chat", "--cluster", rig.url, "--key", key, typed="/end\nhi\nstream\n")
    shown = ["No conversation", "assistant: 0 hi", "look", "one two", "ended.", "Ask which shop."]
    places = [result.out.index(text) for text in shown]
    assert (result.status, places) == (0, sorted(places))


def test_chat_does_not_wait_out_an_outage(shell, rig, key):
    result = shell.run("chat", "--cluster", rig.url, "--key", key, typed=f"review:{key}:outage\n")
    release(key)
    assert (result.status, "Ask which shop." in result.out) == (0, False)


@on_asyncio
async def test_ctrl_c_stops_a_reply_on_a_worker(shell, rig, key):
    chat = shell.start_at_terminal("chat", "--cluster", rig.url, "--key", key)
    chat.expect("you")
    chat.type("hold\r")
    await until(lambda: notes("turn", key))
    chat.type("\x03")
    chat.expect("so far")
    chat.expect("Stopped.")


def test_serve_answers_and_streams_from_the_cluster(shell, rig, key):
    served = serve(shell, "--cluster", rig.url, SMARTHOLE_TOKEN=TOKEN)
    events = f"{served.url}api/chats/{key}/events"
    with httpx.stream("GET", events, headers=BEARER, trust_env=False, timeout=20) as stream:
        answer = served.call("POST", f"chats/{key}/messages?reply=true", {"text": "hi"})
        assert answer.json()["text"] == "0 hi"
        assert served.call("GET", f"chats/{key}/status").json()["idle_at"]
        served.call("POST", f"chats/{key}/end", {}).raise_for_status()
        data = (line[6:] for line in stream.iter_lines() if line.startswith("data: "))
        seen = [json.loads(next(data))["type"] for _ in range(4)]
        assert seen == ["message", "reply", "ended", "retrospection"]
        result = served.stop()
    assert (result.status, result.err) == (143, "")


def test_a_worker_names_every_setting_that_it_cannot_honour(shell, worker):
    unsupported = {
        "on_busy": "merge",
        "merge_window": "2s",
        "mailbox_size": "8",
        "max_concurrent_turns": "8",
        "retention_age": "7d",
        "enable_flow_state": "true",
        "enable_lessons": "true",
        "max_message_bytes": "9000000",
        "dedupe_window": "0",
    }
    result = shell.run(*worker, *RESPONDER, **as_variables(unsupported))
    assert (result.status, [name for name in unsupported if name not in result.err]) == (2, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs --responder"),
        (["--responder", "host.py"], "takes module:name"),
        (["--responder", "host:missing"], "has no attribute 'missing'"),
        ([*RESPONDER, "--host", "0.0.0.0"], "--identity-key"),
        ([*RESPONDER, "--identity-key", "secret"], "identity key cannot be used"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(shell, worker, arguments, cause):
    result = shell.run(*worker, *arguments)
    assert (result.status, cause in result.err) == (2, True), result.err


@pytest.mark.parametrize("command", ["chat", "serve"])
def test_a_flag_of_the_workers_is_refused_beside_cluster(shell, rig, command):
    result = shell.run(command, "--cluster", rig.url, "--no-retrospection")
    assert (result.status, "--no-retrospection is the workers'" in result.err) == (2, True)


def test_the_manuals_host_runs_on_the_cluster(rig):
    page = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")
    program = page.partition("```python\n")[2].partition("```")[0]
    variables = os.environ | {"CLUSTER_URL": rig.url}
    shown = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert shown == "0 Add milk\n"


@on_asyncio
async def test_connect_says_what_is_wrong_with_an_address(rig, monkeypatch):
    monkeypatch.setattr(client, "_FIRST_CONTACT_SECONDS", 0.1)
    with pytest.raises(InvalidSettings, match="right port"):
        async with connect(rig.admin_url):
            pass
    with pytest.raises(InvalidSettings, match="whole address"):
        async with connect(rig.url.removeprefix("http://")):
            pass
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(StorageError, match=r"at http://127\.0\.0\.1:\d+ is not available"):
            async with connect(f"http://ann:secret@127.0.0.1:{deaf.getsockname()[1]}"):
                pass
