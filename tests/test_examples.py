import json
import queue
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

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
def platform(status):
    """Yields its address, and a queue of the replies posted to it."""
    posts = queue.SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status)
            self.end_headers()
            posts.put(json.loads(body))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()


@contextmanager
def bot_until_killed(vault, send_url):
    command = [sys.executable, EXAMPLES / "webhook_bot.py", vault, "0", send_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bot:
        try:
            lines = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in bot.stderr)
            with httpx.Client(base_url=next(filter(None, lines))[0], trust_env=False) as client:
                yield lambda **update: client.post("/webhook", json=update).status_code
        finally:
            bot.kill()


def test_the_webhook_bot_answers_once_across_an_outage_and_a_kill(tmp_path):
    first = {"chat": "room", "id": "1", "user": "ann", "text": "one"}
    with platform(500) as (url, posts), bot_until_killed(tmp_path, url) as post:
        assert (post(**first), post(**first)) == (202, 202)
        assert (post(**{**first, "text": " "}), post(chat="room")) == (400, 400)
        assert posts.get()["in_reply_to"] == "1"
    with platform(200) as (url, posts), bot_until_killed(tmp_path, url) as post:
        assert (post(**first), post(**{**first, "id": "2", "text": "two"})) == (202, 202)
        assert [posts.get()["text"] for _ in range(2)] == ["ann said: one", "ann said: two"]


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
