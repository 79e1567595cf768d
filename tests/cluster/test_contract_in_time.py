"""The same contract, with short timeouts. Restate has no virtual clock, so these wait."""

import json
from datetime import timedelta

import pytest

from smarthole_actors import TurnFailed
from tests.cluster.host import notes
from tests.cluster.watching import events_until, types
from tests.support import real_time

pytestmark = pytest.mark.cluster

SETTINGS = {"idle_timeout": 0.5, "turn_timeout": 1.5, "approval_timeout": 1.5}


@real_time
async def test_silence_ends_a_conversation_but_never_under_a_turn_or_mail(opened, key):
    async with opened() as runtime, runtime.view(key) as view:
        for text in ("sleep 0.2", "sleep 0.7", "last"):
            await runtime.tell(key, text)
        *turns, ended, _ = await events_until(view, "retrospection")
        assert types(turns) == ["message", "reply"] * 3
        assert (ended.reason, ended.at) == ("idle", turns[-1].at + timedelta(seconds=0.5))
        assert (await runtime.ask(key, "again")).text == "0 again"
        assert types(await events_until(view, "ended")) == ["message", "reply", "ended"]


@real_time
async def test_a_turn_that_overruns_fails_once(opened, key):
    async with opened() as runtime:
        with pytest.raises(TurnFailed, match=r"turn_timeout of 1\.5 s"):
            await runtime.ask(key, "hold")
        assert (await runtime.history(key))[0].messages[-1].text == "so far"
    assert len(notes("turn", key)) == len(notes("turn over", key)) == 1


@real_time
async def test_an_approval_keeps_its_conversation_open_until_its_timeout_denies_it(opened, key):
    async with opened() as runtime, runtime.view(key) as view:
        (approval,) = (await runtime.ask(key, "+refund")).approvals
        seen = await events_until(view, "ended")
        late = await runtime.decide(key, approval.id, approve=True)
    assert types(seen) == ["message", "reply", "approval", "message", "approval", "reply", "ended"]
    assert (late, json.loads(late.text)[0]) == (seen[-2], False)
    assert "approval_timeout" in late.text
