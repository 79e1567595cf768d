import time

import anyio

from benchmarks.contenders.ours import asker, respond, scratch_settings
from benchmarks.measuring import Figures, check, text_for
from smarthole_actors import Turn, open_runtime
from smarthole_actors.actors import threads
from smarthole_actors.cli.load import percentiles

_SLICE_SECONDS = 0.0002
_LONGEST_SECONDS = 10


async def _list_and_respond(turn: Turn) -> str:
    await turn.read_vault(lambda vault: [list(vault.root.iterdir()) for _ in range(10)])
    return await respond(turn)


async def ask_beside_a_busy_task(
    asks: int, reads_vault: bool = False, naps: bool = True
) -> Figures:
    """The host computes without rest, in short slices, while a thread needs the GIL."""
    slices, waits = 0, []
    threads.NAP_SECONDS *= naps

    async def compute() -> None:
        nonlocal slices
        # Without naps, one reply can starve for as long as this goes on.
        while time.perf_counter() < give_up_at:
            until = time.perf_counter() + _SLICE_SECONDS
            while time.perf_counter() < until:
                pass
            slices += 1
            await anyio.lowlevel.checkpoint()

    async with (
        scratch_settings() as settings,
        open_runtime(settings, responder=_list_and_respond if reads_vault else respond) as runtime,
        anyio.create_task_group() as host,
    ):
        give_up_at = time.perf_counter() + _LONGEST_SECONDS
        host.start_soon(compute)
        for number in range(1, asks + 1):
            began = time.perf_counter()
            check(await asker(runtime)("live", text_for(number)), "live", number)
            waits.append(time.perf_counter() - began)
            if time.perf_counter() > give_up_at:
                break
        host.cancel_scope.cancel()
    return {**percentiles(waits), "host_share": slices * _SLICE_SECONDS / sum(waits)}
