"""The floor: a bare asyncio protocol that parses each token as it comes, and does nothing else."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast
from urllib.parse import urlsplit

import httptools
import pydantic_core

from benchmarks.streaming.load import Chat, Setting, Show


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(self)

    async def ask(self, text: str, show: Show) -> str:
        self._show, self._pieces, self._unread, self._done = show, [""], b"", asyncio.Event()
        body = json.dumps({"stream": True, "messages": [{"role": "user", "content": text}]})
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}"
        self.transport.write(f"{head}\r\n\r\n{body}".encode())
        await self._done.wait()
        return "".join(self._pieces)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        *events, self._unread = (self._unread + body).split(b"\n\n")
        for event in events:
            if event != b"data: [DONE]":
                for choice in pydantic_core.from_json(event.removeprefix(b"data: "))["choices"]:
                    self._pieces.append(piece := choice["delta"].get("content", ""))
                    self._show(piece)

    def on_message_complete(self) -> None:
        self._done.set()


@asynccontextmanager
async def bare_protocol(setting: Setting) -> AsyncIterator[Chat]:
    address, loop = urlsplit(setting.server.openai_url), asyncio.get_running_loop()
    connections: dict[str, _Connection] = {}

    async def chat(key: str, text: str, show: Show) -> str:
        if key not in connections:
            _, connections[key] = await loop.create_connection(
                _Connection, address.hostname, address.port
            )
        return await connections[key].ask(text, show)

    yield chat
    for connection in connections.values():
        connection.transport.close()
