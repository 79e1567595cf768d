"""The few operations for which anyio is too slow: spawning, parking and waking a task."""

import sniffio

from smarthole_actors.actors.loops.base import Loop

__all__ = ["Loop", "current_loop"]


def current_loop() -> Loop:
    # Imported here so that a program on one loop never pays for loading the other.
    if sniffio.current_async_library() == "trio":
        from smarthole_actors.actors.loops.on_trio import TrioLoop

        return TrioLoop()
    from smarthole_actors.actors.loops.on_asyncio import AsyncioLoop

    return AsyncioLoop()
