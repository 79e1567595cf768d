"""The tasks that run handlers.

Starting a task costs several times what a short handler does. So one task goes through the actors
that have mail, and only a handler that has to wait keeps that task for itself.
"""

from collections import deque
from collections.abc import Awaitable
from typing import Any, Protocol

from smarthole_actors.actors.loops import Loop

# Two, so that a queue of handlers that all wait is under way after a few rounds of the loop.
_SUCCESSORS = 2
# However many actors have mail, the loop gets to its other tasks after about this many.
_HANDLERS_PER_ROUND = 128


class Runnable(Protocol):
    def run(self) -> Awaitable[None] | None:
        """Work until done, or until the first wait. The rest must be awaited at once.

        Once the loop has stopped, it must give up without waiting.
        """


class Workers:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._ready: deque[Runnable] = deque()
        self._free_tasks = 0
        self._waiting_for_quiet: list[Any] = []
        self.paused: dict[Runnable, None] = {}
        self.unfinished = 0
        loop.on_stop = self._release_paused

    def schedule(self, work: Runnable) -> None:
        """Run `work` once. It calls `finished` when it is done."""
        self.unfinished += 1
        self._ready.append(work)
        if not self._free_tasks:
            self._start_task()

    def resume(self, work: Runnable) -> None:
        """Go on with work that put itself in `paused`. Stopping has done that already."""
        if not self._loop.stopping:
            del self.paused[work]
            self._ready.append(work)
            if not self._free_tasks:
                self._start_task()

    def finished(self) -> None:
        self.unfinished -= 1
        if not self.unfinished:
            self._loop.rest()
            self._loop.wake(self._waiting_for_quiet)

    def wait_quiet(self) -> Awaitable[None]:
        return self._loop.park(self._waiting_for_quiet)

    def close(self) -> None:
        """Let work see that the loop has stopped, if asyncio cancelled its task before it began."""
        while self._ready:
            self._ready.popleft().run()

    def _release_paused(self) -> None:
        """No cancellation reaches work that has no task, and a shielded task may wait for it."""
        while self.paused:
            self.paused.popitem()[0].run()

    def _start_task(self) -> None:
        self._free_tasks += 1
        self._loop.spawn(self._work)

    async def _work(self) -> None:
        rest = None
        try:
            rest = self._run_round()
        finally:
            self._free_tasks -= 1
            # What is still ready goes on in new tasks, unless enough are on their way.
            unserved = min(len(self._ready), _HANDLERS_PER_ROUND) - self._free_tasks
            for _ in range(min(unserved, 1 if rest is None else _SUCCESSORS)):
                self._start_task()
        if rest is not None:
            await rest

    def _run_round(self) -> Awaitable[None] | None:
        """Run what is ready now. What becomes ready meanwhile lets other tasks go first."""
        ready, is_spoiled = self._ready, self._loop.spoilage_probe()
        for _ in range(min(len(ready), _HANDLERS_PER_ROUND)):
            if (rest := ready.popleft().run()) is not None:
                return rest
            if is_spoiled():
                return None
        return None
