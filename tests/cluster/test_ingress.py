"""How long a caller insists, on a virtual clock and with no server."""

import anyio
import httpx
import pytest
import trio
from trio.testing import MockClock

from smarthole_actors import StorageError
from smarthole_actors.cluster import ingress
from smarthole_actors.cluster.wire import Nothing


def wait_for_a_turn(monkeypatch, seconds_until_each_cut):
    cuts = iter(seconds_until_each_cut)

    async def answer(request):
        if (seconds := next(cuts, None)) is None:
            return httpx.Response(200, json={})
        await anyio.sleep(seconds)
        raise httpx.RemoteProtocolError("Server disconnected")

    async def call():
        restate = ingress.Ingress("http://127.0.0.1")
        try:
            return await restate.post("turn", Nothing(), Nothing, once="m")
        finally:
            await restate.aclose()

    transport = httpx.MockTransport(answer)
    monkeypatch.setattr(ingress, "new_client", lambda: httpx.AsyncClient(transport=transport))
    return trio.run(call, clock=MockClock(autojump_threshold=0))


def test_a_long_turn_outlasts_a_proxy_that_cuts_quiet_connections(monkeypatch):
    assert wait_for_a_turn(monkeypatch, [30] * 10) == Nothing()


def test_connections_that_are_cut_at_once_use_up_the_patience(monkeypatch):
    with pytest.raises(StorageError, match="not available"):
        wait_for_a_turn(monkeypatch, [0.1] * 100)
