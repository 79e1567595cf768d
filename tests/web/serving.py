"""Real servers for the tests: the `serve` command in its own process, or an app in this one."""

import json
import re
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anycorn
import anyio
import httpx

from smarthole_actors import open_runtime
from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.llm.pool import shared_ssl_context
from smarthole_actors.web import ChatApp
from tests.cli.harness import Running
from tests.hosts import obey

TOKEN = "open-sesame"
BEARER = {"authorization": f"Bearer {TOKEN}"}


@dataclass
class Served:
    command: Running
    link: str

    @property
    def url(self):
        return self.link.partition("#")[0]

    @property
    def port(self):
        return httpx.URL(self.url).port

    def call(self, method, path, body=None):
        token = self.link.partition("#token=")[2] or TOKEN
        headers = {"authorization": f"Bearer {token}"}
        options = {"trust_env": False, "verify": shared_ssl_context()}
        return httpx.request(method, f"{self.url}api/{path}", json=body, headers=headers, **options)

    def stop(self):
        self.command.process.terminate()
        return self.command.finish()


def serve(shell, *arguments, port=0, **variables):
    command = shell.start("serve", "--port", port, *arguments, **variables)
    line = command.process.stdout.readline().decode()
    assert line, command.finish().err
    return Served(command, re.search(r"http://\S+", line)[0])


@asynccontextmanager
async def listening(app):
    """A client of `app`, which is served on loopback. It bears the token."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = anycorn.Config.from_mapping(bind=[f"fd://{listener.detach()}"], loglevel="ERROR")
    done = anyio.Event()
    async with open_nursery() as tasks:
        tasks.start_soon(lambda: anycorn.serve(app, config, shutdown_trigger=done.wait))
        options = {"trust_env": False, "verify": shared_ssl_context(), "timeout": 30}
        try:
            async with httpx.AsyncClient(base_url=url, headers=BEARER, **options) as client:
                yield client
        finally:
            done.set()


@asynccontextmanager
async def serving(settings=None, responder=obey, **options):
    """The client and the runtime."""
    app = ChatApp(**options if "authorize" in options else {"token": TOKEN, **options})
    async with (
        listening(app) as client,
        open_runtime(settings and app.restore(settings), responder=responder) as runtime,
        app.attach(runtime),
    ):
        yield client, runtime


class Events:
    """An event stream, read from a plain socket so that it can be left at any point."""

    def __init__(self, stream):
        self._stream = stream
        self._buffer = b""
        self.last_id = None

    async def frame(self):
        """`None` once the server has ended the stream."""
        while b"\n\n" not in self._buffer:
            try:
                self._buffer += await self._stream.receive()
            except anyio.EndOfStream:
                return None
        frame, _, self._buffer = self._buffer.partition(b"\n\n")
        fields = dict(re.findall(r"^(id|data): (.*)$", frame.decode(), re.MULTILINE))
        self.last_id = fields.get("id", self.last_id)
        return json.loads(fields.get("data", "{}"))

    async def until(self, kind):
        """The events up to the next one of this type, or to the stream's end."""
        events = []
        while (event := await self.frame()) is not None:
            events += [event] if event else []
            if event.get("type") == kind:
                break
        return events


@asynccontextmanager
async def events(client, path="/api/chats/ann/events", **headers):
    address = client.base_url
    headers = {"host": address.netloc.decode(), **client.headers, **headers, "connection": "close"}
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    async with await anyio.connect_tcp(address.host, address.port) as stream:
        # HTTP/1.0, so that the body comes without chunks.
        await stream.send("\r\n".join([f"GET {path} HTTP/1.0", *lines, "", ""]).encode())
        opened = Events(stream)
        assert await opened.frame() == {}
        assert opened.last_id is not None
        yield opened
