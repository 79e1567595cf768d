"""What a host may rely on, whether it calls `open_runtime` or `connect`."""

import json
from contextlib import suppress
from datetime import timedelta

import anyio
import pytest

from smarthole_actors import InvalidInput, RuntimeClosed, TurnFailed, Usage
from tests.cli.harness import entries
from tests.cluster.host import note, notes, release, until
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
        assert await runtime.conversation(key, ended.id) == ended
        assert await runtime.conversation(f"other {key}", ended.id) is None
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


def said(what, key):
    return [each["text"] for each in notes(what, key)]


@real_time
async def test_state_is_kept_by_complete_turns_and_outlives_conversations(opened, key):
    async with opened() as runtime:
        assert await runtime.state(key) == {}
        first = await runtime.ask(key, "+count")
        with pytest.raises(TurnFailed):
            await runtime.ask(key, "+count fail")
        await runtime.end(key)
        await runtime.rate(first.conversation_id, 0.25, comment="slow")
        with pytest.raises(InvalidInput, match="no conversation"):
            await runtime.rate("unknown", 1)
        await runtime.record(key, "assistant", "A person took over.")
        assert (await runtime.ask(key, "+count")).data == {"buttons": [2]}
        assert await runtime.state(key) == {"count": 2}
        ended, current = await runtime.history(key)
    assert (first.usage, ended.usage) == (Usage(3, 4), Usage(6, 8))
    assert (ended.score, ended.comment, ended.messages[1].data) == (0.25, "slow", first.data)
    assert texts(current) == ["A person took over.", "+count", "count"]


@real_time
async def test_a_timer_runs_one_turn_and_moves_no_deadline(opened, key):
    async with opened() as runtime, runtime.view(key) as view:
        await runtime.schedule(key, "weekly", cron="0 9 29 2 *", zone="Europe/Berlin")
        await runtime.ask(key, "+nudge 600")
        assert [each.name for each in await runtime.timers(key)] == ["nudge", "weekly"]
        own = await runtime.ask(key, "+idle 900")
        assert [each.name for each in await runtime.timers(key)] == ["weekly"]
        await runtime.schedule(key, "weekly", after=0.1, text="replaced")
        assert (await events_until(view, "reply", 3))[-1].text == f"weekly rang for {key}: replaced"
        assert (await runtime.history(key))[0].idle_at == own.at + timedelta(seconds=900)
        await runtime.ask(key, "+nudge 0.1", user="ann")
        await until(lambda: "nudge rang for ann: there?" in said("delivered", key))
        await runtime.schedule(key, "dropped", after="1h")
        await runtime.unschedule(key, "dropped")
        assert await runtime.timers(key) == []


@real_time
async def test_send_and_schedule_wait_for_no_turn_and_an_id_is_sent_once(opened, key):
    async with opened() as runtime:
        first = await runtime.send(key, "first", message_id="s", data=[1])
        await runtime.tell(key, "hold")
        await until(lambda: notes("turn", key))
        with anyio.fail_after(20):
            assert await runtime.send(key, "again", message_id="s") == first
            async with anyio.create_task_group() as tasks:
                for _ in range(3):
                    tasks.start_soon(runtime.send, key, "meanwhile")
            await runtime.schedule(key, "later", after="1h")
        assert (len(await runtime.timers(key)), notes("turn over", key)) == (1, [])
        release(key)
        with pytest.raises(TurnFailed):
            await runtime.ask(key, "+send fail")
        for _ in range(2):
            await runtime.ask(key, "+send")
        await until(lambda: said("delivered", key).count("send") == 2)
        assert texts((await runtime.history(key))[0])[:3] == ["first", "hold", "meanwhile"]
    expected = ["first", *["meanwhile"] * 3, "1 hold", "", "welcome", "send", "send"]
    assert (first.proactive, first.data, said("delivered", key)) == (True, [1], expected)


@real_time
async def test_an_id_that_a_running_turn_has_sent_too_is_sent_once(opened, key):
    async with opened() as runtime:
        await runtime.tell(key, "+send wait")
        await until(lambda: notes("waiting", key))
        await runtime.send(key, "from outside", message_id="w")
        release(key)
        await until(lambda: "send" in said("delivered", key))
    assert said("delivered", key) == ["from outside", "send"]


@real_time
async def test_the_first_decision_counts_and_an_end_denies(opened, key):
    async with opened() as runtime:
        (approval,) = (await runtime.ask(key, "+refund")).approvals
        (other,) = (await runtime.ask(key, "+refund")).approvals
        (waiting,) = await runtime.history(key)
        assert (waiting.approvals, waiting.idle_at) == ((approval, other), None)
        with suppress(InvalidInput):  # One process refuses this id. Restate keeps the two apart.
            await runtime.ask(key, "not a decision", message_id=f"decision:{approval.id}")
        reply = await runtime.decide(key, approval.id, approve=True, reason="fine")
        assert await runtime.decide(key, approval.id, approve=False) == reply
        await runtime.end(key)
        with pytest.raises(InvalidInput, match="No approval"):
            await runtime.decide(key, other.id, approve=True)
    assert json.loads(reply.text) == [True, "refund", {"euros": 5}, "fine"]
    assert said("turn", key).count("Approved: refund. fine") == 1
    assert not [text for text in said("turn", key) if text.startswith("Denied")]


@real_time
async def test_forget_removes_own_chats_whole_and_a_users_part_of_shared_ones(opened, key):
    ann, own = f"ann {key}", f"own {key}"
    async with opened() as runtime:
        async with runtime.view(own) as view:
            await runtime.ask(own, "+count", user=ann)
            reviewed = await runtime.ask(own, "bye", user=ann)
            await events_until(view, "retrospection")
        await runtime.ask(key, "+count", user="bob")
        note("outage", key)
        await until(lambda: notes("offered", key))
        for text in ("+refund", "+nudge 600"):
            await runtime.ask(key, text, user=ann)

        forgotten = await runtime.forget(ann)
        assert (await runtime.history(own), await runtime.state(own)) == ([], {})
        (shared,) = await runtime.history(key)
        assert (await runtime.timers(key), await runtime.state(key)) == ([], {"count": 1})
        with pytest.raises(InvalidInput, match="no conversation"):
            await runtime.rate(reviewed.conversation_id, 1)
        assert (await runtime.ask(own, "hi")).text == "0 hi"
        release(key)
        await runtime.ask(key, "last", user="bob")
        await until(lambda: "2 last" in said("delivered", key))
        assert reviewed.conversation_id not in entries(opened.vault)
    assert (texts(shared), shared.approvals) == (["+count", "count"], ())
    assert said("delivered", key) == ["count", "2 last"]
    assert (forgotten.messages, forgotten.entries) == (4, 1)
    assert "The state of 1 shared chat" in " ".join(forgotten.not_removed)


@real_time
async def test_forget_takes_a_shared_title_and_a_first_message_that_still_waits(opened, key):
    ann, busy = f"ann {key}", f"busy {key}"
    async with opened() as runtime:
        await runtime.ask(key, "hi", user="bob")
        await runtime.record(key, "system", "Ann is ill.", user=ann)
        await runtime.end(key, title="Ann's illness")
        await runtime.tell(busy, "hold", user="bob")
        await runtime.tell(busy, "secret", user=ann)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(runtime.forget, ann)
            with anyio.fail_after(20):
                while len(texts((await runtime.history(key))[0])) > 2:
                    pass
            release(busy)
        assert (await runtime.ask(busy, "back", user=ann)).status == "complete"
        ((shared,), (other,)) = await runtime.history(key), await runtime.history(busy)
    assert (texts(shared), shared.title) == (["hi", "0 hi"], None)
    assert texts(other) == ["hold", "0 hold", "back", "2 back"]


@real_time
async def test_forget_works_from_deliver_and_not_from_a_turn_in_the_users_chat(opened, key):
    ann = f"ann {key}"
    async with opened() as runtime:
        await runtime.ask(key, "hi", user=ann)
        with anyio.fail_after(20):
            with pytest.raises(TurnFailed, match="wait for"):
                await runtime.ask(key, f"forget {ann}", user="bob")
            await runtime.ask(key, "erase me", user=ann)
            while len(texts((await runtime.history(key))[0])) > 1:
                pass
            await runtime.ask(key, "last", user="bob")
            await until(lambda: "1 last" in said("delivered", key))


@real_time
async def test_replies_keep_their_order_through_an_outage(opened, key):
    note("outage", key)
    async with opened() as runtime:
        for text in ("a", "blocked", "b"):
            await runtime.ask(key, text)
        await until(lambda: len(notes("offered", key)) > 4)
        assert set(said("offered", key)) == {"0 a"}
        release(key)
        await until(lambda: "4 b" in said("delivered", key))
    assert said("delivered", key) == ["0 a", "4 b"]
    assert said("offered", key).count("2 blocked") == 1


@real_time
async def test_a_reflection_that_pauses_holds_up_no_other(opened, key):
    async with opened() as runtime, runtime.view(key) as view:
        replies = []
        for text in (f"review:{key}:outage", "hi"):
            replies.append(await runtime.ask(key, text))
            await runtime.end(key)
        first = (await events_until(view, "retrospection"))[-1]
        release(key)
        second = (await events_until(view, "retrospection"))[-1]
    assert [second.conversation_id, first.conversation_id] == [r.conversation_id for r in replies]
