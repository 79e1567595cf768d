"""Runs a coroutine in a context of its own, which costs far less than a task of its own."""

import types
from collections.abc import Awaitable, Coroutine, Generator
from contextvars import Context
from typing import Any


def start_in_context(context: Context, work: Coroutine[Any, Any, None]) -> Awaitable[None] | None:
    """Run `work` up to its first wait, and return the rest if there is any."""
    try:
        request = context.run(work.send, None)
    except StopIteration:
        return None
    return _go_on(context, work, request)


@types.coroutine
def _go_on(
    context: Context, work: Coroutine[Any, Any, None], request: Any
) -> Generator[Any, Any, None]:
    try:
        while True:
            try:
                resume, value = work.send, (yield request)
            except BaseException as error:
                resume, value = work.throw, error
            try:
                request = context.run(resume, value)
            except StopIteration:
                return
    finally:
        # A thrown exception refers to this frame, and would form a cycle with it.
        value = None
