import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


@types.coroutine
def run_in_context(context: Context, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `work` with `context` in place of the task's, which costs far less than a new task."""
    resume: Callable[[Any], Any] = work.send
    value: Any = None
    try:
        while True:
            try:
                request = context.run(resume, value)
            except StopIteration as finished:
                result: T = finished.value
                return result
            try:
                resume, value = work.send, (yield request)
            except BaseException as error:
                resume, value = work.throw, error
    finally:
        # A thrown exception refers to this frame, and would form a cycle with it.
        value = None
