"""Lines from the user: an editable prompt at a terminal, plain lines from a pipe."""

import io
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeAlias

from smarthole_actors.cli.feeding import Feed

ReadLine: TypeAlias = Callable[[], Awaitable[str | None]]


def at_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def line_reader() -> ReadLine:
    """The reader gives `None` when the input ends."""
    return _terminal_reader() if at_terminal() else Feed(_piped_lines()).next


def _terminal_reader() -> ReadLine:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.patch_stdout import patch_stdout

    prompt: PromptSession[str] = PromptSession([("ansicyan bold", "you: ")])

    async def read_line() -> str | None:
        try:
            # What arrives meanwhile is printed above the line being typed.
            with patch_stdout(raw=True):
                return await prompt.prompt_async(handle_sigint=False)
        except KeyboardInterrupt:  # It drops the line being typed, and leaves if there is none.
            return "" if prompt.default_buffer.text else None
        except EOFError:
            return None

    return read_line


def _piped_lines() -> Iterator[str]:
    if sys.stdin is None:
        return
    # Its own file object: a daemon thread inside sys.stdin would block the exit.
    pipe = io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
    for line in io.TextIOWrapper(pipe, "utf-8-sig", "replace"):
        yield line.removesuffix("\n")
