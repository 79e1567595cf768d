import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from smarthole_actors import Agent, Settings, open_runtime
from smarthole_actors.reflection.flow import Exchange, detect_state
from smarthole_actors.testing import ScriptedModel
from tests.hosts import arrived
from tests.support import virtual_time

# Windows, and the state that the detector of TreeOS's reflect extension gives each.
VECTORS = Path(__file__).with_name("flow_vectors.jsonl").read_text().splitlines()
ON = Settings(enable_flow_state=True, idle_timeout="1m")
LONG = "x" * 60


@pytest.mark.parametrize("line", VECTORS, ids=range(len(VECTORS)))
def test_the_detector_agrees_with_the_reference(line):
    state, window = json.loads(line)
    assert detect_state([Exchange(*each) for each in window]) == state


async def tell_state(turn):
    turn.mode = turn.messages[0].data
    return f"{turn.context.get('flow_state')}".ljust(100)


async def states(runtime, key, *texts, **options):
    return [(await runtime.ask(key, text, **options)).text.strip() for text in texts]


@virtual_time
async def test_a_window_is_one_users_in_one_chat():
    async with open_runtime(ON, responder=tell_state) as runtime:
        assert await states(runtime, "room", *[LONG] * 4, user="ann") == [*["None"] * 3, "flowing"]
        assert (await states(runtime, "room", *["ok"] * 4, user="bob"))[::3] == [
            "None",
            "compressed",
        ]
        assert await states(runtime, "ann", LONG) == ["None"]
        assert await states(runtime, "room", LONG, user="ann") == ["flowing"]
        assert await states(runtime, "room", *[LONG] * 4, user="SYSTEM") == ["None"] * 4
        await runtime.forget("ann")
        assert await states(runtime, "room", LONG, user="ann") == ["None"]


@virtual_time
async def test_a_responder_sets_the_mode():
    async with open_runtime(ON, responder=tell_state) as runtime:
        for mode in ("plan", "write", "check"):
            await runtime.ask("ann", LONG, data=mode)
        assert await states(runtime, "ann", LONG) == ["searching"]


@virtual_time
async def test_a_turn_is_one_exchange_however_many_tools_it_calls():
    async def respond(turn):
        for number in range(20):
            turn.record_tool_call("look", number)
        return await tell_state(turn)

    async with open_runtime(ON, responder=respond) as runtime:
        assert await states(runtime, "ann", *[LONG] * 14) == ["None"] * 3 + ["searching"] * 11
        assert len(runtime._learning._windows._windows["ann", "ann"]) == 12


@pytest.mark.parametrize(("pause", "state"), [(1_799, "flowing"), (1_800, "None")])
@virtual_time
async def test_a_window_lapses_and_is_not_revived(pause, state):
    async with open_runtime(ON, responder=tell_state) as runtime:
        await states(runtime, "ann", *[LONG] * 3)
        await anyio.sleep(pause)
        assert await states(runtime, "ann", LONG, LONG) == [state, state]
        await anyio.sleep(2_401)
        assert len(runtime._learning._windows) == 0


@virtual_time
async def test_the_agent_is_told_and_the_user_is_not():
    model = ScriptedModel(default="word " * 40)
    async with (
        open_runtime(ON, responder=Agent(), model=model) as runtime,
        runtime.view("ann") as view,
    ):
        await states(runtime, "ann", *["ok"] * 4)
        shown = repr(await arrived(view)) + repr(await runtime.history("ann"))
    assert ["Shorten your answers" in each.system for each in model.requests] == [False] * 3 + [
        True
    ]
    assert "compressed" not in shown


def test_the_detector_loads_without_the_runtime():
    program = "import sys, smarthole_actors.reflection.flow; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"anyio", "httpx", "pydantic", "smarthole_actors.actors"}.isdisjoint(loaded)
