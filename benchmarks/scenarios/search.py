"""Finding conversations among many, and what that does to a live chat."""

import itertools
import os
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import anyio

from benchmarks.contenders.ours import asker, respond
from benchmarks.measuring import Figures, check, require, text_for
from smarthole_actors import Runtime, Settings, open_runtime
from smarthole_actors.cli.load import percentiles
from smarthole_actors.events import Ended, MessageAdded, Reply
from smarthole_actors.journal.commit import Commit, Open
from smarthole_actors.journal.database import open_storage
from smarthole_actors.journal.search_index import FILE_NAME
from smarthole_actors.records import Message

_AT_ONCE = 10_000
_CONVERSATIONS_PER_KEY = 4
_LETTERS = "eeeetttaaaooiinnsshhrrdlcumwfgypbvk"


async def build_index(count: int) -> Figures:
    """As after an upgrade: the journal has `count` conversations, and there is no index."""
    await anyio.to_thread.run_sync(_fill, count)
    async with open_runtime(_settings(), responder=respond) as runtime:
        waits = await _chat_beside(runtime, "indexing", anyio.sleep_forever, count)
        began = time.process_time()
        require(not await runtime.conversations(contains="zzz"), "something was found")
        seconds = time.process_time() - began
    sizes = {path.name: path.stat().st_size for path in _settings().vault.rglob("*.sqlite3")}
    return {
        "cpu_seconds": seconds,
        "index_mb": sizes[FILE_NAME] / 1e6,
        "journal_mb": sizes["journal.sqlite3"] / 1e6,
        **waits,
    }


async def first_pages(count: int) -> Figures:
    """Starts on what `build_index` left. Each figure is the median of five searches."""
    words = _vocabulary()
    queries: dict[str, tuple[dict[str, Any], int]] = {
        "all": ({}, 50),
        "key": ({"key": "chat-1"}, _CONVERSATIONS_PER_KEY),
        "user": ({"user": "user-1"}, _CONVERSATIONS_PER_KEY),
        "ended": ({"open": False}, 50),
        "common_word": ({"contains": words[0]}, 50),
        "oldest_only": ({"contains": "order 0000001."}, 1),
        "chinese": ({"contains": "退款"}, min(50, count // 1_000)),
        "nowhere": ({"contains": "zebra crossing"}, 0),
    }
    figures: Figures = {}
    async with open_runtime(_settings(), responder=respond) as runtime:
        for name, (query, expected) in queries.items():
            seconds = []
            for _ in range(5):
                began = time.perf_counter()
                found = await runtime.conversations(**query)
                seconds.append(time.perf_counter() - began)
                require(len(found) == expected, f"{name} found {len(found)}")
            figures[f"{name}_ms"] = statistics.median(seconds) * 1e3

        async def keep_searching() -> None:
            for query, _ in itertools.cycle(queries.values()):
                await runtime.conversations(**query)

        figures |= await _chat_beside(runtime, "usual", anyio.sleep_forever, count)
        figures |= await _chat_beside(runtime, "searching", keep_searching, count)
        began = time.perf_counter()
        require(bool((await runtime.forget("user-2")).messages), "nobody was forgotten")
        figures["forget_ms"] = (time.perf_counter() - began) * 1e3
    return figures


async def _chat_beside(
    runtime: Runtime, name: str, other: Callable[[], Awaitable[None]], count: int
) -> Figures:
    waits = []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(other)
        for number in range(1, min(1_000, count // 100) + 1):
            began = time.perf_counter()
            check(await asker(runtime)(name, text_for(number)), name, number)
            waits.append(time.perf_counter() - began)
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    return {f"{name}_{rank}": percentiles(waits)[rank] for rank in ("p50_ms", "p99_ms")}


def _settings() -> Settings:
    return Settings(vault=os.environ["BENCHMARK_SCRATCH"])


def _vocabulary() -> list[str]:
    chance = random.Random(1)
    return ["".join(chance.choices(_LETTERS, k=3 + rank % 7)) for rank in range(20_000)]


def _sentences() -> Iterator[str]:
    """Eight words each, which are as unequally common as those of a language."""
    chance, words = random.Random(2), _vocabulary()
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    while True:
        yield " ".join(chance.choices(words, cum_weights=weights, k=8))


def _fill(count: int) -> None:
    """Ended conversations of one turn. They go straight to the store, which is much quicker."""
    now, sentences = datetime.now(UTC), _sentences()
    with closing(open_storage(_settings()).store) as store:
        for first in range(0, count, _AT_ONCE):
            with store.transaction():
                for number in range(first, min(first + _AT_ONCE, count)):
                    whose = number // _CONVERSATIONS_PER_KEY
                    key, id_, user = f"chat-{whose}", f"{number:026x}", f"user-{whose}"
                    text = f"{next(sentences)}, order {number:07}."
                    text += "我想申请退款" * (number % 1_000 == 0)
                    events = (
                        MessageAdded(key, id_, now, Message("m", "user", text, now, user)),
                        Reply(key, id_, now, user, ("m",), next(sentences), (), "complete"),
                        Ended(key, id_, now, "idle"),
                    )
                    store.apply(Commit(key, Open(id_, now), events))
            store.take_news()
