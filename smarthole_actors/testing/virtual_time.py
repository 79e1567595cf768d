"""Event loops on which waiting takes no real time, and whose order of tasks a seed can vary."""

import asyncio
import functools
import inspect
import random
import selectors
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from importlib.metadata import entry_points
from typing import Any, Literal, TypeAlias, TypeVar, TypeVarTuple, cast
from unittest import mock

import sniffio
import trio
import trio.testing

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.testing import outside

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
LoopName: TypeAlias = Literal["trio", "asyncio"]

# Sums of floats that should meet can miss each other by about this much.
_SAME_INSTANT = 4e-7
# A seed moves each of asyncio's timers by less than this, which reorders those of one instant.
_NUDGE = 2e-8

# Their threads are known by other means, and their futures mostly wait for the loop itself.
_LOOP_LIBRARIES = ("asyncio.", "anyio.", "smarthole_actors.")

_watched = trio.lowlevel.RunVar("watched", False)


class _JumpingSelector(selectors.DefaultSelector):
    def __init__(self, loop: "VirtualTimeLoop") -> None:
        super().__init__()
        self.now = 0.0
        self.waiting_for_quiet: list[asyncio.Event] = []
        self._loop = loop
        self._patience = outside.ThreadPatience()
        self._sockets: dict[Any, Callable[[str], None]] = {}

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        if (tell := outside.on_socket.get()) is not None:
            self._sockets[fileobj] = tell
        return super().register(fileobj, events, data)

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        self._sockets.pop(fileobj, None)
        return super().unregister(fileobj)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        if ready or timeout == 0:
            self._patience.renew()
            return ready
        if self._sockets:
            file, tell = self._sockets.popitem()
            self._loop.call_soon(tell, outside.describe_socket(file))
        elif self._patience.holds(self._loop.awaits_a_thread()):
            if ready := super().select(outside.POLL_SECONDS):
                self._patience.renew()
        elif self.waiting_for_quiet and (timeout is None or timeout >= _SAME_INSTANT):
            self.waiting_for_quiet.pop().set()
        elif timeout is None:
            return super().select(None)
        else:
            self._jump(timeout)
        return ready

    def _jump(self, seconds: float) -> None:
        self.now += seconds
        nudged = self._loop.dice is not None and seconds >= _SAME_INSTANT
        if nudged and abs(round(self.now, 6) - self.now) < 2 * _NUDGE:  # Or nudges would add up.
            self.now = round(self.now, 6)


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """asyncio's counterpart of trio's autojump clock."""

    virtual_time = True

    def __init__(self) -> None:
        self.jumper = _JumpingSelector(self)
        self.dice: random.Random | None = None
        self._older_threads = set(threading.enumerate())
        self._in_threads: set[asyncio.Future[Any]] = set()
        self._children: list[asyncio.SubprocessTransport] = []
        self._made_by: dict[asyncio.Future[Any], str] = {}
        super().__init__(self.jumper)
        self._clock_resolution = _SAME_INSTANT

    def time(self) -> float:
        return self.jumper.now

    def call_at(
        self,
        when: float,
        callback: Callable[[*Ts], object],
        *args: *Ts,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        nudge = (
            self.dice.uniform(0, _NUDGE) if self.dice and when - self.time() > _SAME_INSTANT else 0
        )
        return super().call_at(when + nudge, callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        """A thread's work comes back through a future, and there is no hook for that but this."""
        future, frame = super().create_future(), inspect.currentframe()
        if frame is None or (maker := frame.f_back) is None:
            return future
        module = maker.f_globals.get("__name__", "")
        if not module.startswith(_LOOP_LIBRARIES):
            self._made_by[future] = module
            future.add_done_callback(self._made_by.pop)
        elif maker.f_code is asyncio.wrap_future.__code__:
            self._in_threads.add(future)
            future.add_done_callback(self._in_threads.discard)
        return future

    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        return self._note_child(*await super().subprocess_exec(*args, **options))

    async def subprocess_shell(self, *args: Any, **options: Any) -> Any:
        return self._note_child(*await super().subprocess_shell(*args, **options))

    def _note_child(self, child: asyncio.SubprocessTransport, protocol: object) -> object:
        if outside.on_socket.get() is not None:
            self._children.append(child)
        return child, protocol

    def awaits_a_thread(self) -> bool:
        """A child process of the host's code counts as one."""
        if self._in_threads or any(child.get_returncode() is None for child in self._children):
            return True
        if self._older_threads.issuperset(threading.enumerate()):
            return False
        # A module such as aiosqlite hands its futures to a thread that runs its own code.
        if self._made_by and not outside.modules_in_threads().isdisjoint(self._made_by.values()):
            return True
        return any(map(outside.awaits_anyio_thread, asyncio.all_tasks(self)))


def new_trio_clock() -> trio.testing.MockClock:
    return trio.testing.MockClock(autojump_threshold=0)


def watch_threads_and_sockets() -> None:
    """Our asyncio loop does that by itself."""
    if sniffio.current_async_library() == "trio" and not _watched.get():
        _watched.set(True)
        trio.lowlevel.add_instrument(outside.TrioWatch())


def shuffle_tasks(seed: int) -> None:
    """From now on, the seed decides every order that the running loop leaves open."""
    if sniffio.current_async_library() == "trio":
        _trio_dice().seed(seed)
    else:
        cast(VirtualTimeLoop, asyncio.get_running_loop()).dice = random.Random(seed)


@functools.cache
def _trio_dice() -> random.Random:
    """trio hands out its scheduler's dice, and makes it repeatable, only for Hypothesis."""
    try:
        import hypothesis
    except ImportError as missing:
        raise InvalidSettings("A seed on trio needs the 'testing' extra.") from missing
    (set_up,) = entry_points(group="hypothesis", name="trio")
    with mock.patch.object(hypothesis, "register_random") as register:
        set_up.load()()
    return cast(random.Random, register.call_args.args[0])


async def finish_instant() -> None:
    """Let everything that is due now happen, without moving the virtual clock."""
    if sniffio.current_async_library() == "asyncio":
        quiet = asyncio.Event()
        cast(VirtualTimeLoop, asyncio.get_running_loop()).jumper.waiting_for_quiet.append(quiet)
        await quiet.wait()
        return
    await trio.testing.wait_all_tasks_blocked()
    while (gap := trio.lowlevel.current_statistics().seconds_to_next_deadline) < _SAME_INSTANT:
        await trio.sleep(max(gap, 0))
        await trio.testing.wait_all_tasks_blocked()


def run_in_virtual_time(main: Callable[[], Awaitable[T]], *, loop: LoopName = "trio") -> T:
    """Run `main` on a new loop whose clock jumps ahead whenever every task is waiting.

    It stands still while a task waits for a thread.
    """

    async def call_main() -> T:
        watch_threads_and_sockets()
        return await main()

    if loop == "trio":
        return trio.run(call_main, clock=new_trio_clock())
    if loop != "asyncio":
        raise InvalidSettings(f"loop= is 'trio' or 'asyncio', not {loop!r}.")
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(call_main())
