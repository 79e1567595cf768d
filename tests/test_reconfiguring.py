import json
from datetime import timedelta

import anyio
import httpx
import pytest

from smarthole_actors import InvalidSettings, Settings, TurnFailed, open_runtime
from smarthole_actors.testing import Delayed, ScriptedModel
from tests.hosts import obey
from tests.support import real_time, until_blocked, virtual_time


async def reviews(runtime, key):
    await runtime.wait_settled()
    return [each.retrospection for each in await runtime.history(key)]


@virtual_time
async def test_what_ended_before_the_switch_is_not_caught_up(configure):
    model = ScriptedModel(default="A review.")
    async with open_runtime(configure(), responder=obey, model=model) as runtime:
        await runtime.ask("a", "bye")
        changed = await runtime.reconfigure(
            enable_conversation_retrospection=True, retrospection_prompt="Be brief."
        )
        await runtime.ask("a", "bye")
        assert await reviews(runtime, "a") == [None, "A review."]
        assert runtime.settings == changed
    assert model.requests[0].messages[0].text.endswith("Be brief.")


@pytest.mark.parametrize("pause", [0, 100])
@virtual_time
async def test_switching_off_stops_a_running_review_and_it_stays_owed(configure, pause):
    model = ScriptedModel(default=Delayed(10, "A review."))
    settings = configure(enable_conversation_retrospection=True, max_concurrent_reflections=1)
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        for _ in range(2):
            await runtime.ask("a", "bye")
        await until_blocked()
        await runtime.reconfigure(enable_conversation_retrospection=False)
        if pause:
            await anyio.sleep(pause)
            assert (await reviews(runtime, "a"), len(model.requests)) == ([None, None], 1)
        await runtime.reconfigure(enable_conversation_retrospection=True)
        assert await reviews(runtime, "a") == ["A review."] * 2


@virtual_time
async def test_a_new_idle_timeout_counts_from_each_keys_next_turn(configure):
    async with open_runtime(configure(idle_timeout=60), responder=obey) as runtime:
        before = await runtime.ask("a", "hello")
        await runtime.reconfigure(idle_timeout="5s")
        after = await runtime.ask("b", "hello")
        assert (await runtime.history("a"))[0].idle_at == before.at + timedelta(seconds=60)
        assert (await runtime.history("b"))[0].idle_at == after.at + timedelta(seconds=5)
        await runtime.tell("a", "sleep:20")
        await anyio.sleep(10)
        assert [(await runtime.history(key))[0].idle_at for key in "ab"] == [None, None]


@real_time
async def test_the_model_can_be_set_changed_and_taken_away(monkeypatch):
    def answer(request):
        choice = {
            "delta": {"content": json.loads(request.content)["model"]},
            "finish_reason": "stop",
        }
        body = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
        return httpx.Response(200, text=body, headers={"content-type": "text/event-stream"})

    monkeypatch.setattr(
        "smarthole_actors.llm.pool.new_client",
        lambda: httpx.AsyncClient(transport=httpx.MockTransport(answer)),
    )
    async with open_runtime(Settings(base_url="http://model.test/v1")) as runtime:
        for name in ("one", "two"):
            await runtime.reconfigure(model=f"openai:{name}")
            assert (await runtime.ask("a", "Which?")).text == name
        await runtime.reconfigure(model="offline")
        with pytest.raises(TurnFailed, match="No model is configured"):
            await runtime.ask("a", "Which?")


@pytest.mark.parametrize(
    ("opened", "changes", "cause"),
    [
        ({}, {"idle_timeout": 0}, "longer than zero"),
        ({}, {"idle_timout": 5}, "Did you mean"),
        ({}, {"base_url": "http://model.test"}, "open the runtime again"),
        ({}, {"model": "anthropic:any"}, "ANTHROPIC_API_KEY"),
        ({"model": "openai:any", "api_key": "k"}, {"model": "anthropic:any"}, "another provider"),
        (
            {"model": "openai:any", "base_url": "http://model.test/v1"},
            {"model": "anthropic:any"},
            "another provider",
        ),
    ],
)
@real_time
async def test_a_refused_change_changes_nothing(opened, changes, cause):
    async with open_runtime(settings := Settings(**opened)) as runtime:
        with pytest.raises(InvalidSettings, match=cause):
            await runtime.reconfigure(on_busy="merge", **changes)
        assert runtime.settings == settings


@real_time
async def test_a_hosts_own_model_is_not_replaced():
    async with open_runtime(model=ScriptedModel()) as runtime:
        with pytest.raises(InvalidSettings, match="given its own"):
            await runtime.reconfigure(model="openai:any")
