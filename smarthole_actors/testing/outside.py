"""Finds the tasks that wait for something a virtual clock knows nothing of: threads and sockets."""

import asyncio
import gc
import inspect
import logging
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import anyio.to_thread
import trio

logger = logging.getLogger("smarthole_actors.testing")

POLL_SECONDS = 0.0005
THREAD_PATIENCE_SECONDS = 10.0
_LATER_PATIENCE_SECONDS = 1.0

on_socket: ContextVar[Callable[[str], None] | None] = ContextVar("on_socket", default=None)
"""Is told of a socket that the current code is waiting for when the clock wants to jump."""

_ANYIO_THREAD = inspect.unwrap(anyio.to_thread.run_sync).__code__
_TRIO_THREAD = inspect.unwrap(trio.to_thread.run_sync).__code__
_TRIO_SOCKET = [
    inspect.unwrap(wait).__code__
    for wait in (trio.lowlevel.wait_readable, trio.lowlevel.wait_writable)
]


class ThreadPatience:
    """A thread may itself be waiting for virtual time, so the clock is not held for ever."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._lost = False

    def holds(self, awaited: bool) -> bool:
        if not awaited:
            self._since, self._lost = None, False
            return False
        self._since = self._since or time.monotonic()
        patience = _LATER_PATIENCE_SECONDS if self._lost else THREAD_PATIENCE_SECONDS
        if time.monotonic() - self._since <= patience:
            return True
        if not self._lost:
            message = "A thread has run for %g s of real time. The clock goes on without it."
            logger.warning(message, THREAD_PATIENCE_SECONDS)
        # One jump at a time, because that jump may be what lets the thread finish.
        self._since, self._lost = None, True
        return False

    def renew(self) -> None:
        self._since = None


def describe_socket(file: Any) -> str:
    """It takes what a selector does: a number, or an object that has one."""
    with suppress(OSError, ValueError):
        probe = socket.socket(fileno=file if isinstance(file, int) else file.fileno())
        try:
            peer = probe.getpeername()
        finally:
            probe.detach()
        if isinstance(peer, tuple):
            return f"a socket to {peer[0]}:{peer[1]}"
    return "a socket or a pipe"


def modules_in_threads() -> set[str]:
    """Those whose code another thread is running, or is waiting in."""
    stacks = sys._current_frames()  # Documented, despite its name.
    del stacks[threading.get_ident()]
    return {
        frame.f_globals.get("__name__", "")
        for innermost in stacks.values()
        for frame, _ in traceback.walk_stack(innermost)
    }


def awaits_anyio_thread(task: asyncio.Task[Any]) -> bool:
    """anyio has threads of its own, which asyncio's loop never hears of."""
    awaited: Any = task.get_coro()
    while awaited is not None:
        if inspect.iscoroutine(awaited):
            if awaited.cr_code is _ANYIO_THREAD:
                return True
            awaited = awaited.cr_await
        elif inspect.isasyncgen(awaited):
            awaited = awaited.ag_await
        elif asyncio.isfuture(awaited):
            return False
        else:  # What `anext` and `__await__` return does not show what it drives.
            inner = gc.get_referents(awaited)
            awaited = next(
                (i for i in inner if inspect.iscoroutine(i) or inspect.isasyncgen(i)), None
            )
    return False


class TrioWatch(trio.abc.Instrument):
    """trio jumps only if a look for I/O finds nothing. So this gives it something to find."""

    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._patience = ThreadPatience()
        self._stepped: set[trio.lowlevel.Task] = set()
        self._on_threads: set[trio.lowlevel.Task] = set()

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._stepped.add(task)
        if task in self._on_threads:
            self._on_threads.remove(task)
            self._patience.renew()

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self._stepped.discard(task)

    def before_io_wait(self, timeout: float) -> None:
        if trio.lowlevel.current_statistics().tasks_runnable:
            return
        while self._stepped:
            self._look_at(self._stepped.pop())
        if self._patience.holds(bool(self._on_threads)):
            time.sleep(POLL_SECONDS)
            self._token.run_sync_soon(lambda: None)

    def _look_at(self, task: trio.lowlevel.Task) -> None:
        for frame, _ in task.iter_await_frames():
            if frame.f_code is _TRIO_THREAD:
                self._on_threads.add(task)
            elif frame.f_code in _TRIO_SOCKET and (tell := task.context.get(on_socket)):
                file = frame.f_locals[frame.f_code.co_varnames[0]]
                self._token.run_sync_soon(tell, describe_socket(file))
                self._on_threads.add(task)  # Its cleanup may be shielded, and takes no time either.
