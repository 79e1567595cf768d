"""A paced stand-in for a model provider, which runs in a process of its own on loopback.

It speaks OpenAI's Chat Completions and Responses and Anthropic's Messages, and writes each token as
an HTTP chunk of its own. A token names its answer, its place in it and the time at which it was
written, so that a reader can check it and tell how late it is.
"""

import argparse
import asyncio
import heapq
import itertools
import json
import re
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

import httptools

_TOKEN = re.compile(r"(\d+)\.(\d+)@(\d+) ")
_TICK_SECONDS = 0.001
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
_TEXT = "<text>"


class Token(NamedTuple):
    """Token `number` (from 0) of an `answer`, `written` at that time of `time.monotonic`."""

    answer: int
    number: int
    written: float


def tokens_in(text: str) -> list[Token]:
    """The server's tokens in `text`, in order. Other text is passed over."""
    return [Token(int(a), int(n), int(at) / 1e6) for a, n, at in _TOKEN.findall(text)]


@dataclass(frozen=True, slots=True)
class ModelServer:
    """A running server: the `base_url` for each protocol. Any model name and key will do."""

    openai_url: str
    anthropic_url: str


@contextmanager
def model_server(
    *,
    tokens: int = 200,
    per_second: float = 50,
    latency: float = 0,
    certificate: Path | None = None,
) -> Iterator[ModelServer]:
    """Run a server for the length of the block. Starting it blocks for a moment.

    Each answer has `tokens` tokens. The first comes after `latency` seconds, and the others at
    `per_second`, which may be `math.inf`. With `certificate`, a PEM file that holds a key and a
    chain for 127.0.0.1, the server speaks TLS.
    """
    _check(tokens, per_second, latency)
    # Run as a file, it starts without importing the package.
    command = [sys.executable, "-P", __file__, "--until-stdin-closes", f"--tokens={tokens}"]
    command += [f"--per-second={per_second}", f"--latency={latency}"]
    command += [f"--certificate={certificate}"] if certificate else []
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            address = process.stdout.readline().strip() if process.stdout else ""
            if not address:
                raise RuntimeError("The model server did not start. Its error is printed above.")
            yield ModelServer(f"{address}/v1", address)
        finally:
            process.kill()


def _check(tokens: int, per_second: float, latency: float) -> None:
    if not (tokens >= 1 and per_second > 0 and latency >= 0):
        raise ValueError("Give at least 1 token, a pace above 0, and a latency of 0 or more.")


def _chunk(event: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(event), event)


def _event(data: object, name: str = "") -> bytes:
    label = f"event: {name}\n" if name else ""
    return f"{label}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


def _response(status: str, body: bytes) -> bytes:
    head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


class _Script(NamedTuple):
    """One protocol's events. `_TEXT` stands for a token, and after `token` for all of them."""

    opening: list[bytes]
    token: bytes
    closing: list[bytes]
    document: bytes


def _openai_script(tokens: int) -> _Script:
    about = {"id": "chatcmpl-paced", "created": 1_700_000_000, "model": "paced"}
    streamed = {**about, "object": "chat.completion.chunk", "system_fingerprint": "fp_paced"}
    usage = {"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": tokens + 10}

    def delta(fields: dict[str, str], stop: str | None = None) -> bytes:
        choice = {"index": 0, "delta": fields, "logprobs": None, "finish_reason": stop}
        return _event({**streamed, "choices": [choice]})

    message = {"role": "assistant", "content": _TEXT}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    document = {**about, "object": "chat.completion", "choices": choices, "usage": usage}
    counts = _event({**streamed, "choices": [], "usage": usage})
    return _Script(
        [delta({"role": "assistant", "content": ""})],
        delta({"content": _TEXT}),
        [delta({}, "stop"), counts, b"data: [DONE]\n\n"],
        json.dumps(document).encode(),
    )


def _typed_event(kind: str, **fields: object) -> bytes:
    return _event({"type": kind, **fields}, kind)


def _responses_script(tokens: int) -> _Script:
    def event(kind: str, **fields: object) -> bytes:
        return _typed_event(f"response.{kind}", sequence_number=next(numbers), **fields)

    numbers = itertools.count()
    usage = {
        "input_tokens": 10,
        "output_tokens": tokens,
        "total_tokens": tokens + 10,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    part = {"type": "output_text", "text": _TEXT, "annotations": []}
    item = {"type": "message", "id": "msg_paced", "role": "assistant", "status": "completed"}
    whole = {**item, "content": [part]}
    about = {"id": "resp_paced", "object": "response", "created_at": 1_700_000_000}
    about |= {"model": "paced", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    document = {**about, "status": "completed", "output": [whole], "usage": usage}
    place = {"item_id": "msg_paced", "output_index": 0, "content_index": 0}
    return _Script(
        [
            event("created", response={**about, "status": "in_progress", "output": []}),
            event("output_item.added", output_index=0, item={**item, "content": []}),
            event("content_part.added", **place, part={**part, "text": ""}),
        ],
        event("output_text.delta", **place, delta=_TEXT, logprobs=[]),
        [
            event("output_text.done", **place, text=_TEXT, logprobs=[]),
            event("content_part.done", **place, part=part),
            event("output_item.done", output_index=0, item=whole),
            event("completed", response=document),
        ],
        json.dumps(document).encode(),
    )


def _anthropic_script(tokens: int) -> _Script:
    event = _typed_event
    usage = {"input_tokens": 10, "output_tokens": tokens}
    about = {"id": "msg_paced", "type": "message", "role": "assistant", "model": "paced"}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    document = {**about, **stop, "content": [{"type": "text", "text": _TEXT}], "usage": usage}
    return _Script(
        [
            event("message_start", message={**about, "content": [], "usage": usage}),
            event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ],
        event("content_block_delta", index=0, delta={"type": "text_delta", "text": _TEXT}),
        [
            event("content_block_stop", index=0),
            event("message_delta", delta=stop, usage=usage),
            event("message_stop"),
        ],
        json.dumps(document).encode(),
    )


class _Pacer:
    """Writes every answer from one timer. With one for each token, it would be the limit."""

    def __init__(self, tokens: int, per_second: float, latency: float) -> None:
        self._tokens, self._interval, self._latency = tokens, 1 / per_second, latency
        self._scripts = {
            b"/v1/chat/completions": _openai_script(tokens),
            b"/v1/responses": _responses_script(tokens),
            b"/v1/messages": _anthropic_script(tokens),
        }
        self._numbers = itertools.count()
        self._due: list[tuple[float, int, Iterator[bool]]] = []
        self._has_work = asyncio.Event()

    def answer(self, connection: asyncio.Transport, path: bytes, body: bytes) -> None:
        if (script := self._scripts.get(path)) is None:
            message = f"This server has only {b', '.join(self._scripts).decode()}."
            error = json.dumps({"error": {"message": message}})
            connection.write(_response("404 Not Found", error.encode()))
            return
        number = next(self._numbers)
        write = self._stream if json.loads(body).get("stream") else self._send_whole
        steps = write(connection, script, number)
        heapq.heappush(self._due, (time.monotonic() + self._latency, number, steps))
        self._has_work.set()

    async def run(self) -> None:
        while await self._has_work.wait():
            now = time.monotonic()
            while self._due and self._due[0][0] <= now:
                due, number, steps = self._due[0]
                if next(steps, False):
                    heapq.heapreplace(self._due, (due + self._interval, number, steps))
                else:
                    heapq.heappop(self._due)
            if self._due:
                await asyncio.sleep(_TICK_SECONDS)
            else:
                self._has_work.clear()

    def _stream(
        self, connection: asyncio.Transport, script: _Script, answer: int
    ) -> Iterator[bool]:
        connection.write(_STREAM_HEAD + b"".join(map(_chunk, script.opening)))
        before, after = script.token.split(_TEXT.encode())
        written = []
        for number in range(self._tokens):
            if number:
                yield True
            if connection.is_closing():
                return
            written.append(_token(answer, number))
            connection.write(_chunk(before + written[-1] + after))
        text = b"".join(written)
        closing = [event.replace(_TEXT.encode(), text) for event in script.closing]
        connection.write(b"".join(map(_chunk, [*closing, b""])))

    def _send_whole(
        self, connection: asyncio.Transport, script: _Script, answer: int
    ) -> Iterator[bool]:
        yield from itertools.repeat(True, self._tokens - 1)
        text = b"".join(_token(answer, number) for number in range(self._tokens))
        connection.write(_response("200 OK", script.document.replace(_TEXT.encode(), text)))


def _token(answer: int, number: int) -> bytes:
    return b"%d.%d@%d " % (answer, number, time.monotonic_ns() // 1_000)


class _Connection(asyncio.Protocol):
    def __init__(self, pacer: _Pacer) -> None:
        self._pacer = pacer
        self._parser = httptools.HttpRequestParser(self)
        self._url = self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._pacer.answer(self._transport, self._url.partition(b"?")[0], self._body)
        self._url = self._body = b""


async def _serve(options: argparse.Namespace) -> None:
    tls = None
    if options.certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(options.certificate)
    pacer = _Pacer(options.tokens, options.per_second, options.latency)
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(pacer), "127.0.0.1", options.port, backlog=4_096, ssl=tls
    )
    port = server.sockets[0].getsockname()[1]
    print(f"{'https' if tls else 'http'}://127.0.0.1:{port}", flush=True)
    pacing = asyncio.create_task(pacer.run())
    await (asyncio.to_thread(sys.stdin.read) if options.until_stdin_closes else pacing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=200, help="in each answer")
    parser.add_argument("--per-second", type=float, default=50, help="tokens; inf for no pauses")
    parser.add_argument("--latency", type=float, default=0, help="seconds before the first token")
    parser.add_argument("--port", type=int, default=0, help="a free one by default")
    parser.add_argument("--certificate", type=Path, help="a PEM file with a key and its chain")
    parser.add_argument("--until-stdin-closes", action="store_true", help="end with the parent")
    options = parser.parse_args()
    try:
        _check(options.tokens, options.per_second, options.latency)
    except ValueError as error:
        parser.error(str(error))
    asyncio.run(_serve(options))


if __name__ == "__main__":
    main()
