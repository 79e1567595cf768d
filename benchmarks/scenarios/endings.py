import gc

import anyio

from benchmarks.contenders.ours import asker, respond, scratch_settings
from benchmarks.measuring import (
    Figures,
    converse,
    gc_pauses,
    keys_for,
    require,
    stopwatch,
    watch_stalls,
)
from smarthole_actors import Runtime, open_runtime
from smarthole_actors.llm import Completion, OnText, Request
from smarthole_actors.vault.retrospections import PATH

_REVIEW = "Title: A short chat\n" + "The user had to say where the list is kept. " * 12


class _InstantModel:
    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        return Completion(_REVIEW)


async def end_at_once(count: int, collect: bool = True, idle_seconds: float = 0) -> Figures:
    """From the calls to `end`, or the first idle deadline, until every entry is on disk."""
    keys, stall = keys_for(count), [0.0]
    values = {"enable_conversation_retrospection": True, "idle_timeout": idle_seconds or "1h"}
    async with (
        scratch_settings(True, **values) as settings,
        open_runtime(settings, responder=respond, model=lambda _: _InstantModel()) as runtime,
    ):
        first_deadline = anyio.current_time() + idle_seconds
        await converse(asker(runtime), keys, range(1, 2))
        require(runtime.statistics().open_conversations == count, "some ended too early")
        await anyio.sleep_until(first_deadline)
        if not collect:
            gc.disable()
        with stopwatch(count) as figures, gc_pauses() as pause:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch_stalls, stall)
                await anyio.lowlevel.checkpoint()
                await (_let_expire(runtime) if idle_seconds else _end(runtime, keys))
                await runtime.wait_settled()
                tasks.cancel_scope.cancel()
        written = await (anyio.Path(str(settings.vault)) / PATH).read_text(encoding="utf-8")
        require(written.count("<!-- conversation: ") == count, "entries are missing")
    return {**figures, "longest_stall_ms": stall[0] * 1e3, "longest_gc_ms": pause[0] * 1e3}


async def _end(runtime: Runtime, keys: list[str]) -> None:
    async with anyio.create_task_group() as enders:
        for number, key in enumerate(keys):
            enders.start_soon(runtime.end, key)
            if number % 100 == 0:  # Or starting these tasks would be the stall.
                await anyio.lowlevel.checkpoint()


async def _let_expire(runtime: Runtime) -> None:
    while runtime.statistics().open_conversations:  # noqa: ASYNC110
        await anyio.sleep(0.05)
