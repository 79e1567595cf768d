"""Runs a coroutine in a context of its own, which costs far less than a task of its own."""

import types
from collections.abc import Awaitable, Coroutine, Generator
from contextvars import Context
from typing import Any

from smarthole_actors.actors.workers import Workers


class Pause:
    """A wait for which a handler gives up its task. It goes on in whichever task is free.

    Cancel scopes belong to tasks, so it must be awaited outside of any. It ends with `end`, or
    when the loop stops: check for that both before and after.
    """

    __slots__ = ("_context", "_work", "_workers")

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def __await__(self) -> Generator["Pause", None, None]:
        yield self

    def hold(self, context: Context, work: Coroutine[Any, Any, None]) -> None:
        self._context, self._work = context, work
        self._workers.paused[self] = None

    def end(self) -> None:
        self._workers.resume(self)

    def run(self) -> Awaitable[None] | None:
        context, work = self._context, self._work
        del self._context, self._work  # The coroutine refers to this, and would form a cycle.
        return start_in_context(context, work)


def start_in_context(context: Context, work: Coroutine[Any, Any, None]) -> Awaitable[None] | None:
    """Run `work` up to its next wait, and return the rest if that needs the task."""
    try:
        request = context.run(work.send, None)
    except StopIteration:
        return None
    if isinstance(request, Pause):
        request.hold(context, work)
        return None
    return _go_on(context, work, request)


@types.coroutine
def _go_on(
    context: Context, work: Coroutine[Any, Any, None], request: Any
) -> Generator[Any, Any, None]:
    try:
        while not isinstance(request, Pause):
            try:
                resume, value = work.send, (yield request)
            except BaseException as error:
                resume, value = work.throw, error
            try:
                request = context.run(resume, value)
            except StopIteration:
                return
        request.hold(context, work)
    finally:
        # A thrown exception refers to this frame, and would form a cycle with it.
        value = None
