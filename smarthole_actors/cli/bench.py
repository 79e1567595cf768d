"""`bench`: how many conversations this machine can hold."""

import json
import tempfile
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import anyio.to_process
import typer

from smarthole_actors.cli.command import ExitStatus, command, until_terminated
from smarthole_actors.cli.display import complain, say, write
from smarthole_actors.cli.load import Load, Measurement, measure
from smarthole_actors.cli.options import (
    JsonOption,
)
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted

_NOTICEABLE_MS = 100


class LoopName(StrEnum):
    ASYNCIO = "asyncio"
    TRIO = "trio"
    UVLOOP = "uvloop"


def _seconds_in(flag: str, text: str) -> float:
    try:
        return Settings(shutdown_grace=text).shutdown_grace.total_seconds()
    except InvalidSettings:
        raise InvalidSettings(
            f"{flag} takes a time such as 0, 200ms or 5s, not {text!r}."
        ) from None


@command()
async def bench(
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
    as_json: JsonOption = False,
) -> ExitStatus:
    times = _seconds_in("--think-time", think_time), _seconds_in("--model-latency", model_latency)
    load = Load(conversations, turns, *times, durable, loop.value)
    if vault is not None and not await anyio.Path(vault).is_dir():
        raise InvalidInput(f"There is no folder {vault}. Check --vault.")
    least = load.turns * (load.think_time + load.model_latency) + 2 * load.think_time + 1
    if not as_json:
        complain(f"This takes {least:,.0f} s or more.", "dim")
    with until_terminated(), tempfile.TemporaryDirectory(prefix=".bench-", dir=vault) as scratch:
        # In a process of its own, for its choice of loop and a true figure for memory.
        folder = scratch if load.durable else None
        result = await anyio.to_process.run_sync(measure, load, folder, cancellable=True)
        if as_json:
            write(json.dumps(asdict(result), indent=2) + "\n")
        else:
            _show(result)
        return ExitStatus.DONE
    return ExitStatus.TERMINATED


def _show(result: Measurement) -> None:
    load = result.load
    where = "every turn on disk" if load.durable else "in memory"
    conversations = counted(load.conversations, "conversation")
    say(f"{conversations} of {counted(load.turns, 'turn')}, {where}, on {load.loop}", "bold")
    for name, figures in (
        ("Throughput", f"{result.turns_per_second:,.0f} turns/s over {result.seconds:,.1f} s"),
        ("CPU", f"{result.cpu_share:.0%} of one core"),
        ("Reply time", f"{_spread(result.reply)} (the model's: {load.model_latency * 1e3:,.0f})"),
        ("Deadlines late", _spread(result.deadline_lateness)),
        ("Peak memory", f"{result.peak_bytes / 1e6:,.0f} MB" if result.peak_bytes else "not known"),
    ):
        say(f"{name:<16}{figures}")
    say(_verdict(result))


def _spread(percentiles: dict[str, float]) -> str:
    figures = (f"{name.removesuffix('_ms')} {ms:,.1f}" for name, ms in percentiles.items())
    return f"{', '.join(figures)} ms"


def _verdict(result: Measurement) -> str:
    added_ms = result.reply["p99_ms"] - result.load.model_latency * 1e3
    if added_ms > _NOTICEABLE_MS:
        return f"Too many: one reply in a hundred waited an extra {added_ms:,.0f} ms or more."
    return "This machine kept up. Raise --conversations to find its limit."
