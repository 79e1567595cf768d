"""Helpers that several test modules share."""

import functools
import os
import time
from pathlib import Path

import anyio
import pytest

from smarthole_actors.actors import deadlines
from smarthole_actors.testing.virtual_time import finish_instant, run_in_virtual_time

until_blocked = finish_instant

LOOPS = ("trio", "asyncio")
LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"
ROOT = Path(__file__).parent.parent


def sample(relative):
    """A recorded sample from the folder beside the checkout; skips the test where it is absent."""
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"the sample {relative} is not here")
    return path


def sleep_the_machine(monkeypatch, seconds):
    """The wall clock, and the system's clock that counts through sleep, both gain."""
    wall, asleep = time.time, deadlines.time_asleep
    monkeypatch.setattr(time, "time", lambda: wall() + seconds)
    monkeypatch.setattr(deadlines, "time_asleep", lambda: asleep() + seconds)


def task_count():
    return len(anyio.get_running_tasks())


def _on_each_loop(run):
    def decorate(test):
        @pytest.mark.usefixtures("loop")
        @functools.wraps(test)
        def wrapper(*args, **kwargs):
            run(functools.partial(test, *args, **kwargs), current["loop"])

        return wrapper

    return decorate


def _run_virtual(test, loop):
    run_in_virtual_time(test, loop=loop)


current = {}

# An async test with one of these runs once on trio and once on asyncio.
virtual_time = _on_each_loop(_run_virtual)
real_time = _on_each_loop(lambda test, loop: anyio.run(test, backend=loop))
