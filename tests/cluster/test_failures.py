"""Two workers and a server, any of which may die."""

import asyncio
import json
import signal
import time
from collections import Counter

import anyio
import pytest

from smarthole_actors import Attachment, InvalidInput, TurnFailed
from smarthole_actors.cluster import connect
from smarthole_actors.reflection.lessons.lesson import read_lessons
from smarthole_actors.reflection.signals import read_signals
from smarthole_actors.vault.files import Folder
from tests.cli.harness import entries
from tests.cluster.host import CORRECTION, note, notes, release, until
from tests.cluster.watching import events_until, most_at_once, on_asyncio, settled, texts, types

pytestmark = pytest.mark.cluster

IDLE_SECONDS = 6
SETTINGS = {
    "idle_timeout": IDLE_SECONDS,
    "enable_lessons": True,
    "enable_memories": True,
    "enable_struggle_signals": True,
}


@pytest.fixture(autouse=True)
def _two_workers(rig):
    rig.start_workers(2 - len(rig.workers))


def pending(key, handler):
    target = f"SmartHoleChat/{key}/{handler}"
    return f"select id from sys_invocation where target = '{target}' and status = 'pending'"


@on_asyncio
async def test_both_workers_take_turns_and_none_overlap_on_a_key(rig, key):
    keys = [f"{key}-{number}" for number in range(24)]
    async with connect(rig.url) as cluster:
        # Holding a turn on each key makes Restate open connections, which the workers share out.
        await asyncio.gather(*(cluster.tell(each, "hold") for each in keys))
        await until(lambda: {each["key"] for each in notes("turn")} >= set(keys))
        asked = [cluster.ask(each, "sleep 0.02") for each in keys[:6] for _ in range(8)]
        replies = asyncio.gather(*asked)
        for each in keys:
            release(each)
        counts = Counter(reply.text.split()[0] for reply in await replies)
        await asyncio.gather(*map(cluster.end, keys))
        for each in keys:
            await settled(cluster, each)
    assert counts == {str(2 * number): 6 for number in range(1, 9)}
    assert {most_at_once(notes("turn", each), notes("turn over", each)) for each in keys} == {1}
    takers = [{turn["pid"] for turn in notes("turn", each)} for each in keys[:6]]
    assert set(rig.workers) in takers


@on_asyncio
async def test_a_worker_killed_in_a_turn_gives_one_reply(rig, key):
    async with connect(rig.url) as cluster, cluster.view(key) as view:
        asking = asyncio.ensure_future(cluster.ask(key, "hold"))
        (first,) = await until(lambda: notes("turn", key))
        rig.kill_worker(first["pid"])
        release(key)
        reply = await asking
        await cluster.end(key)
        assert types(await events_until(view, "ended")) == ["message", "reply", "ended"]
        assert texts((await cluster.history(key))[0]) == ["hold", reply.text]
        await settled(cluster, key)
    assert [each["attempt"] for each in notes("turn", key)] == [1, 2]
    assert len(notes("delivered", key)) == 1


@pytest.mark.parametrize("when", ["review", "prepend"])
@on_asyncio
async def test_a_worker_killed_in_a_retrospection_gives_one_entry(rig, key, when):
    async with connect(rig.url) as cluster:
        if when == "prepend":
            release(key)
            note("stall", when)
        reply = await cluster.ask(key, f"review:{key}:wait")
        await cluster.end(key)
        sign = ("stalled", when) if when == "prepend" else ("review", key)
        busy = await until(lambda: notes(*sign))
        if when == "prepend":
            assert reply.conversation_id in entries(rig.vault)
        rig.kill_worker(busy[0]["pid"])
        release(key)
        seen = await settled(cluster, key)
    assert types(seen) == ["message", "reply", "ended", "retrospection"]
    assert entries(rig.vault).count(reply.conversation_id) == 1
    assert len(notes("review", key)) == (2 if when == "review" else 1)


@on_asyncio
async def test_a_replayed_write_counts_a_lesson_once_and_what_was_learned_is_used(rig, key):
    async with connect(rig.url) as cluster:
        await cluster.ask(key, "struggle")
        reply = await cluster.ask(key, CORRECTION)
        note("stall", "apply")
        await cluster.end(key)
        rig.kill_worker((await until(lambda: notes("stalled", "apply")))[0]["pid"])
        await settled(cluster, key)
        assert "Wants metric" in json.loads((await cluster.ask(key, "context")).text)["memories"]
        assert (await cluster.ask(key, "context", user="bob")).text == "{}"
    files = Folder(rig.vault)
    (lesson,) = read_lessons(files).items
    assert (lesson.recurrence, len(lesson.log)) == (1, 1)
    assert {each.session_id for each in read_signals(files)} == {reply.conversation_id}


@on_asyncio
async def test_deadlines_pending_when_the_server_is_killed_fire_once(rig, key):
    keys = [f"{key}-{number}" for number in range(8)]
    async with connect(rig.url) as cluster, cluster.view(keys[0]) as view:
        following = asyncio.ensure_future(events_until(view, "retrospection", seconds=90))
        replies = await asyncio.gather(*(cluster.ask(each, "hi", message_id="m") for each in keys))
        rig.kill_server()
        assert time.time() < min(reply.at.timestamp() for reply in replies) + IDLE_SECONDS
        repeating = asyncio.ensure_future(cluster.ask(keys[0], "again", message_id="m"))
        await anyio.to_thread.run_sync(rig.start_server)

        assert await repeating == replies[0]
        assert types(await following) == ["message", "reply", "ended", "retrospection"]
        for each, reply in zip(keys, replies, strict=True):
            _, _, ended, _ = await settled(cluster, each)
            assert (ended.reason, (ended.at - reply.at).total_seconds()) == ("idle", IDLE_SECONDS)
            assert entries(rig.vault).count(reply.conversation_id) == 1


@on_asyncio
async def test_mail_is_judged_by_when_it_was_accepted_while_no_worker_runs(rig, key):
    async def sleep_past_the_deadline_of(reply):
        await anyio.sleep(reply.at.timestamp() + IDLE_SECONDS + 0.3 - time.time())

    async with connect(rig.url) as cluster:
        first = await cluster.ask(key, "one")
        await anyio.sleep(2)
        second = await cluster.ask(key, "two")
        for worker in rig.workers.values():
            worker.send_signal(signal.SIGSTOP)
        try:
            await sleep_past_the_deadline_of(first)  # Its timer is now queued in front.
            await cluster.tell(key, "in time", message_id="m")
            await sleep_past_the_deadline_of(second)
        finally:
            for worker in rig.workers.values():
                worker.send_signal(signal.SIGCONT)
        assert (await cluster.ask(key, "in time", message_id="m")).text == "4 in time"


@on_asyncio
async def test_a_turn_may_outlast_the_servers_inactivity_and_abort_timeouts(rig, key):
    async with connect(rig.url) as cluster:
        assert (await cluster.ask(key, "sleep 3")).status == "complete"
    assert len(notes("turn", key)) == 1


@on_asyncio
async def test_a_worker_that_is_asked_to_stop_finishes_its_turn(rig, key):
    async with connect(rig.url) as cluster:
        asking = asyncio.ensure_future(cluster.ask(key, "sleep 1"))
        (turn,) = await until(lambda: notes("turn", key))
        (leaving := rig.workers.pop(turn["pid"])).terminate()
        assert (await asking).status == "complete"
    assert (leaving.wait(), len(notes("turn", key))) == (143, 1)


@on_asyncio
async def test_a_worker_that_is_interrupted_leaves_its_turn_to_another(rig, key):
    async with connect(rig.url) as cluster:
        asking = asyncio.ensure_future(cluster.ask(key, "hold"))
        (turn,) = await until(lambda: notes("turn", key))
        (leaving := rig.workers.pop(turn["pid"])).send_signal(signal.SIGINT)
        assert leaving.wait(30) == 130
        release(key)
        assert (await asking).text == "0 hold"
    assert [each["attempt"] for each in notes("turn", key)] == [1, 2]


@on_asyncio
async def test_a_responder_that_exits_fails_its_turn_alone(rig, key):
    async with connect(rig.url) as cluster:
        with pytest.raises(TurnFailed, match="SystemExit: 3"):
            await cluster.ask(key, "exit")
    (turn,) = notes("turn", key)
    assert rig.workers[turn["pid"]].poll() is None


@on_asyncio
async def test_a_failed_reflection_tells_no_view_and_can_be_run_again(rig, key):
    async with connect(rig.url) as cluster:
        reply = await cluster.ask(key, f"review:{key}:fail")
        await cluster.end(key)
        assert types(await settled(cluster, key))[-1] == "ended"
        failed = "select id from sys_invocation where completion_failure like '%model is down%'"
        (job,) = await until(lambda: rig.query(failed))
        assert f"The retrospection of '{key}' failed ({job['id']})" in rig.logs()
        release(key)
        for _ in range(2):
            async with cluster.view(key) as view:
                again = f"{rig.admin_url}/invocations/{job['id']}/restart-as-new"
                rig.http.patch(again).raise_for_status()
                await events_until(view, "retrospection")
        (conversation,) = await cluster.history(key)
    assert (conversation.end_reason, conversation.title) == ("explicit", "Milk")
    assert entries(rig.vault).count(reply.conversation_id) == 1


@pytest.mark.parametrize(("action", "status"), [("cancel", "cancelled"), ("kill", "failed")])
@on_asyncio
async def test_a_key_goes_on_after_an_operator_stops_its_turn(rig, key, action, status):
    async with connect(rig.url) as cluster:
        await cluster.tell(key, "hold")
        await until(lambda: notes("turn", key))
        (turn,) = rig.query(f"select id from sys_invocation where target like '%/{key}/turn'")
        rig.http.patch(f"{rig.admin_url}/invocations/{turn['id']}/{action}").raise_for_status()
        assert (await cluster.ask(key, "next")).status == "complete"
        (conversation,) = await cluster.history(key)
    assert conversation.messages[0].status == status


@pytest.mark.parametrize("action", ["cancel", "kill"])
@on_asyncio
async def test_ask_fails_for_waiting_mail_that_an_operator_removes(rig, key, action):
    async with connect(rig.url) as cluster:
        await cluster.tell(key, "hold")
        await until(lambda: notes("turn", key))
        asking = asyncio.ensure_future(cluster.ask(key, "next", message_id="m"))
        (turn,) = await until(lambda: rig.query(pending(key, "turn")))
        rig.http.patch(f"{rig.admin_url}/invocations/{turn['id']}/{action}").raise_for_status()
        with pytest.raises(TurnFailed, match="stopped in Restate"):
            await asking
        release(key)


@on_asyncio
async def test_a_reply_too_large_for_restate_fails_its_turn(rig, key):
    async with connect(rig.url) as cluster:
        with pytest.raises(TurnFailed, match="limit of 8,388,608 bytes"):
            await cluster.ask(key, "long 4200000")
        assert (await cluster.ask(key, "hi")).text == "1 hi"


@on_asyncio
async def test_a_failure_in_an_asyncio_task_group_fails_its_turn_or_reflection(rig, key):
    async with connect(rig.url) as cluster:
        with anyio.fail_after(20), pytest.raises(TurnFailed, match="the tool broke"):
            await cluster.ask(key, "group")
        await cluster.end(key)
        await settled(cluster, key)
    assert len(notes("turn", key)) == len(notes("tally", key)) == 1
    assert f"The tally of '{key}' failed" in rig.logs()


@on_asyncio
async def test_a_responder_may_end_its_own_key_but_not_ask_it(rig, key):
    async with connect(rig.url) as cluster:
        with pytest.raises(TurnFailed, match="asked its own key"):
            await cluster.ask(key, "own ask")
        await cluster.ask(key, "own end")
        assert (await cluster.history(key))[0].end_reason == "explicit"


def test_a_worker_refuses_what_restate_did_not_sign(rig):
    worker = rig.query("select endpoint from sys_deployment")[0]["endpoint"].rstrip("/")
    foreign = f"http://127.0.0.1:{rig.worker_port}/format-2/other-none/invoke/SmartHoleChat/turn"
    assert rig.http.post(foreign).status_code == 503
    assert rig.http.get(f"{worker}/discover").status_code == 401
    assert rig.http.post(f"{worker}/invoke/SmartHoleChat/turn").status_code == 401
    assert rig.http.post(f"{rig.url}/SmartHoleVault/vault/write", json={}).status_code == 400


@on_asyncio
async def test_finished_steps_run_once_and_a_message_sent_meanwhile_stays(rig, key):
    async with connect(rig.url) as cluster:
        asking = asyncio.ensure_future(cluster.ask(key, "+steps"))
        (waiting,) = await until(lambda: notes("waiting", key))
        await cluster.send(key, "meanwhile")
        rig.kill_worker(waiting["pid"])
        release(key)
        reply = await asking
        assert await cluster.state(key) == json.loads(reply.text) == {"pay": 1, "ship": 1}
        (conversation,) = await cluster.history(key)
    assert texts(conversation) == ["+steps", "meanwhile", "shipped", reply.text]
    assert sorted(call.name for call in reply.tool_calls) == ["pay", "ship"]
    assert (len(notes("step", key)), len(notes("waiting", key))) == (2, 2)


@on_asyncio
async def test_the_agent_runs_an_approved_call_once_though_its_worker_dies(rig, key):
    key = f"agent-{key}"
    async with connect(rig.url) as cluster:
        (approval,) = (await cluster.ask(key, f"refund:{key}:")).approvals
        assert (approval.arguments, notes("refunded", key)) == ({"key": key}, [])
        deciding = asyncio.ensure_future(cluster.decide(key, approval.id, approve=True))
        rig.kill_worker((await until(lambda: notes("waiting", key)))[0]["pid"])
        release(key)
        reply = await deciding
    assert [call.result for call in reply.tool_calls] == ["paid back"]
    assert (reply.text, len(notes("refunded", key))) == ("It is on its way.", 1)


@on_asyncio
async def test_a_bad_reply_is_overtaken_and_fails_alone(rig, key):
    async with connect(rig.url) as cluster:
        for text in ("bad reply", "good"):
            await cluster.ask(key, text)
        await until(lambda: f"The delivery of '{key}' failed" in rig.logs())
    offered = [each["text"] for each in notes("offered", key)]
    assert offered == [*["0 bad reply"] * 3, "2 good", "0 bad reply"]


@on_asyncio
async def test_what_restate_cannot_do_is_refused(rig, key):
    async with connect(rig.url) as cluster:
        with pytest.raises(InvalidInput, match="no attachments"):
            await cluster.tell(key, attachments=[Attachment(b"1", "text/plain")])
        with pytest.raises(InvalidInput, match="across keys"):
            await cluster.conversations(contains="milk")
        with pytest.raises(AttributeError, match=r"'retry_jobs'.* needs one process"):
            await cluster.retry_jobs()


@on_asyncio
async def test_a_late_timer_opens_a_conversation_that_can_be_answered(rig, key):
    async with connect(rig.url) as cluster:
        await cluster.tell(key, "+bye wait")
        await until(lambda: notes("waiting", key))
        await cluster.schedule(key, "late", after=0.01)
        await until(lambda: rig.query(pending(key, "expire")))
        released_at = time.time()
        release(key)
        await until(lambda: len(notes("turn over", key)) == 2)
        assert (await cluster.history(key))[1].started_at.timestamp() > released_at


@on_asyncio
async def test_forget_finds_a_user_who_wrote_again_during_the_last_call(rig, key):
    ann, busy = f"ann-{key}", f"busy-{key}"
    async with connect(rig.url) as cluster:
        for where, user in ((key, "bob"), (key, ann), (busy, ann)):
            await cluster.ask(where, "+idle 600", user=user)
        await cluster.tell(busy, "hold", user="bob")
        forgetting = asyncio.ensure_future(cluster.forget(ann))
        with anyio.fail_after(20):
            while len(texts((await cluster.history(key))[0])) > 2:
                pass
        await cluster.ask(key, "again", user=ann)
        release(busy)
        assert (await forgetting).messages == 2
        assert (await cluster.forget(ann)).messages == 1
    traces = f"select key from state where service_key = 'user-{ann}'"
    assert rig.query(traces) == [{"key": "cutoff"}]
