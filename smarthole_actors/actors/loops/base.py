"""What the kernel needs of an event loop, and which exceptions end the whole program."""

import itertools
import math
import signal
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import anyio

from smarthole_actors.errors import RuntimeClosed

T = TypeVar("T")

TaskBody: TypeAlias = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class TaskResult(Generic[T]):
    """How the work in a `StoppableTask` ended.

    Attributes:
        value: What it returned, even if that was after it had caught its cancellation.
        failure: What it raised, which may be any `BaseException`.
        stopped: Whether `stop` or the timeout came before it had ended.
        timed_out: Whether the timeout passed before any `stop`.
    """

    value: T | None = None
    failure: BaseException | None = None
    stopped: bool = False
    timed_out: bool = False


class StoppableTask(ABC):
    """Runs someone else's code in a task of its own, so that nothing it does reaches the caller."""

    __slots__ = ()

    @abstractmethod
    async def run(
        self, work: Callable[[], Awaitable[T]], timeout: float = math.inf
    ) -> TaskResult[T]:
        """Return once `work` has ended and cleaned up. It gets a copy of the caller's context.

        Cancelling the caller stops the work too, and waits for it.
        """

    @abstractmethod
    def stop(self) -> None:
        """Cancel the work. If none is running, no later `run` starts any."""


class Loop(ABC):
    """One supervisor's tasks on the running event loop.

    Attributes:
        virtual: Whether the clock jumps ahead while every task waits, as it does in tests.
        fatal: What the supervisor has to raise, because it was meant for the whole program.
    """

    # These are bound once, to spare each message a lookup of the running loop.
    time: Callable[[], float]
    call_from_thread: Callable[[Callable[[], None]], object]
    raise_if_cancelled: Callable[[], Awaitable[None]]
    virtual: bool

    def __init__(self) -> None:
        self.context = copy_context()
        self.stopping = False
        self.fatal: BaseException | None = None
        self.cancel_host: Callable[[], None] = lambda: None

    @abstractmethod
    async def host_tasks(self, started: Callable[[], None]) -> None:
        """Hold the spawned tasks until `stop`, then cancel them and wait for them.

        Nothing else cancels them, so shutdown takes the same course however it is caused.
        """

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def spawn(self, body: TaskBody) -> None:
        """Start a task that inherits nothing from its caller."""

    @abstractmethod
    def stoppable_task(self) -> StoppableTask: ...

    @abstractmethod
    def park(self, sleepers: list[Any]) -> Awaitable[None]:
        """Join `sleepers` until `wake` is called on that list. Await the result at once."""

    @abstractmethod
    def wake(self, sleepers: list[Any]) -> None: ...

    @abstractmethod
    def yield_now(self) -> Awaitable[None]:
        """Let the other tasks run. On trio this never raises."""

    def as_failure(self, error: BaseException) -> BaseException | None:
        """The failure of one piece of work, or `None` if the supervisor or the program is ending.

        Ctrl-C and the exits of signal handlers are passed on to the host from here.
        """
        if (fatal := _meant_for_the_program(error)) is not None:
            self.abort(fatal)
            return None
        return None if self.stopping or _is_cancellation(error) else error

    def abort(self, error: BaseException) -> None:
        """The host's block is cancelled first, so that its calls do not fail beside `error`."""
        self.fatal = self.fatal or error
        self.cancel_host()

    def closed_error(self) -> RuntimeClosed:
        return RuntimeClosed("Closed: the 'async with' block that opened this has been left.")


class Promise(Generic[T]):
    """A result that any number of tasks can wait for. The first one to settle it wins."""

    __slots__ = ("_loop", "_sleepers", "_value", "done", "error")

    _value: T

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._sleepers: list[Any] = []
        self.done = False
        self.error: BaseException | None = None

    @property
    def fulfilled(self) -> bool:
        return self.done and self.error is None

    def resolve(self, value: T) -> None:
        if not self.done:
            self._value, self.done = value, True
            if self._sleepers:
                self._loop.wake(self._sleepers)

    def reject(self, error: BaseException) -> None:
        if not self.done:
            self.error, self.done = error, True
            if self._sleepers:
                self._loop.wake(self._sleepers)

    async def wait(self) -> T:
        """Return the result or raise the error. Giving up harms neither the work nor others."""
        if not self.done:
            await self._loop.park(self._sleepers)
        if self.error is not None:
            raise self.error
        return self._value


def is_failure(error: BaseException) -> bool:
    """Whether it may be caught: it is no cancellation, no Ctrl-C and no signal handler's exit."""
    return not _is_cancellation(error) and _meant_for_the_program(error) is None


def _is_cancellation(error: BaseException) -> bool:
    return all(isinstance(each, anyio.get_cancelled_exc_class()) for each in _leaves(error))


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _meant_for_the_program(error: BaseException) -> BaseException | None:
    """Python raises a signal handler's exception in whatever code runs, so look at its source."""
    for leaf in _leaves(error):
        # The code that it interrupted may have stumbled over it while unwinding.
        for each in (leaf, leaf.__context__):
            if each is not None and not isinstance(each, Exception) and _came_from_a_signal(each):
                return each
    return None


def _came_from_a_signal(error: BaseException) -> bool:
    if isinstance(error, anyio.get_cancelled_exc_class()):
        return False
    if threading.current_thread() is not threading.main_thread():
        return False
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    if isinstance(error, KeyboardInterrupt) and signal.default_int_handler in handlers:
        return True  # That handler is written in C, and leaves no frame.
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in itertools.pairwise(frames):
        # A handler that has been replaced meanwhile is known by the frame that it was passed.
        passed = [
            argument
            for local in frame.f_locals.values()
            for argument in (local if type(local) is tuple else (local,))
        ]
        if frame.f_code in codes or any(argument is interrupted for argument in passed):
            return True
    return False
