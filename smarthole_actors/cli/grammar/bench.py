from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from smarthole_actors.cli.grammar.options import AsJson
from smarthole_actors.cli.running import run_command
from smarthole_actors.cli.status import Status

commands = typer.Typer()


class LoopName(StrEnum):
    ASYNCIO = "asyncio"
    TRIO = "trio"
    UVLOOP = "uvloop"


@commands.command()
def bench(
    conversations: Annotated[
        int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many are open at once.")
    ] = 1_000,
    turns: Annotated[
        int, typer.Option(min=1, max=1_000_000, metavar="N", help="Turns in each.")
    ] = 5,
    think_time: Annotated[
        str, typer.Option(metavar="TIME", help="A user's mean pause between turns.")
    ] = "2s",
    model_latency: Annotated[
        str, typer.Option(metavar="TIME", help="How long the simulated model takes.")
    ] = "200ms",
    durable: Annotated[bool, typer.Option(help="Keep every turn on disk.")] = True,
    loop: Annotated[LoopName, typer.Option(case_sensitive=False)] = LoopName.ASYNCIO,
    vault: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Measure this folder's disk. Nothing is left in it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how many conversations this machine can hold."""
    from smarthole_actors.cli.bench import bench, seconds_in
    from smarthole_actors.cli.load import Load

    async def command() -> Status:
        times = seconds_in("--think-time", think_time), seconds_in("--model-latency", model_latency)
        return await bench(Load(conversations, turns, *times, durable, loop.value), vault, as_json)

    run_command(command)
