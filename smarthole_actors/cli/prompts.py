"""Input: chat lines and answers to questions, from a terminal or a pipe."""

import asyncio
import io
import os
import queue
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeAlias, TypeVar

from smarthole_actors.cli.display import complain

T = TypeVar("T")
ReadLine: TypeAlias = Callable[[], Awaitable[str | None]]

_ALL_BUT = re.compile(r"(?:all|a|y|yes)\b(?:\s+(?:but|except)\b(?=.*\d))?")
_RANGE = re.compile(r"(\d{1,6})(?:-(\d{1,6}))?")


def at_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def line_reader() -> ReadLine:
    """The reader gives `None` when the input ends."""
    return _terminal_reader() if at_terminal() else ThreadedIterator(_piped_lines()).next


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


async def confirm(question: str) -> bool:
    return (await _answer(f"{question} [y/N] ")) in ("y", "yes")


async def choose(question: str, offered: set[int], allowed: set[int]) -> set[int]:
    """Numbers out of `allowed`. `all` stands for those that are `offered`."""
    while True:
        answer = await _answer(f"{question} [all, none, 1 3-5, all but 2] ")
        try:
            return chosen_by(answer, offered, allowed)
        except ValueError as problem:
            complain(str(problem))


def chosen_by(answer: str, offered: set[int], allowed: set[int]) -> set[int]:
    if answer in ("", "n", "no", "none"):
        return set()
    every = _ALL_BUT.match(answer)
    numbers: set[int] = set()
    for word in answer[every.end() if every else 0 :].replace(",", " ").split():
        span = _RANGE.fullmatch(word)
        if span is None or int(span[2] or span[1]) < int(span[1]):
            raise ValueError(f"{word!r} is not a number or a range.")
        numbers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    if unknown := numbers - allowed:
        raise ValueError(f"{min(unknown)} cannot be chosen.")
    if every is None:
        return numbers
    return offered - numbers if every[0].endswith(("but", "except")) else offered | numbers


async def _answer(prompt: str) -> str:
    """Ctrl-C and Ctrl-D answer nothing."""
    from prompt_toolkit import PromptSession

    try:
        return str(await PromptSession(prompt).prompt_async(handle_sigint=False)).strip().lower()
    except (KeyboardInterrupt, EOFError):
        return ""


class ThreadedIterator(Generic[T]):
    """Hands out the items of an iterator that may block for ever, such as the lines of a pipe.

    It reads only what tasks ask for, and holds up neither the loop nor the exit.
    """

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items
        self._requests: queue.SimpleQueue[Future[T | None]] = queue.SimpleQueue()
        # A daemon, since Python waits at its exit for anyio's and asyncio's worker threads.
        threading.Thread(target=self._serve, daemon=True).start()

    async def next(self) -> T | None:
        """The next item, or `None` after the last."""
        request: Future[T | None] = Future()
        self._requests.put(request)
        return await asyncio.wrap_future(request)

    def _serve(self) -> None:
        while True:
            request = self._requests.get()
            if request.set_running_or_notify_cancel():
                try:
                    request.set_result(next(self._items, None))
                except Exception as error:
                    request.set_exception(error)
