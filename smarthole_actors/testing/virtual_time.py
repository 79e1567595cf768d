"""Event loops on which waiting takes no real time."""

import asyncio
import selectors
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

import trio
import trio.testing

T = TypeVar("T")


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(None if timeout is None else 0)
        if timeout and not ready:
            self.now += timeout
        return ready


class _VirtualTimeLoop(asyncio.SelectorEventLoop):
    """asyncio's counterpart of trio's autojump clock."""

    virtual_time = True

    def __init__(self) -> None:
        self._jumper = _JumpingSelector()
        super().__init__(self._jumper)
        # A nanosecond is lost in a float after some virtual months, and no timer would fire.
        self._clock_resolution = 1e-7

    def time(self) -> float:
        return self._jumper.now


def run_in_virtual_time(
    main: Callable[[], Awaitable[T]], *, loop: Literal["trio", "asyncio"] = "trio"
) -> T:
    """Run `main` on a new loop whose clock jumps ahead whenever every task is waiting."""
    if loop == "trio":
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))

    async def call_main() -> T:
        return await main()

    with asyncio.Runner(loop_factory=_VirtualTimeLoop) as runner:
        return runner.run(call_main())
