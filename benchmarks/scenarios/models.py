import anyio

from benchmarks.contenders.ours import scratch_settings
from benchmarks.measuring import Figures, keys_for, require, stopwatch
from benchmarks.model_server import ANSWER, model_server
from smarthole_actors import Settings, open_runtime
from smarthole_actors.cli.load import percentiles
from smarthole_actors.llm import Request, UserMessage
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.providers import model_factory

_TURNS_PER_CONVERSATION = 5


async def steady_load(per_second: int, seconds: float, retrospection: bool) -> Figures:
    """Turns arrive on a fixed schedule, and are timed from when they were due."""
    waits: list[float] = []

    async def turn(key: str, due: float, ends: bool) -> None:
        require((await runtime.ask(key, "Hello")).text == ANSWER, "a reply was wrong")
        waits.append(anyio.current_time() - due)
        if ends:
            await runtime.end(key)

    keys = keys_for(per_second)
    with model_server(latency=0.2) as url:
        async with (
            scratch_settings(
                model="openai:any", base_url=url, enable_conversation_retrospection=retrospection
            ) as settings,
            open_runtime(settings) as runtime,
        ):
            start = anyio.current_time()
            async with anyio.create_task_group() as users:
                for number in range(int(per_second * seconds)):
                    await anyio.sleep_until(due := start + number / per_second)
                    lap, index = divmod(number, per_second)
                    ends = (lap + index) % _TURNS_PER_CONVERSATION == 0
                    users.start_soon(turn, keys[index], due, ends)
            await runtime.wait_settled()
            reviewed = (await runtime.history(keys[0]))[0].retrospection is not None
            require(reviewed == retrospection and not await runtime.jobs(), "reviews went wrong")
    return percentiles(waits)


async def streamed_calls(at_once: int, calls: int) -> Figures:
    """Through the pool that live turns use. The first calls, which connect, are not timed."""

    async def call_repeatedly(times: int) -> None:
        async def collect(piece: str) -> None:
            pieces.append(piece)

        for _ in range(times):
            pieces: list[str] = []
            await models.chat.complete(Request([UserMessage("Hello")]), collect)
            require("".join(pieces) == ANSWER, "a stream was wrong")

    async def everyone(times: int) -> None:
        async with anyio.create_task_group() as callers:
            for _ in range(at_once):
                callers.start_soon(call_repeatedly, times)

    with model_server(latency=0.01) as url:
        models = Models(model_factory(Settings(model="openai:any", base_url=url)))
        await models.prepare()
        await everyone(1)
        with stopwatch(calls) as figures:
            await everyone(calls // at_once)
        await models.aclose()
    return figures
