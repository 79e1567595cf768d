import math

import anyio

from benchmarks.contenders.ours import scratch_settings
from benchmarks.measuring import Figures, keys_for, require
from smarthole_actors import open_runtime
from smarthole_actors.cli.load import percentiles
from smarthole_actors.testing.model_server import model_server, tokens_in

_TURNS_PER_CONVERSATION = 5
_TOKENS = 20


async def steady_load(per_second: int, seconds: float, retrospection: bool) -> Figures:
    """Turns arrive on a fixed schedule, and are timed from when they were due."""
    waits: list[float] = []

    async def turn(key: str, due: float, ends: bool) -> None:
        reply = await runtime.ask(key, "Hello")
        require(len(tokens_in(reply.text)) == _TOKENS, "a reply was wrong")
        waits.append(anyio.current_time() - due)
        if ends:
            await runtime.end(key)

    keys = keys_for(per_second)
    with model_server(tokens=_TOKENS, per_second=math.inf, latency=0.2) as server:
        async with (
            scratch_settings(
                model="openai:any",
                base_url=server.openai_url,
                enable_conversation_retrospection=retrospection,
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
