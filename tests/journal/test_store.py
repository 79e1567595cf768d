"""The store, on disk and in memory."""

import itertools
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest

from smarthole_actors import Ended, Message, MessageAdded, Reply, Retrospection, ToolCall
from smarthole_actors.journal.commit import DELIVERY, Commit, Open, OwedJob
from smarthole_actors.journal.database import open_memory_database, open_store
from smarthole_actors.journal.retention import Retention
from smarthole_actors.journal.store import Store

NOON = datetime(2026, 2, 5, 12, 0, 0, 1, tzinfo=UTC)
DAY = timedelta(days=1)
numbers = itertools.count()


@pytest.fixture(params=["memory", "sqlite"])
def new_store(request, tmp_path):
    def new(**retention):
        if request.param == "memory":
            store = Store(open_memory_database(), Retention(**retention), durable=False)
            return stack.enter_context(closing(store))
        return stack.enter_context(closing(open_store(tmp_path, Retention(**retention), "")))

    with ExitStack() as stack:
        yield new


def turn(store, conversation, *, key="k", user="ann", owed=(), at=NOON):
    message = Message(f"m{next(numbers)}", "user", f"from {user}", at, user, {"n": [1, None]})
    calls = (ToolCall("find", {"q": "é"}, error="no"),)
    reply = Reply(key, conversation, at, user, (message.id,), f"to {user}", calls, "complete")
    with store.transaction():
        store.accept(key, message)
        added = MessageAdded(key, conversation, at, message)
        store.apply(
            Commit(key, Open(conversation, at), (added,), opens=True, started=(message.id,))
        )
        jobs = tuple(OwedJob(kind, reply) for kind in owed)
        store.apply(Commit(key, Open(conversation, at + DAY), (reply,), owed=jobs))
    return reply


def ended(store, conversation, *, key="k", owed=(), at=NOON):
    reply = turn(store, conversation, key=key, at=at)
    with store.transaction():
        event = Ended(key, conversation, at, "idle")
        store.apply(Commit(key, None, (event,), owed=tuple(OwedJob(kind, event) for kind in owed)))
    return reply


def outcome(store, key, message_id, now):
    return store.outcomes([(key, message_id)], now).get((key, message_id))


def next_delivery(store, key):
    for stored in store.jobs.deliveries(key, 1):
        return stored.job, store.jobs.outcome_to_deliver(stored.job.id)
    return None


def ids(store, key="k"):
    return [conversation.id for conversation in store.conversations(key)]


@pytest.mark.parametrize("new_store", ["sqlite"], indirect=True)
def test_mail_is_pending_in_order_and_counts_its_attempts(new_store):
    store = new_store()
    first, second = (Message(id_, "user", "hi", NOON, "ann") for id_ in ("z", "a"))
    store.accept("k", first)
    store.accept("k", second)
    for added in ([MessageAdded("k", "c", NOON, first)], []):
        store.apply(Commit("k", Open("c", NOON), added, opens=bool(added), started=("z",)))
        assert len(store.pending_mail(NOON)) == 2
    assert [(m.content, m.attempts) for m in store.pending_mail(NOON)] == [(first, 2), (second, 0)]
    assert store.open_conversations(NOON) == [("k", Open("c", NOON))]


@pytest.mark.parametrize("new_store", ["sqlite"], indirect=True)
def test_an_answered_turn_leaves_a_deadline_and_no_mail(new_store):
    store = new_store()
    turn(store, "c")
    assert (store.pending_mail(NOON), store.open_conversations(NOON)) == (
        [],
        [("k", Open("c", NOON + DAY))],
    )


def test_a_turn_comes_back_as_it_went_in(new_store):
    store = new_store(dedupe_window=DAY)
    reply = turn(store, "c")
    asked, answered = store.conversation("c").messages
    assert (asked.data, asked.at, answered.tool_calls) == ({"n": [1, None]}, NOON, reply.tool_calls)
    found = outcome(store, "k", reply.message_id, NOON + DAY)
    assert (found, found.cursor) == (reply, reply.cursor)
    assert outcome(store, "k", reply.message_id, NOON + DAY + timedelta(microseconds=1)) is None
    assert outcome(store, "other", reply.message_id, NOON) is None
    assert store.conversation("unknown") is None


def test_events_are_announced_once_and_paged_in_order(new_store):
    store = new_store()
    start = store.position
    for key in "aba":
        turn(store, key, key=key)
    events = store.take_news().events
    assert store.take_news().events == []
    assert [int(event.cursor) for event in events] == list(range(start + 1, start + 7))
    assert store.events(None, start + 1, start + 5, 3) == events[1:4]
    assert store.events("a", start + 1, start + 5, 9) == [events[1], events[4]]


def test_the_life_of_a_job(new_store):
    store = new_store()
    ended(store, "c", owed=["retrospection", "mine"])
    review, mine = store.jobs.all()
    assert (
        store.jobs.due(["mine"], 0, 9)
        == store.jobs.due(["mine", review.kind], review.id, 9)
        == [mine]
    )
    assert (
        store.jobs.due(["mine", review.kind], 0, 1) == [review] == [store.jobs.get(review.id).job]
    )
    assert store.jobs.plan(review.id) is None
    for offered in ("first", "second"):
        assert store.jobs.save_plan(review.id, offered) == "first"
    with store.transaction():
        store.fail_job(review.id, "down")
    assert (store.jobs.owed, store.jobs.failed) == (1, 1)
    (retried,) = store.jobs.retry([review.id, mine.id])
    assert (retried.state, retried.error, store.take_news().jobs_changed) == ("owed", "down", True)
    for _ in range(2):
        store.finish_job(review.id, Retrospection("k", "c", NOON, "First", "text"))
    assert [event.type for event in store.take_news().events] == ["retrospection"]
    assert (store.conversation("c").title, store.conversation("c").end_reason) == ("First", "idle")
    assert (store.jobs.all(), store.jobs.save_plan(review.id, "")) == ([mine], None)
    store.finish_job(mine.id)
    ended(store, "d", owed=["mine"])
    assert store.jobs.all()[0].id > mine.id


def test_deliveries_come_in_order_past_failed_ones(new_store):
    store = new_store()
    replies = [turn(store, "c", owed=[DELIVERY]) for _ in range(2)]
    job, outcome = next_delivery(store, "k")
    assert (outcome, next_delivery(store, "other")) == (replies[0], None)
    store.fail_job(job.id, "down")
    assert next_delivery(store, "k")[1] == replies[1]


def test_retention_by_count_spares_what_is_open_or_owed(new_store):
    store = new_store(count=2)
    ended(store, "owed", owed=["retrospection"])
    ended(store, "elsewhere", key="other")
    for name in "abc":
        ended(store, name)
    turn(store, "open")
    assert (ids(store), ids(store, "other")) == (["owed", "b", "c", "open"], ["elsewhere"])
    (job,) = store.jobs.all()
    store.fail_job(job.id, "down")
    assert "owed" in ids(store)
    with store.transaction():
        store.finish_job(job.id)
    assert ids(store) == ["b", "c", "open"]


def test_retention_by_age_spares_what_is_open_or_owed(new_store):
    store = new_store(age=DAY)
    ended(store, "old")
    ended(store, "owed", owed=["retrospection"])
    ended(store, "recent", at=NOON + DAY)
    turn(store, "open")
    assert store.pruner.sweep(NOON + 2 * DAY) is False
    assert ids(store) == ["owed", "recent", "open"]


def test_the_newest_conversations_can_be_read_alone(new_store):
    store = new_store()
    for name in "abc":
        ended(store, name)
    assert [each.id for each in store.conversations("k", 2)] == ["b", "c"]
    assert store.conversations("k", 5) == store.conversations("k")


def test_erasing_takes_one_users_turns_and_all_reflections(new_store):
    store = new_store()
    ended(store, "alone", owed=["retrospection"])
    bobs = turn(store, "shared", user="bob", owed=[DELIVERY])
    anns = ended(store, "shared", owed=["retrospection"])
    store.accept("k", Message("waiting", "user", "hi", NOON, "ann"))
    assert {trace.conversation_id for trace in store.eraser.traces("ann")} >= {"alone", "shared"}
    erased = store.eraser.erase("k", "ann")
    assert (erased.messages, len(erased.jobs), erased.emptied) == (2, 2, ["alone"])
    assert sorted(erased.touched) == ["alone", "shared"]
    assert [m.text for m in store.conversation("shared").messages] == ["from bob", "to bob"]
    assert outcome(store, "k", anns.message_id, NOON) is None
    if store.durable:
        assert [mail.id for mail in store.pending_mail(NOON)] == ["waiting"]
    assert [job.kind for job in store.jobs.all()] == [DELIVERY]
    assert next_delivery(store, "k")[1] == bobs
    store.eraser.drop_traces("ann", erased.touched)
    assert not any(trace.conversation_id for trace in store.eraser.traces("ann"))
