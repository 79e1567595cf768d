"""The pytest plugin: the `simulation` fixture and mark, and a timeline under a failed test.

pytest makes a fixture once for all of a test's Hypothesis examples. So the fixture is only a
placeholder, and a wrapper around the test replaces it with a new simulation at every call.
"""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import pytest
import trio
from anyio.pytest_plugin import extract_backend_and_options, get_runner

from smarthole_actors.testing.promises import check_promises
from smarthole_actors.testing.run import Run
from smarthole_actors.testing.simulation import latest_run, open_simulation, shows_timeline
from smarthole_actors.testing.virtual_time import VirtualTimeLoop, new_trio_clock


class _Placeholder:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"simulation.{name} cannot be used in a fixture, because the simulation opens with the "
            "test. Call a helper from the test, or set things up in Host(on_start=...)."
        )


class _LatestLog(logging.Handler):
    """What was logged since the latest simulation began."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(levelname)-8s %(name)s: %(message)s"))
        self._run: Run | None = None
        self._records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        if latest_run:
            if self._run is not latest_run[0]:
                self._run, self._records = latest_run[0], []
            self._records.append(record)

    def text(self) -> str:
        return "\n".join(map(self.format, self._records)) if self._run is latest_run[0] else ""


_PLACEHOLDER = _Placeholder()
_WRAPPED = pytest.StashKey[bool]()
_LOG = pytest.StashKey[str]()
_CLOCK = "simulation_clock"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "simulation(settings, *, allow=(), check=True, ...): run on a virtual clock, and open the "
        "simulation fixture with these arguments of open_simulation",
    )


@pytest.fixture(scope="session")
def simulation() -> Any:
    """A `Simulation` for an async test, set up by its `simulation` mark and checked at its end."""
    return _PLACEHOLDER


@pytest.fixture(autouse=True)
def _virtual_clock_for_anyio(request: pytest.FixtureRequest) -> Iterator[None]:
    """anyio runs a test and its fixtures on the loop that is open, so ours has to come first."""
    if not (_is_simulated(request.node) and "anyio_backend" in request.fixturenames):
        yield
        return
    name, _ = extract_backend_and_options(request.getfixturevalue("anyio_backend"))
    options = {"clock": new_trio_clock()} if name == "trio" else {"loop_factory": VirtualTimeLoop}
    with get_runner(name, dict(options)):
        yield


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    latest_run.clear()
    with pytest.MonkeyPatch.context() as patch, _keeping_the_last_log(item):
        if isinstance(item, pytest.Function) and _is_simulated(item):
            _simulate(item, patch)
        elif getattr(item, "funcargs", {}).get("simulation") is _PLACEHOLDER:
            pytest.fail("The simulation fixture needs @pytest.mark.simulation(settings, ...).")
        try:
            return (yield)
        except BaseException as error:
            if (
                latest_run
                and not shows_timeline(error)
                and not isinstance(error, BaseExceptionGroup)
            ):
                error.add_note(latest_run[0].timeline())
            raise


@contextmanager
def _keeping_the_last_log(item: pytest.Item) -> Iterator[None]:
    if not hasattr(getattr(item, "obj", None), "hypothesis"):
        yield
        return
    logging.root.addHandler(log := _LatestLog())
    try:
        yield
    finally:
        logging.root.removeHandler(log)
        if latest_run:
            item.stash[_LOG] = log.text()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """The logs of the hundreds of examples that Hypothesis tried would bury the shrunk one."""
    report = yield
    if (log := item.stash.get(_LOG, None)) is not None:
        others = [each for each in report.sections if each[0] != "Captured log call"]
        report.sections = [*others, ("Captured log of the last example", log)] if log else others
    return report


def _is_simulated(item: pytest.Item) -> bool:
    """It takes our mark, because another project may have a fixture of this name."""
    return item.get_closest_marker("simulation") is not None


@pytest.hookimpl(tryfirst=True, specname="pytest_runtest_call")
def pytest_give_trio_a_clock(item: pytest.Item) -> None:
    """By now pytest-trio has wrapped the test, and runs it on any argument that is a clock."""
    if not item.stash.get(_WRAPPED, False) or item.get_closest_marker("trio") is None:
        return
    test = getattr(*_place_of_test(item))

    @functools.wraps(test)
    def on_a_new_clock(**fixtures: Any) -> Any:
        __tracebackhide__ = True
        has_one = any(isinstance(each, trio.abc.Clock) for each in fixtures.values())
        return test(**fixtures, **({} if has_one else {_CLOCK: new_trio_clock()}))

    setattr(*_place_of_test(item), on_a_new_clock)


def _place_of_test(item: Any) -> tuple[Any, str]:
    """Hypothesis calls its `inner_test` once for each example."""
    return (item.obj.hypothesis, "inner_test") if hasattr(item.obj, "hypothesis") else (item, "obj")


def _simulate(item: pytest.Function, patch: pytest.MonkeyPatch) -> None:
    test, mark = getattr(*_place_of_test(item)), next(item.iter_markers("simulation"))
    if inspect.iscoroutinefunction(test):
        patch.setattr(*_place_of_test(item), _with_simulation(test, mark))
        item.stash[_WRAPPED] = True
    elif item.funcargs.get("simulation") is _PLACEHOLDER:
        pytest.fail("The simulation fixture is for async tests. Call simulate() in this one.")


def _with_simulation(
    test: Callable[..., Awaitable[None]], mark: pytest.Mark
) -> Callable[..., Awaitable[None]]:
    parts = dict(mark.kwargs)
    if "loop" in parts:
        pytest.fail("The simulation mark takes no loop=. The trio or anyio mark chooses the loop.")
    allow, check = parts.pop("allow", ()), parts.pop("check", True)

    @functools.wraps(test)
    async def run(*args: Any, **fixtures: Any) -> None:
        __tracebackhide__ = True
        fixtures.pop(_CLOCK, None)
        if fixtures.get("simulation") is not _PLACEHOLDER:
            await test(*args, **fixtures)
            return
        async with open_simulation(*mark.args, **parts) as fixtures["simulation"]:
            await test(*args, **fixtures)
        if check:
            check_promises(fixtures["simulation"].run, allow=allow)

    return run
