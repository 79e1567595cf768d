"""Lines from the user: an editable prompt at a terminal, plain lines from a pipe."""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

ReadLine: TypeAlias = Callable[[], Awaitable[str | None]]


def at_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def line_reader() -> ReadLine:
    """The reader gives `None` when the input ends."""
    return _terminal_reader() if at_terminal() else _pipe_reader()


def _terminal_reader() -> ReadLine:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.patch_stdout import patch_stdout

    prompt: PromptSession[str] = PromptSession([("ansicyan bold", "you: ")])

    async def read_line() -> str | None:
        try:
            # What arrives meanwhile is printed above the line being typed.
            with patch_stdout(raw=True):
                return await prompt.prompt_async(handle_sigint=False)
        except (EOFError, KeyboardInterrupt):
            return None

    return read_line


def _pipe_reader() -> ReadLine:
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str | None] = asyncio.Queue()
    wanted = threading.Semaphore(0)

    def feed() -> None:
        # Its own file object: a daemon thread inside sys.stdin would block the exit.
        with (
            suppress(RuntimeError),
            open(  # noqa: PTH123
                os.dup(sys.stdin.fileno()), encoding="utf-8-sig", errors="replace"
            ) as pipe,
        ):
            while wanted.acquire():
                line = pipe.readline()
                loop.call_soon_threadsafe(lines.put_nowait, line.rstrip("\n") if line else None)

    threading.Thread(target=feed, daemon=True).start()

    async def read_line() -> str | None:
        wanted.release()
        return await lines.get()

    return read_line
