"""What a host may rely on, whether it calls `open_runtime` or `connect`."""

import json

import anyio
import pytest

from smarthole_actors import InvalidInput, RuntimeClosed, TurnFailed
from tests.cli.harness import entries
from tests.cluster.host import notes, release, until
from tests.cluster.watching import events_until, most_at_once, texts, types
from tests.support import real_time

pytestmark = pytest.mark.cluster

SETTINGS = {"max_concurrent_reflections": 2, "retention_count": 3, "max_message_bytes": 100_000}


@real_time
async def test_a_turn_gets_its_message_and_the_history(opened, key):
    data = {"big": 2**70, "list": [1.5, None, "\0"]}
    async with opened() as runtime:
        first = await runtime.ask(key, "hello")
        second = await runtime.ask(key, "show", message_id="m 1/ü", user="ann", data=data)
        (conversation,) = await runtime.history(key)
    said = [["user", "hello"], ["assistant", "0 hello"]]
    assert json.loads(second.text) == [key, "ann", "m 1/ü", data, said]
    assert (first.key, first.user, first.status) == (key, key, "complete")
    assert first.conversation_id == second.conversation_id == conversation.id
    assert texts(conversation) == ["hello", "0 hello", "show", second.text]
    assert (conversation.idle_at - second.at).total_seconds() == 30 * 60


@real_time
async def test_any_text_is_a_key_of_its_own(opened, key):
    keys = [".", "..", "a/b?c#d", "a%2Fb", "Ü 한\n\0", "k" * 65_000, "K", "k"]
    async with opened() as runtime:
        for each in keys:
            assert (await runtime.ask(key + each, "hi")).text == "0 hi"
            assert [found.key for found in await runtime.history(key + each)] == [key + each]


@real_time
async def test_mail_is_answered_and_delivered_in_order_and_end_waits_for_it(opened, key):
    async with opened() as runtime:
        for text in ("hold", "a", "silence", "b"):
            await runtime.tell(key, text)
        assert (await runtime.ask(f"other {key}", "hi")).text == "0 hi"
        release(key)
        await runtime.end(key, title="Shopping")
        await runtime.end(key)
        (conversation,) = await runtime.history(key)
        await until(lambda: len(notes("delivered", key)) == 3)
    assert texts(conversation) == ["hold", "0 hold", "a", "2 a", "silence", "b", "5 b"]
    assert (conversation.title, conversation.end_reason) == ("Shopping", "explicit")
    assert [each["text"] for each in notes("delivered", key)] == ["0 hold", "2 a", "5 b"]


@real_time
async def test_a_repeated_id_gets_the_first_outcome(opened, key):
    async with opened() as runtime:
        assert not (await runtime.tell(key, "one", message_id="m")).duplicate
        assert (await runtime.tell(key, "two", message_id="m")).duplicate
        assert (await runtime.ask(key, "three", message_id="m")).text == "0 one"
        assert (await runtime.ask(f"other {key}", "four", message_id="m")).text == "0 four"
        made_up = (await runtime.tell(key, "five")).message_id
        assert (await runtime.ask(key, "six", message_id=made_up)).text == "2 five"
        for _ in range(2):
            with pytest.raises(TurnFailed, match="no milk"):
                await runtime.ask(key, "fail", message_id="f")
    assert [each["text"] for each in notes("turn", key)] == ["one", "five", "fail"]


@real_time
async def test_a_failed_turn_keeps_its_message_and_ends_nothing(opened, key):
    async with opened() as runtime:
        with pytest.raises(TurnFailed, match="ValueError: no milk") as failed:
            await runtime.ask(key, "fail")
        reply = await runtime.ask(key, "stream")
        (conversation,) = await runtime.history(key)
    assert failed.value.conversation_id == reply.conversation_id
    assert [each.status for each in conversation.messages] == ["failed", "complete", "complete"]
    assert (reply.text, reply.tool_calls[0].arguments) == ("one two", {"for": "milk"})
    assert conversation.messages[-1].tool_calls == reply.tool_calls


@real_time
async def test_cancel_stops_the_running_turn_and_no_other(opened, key):
    async with opened() as runtime:
        assert not await runtime.cancel(key)
        await runtime.tell(key, "hold", message_id="held")
        await runtime.tell(key, "next", message_id="next")
        await until(lambda: notes("turn", key))
        assert (await runtime.history(key))[0].idle_at is None
        assert await runtime.cancel(key)
        stopped = await runtime.ask(key, "hold", message_id="held")
        assert (stopped.status, stopped.text) == ("cancelled", "so far")
        assert (await runtime.ask(key, "next", message_id="next")).text == "2 next"


@real_time
async def test_a_caller_who_gives_up_cancels_nothing(opened, key):
    async with opened() as runtime, runtime.view(key) as view:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(runtime.ask, key, "hold")
            assert types(await events_until(view, "message")) == ["message"]
            tasks.cancel_scope.cancel()
        release(key)
        assert (await events_until(view, "reply"))[-1].text == "0 hold"


@real_time
async def test_a_view_gets_the_retrospection_after_its_entry_and_resumes(opened, key):
    async with opened() as runtime:
        await runtime.ask(key, "before the view")
        async with runtime.view(key) as view:
            start = view.cursor
            reply = await runtime.ask(key, "bye")
            seen = await events_until(view, "retrospection")
        assert entries(opened.vault).count(reply.conversation_id) == 1
        assert types(seen) == ["message", "reply", "ended", "retrospection"]
        assert (seen[1], seen[1].cursor) == (reply, reply.cursor)
        for passed, cursor in enumerate([start, *(event.cursor for event in seen[:-1])]):
            async with runtime.view(key, after=cursor) as resumed:
                assert await events_until(resumed, "retrospection") == seen[passed:]
        following = await runtime.ask(key, "recall")
        recalled = await runtime.ask(key, f"recall {reply.conversation_id}")
        ended, _ = await runtime.history(key)
    assert [each["text"] for each in json.loads(recalled.text)["messages"]] == texts(ended)
    assert (ended.title, ended.retrospection) == ("Milk", "Ask which shop.")
    assert [each["id"] for each in json.loads(following.text)["conversations"]] == [ended.id]


@real_time
async def test_a_view_that_opens_during_a_turn_follows_the_mail_behind_it(opened, key):
    async with opened() as runtime:
        await runtime.tell(key, "sleep 0.3")
        await runtime.tell(key, "hold")
        await until(lambda: notes("turn", key))
        async with runtime.view(key, after="0") as view:
            assert (await events_until(view, "message", 2))[-1].text == "hold"
            release(key)
            assert (await events_until(view, "reply"))[-1].text == "2 hold"


@real_time
async def test_history_keeps_the_newest_conversations(opened, key):
    async with opened() as runtime, runtime.view(key) as view:
        assert await runtime.history(key) == await runtime.history(key, limit=1) == []
        for number in range(5):
            await runtime.ask(key, "long 40000")
            await runtime.ask(key, f"bye {number}")
            await events_until(view, "retrospection")
        for last in ("4", None):
            found = await runtime.history(key)
            with anyio.fail_after(20):  # One whose reflection still runs is dropped after it.
                while len(found) > 3 + (last is None):
                    found = await runtime.history(key)
            assert [each.title for each in found[:3]] == ["2", "3", "4"]
            assert found[-1].title == last
            for limit in (1, 2, 3, 10**30):
                assert await runtime.history(key, limit=limit) == found[-min(limit, 9) :]
            await runtime.ask(key, "open")


@real_time
async def test_reflections_keep_to_their_cap(opened, key):
    keys = [f"{key} {number}" for number in range(5)]

    def mine(what):
        return [each for each in notes(what) if each["key"] in keys]

    async with opened() as runtime:
        for each in keys:
            await runtime.ask(each, "slow tally")
        async with anyio.create_task_group() as tasks:
            for each in keys:
                tasks.start_soon(runtime.end, each)
        await until(lambda: len(mine("tally over")) == 5)
    assert [each["messages"] for each in mine("tally")] == [2] * 5
    assert most_at_once(mine("tally"), mine("tally over")) <= 2


@real_time
async def test_bad_input_is_refused_and_uses_up_no_id(opened, key):
    async with opened() as runtime:
        for cause, call in (
            ("key is empty", lambda: runtime.ask("", "hi")),
            ("must be a str", lambda: runtime.cancel(7)),
            ("must be a str", lambda: runtime.end(key, title=7)),
            ("empty or blank", lambda: runtime.tell(key, " ", message_id="m")),
            ("100,000 bytes", lambda: runtime.ask(key, "x" * 100_001, message_id="m")),
            ("must be JSON", lambda: runtime.tell(key, data={1, 2})),
            ("whole number", lambda: runtime.history(key, limit=0)),
        ):
            with pytest.raises(InvalidInput, match=cause):
                await call()
        with pytest.raises(InvalidInput, match="not a cursor"):
            runtime.view(key, after="yesterday")
        assert (await runtime.ask(key, "hi", message_id="m")).text == "0 hi"


@real_time
async def test_leaving_the_block_releases_callers_and_views(opened, key):
    async def ask(runtime):
        with pytest.raises(RuntimeClosed):
            await runtime.ask(key, "hold")

    async def follow(runtime, *, task_status):
        async with runtime.view(key) as view:
            task_status.started()
            async for _ in view:
                pass

    with anyio.fail_after(20):
        async with anyio.create_task_group() as tasks, opened() as runtime:
            await tasks.start(follow, runtime)
            tasks.start_soon(ask, runtime)
            await until(lambda: notes("turn", key))
    release(key)
    with pytest.raises(RuntimeClosed):
        await runtime.tell(key, "late")
