from collections import deque
from collections.abc import Callable

_AT_ONCE = 16


class Overdue:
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
        if self._expiring >= _AT_ONCE:
            self.add(key)
            return False
        self._expiring += 1
        return True

    def expired(self, *, go_on: bool) -> None:
        self._expiring -= 1
        if go_on:
            self.work_off()

    def work_off(self) -> None:
        while self._keys and self._expiring < _AT_ONCE:
            self._expiring += self._start(self._keys.popleft())
