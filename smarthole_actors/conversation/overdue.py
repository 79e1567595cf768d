from collections import deque
from collections.abc import Callable

_AT_ONCE = 16


class Overdue:
    """Lets only a few conversations expire at once, so that many cannot bury live turns.

    `expire(key)` is called when that key's turn has come, and must lead to `expired`.
    """

    def __init__(self, expire: Callable[[str], None]) -> None:
        self.keys: deque[str] = deque()
        self._expire = expire
        self._expiring = 0

    def may_expire(self, key: str) -> bool:
        """Whether it can go ahead now. If not, it waits for its turn."""
        if self._expiring >= _AT_ONCE:
            self.keys.append(key)
            return False
        self._expiring += 1
        return True

    def expired(self, *, go_on: bool) -> None:
        self._expiring -= 1
        if go_on:
            self.work_off()

    def work_off(self) -> None:
        while self.keys and self._expiring < _AT_ONCE:
            self._expiring += 1
            self._expire(self.keys.popleft())
