"""Fires the journal's timers. Only the next few are in memory, however many are pending."""

import heapq
from collections.abc import Callable

from smarthole_actors.actors import Supervisor
from smarthole_actors.actors.deadlines import CallbackTimer
from smarthole_actors.journal.codec import dump_time, load_time
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.tables import DueTimer, News

TIMER_TURNS_AT_ONCE = 4_096

_WINDOW = 512
_FIRED_PER_ROUND = 32  # So that live work runs between the rounds.


class TimerQueue:
    """It may hold timers that have been dropped since: the journal has the last word.

    `fire(timer)` hands one to its key. If that returns true, `turn_over` must follow.
    """

    def __init__(
        self, supervisor: Supervisor, journal: Journal, fire: Callable[[DueTimer], bool]
    ) -> None:
        self._supervisor = supervisor
        self._journal = journal
        self._fire = fire
        self._alarm = CallbackTimer(self._fire_due)
        self._soon: list[DueTimer] = []
        # The journal may have timers beyond this one that are not in `_soon`.
        self._horizon: DueTimer | None = None
        self._loading = self._stopped = False
        self._running = 0

    def start(self) -> None:
        self._load_soon()

    def stop(self) -> None:
        self._stopped = True

    def hear(self, news: News) -> None:
        for timer in news.timers:
            if self._loading or self._horizon is None or timer <= self._horizon:
                heapq.heappush(self._soon, timer)
        if len(self._soon) > 2 * _WINDOW and not self._loading:
            self._soon = heapq.nsmallest(_WINDOW, self._soon)
            self._horizon = min(self._soon[-1], self._horizon or self._soon[-1])
        if news.timers:
            self._arm()

    def turn_over(self) -> None:
        self._running -= 1
        if self._running == TIMER_TURNS_AT_ONCE - 1:
            self._arm()

    def _fire_due(self) -> None:
        now = dump_time(self._supervisor.now())
        for _ in range(_FIRED_PER_ROUND):
            if self._may_fire() and self._soon[0].due <= now:
                self._running += self._fire(heapq.heappop(self._soon))
        self._arm()

    def _may_fire(self) -> bool:
        stopped = self._stopped or self._supervisor.closed
        return bool(self._soon) and self._running < TIMER_TURNS_AT_ONCE and not stopped

    def _arm(self) -> None:
        if self._may_fire():
            due = max(load_time(self._soon[0].due), self._supervisor.now())
            self._supervisor.deadlines.set(self._alarm, due)
        horizon = self._horizon
        # Timers that were heard of during a load may lie beyond the horizon, and do not count.
        if horizon is not None and (len(self._soon) < _WINDOW // 2 or self._soon[0] >= horizon):
            self._load_soon()

    def _load_soon(self) -> None:
        if not (self._loading or self._stopped):
            self._loading = True
            self._supervisor.spawn(self._load)

    async def _load(self) -> None:
        after = self._horizon
        loaded = await self._journal.insist(
            lambda store: store.keys.next_timers(after, _WINDOW), writes=False
        )
        self._soon = sorted({*self._soon, *loaded})
        self._horizon = loaded[-1] if len(loaded) == _WINDOW else None
        self._loading = False
        self._arm()
