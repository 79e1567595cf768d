"""What every command shares: its loop, its signals, its exit status, and errors in one line."""

import asyncio
import functools
import io
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NoReturn, ParamSpec

import anyio

from smarthole_actors.cli.display import LogLines, complain
from smarthole_actors.errors import InvalidInput, InvalidSettings, SmartHoleError, describe

P = ParamSpec("P")

# Wrappers such as `timeout` and `sudo` can deliver one signal twice.
_ECHO_SECONDS = 1.0


class ExitStatus(IntEnum):
    """The last two are those that a shell gives to a death by signal."""

    DONE = 0
    FAILED = 1
    MISUSED = 2
    INTERRUPTED = 130
    TERMINATED = 143


def command(
    *, log_jobs: bool = False
) -> Callable[[Callable[P, Awaitable[ExitStatus]]], Callable[P, None]]:
    """Make an async function a command. typer reads the flags from its parameters."""

    def decorate(function: Callable[P, Awaitable[ExitStatus]]) -> Callable[P, None]:
        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            run_command(lambda: function(*args, **kwargs), log_jobs=log_jobs)

        return run

    return decorate


def run_command(work: Callable[[], Awaitable[ExitStatus]], *, log_jobs: bool = False) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    logging.getLogger("smarthole_actors").handlers = [LogLines(logging.WARNING)]
    # The commands report failed turns, and mostly failed jobs, in their own words.
    logging.getLogger("smarthole_actors.conversation").disabled = True
    logging.getLogger("smarthole_actors.reflection").disabled = not log_jobs
    try:
        status = anyio.run(_until_interrupted, work)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        status = _explain(error)
    sys.exit(status)


@contextmanager
def on_signal(number: signal.Signals, action: Callable[[], object]) -> Iterator[None]:
    """Run `action` on the loop at the first such signal. A later one kills the process."""
    loop = asyncio.get_running_loop()
    first_at: float | None = None

    def handle(*_: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            loop.call_soon_threadsafe(action)
        elif time.monotonic() - first_at > _ECHO_SECONDS:
            os._exit(128 + number)

    outer = signal.signal(number, handle)
    try:
        yield
    finally:
        signal.signal(number, outer)


@contextmanager
def until_terminated() -> Iterator[anyio.CancelScope]:
    """SIGTERM leaves this block, so that a runtime around it closes normally and drains."""
    with anyio.CancelScope() as scope, on_signal(signal.SIGTERM, scope.cancel):
        yield scope
    if scope.cancel_called:  # The drain has its own limit, and an echo must not cut it short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


async def _until_interrupted(work: Callable[[], Awaitable[ExitStatus]]) -> ExitStatus:
    """Ctrl-C cancels the whole command, so its runtime skips the drain."""
    with anyio.CancelScope() as scope, on_signal(signal.SIGINT, scope.cancel):
        return await work()
    complain("Interrupted.")
    return ExitStatus.INTERRUPTED


def _explain(error: BaseException) -> ExitStatus:
    while isinstance(error, BaseExceptionGroup):  # Many tasks meet the same full disk.
        error = error.exceptions[0]
    if isinstance(error, SmartHoleError | OSError):
        complain(f"Error: {error}")
    else:
        complain(f"Unexpected error: {describe(error)}. PYTHONDEVMODE=1 shows where it arose.")
    return (
        ExitStatus.MISUSED
        if isinstance(error, InvalidInput | InvalidSettings)
        else ExitStatus.FAILED
    )
