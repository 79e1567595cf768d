"""An OpenAI-style streaming server on loopback, cheap enough to leave the client as the limit."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

WORDS = [f"word{number} " for number in range(20)]
ANSWER = "".join(WORDS)


def _chunk(data: object) -> bytes:
    event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_BODY = b"".join(
    [
        *(_chunk({"choices": [{"index": 0, "delta": {"content": word}}]}) for word in WORDS),
        _chunk({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}),
        _chunk("[DONE]"),
        b"0\r\n\r\n",
    ]
)


@contextmanager
def model_server(latency: float) -> Iterator[str]:
    """Runs the server in another process, and gives its base URL."""
    command = [sys.executable, __file__, str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


async def _serve(latency: float) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := re.search(rb"(?i)length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                writer.write(_HEAD)
                await asyncio.sleep(latency)
                writer.write(_BODY)
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=4_096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(float(sys.argv[1])))
