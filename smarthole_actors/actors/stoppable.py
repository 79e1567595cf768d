from types import TracebackType

from smarthole_actors.actors.loops.base import CancelScope, Loop


class Stoppable:
    """A cancel scope for the outermost level of a handler, which can be entered again and again.

    Once it is cancelled, every block in it is. A new scope costs as much as a short handler, so it
    borrows that of its task, and replaces it only if it was cancelled or another was left open.
    """

    __slots__ = ("_cancelled", "_loop", "_scope")

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._scope: CancelScope | None = None
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        if self._scope is not None:
            self._scope.cancel()

    def __enter__(self) -> None:
        self._scope = self._loop.task_scope()
        if self._cancelled:
            self._scope.cancel()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        scope, self._scope = self._scope, None
        if scope is None or self._loop.stopping:
            return None
        if not (self._cancelled or self._loop.has_scope_inside(scope)):
            return None
        try:
            return self._loop.close_task_scope(error)
        finally:
            self._loop.task_scope()
