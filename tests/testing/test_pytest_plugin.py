"""The plugin as a user meets it: in a pytest of its own, beside pytest-trio and anyio's plugin."""

import re
import subprocess
import sys

import pytest

TESTS = """
import anyio, pytest
from hypothesis import given, settings
from smarthole_actors import Settings
from smarthole_actors.testing import Send, schedules, simulate

SETTINGS = Settings(idle_timeout=60)

async def respond(turn):
    await anyio.to_thread.run_sync(int)
    await anyio.sleep(500)
    return {"hello": "hi"}[turn.text]

pytestmark = pytest.mark.simulation(SETTINGS, responder=respond)

@pytest.fixture
async def pause():
    await anyio.sleep(9_999)

@pytest.mark.anyio
async def test_beside_an_async_fixture(simulation, pause):
    assert (await simulation.runtime.ask("a", "hello")).text == "hi"

@pytest.mark.anyio
@settings(max_examples=5, deadline=None)
@given(schedule=schedules(SETTINGS, texts=["hello"]))
async def test_fresh_on_anyio(simulation, schedule):
    assert not simulation.run.events
    await simulation.play([Send("a", "hello"), *schedule])

@pytest.mark.trio
@pytest.mark.parametrize("key", ["a", "b"])
@settings(max_examples=5, deadline=None)
@given(schedule=schedules(SETTINGS, texts=["hello"]))
async def test_fresh_on_trio(simulation, key, schedule):
    assert not simulation.run.events
    await simulation.play([Send(key, "hello"), *schedule])

@pytest.mark.trio
@pytest.mark.simulation(responder=respond, allow=KeyError)
async def test_allowed(simulation):
    await simulation.runtime.tell("a", "bye")

@pytest.mark.trio
@settings(deadline=None, derandomize=True)
@given(schedule=schedules(SETTINGS, keys=["ann"], texts=["bye"], max_steps=4))
async def test_checked_at_the_end(simulation, schedule):
    await simulation.play(schedule)

def test_own_assertion():
    assert not simulate([Send("cho", "hello")], responder=respond).events

@pytest.fixture
def too_early(simulation):
    return simulation.runtime

@pytest.mark.trio
async def test_in_a_fixture(too_early):
    pass

def test_not_async(simulation):
    pass
"""


def test_the_simulation_fixture(tmp_path):
    pytest.importorskip("pytest_trio")
    (tmp_path / "test_bot.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "smarthole_actors.testing.pytest_plugin"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    failed = re.findall(r"FAILED test_bot.py::(\w+)", out)
    assert sorted(failed) == ["test_checked_at_the_end", "test_not_async", "test_own_assertion"], (
        out
    )
    assert "3 failed, 7 passed, 1 error" in out
    assert "simulation.runtime cannot be used in a fixture" in out
    assert out.count("The turn on 'ann' failed") == 1
    shrunk = out[out.index("No errors: the responder failed") : out.index("test_own_assertion")]
    assert len(set(re.findall(r"\S+  ann  ann writes .*", shrunk))) == 1
    assert re.search(r"0:08:20.000  cho  reply: 'hi'", out)
    assert "is for async tests" in out
