"""Blocking work. A virtual clock would race ahead of a thread, so under one it runs in place."""

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

import anyio

from smarthole_actors.actors.loops import Loop, Promise

T = TypeVar("T")

THREADS_PER_KIND = 4
NAP_SECONDS = 0.0005

_FIRST_LOOK_SECONDS, _RAREST_LOOK_SECONDS = 0.002, 0.064
_OVERDUE_SECONDS = 0.02


class ThreadPool:
    """Threads that the host's own cannot crowd out. Nor can one kind of work crowd out another."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._limiters: defaultdict[str, anyio.CapacityLimiter] = defaultdict(
            lambda: anyio.CapacityLimiter(THREADS_PER_KIND)
        )
        self._calls = 0
        self._all_done: Promise[None] = Promise(loop)

    async def run(self, function: Callable[[], T], *, abandon: bool = False, kind: str = "") -> T:
        """If the caller is cancelled, `abandon` lets it go without waiting for `function`."""
        loop = self._loop
        if loop.virtual:
            await loop.yield_now()
            return function()
        if not (self._calls or loop.stopping):  # One task naps for all, or naps would pile up.
            self._all_done = Promise(loop)
            loop.spawn(functools.partial(_wait_for_thread, self._all_done))
        self._calls += 1
        try:
            return await anyio.to_thread.run_sync(
                function, abandon_on_cancel=abandon, limiter=self._limiters[kind]
            )
        finally:
            self._calls -= 1
            if not self._calls:
                self._all_done.resolve(None)


async def _wait_for_thread(done: Promise[None]) -> None:
    """Wait for `done`. Meanwhile a busy loop takes naps, in which the thread can have the GIL.

    CPython makes a thread hand over the GIL only once it has held it for 5 ms on end. A busy loop
    drops it more often than that, and takes it straight back, which can starve others for a minute.
    A loop that rests now and then starves nobody, so it naps only for work that is overdue: on a
    crowded machine, even a loop that never rests gets only a part of a core.
    """
    patience, overdue_at = _FIRST_LOOK_SECONDS, time.monotonic() + _OVERDUE_SECONDS
    while True:
        cpu = time.thread_time()
        with anyio.move_on_after(patience):
            return await done.wait()
        busy_share = 0.25 if time.monotonic() > overdue_at else 0.9
        if time.thread_time() - cpu > patience * busy_share:
            time.sleep(NAP_SECONDS)  # noqa: ASYNC251
            patience = _FIRST_LOOK_SECONDS
        else:
            patience = min(2 * patience, _RAREST_LOOK_SECONDS)


class OwnThread:
    """Runs blocking functions in order, at a fraction of the cost of a trip to a thread pool."""

    def __init__(self, loop: Loop, name: str) -> None:
        self._loop = loop
        self._queue: SimpleQueue[tuple[Callable[[], None], Promise[None]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)

    async def run(self, function: Callable[[], None]) -> None:
        """A caller that is cancelled leaves `function` to finish."""
        if self._loop.virtual:
            function()
            return
        if self._thread.ident is None:
            self._thread.start()
        done: Promise[None] = Promise(self._loop)
        self._queue.put((function, done))
        await _wait_for_thread(done)

    def close(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        for function, done in iter(self._queue.get, None):
            try:
                function()
                settle = functools.partial(done.resolve, None)
            except BaseException as error:
                settle = functools.partial(done.reject, error)
            self._loop.call_from_thread(settle)
