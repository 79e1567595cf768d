from datetime import UTC, datetime, timedelta

from smarthole_actors.conversation import lifecycle
from smarthole_actors.conversation.lifecycle import Answering, Ending, Waiting

NOON = datetime(2026, 2, 5, 12, tzinfo=UTC)
LATER = NOON + timedelta(microseconds=1)
WAITING = Waiting("old", NOON)


def test_mail_opens_continues_or_replaces_a_conversation():
    assert lifecycle.begin(None, NOON, lambda: "new") == (Answering("new"), None)
    assert lifecycle.begin(WAITING, NOON, lambda: "new") == (Answering("old"), None)
    assert lifecycle.begin(WAITING, LATER, lambda: "new") == (
        Answering("new"),
        Ending("old", NOON, "idle"),
    )


def test_a_turn_arms_the_deadline_or_ends():
    hour = timedelta(hours=1)
    turn = Answering("c")
    assert lifecycle.finish(turn, NOON, hour, ends=False) == (Waiting("c", NOON + hour), None)
    assert lifecycle.finish(turn, NOON, hour, ends=True) == (None, Ending("c", NOON, "explicit"))


def test_only_a_waiting_conversation_expires_and_it_is_dated_with_its_deadline():
    next_week = NOON + timedelta(days=7)
    assert lifecycle.expire(WAITING, NOON) == (WAITING, None)
    assert lifecycle.expire(WAITING, next_week) == (None, Ending("old", NOON, "idle"))
    assert lifecycle.expire(Answering("c"), next_week) == (Answering("c"), None)
    assert lifecycle.expire(None, next_week) == (None, None)


def test_the_host_ends_only_what_had_not_idled_out():
    assert lifecycle.end(None, NOON, NOON) is None
    assert lifecycle.end(WAITING, NOON, LATER) == Ending("old", LATER, "explicit")
    assert lifecycle.end(WAITING, LATER, LATER) == Ending("old", NOON, "idle")
