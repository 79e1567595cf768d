import anyio
import pytest

from smarthole_actors import InvalidSettings, WouldDeadlock, open_runtime
from smarthole_actors.llm import Request, UserMessage
from smarthole_actors.testing import ScriptedModel
from tests.hosts import obey
from tests.support import until_blocked, virtual_time


@virtual_time
async def test_a_hosts_reflections_run_apart_from_each_other(configure):
    seen = []

    async def count_words(context):
        answer = await context.model.complete(Request([UserMessage("?")]))
        seen.append((len(context.conversation.messages), answer.text, context.client.is_closed))

    async def broken(context):
        with pytest.raises(WouldDeadlock):
            await runtime.wait_settled()
        raise KeyError("k")

    async with open_runtime(
        configure(), responder=obey, model=ScriptedModel("!"), reflections=[broken, count_words]
    ) as runtime:
        await runtime.ask("a", "bye")
        await runtime.wait_settled()
        assert [(job.kind, job.error) for job in await runtime.jobs()] == [
            ("broken", "KeyError: 'k'")
        ]
    assert seen == [(2, "!", False)]


async def retrospection(context):
    pass


async def twice(context):
    pass


@pytest.mark.parametrize("reflections", [[retrospection], [twice, twice], [lambda context: None]])
def test_a_reflection_needs_a_name_of_its_own(reflections):
    with pytest.raises(InvalidSettings, match="name of its own"):
        open_runtime(reflections=reflections)


@virtual_time
async def test_deliver_gets_replies_and_failures_in_order_but_not_silence(configure):
    delivered = []

    async def deliver(outcome):
        await anyio.sleep(5 if outcome.key == "slow" else 0)
        delivered.append((outcome.key, outcome.type, outcome.text))

    async with open_runtime(configure(), responder=obey, deliver=deliver) as runtime:
        for text in ("one", "hush", "fail", "bye"):
            await runtime.tell("slow", text)
        await runtime.ask("slow", "two")
        await runtime.ask("fast", "three")
        assert anyio.current_time() == 0
        await runtime.wait_settled()
    assert delivered == [
        ("fast", "reply", "re three"),
        ("slow", "reply", "re one"),
        ("slow", "turn_failed", ""),
        ("slow", "reply", "re bye"),
        ("slow", "reply", "re two"),
    ]


@virtual_time
async def test_a_hanging_deliver_is_cut_off(configure):
    async with open_runtime(
        configure(), responder=obey, deliver=lambda _: anyio.sleep_forever()
    ) as runtime:
        await runtime.ask("a", "one")
        await runtime.wait_settled()
        assert "within 60 s" in (await runtime.jobs())[0].error


@virtual_time
async def test_deliver_gets_what_ran_or_was_left_across_a_restart(with_vault):
    async with open_runtime(
        with_vault(shutdown_grace=0), responder=obey, deliver=lambda _: anyio.sleep_forever()
    ) as runtime:
        await runtime.tell("a", "answered")
        await runtime.tell("a", "sleep:5")
        await until_blocked()
    delivered = []
    async with open_runtime(with_vault(), responder=obey, deliver=delivered.append) as runtime:
        await runtime.wait_settled()
    assert [outcome.text for outcome in delivered] == ["re answered", "re sleep:5"]
