import time

import anyio

from benchmarks.contenders.ours import asker, respond, scratch_settings
from benchmarks.measuring import Figures, check, text_for
from smarthole_actors import open_runtime
from smarthole_actors.cli.load import percentiles

_SLICE_SECONDS = 0.0002


async def ask_beside_a_busy_task(asks: int) -> Figures:
    """The host computes without rest, in short slices, while the journal's thread needs the GIL."""
    slices, waits = 0, []

    async def compute() -> None:
        nonlocal slices
        while True:
            until = time.perf_counter() + _SLICE_SECONDS
            while time.perf_counter() < until:
                pass
            slices += 1
            await anyio.lowlevel.checkpoint()

    async with (
        scratch_settings() as settings,
        open_runtime(settings, responder=respond) as runtime,
        anyio.create_task_group() as host,
    ):
        host.start_soon(compute)
        for number in range(1, asks + 1):
            began = time.perf_counter()
            check(await asker(runtime)("live", text_for(number)), "live", number)
            waits.append(time.perf_counter() - began)
        host.cancel_scope.cancel()
    return {**percentiles(waits), "host_share": slices * _SLICE_SECONDS / sum(waits)}
