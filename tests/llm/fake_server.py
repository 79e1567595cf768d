"""A model server on loopback that speaks both protocols and answers from a script.

    with fake_server(Say(calls=[("search", {"query": "milk"})]), "Found it.") as server:
        settings = Settings(model="openai:any", base_url=server.base_url("openai"))
        ...
    server.requests[0].body["messages"]

It runs on threads, so use it in real time only. A request that breaks its provider's rules gets
status 400, and fails the test when the block ends.
"""

import json
import threading
from collections.abc import Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tests.llm.streams import stream, up_to_first_word
from tests.llm.wire_rules import CHECK_REQUEST

_PROVIDER_AT = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai"}


@dataclass(frozen=True)
class Say:
    """Text, streamed word by word, then `calls` as (name, arguments) pairs."""

    text: str = ""
    calls: Sequence[tuple[str, Any]] = ()
    stop: str | None = None


@dataclass(frozen=True)
class Fail:
    """An error status. By default it asks to be retried at once, to keep tests quick."""

    status: int
    message: str = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=lambda: {"retry-after-ms": "1"})


@dataclass(frozen=True)
class Drop:
    """One word, if given, and then a closed connection."""

    word: str = ""


@dataclass(frozen=True)
class Hang:
    """One word, if given, and then silence until the client hangs up."""

    word: str = ""


@dataclass(frozen=True)
class Received:
    """A request. Header names are in lower case, and `port` tells connections apart."""

    path: str
    headers: dict[str, str]
    body: Any
    port: int


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 1_024

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Received] = []
        self.broken_rules: list[Exception] = []
        self.client_hung_up = threading.Event()
        self._script = script
        self._lock = threading.Lock()

    def base_url(self, provider):
        return self.url + ("/v1" if provider == "openai" else "")

    def answer_to(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self._script[min(len(self.requests), len(self._script)) - 1]
        if request.path not in _PROVIDER_AT:
            return Fail(404, "no such route")
        try:
            CHECK_REQUEST[_PROVIDER_AT[request.path]](request.body)
        except (AssertionError, KeyError) as broken:
            self.broken_rules.append(broken)
            return Fail(400, f"invalid request: {broken}")
        answer = answer(request) if callable(answer) else answer
        return Say(answer) if isinstance(answer, str) else answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, body, self.client_address[1])
        provider = _PROVIDER_AT.get(self.path)
        match answer := self.server.answer_to(request):
            case Say(text, calls, stop):
                id_prefix = f"call_{len(self.server.requests)}"
                self._send(200, {}, [*stream(provider, text, calls, stop, id_prefix), b""])
            case Fail(status, message, headers):
                error = json.dumps({"type": "error", "error": {"message": message}}).encode()
                self._send(status, {"content-type": "application/json", **headers}, [error, b""])
            case Drop(word) | Hang(word):
                self._send(200, {}, up_to_first_word(provider, word) if word else [])
                self.close_connection = True
                if isinstance(answer, Hang):
                    with suppress(ConnectionError):
                        self.rfile.read()
                    self.server.client_hung_up.set()

    def _send(self, status, headers, chunks):
        self.send_response(status)
        usual = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, *_):
        pass


@contextmanager
def fake_server(*script):
    """Serve the answers in order, and the last one ever after.

    An answer is a string, a `Say`, `Fail`, `Drop` or `Hang`, or a function from the `Received`
    request to one of those.
    """
    with FakeServer(script or ["OK"]) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
    if server.broken_rules:
        raise server.broken_rules[0]
