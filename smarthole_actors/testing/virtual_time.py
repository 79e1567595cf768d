"""Event loops on which waiting takes no real time."""

import asyncio
import selectors
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar, cast

import sniffio
import trio
import trio.testing

T = TypeVar("T")

# Sums of floats that should meet can miss each other by about this much.
_SAME_INSTANT = 4e-7


class _JumpingSelector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0
        self.waiting_for_quiet: list[asyncio.Event] = []

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        if ready or timeout == 0:
            return ready
        if self.waiting_for_quiet and (timeout is None or timeout >= _SAME_INSTANT):
            self.waiting_for_quiet.pop().set()
        elif timeout is None:
            return super().select(None)
        else:
            self.now += timeout
        return []


class _VirtualTimeLoop(asyncio.SelectorEventLoop):
    """asyncio's counterpart of trio's autojump clock."""

    virtual_time = True

    def __init__(self) -> None:
        self.jumper = _JumpingSelector()
        super().__init__(self.jumper)
        self._clock_resolution = _SAME_INSTANT

    def time(self) -> float:
        return self.jumper.now


async def finish_instant() -> None:
    """Let everything that is due now happen, without moving the virtual clock."""
    if sniffio.current_async_library() == "asyncio":
        quiet = asyncio.Event()
        cast(_VirtualTimeLoop, asyncio.get_running_loop()).jumper.waiting_for_quiet.append(quiet)
        await quiet.wait()
        return
    await trio.testing.wait_all_tasks_blocked()
    while (gap := trio.lowlevel.current_statistics().seconds_to_next_deadline) < _SAME_INSTANT:
        await trio.sleep(max(gap, 0))
        await trio.testing.wait_all_tasks_blocked()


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
