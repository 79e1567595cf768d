"""`bench`: how many conversations this machine can hold."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import anyio
import typer
from anyio.streams.buffered import BufferedByteReceiveStream

from smarthole_actors.cli.bench_report import (
    Capacity,
    check_plot,
    plot,
    shortfall,
    show_capacity,
    show_measurement,
    trial_line,
)
from smarthole_actors.cli.command import ExitStatus, command, until_terminated
from smarthole_actors.cli.display import complain, progress_bar, say, write
from smarthole_actors.cli.load import ORDERS, REPORTS, Load, Measurement, Refusal
from smarthole_actors.cli.options import JsonOption
from smarthole_actors.errors import InvalidInput, InvalidSettings, SmartHoleError
from smarthole_actors.settings import read_duration
from smarthole_actors.testing.model_server import model_server
from smarthole_actors.text import counted

_MOST = 1_000_000
_NOTICEABLE_SECONDS = 0.25
_PRECISION = 0.1
_LONGEST_REPORT = 2**26


class LoopName(StrEnum):
    ASYNCIO = "asyncio"
    TRIO = "trio"
    UVLOOP = "uvloop"


def _seconds_in(flag: str, text: str) -> float:
    try:
        return read_duration(text).total_seconds()
    except ValueError:
        raise InvalidSettings(
            f"{flag} takes a time such as 0, 200ms or 5s, not {text!r}."
        ) from None


@command()
async def bench(
    responder: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="Your responder, run against a model server."),
    ] = None,
    conversations: Annotated[
        int | None,
        typer.Option(
            min=1, max=_MOST, metavar="N", help="Open at once: 1,000, or 50 with a model server."
        ),
    ] = None,
    turns: Annotated[int, typer.Option(min=1, max=_MOST, metavar="N", help="Turns in each.")] = 5,
    think_time: Annotated[
        str, typer.Option(metavar="TIME", help="A user's mean pause between turns.")
    ] = "2s",
    model_latency: Annotated[
        str, typer.Option(metavar="TIME", help="How long the model takes to begin.")
    ] = "200ms",
    tokens: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, metavar="N", help="In each of the server's answers: 200."),
    ] = None,
    tokens_per_second: Annotated[
        int | None, typer.Option(min=1, max=_MOST, metavar="N", help="The server's pace: 50.")
    ] = None,
    find_capacity: Annotated[
        bool, typer.Option("--find-capacity", help="Raise the load until --max-latency is passed.")
    ] = False,
    max_latency: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="For first text and lag: the model's time plus 250ms."),
    ] = None,
    plot_file: Annotated[
        Path | None, typer.Option("--plot", metavar="FILE", help="Draw the latency curve.")
    ] = None,
    durable: Annotated[bool, typer.Option(help="Keep every turn on disk.")] = True,
    loop: Annotated[LoopName, typer.Option(case_sensitive=False)] = LoopName.ASYNCIO,
    vault: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Measure this folder's disk. Nothing is left in it."),
    ] = None,
    as_json: JsonOption = False,
) -> ExitStatus:
    times = _seconds_in("--think-time", think_time), _seconds_in("--model-latency", model_latency)
    load = Load(conversations or 1_000, turns, *times, durable, loop.value, responder)
    if responder is not None or tokens or tokens_per_second:
        load = replace(
            load,
            conversations=conversations or 50,
            tokens=tokens or 200,
            tokens_per_second=tokens_per_second or 50,
        )
    stated = None if max_latency is None else _stated_latency(max_latency, load)
    if vault is not None and not await anyio.Path(vault).is_dir():
        raise InvalidInput(f"There is no folder {vault}. Check --vault.")
    if plot_file is not None:
        check_plot(plot_file)
    if not as_json:
        least = load.turns * load.round_seconds + load.idle_timeout
        complain(
            f"{'Each trial' if find_capacity else 'This'} takes {least:,.0f} s or more.", "dim"
        )
    _allow_many_sockets()
    trials: list[Measurement] = []

    async def holds(count: int) -> bool:
        trials.append(await _measure(replace(load, conversations=count), vault, environment))
        limit_ms = _limit_ms(stated, trials[0])
        if find_capacity:
            complain(trial_line(trials[-1], limit_ms), "dim")
        return shortfall(trials[-1], limit_ms) is None

    with until_terminated(), _stand_in_provider(load) as environment:
        start = load.conversations
        held = await (largest(holds, start) if find_capacity else holds(start))
        limit_ms = _limit_ms(stated, trials[0])
        result = Capacity(held, limit_ms, trials) if find_capacity else trials[0]
        _show(result, limit_ms, as_json)
        if plot_file is not None:
            plot(plot_file, trials, limit_ms)
        failed = not result.holds if isinstance(result, Capacity) else result.failed_turns
        return ExitStatus.FAILED if failed else ExitStatus.DONE
    return ExitStatus.TERMINATED


async def largest(holds: Callable[[int], Awaitable[bool]], start: int) -> int:
    """Double the load while it holds, then halve the gap until it is a tenth of the answer."""
    held, too_many, trying = 0, _MOST + 1, start
    while too_many - held > max(1, held * _PRECISION):
        if await holds(trying):
            held = trying
        else:
            too_many = trying
        trying = min(2 * held, _MOST) if too_many > _MOST else (held + too_many) // 2
    return held


def _stated_latency(given: str, load: Load) -> float:
    if (limit := _seconds_in("--max-latency", given)) <= load.model_latency:
        raise InvalidSettings("--max-latency includes --model-latency, so it has to be longer.")
    return limit


def _limit_ms(stated: float | None, first: Measurement) -> float:
    """By default, a noticeable moment more than the model itself makes a user wait."""
    wait = first.load.answer_seconds if first.whole_answers else first.load.model_latency
    return (stated or wait + _NOTICEABLE_SECONDS) * 1e3


def _show(result: Capacity | Measurement, limit_ms: float, as_json: bool) -> None:
    if as_json:
        write(json.dumps(asdict(result), indent=2) + "\n")
    elif isinstance(result, Capacity):
        show_capacity(result)
    else:
        show_measurement(result)
        problem = shortfall(result, limit_ms)
        say(
            f"Not held: {problem}."
            if problem
            else "This machine kept up. --find-capacity finds its limit."
        )


def _allow_many_sockets() -> None:
    """Each stream needs one, and the usual limit is 256 or 1,024. Child processes inherit this."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = 2**16 if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@contextmanager
def _stand_in_provider(load: Load) -> Iterator[dict[str, str]]:
    """Yields an environment in which the usual clients find the server, and no real key."""
    if not (load.tokens and load.tokens_per_second):
        yield dict(os.environ)
        return
    pace, latency = load.tokens_per_second, load.model_latency
    with model_server(tokens=load.tokens, per_second=pace, latency=latency) as server:
        direct = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
        yield {
            **os.environ,
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), server.openai_url),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"), server.anthropic_url),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "bench"),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), direct.rstrip(",")),
            # Thousands of made-up turns do not belong in anyone's traces.
            **dict.fromkeys(("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"), "false"),
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }


async def _measure(load: Load, vault: Path | None, environment: dict[str, str]) -> Measurement:
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=vault) as scratch, progress_bar() as bar:
        task = bar.add_task(
            counted(load.conversations, "conversation"), total=load.conversations * load.turns
        )
        order = ORDERS.dump_json((load, scratch if load.durable else None)).decode()
        async with await anyio.open_process(
            [sys.executable, "-P", "-m", "smarthole_actors.cli.load", order],
            stdin=subprocess.DEVNULL,
            stderr=None,
            env=environment,
            start_new_session=True,  # Ctrl-C is for us, and we kill it.
        ) as process:
            assert process.stdout is not None
            lines = BufferedByteReceiveStream(process.stdout)
            try:
                while isinstance(
                    report := REPORTS.validate_json(
                        await lines.receive_until(b"\n", _LONGEST_REPORT)
                    ),
                    int,
                ):
                    bar.update(task, completed=report)
            except anyio.IncompleteRead:
                status = await process.wait()
                raise SmartHoleError(
                    f"The measured process ended early, with status {status}."
                ) from None
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
    if isinstance(report, Refusal):
        raise (InvalidSettings if report.misuse else SmartHoleError)(report.reason)
    return report
