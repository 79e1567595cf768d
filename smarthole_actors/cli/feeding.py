"""Input that may block for ever, such as a pipe, read without holding up the loop or the exit."""

import asyncio
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Feed(Generic[T]):
    """Hands an iterator's items to any number of tasks, and reads only what they ask for."""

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
