import functools
import threading
from collections.abc import Callable
from queue import SimpleQueue

from smarthole_actors.actors.loops import Loop
from smarthole_actors.actors.promise import Promise


class OwnThread:
    """Runs blocking functions in order, at a fraction of the cost of a trip to a thread pool."""

    def __init__(self, loop: Loop, name: str) -> None:
        self._loop = loop
        self._queue: SimpleQueue[tuple[Callable[[], None], Promise[None]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)

    async def run(self, function: Callable[[], None]) -> None:
        """A caller that is cancelled leaves `function` to finish.

        A virtual clock would race ahead of a thread, so under one it runs in place.
        """
        if self._loop.virtual:
            await self._loop.yield_now()
            function()
            return
        if self._thread.ident is None:
            self._thread.start()
        done: Promise[None] = Promise(self._loop)
        self._queue.put((function, done))
        await done.wait()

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
