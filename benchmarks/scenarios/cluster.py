import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

from benchmarks.measuring import Figures, converse, keys_for, stopwatch
from smarthole_actors.cluster import connect
from tests.cluster.rig import open_rig

_ROOT = Path(__file__).parents[2]


def _cpu_seconds(pids: list[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


async def turns(keys: int, asks: int, ended: int = 0, viewed: bool = False) -> Figures:
    """One Restate server, two workers and the caller, all on this machine.

    Each key has `ended` conversations behind it, and if `viewed` a view that is read to each
    reply. `per_cpu_second` counts all four processes.
    """
    names, count = keys_for(keys), keys * asks
    with tempfile.TemporaryDirectory() as folder, open_rig(Path(folder)) as rig:
        responder = "benchmarks.contenders.ours:respond"
        rig.start_workers(2, "--responder", responder, PYTHONPATH=str(_ROOT))
        parts = {"server": [rig.server.pid], "workers": list(rig.workers)}
        async with connect(rig.url) as cluster, AsyncExitStack() as stack:
            views = {
                key: await stack.enter_async_context(cluster.view(key)) for key in names if viewed
            }

            async def ask(key: str, text: str) -> str:
                if not viewed:
                    return (await cluster.ask(key, text)).text
                await cluster.tell(key, text)
                while (event := await anext(views[key])).type != "reply":
                    pass
                return event.text

            async def ask_and_end(key: str, text: str) -> str:
                reply = await ask(key, text)
                await cluster.end(key)
                return reply

            for _ in range(ended):
                await converse(ask_and_end, names, range(1, 2))
            await converse(ask, names, range(1, 2))
            before = {part: _cpu_seconds(pids) for part, pids in parts.items()}
            with stopwatch(count) as figures:
                await converse(ask, names, range(2, asks + 2))
            used = {part: _cpu_seconds(pids) - before[part] for part, pids in parts.items()}
    used["caller"] = count / figures["per_cpu_second"]
    return {
        **figures,
        "per_cpu_second": count / sum(used.values()),
        **{f"{part}_cpu_ms": seconds / count * 1e3 for part, seconds in used.items()},
    }
