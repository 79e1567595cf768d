"""A synthetic load of conversations on the real runtime, and what it measured."""

import importlib.util
import math
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

from smarthole_actors.errors import InvalidSettings

T = TypeVar("T")


def run_on(loop: str, main: Callable[[], Awaitable[T]]) -> T:
    if loop != "uvloop":
        return anyio.run(main, backend=loop)
    if importlib.util.find_spec("uvloop") is None:
        raise InvalidSettings("uvloop is not installed. Install it, or choose another --loop.")
    return anyio.run(main, backend_options={"use_uvloop": True})


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """By nearest rank, in milliseconds."""
    ordered = sorted(seconds)
    ranks = {"p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "max_ms": 1}
    return {name: ordered[math.ceil(len(ordered) * rank) - 1] * 1e3 for name, rank in ranks.items()}


def peak_memory() -> int:
    """The most bytes that this process has held. 0 on Windows, which has no `resource`."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1_024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
