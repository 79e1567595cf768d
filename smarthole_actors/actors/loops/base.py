from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from types import TracebackType
from typing import Any, Protocol, TypeAlias

Work: TypeAlias = Callable[[], Awaitable[None]]


class CancelScope(Protocol):
    def __enter__(self) -> object: ...

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> bool | None: ...

    def cancel(self) -> None: ...


class Loop(ABC):
    """One supervisor's tasks on the running event loop."""

    # These are bound once, to spare each message a lookup of the running loop.
    time: Callable[[], float]
    current_task: Callable[[], Any]
    call_from_thread: Callable[[Callable[[], None]], object]
    cancel_scope: Callable[[], CancelScope]
    raise_if_cancelled: Callable[[], Awaitable[None]]
    _lifetime: CancelScope
    virtual: bool
    """Whether the clock jumps ahead while every task waits, as it does in tests."""

    def __init__(self) -> None:
        self.context: Context = copy_context()
        self.stopping = False
        self.on_stop: Callable[[], None] = lambda: None
        self._scopes: dict[Any, CancelScope] = {}

    @abstractmethod
    async def host_tasks(self, started: Callable[[], None]) -> None:
        """Hold the spawned tasks until `stop`, then cancel them and wait for them.

        Nothing else cancels them, so shutdown takes the same course however it is caused.
        """

    def stop(self) -> None:
        if not self.stopping:
            self.stopping = True
            self._lifetime.cancel()
            self.on_stop()

    @abstractmethod
    def spawn(self, work: Work) -> None:
        """Start a task that inherits nothing from its caller."""

    @abstractmethod
    def park(self, sleepers: list[Any]) -> Awaitable[None]:
        """Join `sleepers` until `wake` is called on that list. Await the result at once."""

    @abstractmethod
    def wake(self, sleepers: list[Any]) -> None: ...

    @abstractmethod
    def yield_now(self) -> Awaitable[None]:
        """Let the other tasks run. On trio this never raises."""

    def rest(self) -> None:  # noqa: B027
        """All work is done for now: let go of any tasks that wait for more."""

    def task_scope(self) -> CancelScope:
        """The outermost scope of the running task, which `spawn` started. Opened on first use."""
        task = self.current_task()
        scope = self._scopes.get(task)
        if scope is None:
            scope = self._scopes[task] = self.cancel_scope()
            scope.__enter__()
        return scope

    def close_task_scope(self, error: BaseException | None) -> bool | None:
        """Returns whether `error` was that scope's own cancellation."""
        scope = self._scopes.pop(self.current_task(), None)
        if scope is None:
            return None
        if error is None:
            return scope.__exit__(None, None, None)
        return scope.__exit__(type(error), error, error.__traceback__)

    @abstractmethod
    def has_scope_inside(self, scope: CancelScope) -> bool:
        """Whether the running task has a cancel scope open within `scope`: a handler left it."""

    @abstractmethod
    def spoilage_probe(self) -> Callable[[], object]:
        """Tells whether a handler has, since this call, made the running task unfit for others."""

    def as_failure(self, error: BaseException) -> Exception | None:
        """The failure that an exception stands for, or `None` if it must travel on."""
        return error if isinstance(error, Exception) and not self.stopping else None
