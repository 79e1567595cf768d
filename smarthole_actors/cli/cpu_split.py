"""Divides a process's CPU time between the responder, the runtime, the loop and simulated users.

The loop's thread is sampled. A context variable says whose task or callback is running, so the
tasks that a responder starts count as the responder. The stack shows its calls to the runtime.
"""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from smarthole_actors.conversation.turn import Responder, Turn, call_responder

_SAMPLE_SECONDS = 0.005
_RUNTIME = tuple(f"smarthole_actors.{part}" for part in ("conversation", "journal", "views"))
# These work for whoever called them.
_PLUMBING = (
    "anyio.",
    "asyncio.",
    "trio.",
    "smarthole_actors.actors",
    "smarthole_actors.text",
    "smarthole_actors.events",
)

spender: ContextVar[str | None] = ContextVar("spender", default=None)


def counted_as_responder(responder: Responder) -> Responder:
    async def respond(turn: Turn) -> str | None:
        spender.set("responder")
        return await call_responder(responder, turn)

    return respond


@contextmanager
def sampling_cpu() -> Iterator[dict[str, float]]:
    """Yields this thread's CPU seconds by spender. Windows has no such timer, and gets none."""
    if sys.platform == "win32":
        yield {}
        return
    seconds = dict.fromkeys(("responder", "runtime", "event_loop", "users"), 0.0)
    last = time.thread_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        now = time.thread_time()
        seconds[_spender_at(frame)] += now - last
        last = now

    outer = signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, _SAMPLE_SECONDS, _SAMPLE_SECONDS)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, outer)


def _spender_at(frame: FrameType | None) -> str:
    modules = []  # Innermost first.
    while frame is not None:
        modules.append(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    if (owner := spender.get()) is None:
        ours = any(name.startswith("smarthole_actors.") and ".cli." not in name for name in modules)
        return "runtime" if ours else "event_loop"
    # `emit` runs in the responder's task, and a step calls the responder's code again.
    innermost = next((name for name in modules if not name.startswith(_PLUMBING)), "")
    return "runtime" if innermost.startswith(_RUNTIME) else owner
