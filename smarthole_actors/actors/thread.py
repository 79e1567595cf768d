"""Blocking work. A virtual clock would race ahead of a thread, so under one it runs in place."""

import functools
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

import anyio

from smarthole_actors.actors.loops import Loop
from smarthole_actors.actors.promise import Promise

T = TypeVar("T")

_FIRST_LOOK_SECONDS, _RAREST_LOOK_SECONDS = 0.002, 0.064
_NAP_SECONDS = 0.0005


class _PoolCalls:
    """A loop's calls that are under way. One task waits for them all, or naps would pile up."""

    def __init__(self, loop: Loop) -> None:
        self.count = 0
        self.over: Promise[None] = Promise(loop)
        if not loop.stopping:
            loop.spawn(lambda: _wait_for_thread(self.over))


_pool_calls: dict[Loop, _PoolCalls] = {}


async def run_in_thread(
    loop: Loop, function: Callable[[], T], limiter: anyio.CapacityLimiter, *, abandon: bool
) -> T:
    """If the caller is cancelled, `abandon` lets it go without waiting for `function`."""
    if loop.virtual:
        await loop.yield_now()
        return function()
    calls = _pool_calls.get(loop) or _pool_calls.setdefault(loop, _PoolCalls(loop))
    calls.count += 1
    try:
        return await anyio.to_thread.run_sync(function, abandon_on_cancel=abandon, limiter=limiter)
    finally:
        calls.count -= 1
        if not calls.count:
            _pool_calls.pop(loop).over.resolve(None)


async def _wait_for_thread(done: Promise[None]) -> None:
    """Wait for `done`. Meanwhile a busy loop takes naps, in which the thread can have the GIL.

    CPython makes a thread hand over the GIL only once it has held it for 5 ms on end. A busy loop
    drops it more often than that, and takes it straight back, which can starve others for a minute.
    """
    patience = _FIRST_LOOK_SECONDS
    while True:
        cpu = time.thread_time()
        with anyio.move_on_after(patience):
            return await done.wait()
        if time.thread_time() - cpu > patience / 4:
            time.sleep(_NAP_SECONDS)  # noqa: ASYNC251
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
            await self._loop.yield_now()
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
