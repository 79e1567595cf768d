"""What Restate stores, and what happens when it is not what this release expects."""

import json

import anyio
import httpx
import pytest

from smarthole_actors import InvalidSettings
from smarthole_actors.cluster import connect, ingress
from tests.cluster.host import notes, until
from tests.cluster.watching import on_asyncio, texts

pytestmark = pytest.mark.cluster

AT = "2026-02-05T15:33:00Z"
MESSAGE = {"id": "m", "role": "user", "text": "Add milk", "at": AT, "user": "ann"}


def first_format(key):
    """One conversation that has ended. Every later release must read this as it stands."""
    where = {"key": key, "conversation_id": "c1", "at": AT}
    said = {"user": "ann", "message_ids": ["m"], "text": "Done", "tool_calls": []}
    events = [
        {**where, "type": "message", "message": MESSAGE},
        {**where, "type": "reply", **said, "status": "complete"},
        {**where, "type": "ended", "reason": "idle", "title": None},
    ]
    head = {
        "format": 1,
        "key": key,
        "conversation_id": None,
        "deadline": None,
        "running": None,
        "timer": None,
        "watched": False,
        "owed": {},
        "position": 3,
        "began": 1000,
        "oldest_page": 0,
        "ended": 1,
        "tail": {"number": 1, "lines": [], "ends_conversation": False},
    }
    page = {"number": 0, "lines": list(map(json.dumps, events)), "ends_conversation": True}
    return {"head": head, "page 0": page}


def stored_head(rig, key):
    mine = f"service_name = 'SmartHoleChat' and service_key = '{key}' and key = 'head'"
    rows = rig.query(f"select value_utf8 from state where {mine}")
    return json.loads(rows[0]["value_utf8"]) if rows else None


async def store(rig, key, state):
    encoded = {name: list(json.dumps(value).encode()) for name, value in state.items()}
    change = {"object_key": key, "new_state": encoded}
    rig.http.post(f"{rig.admin_url}/services/SmartHoleChat/state", json=change).raise_for_status()
    await until(lambda: stored_head(rig, key))


@on_asyncio
async def test_a_key_in_the_first_format_goes_on(rig, key):
    await store(rig, key, first_format(key))
    async with connect(rig.url) as cluster:
        await cluster.ask(key, "hi")
        found = await cluster.history(key)
    assert list(map(texts, found)) == [["Add milk", "Done"], ["hi", "0 hi"]]
    assert stored_head(rig, key)["format"] == 2


@on_asyncio
async def test_a_key_in_a_newer_format_is_left_alone_and_its_mail_waits(rig, key):
    head = {"format": 3, "unheard_of": True}
    await store(rig, key, {"head": head})
    async with connect(rig.url) as cluster:
        await cluster.tell(key, "hi")
        await until(lambda: notes("turn", key) or "has format 3" in rig.logs())
    assert (stored_head(rig, key), notes("turn", key)) == (head, [])
    (turn,) = rig.query(f"select id, status from sys_invocation where target like '%/{key}/turn'")
    assert turn["status"] != "completed"
    rig.http.patch(f"{rig.admin_url}/invocations/{turn['id']}/kill").raise_for_status()


@on_asyncio
async def test_connect_refuses_workers_with_a_newer_format(monkeypatch):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json={"format": 3}))
    monkeypatch.setattr(ingress, "new_client", lambda: httpx.AsyncClient(transport=transport))
    with pytest.raises(InvalidSettings, match="has format 3"):
        async with connect("http://127.0.0.1"):
            pass


@on_asyncio
async def test_a_malformed_request_is_refused_and_holds_up_nothing(rig, key):
    no_zone = AT.removesuffix("Z")
    async with connect(rig.url) as cluster:
        await cluster.ask(key, "bye")
        await cluster.ask(key, "one")
        for handler, body in (
            ("turn", {"key": key, "message": "hi"}),
            ("turn", {"key": key, "message": json.dumps(MESSAGE | {"at": no_zone})}),
            ("turn", {"key": key, "message": json.dumps(MESSAGE | {"user": None})}),
            ("turn", {"key": "another", "message": json.dumps(MESSAGE)}),
            ("end", {"requested_at": no_zone, "title": None}),
            ("read", {"newest": 0}),
        ):
            answer = rig.http.post(f"{rig.url}/SmartHoleChat/{key}/{handler}", json=body, timeout=9)
            assert answer.is_error, body
        with anyio.fail_after(20):
            assert (await cluster.ask(key, "two")).text == "2 two"
