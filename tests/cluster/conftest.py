import os
from contextlib import asynccontextmanager

import pytest

from smarthole_actors import Settings, open_runtime
from smarthole_actors.cluster import connect
from tests.cluster import host
from tests.cluster.rig import as_variables, open_rig

HOST = (
    *("--responder", "host:respond", "--model-factory", "host:Model"),
    *("--reflection", "host:tally", "--deliver", "host:deliver"),
)


@pytest.fixture(scope="session")
def host_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOST_FOLDER", str(tmp_path_factory.mktemp("host")))
        yield


@pytest.fixture(scope="session")
def server(tmp_path_factory, host_folder):
    """Left to its own timeouts, it would give up on any handler after two seconds."""
    impatient = {
        "RESTATE_WORKER__INVOKER__INACTIVITY_TIMEOUT": "1s",
        "RESTATE_WORKER__INVOKER__ABORT_TIMEOUT": "1s",
    }
    with open_rig(tmp_path_factory.mktemp("cluster"), **impatient) as rig:
        yield rig


@pytest.fixture(scope="module")
def settings(request):
    return {"enable_conversation_retrospection": True, **getattr(request.module, "SETTINGS", {})}


@pytest.fixture(scope="module")
def rig(server, settings):
    """Two workers with the module's SETTINGS."""
    variables = as_variables(settings) | {"HOST_CAN_STALL": "1", "HOST_CLUSTER": server.url}
    server.start_workers(2, *HOST, "--vault", server.vault, **variables)
    yield server
    for pid in list(server.workers):
        server.kill_worker(pid)


@pytest.fixture
def key():
    return f"chat-{os.urandom(4).hex()}"


@pytest.fixture(params=["local", "cluster"])
def opened(request, rig, settings, tmp_path, monkeypatch):
    """Opens one or the other, and gives it with its vault."""

    @asynccontextmanager
    async def open_it():
        if request.param == "cluster":
            opening, open_it.vault = connect(rig.url), rig.vault
        else:
            open_it.vault = tmp_path / "vault"
            opening = open_runtime(
                Settings(vault=open_it.vault, shutdown_grace=0, **settings),
                responder=host.respond,
                model=host.Model,
                reflections=[host.tally],
                deliver=host.deliver,
            )
        async with opening as runtime:
            monkeypatch.setattr(host, "local_runtime", runtime)
            yield runtime

    return open_it
