"""What every command shares: its loop, its signals, and errors without tracebacks."""

import asyncio
import io
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import anyio
import typer

from smarthole_actors.cli.display import LogLines, complain
from smarthole_actors.errors import InvalidInput, InvalidSettings, SmartHoleError

FAILED, MISUSED, INTERRUPTED, TERMINATED = 1, 2, 130, 143


def run_command(command: Callable[[], Awaitable[int]], *, log_jobs: bool = False) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    logging.getLogger("smarthole_actors").handlers = [LogLines(logging.WARNING)]
    # The commands report failed turns, and mostly failed jobs, in their own words.
    logging.getLogger("smarthole_actors.conversation").disabled = True
    logging.getLogger("smarthole_actors.reflection").disabled = not log_jobs
    try:
        status = anyio.run(command)
    except* SmartHoleError as errors:
        error = errors.exceptions[0]
        complain(f"Error: {error}")
        status = MISUSED if isinstance(error, InvalidInput | InvalidSettings) else FAILED
    except* KeyboardInterrupt:
        status = INTERRUPTED
    raise typer.Exit(status)


@contextmanager
def on_signal(number: signal.Signals, action: Callable[[], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    with suppress(NotImplementedError):  # Windows has no handlers on the loop.
        loop.add_signal_handler(number, action)
    try:
        yield
    finally:
        with suppress(NotImplementedError):
            loop.remove_signal_handler(number)


@contextmanager
def until_terminated() -> Iterator[anyio.CancelScope]:
    """SIGTERM leaves this block, so that a runtime around it closes normally and drains."""
    with anyio.CancelScope() as scope, on_signal(signal.SIGTERM, scope.cancel):
        yield scope
