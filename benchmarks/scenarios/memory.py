import gc
import os
import time
import tracemalloc

import psutil

from benchmarks.contenders.ours import COUNTERS, actor_asker, asker, respond
from benchmarks.measuring import Figures, converse, gc_pauses, keys_for, require
from smarthole_actors import Settings, open_runtime
from smarthole_actors.actors import open_supervisor
from smarthole_actors.cli.load import peak_memory

_AT_ONCE = 1_000


async def quiet_actors(count: int, kind: str) -> Figures:
    """Bytes allocated per actor, its key and its own two fields included."""
    async with open_supervisor() as supervisor:
        ask = actor_asker(supervisor.group(COUNTERS[kind]))
        await converse(ask, keys_for(_AT_ONCE, count), range(1, 2))
        gc.collect()
        tracemalloc.start()
        for first in range(0, count, _AT_ONCE):
            await converse(ask, keys_for(_AT_ONCE, first), range(1, 2))
        await supervisor.wait_settled()
        gc.collect()
        return {"bytes_each": tracemalloc.get_traced_memory()[0] / count}


async def open_conversations(count: int) -> Figures:
    """The cost of one more is taken from the second half, when the transcript cache is full."""
    resident = []
    async with open_runtime(_settings(), responder=respond) as runtime:
        for first in range(0, count, _AT_ONCE):
            await converse(asker(runtime), keys_for(_AT_ONCE, first), range(1, 2))
            resident.append(psutil.Process().memory_info().rss)
        require(runtime.statistics().open_conversations == count, "some are not open")
    half = len(resident) // 2
    return {
        "bytes_each": (resident[-1] - resident[-1 - half]) / (half * _AT_ONCE),
        "peak_mb": peak_memory() / 1e6,
    }


async def reopen_conversations(count: int) -> Figures:
    """Starts on the journal that `open_conversations` left."""
    began = time.perf_counter()
    with gc_pauses() as pauses:
        async with open_runtime(_settings(), responder=respond) as runtime:
            await converse(asker(runtime), [f"at-{time.time_ns()}"], range(1, 2))
            seconds = time.perf_counter() - began
            require(runtime.statistics().open_conversations > count, "some did not resume")
            gc.collect()  # The longest pause there can be: a full one, with all of them open.
    return {"seconds": seconds, "peak_mb": peak_memory() / 1e6, "longest_gc_ms": pauses[0] * 1e3}


def _settings() -> Settings:
    return Settings(vault=os.environ["BENCHMARK_SCRATCH"], idle_timeout="1d")
