"""How many may do the same thing at once: run a turn, expire, or run again after a crash."""

import functools
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio

from smarthole_actors.actors.loops import Loop, Promise
from smarthole_actors.conversation.mail import Mail

MAX_CRASHES = 3
"""A turn or a job fails once the process has died so often with it as the only suspect."""

_EXPIRING_AT_ONCE = 16


class TurnSlots:
    """Caps the turns that run at once. A key queues anew for each turn, which makes it fair."""

    def __init__(self, limit: int) -> None:
        self._limiter = anyio.CapacityLimiter(limit)
        self._limit = limit
        self._waits: Counter[str] = Counter()

    async def acquire(self, mail: Mail) -> None:
        """Wait for a slot. A turn that is stopped first goes on without one, to be recorded."""
        await mail.task.run(functools.partial(self._limiter.acquire_on_behalf_of, mail))

    def release(self, mail: Mail) -> None:
        with suppress(RuntimeError):  # It had none.
            self._limiter.release_on_behalf_of(mail)

    @contextmanager
    def lend(self, key: str) -> Iterator[None]:
        """A turn that waits for other keys passes its one slot on, or none of them could finish."""
        self._waits[key] += 1
        self._limiter.total_tokens = self._limit + len(self._waits)
        try:
            yield
        finally:
            self._waits[key] -= 1
            if not self._waits[key]:
                del self._waits[key]
            self._limiter.total_tokens = self._limit + len(self._waits)


class ExpiryQueue:
    """Lets only a few conversations expire at once, so that many cannot bury live turns.

    `start(key)` is called when that key is next. If it returns true, `expired` must follow.
    """

    def __init__(self, start: Callable[[str], bool]) -> None:
        self._start = start
        self._keys: deque[str] = deque()
        self._expiring = 0

    def add(self, key: str) -> None:
        self._keys.append(key)

    def may_expire(self, key: str) -> bool:
        """Whether it can go ahead now. If not, it is added."""
        if self._expiring >= _EXPIRING_AT_ONCE:
            self.add(key)
            return False
        self._expiring += 1
        return True

    def expired(self, *, go_on: bool) -> None:
        self._expiring -= 1
        if go_on:
            self.work_off()

    def work_off(self) -> None:
        while self._keys and self._expiring < _EXPIRING_AT_ONCE:
            self._expiring += self._start(self._keys.popleft())


class SuspectGate:
    """Lets turns and jobs that a crash cut off run in groups no larger than each one allows."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._inside: Counter[int] = Counter()
        self._waiting: deque[tuple[int, Promise[None], str | None]] = deque()
        self._awaited: Counter[str | None] = Counter()

    async def wait_for_place(self, company: int, key: str | None = None) -> None:
        """`placed` must follow. A turn gives its `key`."""
        place: tuple[int, Promise[None], str | None] = (company, Promise(self._loop), key)
        self._waiting.append(place)
        self._admit()
        try:
            await place[1].wait()
        except BaseException:
            if place[1].done:
                self._leave(company)
            else:
                self._waiting.remove(place)
                self._admit()
            raise

    @contextmanager
    def placed(self, company: int) -> Iterator[None]:
        try:
            yield
        finally:
            self._leave(company)

    @contextmanager
    def letting_through(self, key: str) -> Iterator[None]:
        """For work that waits for this key, and may itself hold the place that the key needs."""
        self._awaited[key] += 1
        self._admit()
        try:
            yield
        finally:
            self._awaited[key] -= 1
            if not self._awaited[key]:
                del self._awaited[key]

    def _leave(self, company: int) -> None:
        self._inside -= Counter({company: 1})
        self._admit()

    def _admit(self) -> None:
        if self._awaited:
            for place in [each for each in self._waiting if each[2] in self._awaited]:
                self._let_in(place)
        while self._waiting and self._inside.total() < min([self._waiting[0][0], *self._inside]):
            self._let_in(self._waiting[0])

    def _let_in(self, place: tuple[int, Promise[None], str | None]) -> None:
        self._waiting.remove(place)
        self._inside[place[0]] += 1
        place[1].resolve(None)
