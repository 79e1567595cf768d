import os
import subprocess
import sys

import pytest

from tests.cluster.host import notes, until
from tests.cluster.rig import HERE
from tests.cluster.watching import on_asyncio

pytestmark = pytest.mark.cluster

TRACED = ("--responder", "traced:respond", "--application", "host:respond")
JOBS = ("--reflection", "host:tally", "--deliver", "host:deliver")


@pytest.fixture
def caller_has_run(server, key):
    server.start_workers(1, *TRACED, *JOBS, "--vault", server.vault)
    here = os.environ | {"PYTHONSAFEPATH": ""}  # So that it finds `host` beside itself.
    subprocess.run([sys.executable, HERE / "traced.py", server.url, key], env=here, check=True)
    yield
    server.kill_worker(*server.workers)


def names_in_the_trace_of(name):
    (root,) = notes("span", name)
    return {each["key"] for each in notes("span") if each["trace"] == root["trace"]} - {name}


@pytest.mark.usefixtures("caller_has_run")
@on_asyncio
async def test_the_callers_trace_goes_on_in_a_worker(key):
    await until(lambda: len(notes("delivered", key)) == 4 and notes("span", "job tally"))
    turn = {"wait in mailbox", "invoke_agent", "deliver"}
    assert [*map(names_in_the_trace_of, ("send", "ask", "decide"))] == [{"deliver"}, turn, turn]
    assert notes("span", "chat")[0]["gen_ai.provider.name"] == "offline"
