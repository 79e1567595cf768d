"""Starting, waking and stopping tasks. trio and asyncio each get their own code for it."""

import sniffio

from smarthole_actors.actors.loops.base import (
    Loop,
    Promise,
    StoppableTask,
    TaskResult,
    is_failure,
)

__all__ = ["Loop", "Promise", "StoppableTask", "TaskResult", "current_loop", "is_failure"]


def current_loop() -> Loop:
    # Imported here so that a program on one loop never pays for loading the other.
    if sniffio.current_async_library() == "trio":
        from smarthole_actors.actors.loops.on_trio import TrioLoop

        return TrioLoop()
    from smarthole_actors.actors.loops.on_asyncio import AsyncioLoop

    return AsyncioLoop()
