import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx

from tests.hosts import entry_ids
from tests.support import ROOT

EXAMPLES = ROOT / "docs" / "examples"


def test_the_synchronous_host(with_vault):
    command = [sys.executable, EXAMPLES / "synchronous_host.py", with_vault().vault]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == [f"Hello, {name}. That was message 2." for name in ("ann", "bob", "cho")]
    assert len(entry_ids(with_vault())) == 3


@contextmanager
def fastapi_host(vault):
    """Yields a signed-in client for Ann and one for Bob. It is stopped as a deployment would."""
    command = [sys.executable, EXAMPLES / "fastapi_host.py", vault, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host, ExitStack() as stack:
        stack.callback(host.kill)
        clients = []
        for _ in range(2):
            client = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
            link = host.stdout.readline().split()[1]
            client.base_url = client.get(link, follow_redirects=True).url.join("api/")
            clients.append(client)
        yield clients
        with clients[0].stream("GET", "chats/ann/events"):
            host.send_signal(signal.SIGTERM)
            host.wait()


def test_the_fastapi_host(with_vault):
    with fastapi_host(with_vault().vault) as (ann, bob):
        change = {"enable_conversation_retrospection": True}
        assert bob.patch("settings", json=change).status_code == 403
        assert ann.patch("settings", json=change).status_code == 200
        assert bob.get("chats/ann/conversations").status_code == 403
    with fastapi_host(with_vault().vault) as (_, bob):
        reply = bob.post("chats/lobby/messages?reply=true", json={"text": "Hi"})
        assert reply.json()["text"] == "bob said: Hi"
        bob.post("chats/lobby/end")
        bob.cookies.clear()
        assert bob.get("session").status_code == 401
    assert len(entry_ids(with_vault())) == 1
