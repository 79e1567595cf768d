"""The load that every contender carries, and the checks on what its readers receive."""

import functools
import gc
import importlib
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import anyio
import trustme

from benchmarks.measuring import Figures, keys_for, require, text_for
from smarthole_actors.testing.model_server import ModelServer, model_server, tokens_in

PER_SECOND = 50
LAG_LIMIT_MS = 500
# A contender that is slow to start its turns would otherwise be given fewer streams than it claims.
LEAST_PACE = 0.8

Show: TypeAlias = Callable[[str], None]
# Takes a key and a message, shows each piece of the reply as its reader gets it, returns the reply.
Chat: TypeAlias = Callable[[str, str, Show], Awaitable[str]]
Contender: TypeAlias = Callable[..., AbstractAsyncContextManager[Chat]]


@dataclass
class Setting:
    """A contender that runs in another process replaces `cpu_seconds`."""

    server: ModelServer
    folder: Path
    keys: list[str]
    authority: Path | None
    cpu_seconds: Callable[[], float] = time.process_time


async def measure(
    contender: str, streams: int, turns: int = 2, tokens: int = 200, tls: bool = False, **own: Any
) -> Figures:
    """Each chat takes `turns` turns, one after another. Their starts are spread over one turn."""
    module, function = contender.split(":")
    start: Contender = getattr(importlib.import_module(f"benchmarks.streaming.{module}"), function)
    keys, turn_seconds = keys_for(streams), tokens / PER_SECOND
    replies: list[_Reply] = []

    async def converse(key: str, delay: float) -> None:
        await anyio.sleep(delay)
        for number in range(turns):
            replies.append(await _take_turn(chat, key, text_for(number)))

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        authority, certificate = _certificates(folder) if tls else (None, None)
        with model_server(tokens=tokens, per_second=PER_SECOND, certificate=certificate) as server:
            setting = Setting(server, folder, ["warm-up", *keys], authority)
            async with start(setting, **own) as chat:
                await _take_turn(chat, "warm-up", "Hello")  # Lazy imports are not timed.
                gc.collect()
                cpu, waited, began = setting.cpu_seconds(), _waited_for_a_core(), time.monotonic()
                async with anyio.create_task_group() as users:
                    for index, key in enumerate(keys):
                        users.start_soon(converse, key, turn_seconds * index / streams)
                cpu = setting.cpu_seconds() - cpu
                starved = (_waited_for_a_core() - waited) / (time.monotonic() - began)
    return {
        "per_cpu_second": len(replies) / max(cpu, 1e-3),
        "cpu_ms": 1e3 * cpu / len(replies),
        "pace": turn_seconds / statistics.mean(reply.seconds for reply in replies),
        **_checked_lags(replies, tokens),
        "starved": starved,
    }


async def capacity(contender: str, first: int, steps: int = 4, **options: Any) -> Figures:
    """The most streams held within `LAG_LIMIT_MS`: raised from `first`, and then bisected."""
    run = functools.partial(measure, contender, **options)
    held: Figures = {"streams": 0}
    too_many, streams = 0, first
    for _ in range(steps):
        figures = await run(streams)
        if figures["p99_lag_ms"] < LAG_LIMIT_MS and figures["pace"] >= LEAST_PACE:
            held = {"streams": streams, **figures}
        else:
            too_many = streams
        streams = int(held["streams"] + too_many) // 2 if too_many else streams * 3 // 2
    return {**held, "too_many": too_many}


@dataclass(frozen=True)
class _Reply:
    text: str
    pieces: list[str]
    arrivals: list[float]
    seconds: float


async def _take_turn(chat: Chat, key: str, text: str) -> _Reply:
    def show(piece: str) -> None:
        if piece:
            pieces.append(piece)
            arrivals.append(time.monotonic())

    pieces: list[str] = []
    arrivals: list[float] = []
    began = time.monotonic()
    reply = await chat(key, text, show)
    return _Reply(reply, pieces, arrivals, time.monotonic() - began)


def _checked_lags(replies: list[_Reply], tokens: int) -> Figures:
    """Lag runs from the server's write of a token until the reader has it."""
    lags, first_lags, answers = [], [], set()
    for reply in replies:
        timed = [
            (token, arrival)
            for piece, arrival in zip(reply.pieces, reply.arrivals, strict=True)
            for token in tokens_in(piece)
        ]
        answers.add(answer := timed[0][0].answer)
        expected = [(answer, number) for number in range(tokens)]
        require([token[:2] for token, _ in timed] == expected, "a token was lost or misplaced")
        require("".join(reply.pieces) == reply.text, "a reply differs from what was shown")
        lags += [arrival - token.written for token, arrival in timed]
        first_lags.append(lags[-tokens])
    require(len(answers) == len(replies), "two chats got the same answer")
    lags.sort()
    return {
        "p50_lag_ms": 1e3 * lags[len(lags) // 2],
        "p99_lag_ms": 1e3 * lags[len(lags) * 99 // 100],
        "first_text_p50_ms": 1e3 * statistics.median(first_lags),
    }


def _waited_for_a_core() -> float:
    """Seconds in which other programs kept this thread from running. Only Linux tells."""
    counters = Path("/proc/thread-self/schedstat")
    return int(counters.read_text().split()[1]) / 1e9 if counters.exists() else 0


def _certificates(folder: Path) -> tuple[Path, Path]:
    authority, paths = trustme.CA(), (folder / "authority.pem", folder / "server.pem")
    authority.cert_pem.write_to_path(paths[0])
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(paths[1])
    return paths
