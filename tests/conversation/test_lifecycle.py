from datetime import UTC, datetime, timedelta

import pytest

from smarthole_actors import Ended, Message, Reply, TurnFailure
from smarthole_actors.conversation.lifecycle import Lifecycle, TurnResult
from smarthole_actors.journal.commit import Open

NOON = datetime(2026, 2, 5, 12, tzinfo=UTC)
MINUTE, INSTANT = timedelta(minutes=1), timedelta(microseconds=1)
RULES = Lifecycle(MINUTE, MINUTE, ("review",), delivers=True, new_conversation_id=lambda key: "new")
WAITING, ANSWERING = Open("old", NOON), Open("old", NOON, answering=True)


def message(at):
    return Message("m", "user", "hi", at, "ann")


def reply(text="ok", status="complete"):
    return Reply("k", "old", NOON, "ann", ("m",), text, (), status)


def test_mail_on_the_deadline_continues():
    commit = RULES.begin("k", WAITING, [message(NOON)])
    assert (commit.open, commit.opens, commit.started) == (ANSWERING, False, ("m",))
    assert [event.type for event in commit.events] == ["message"]


def test_later_mail_ends_the_old_conversation_and_opens_a_new_one_in_one_commit():
    commit = RULES.begin("k", WAITING, [message(NOON + INSTANT)])
    ended, added = commit.events
    assert (ended, added.conversation_id) == (Ended("k", "old", NOON, "idle"), "new")
    assert (commit.open, commit.opens) == (
        Open("new", NOON + INSTANT + MINUTE, answering=True),
        True,
    )
    assert commit.owed == (("review", ended),)


def test_a_rerun_counts_an_attempt_and_adds_no_message():
    commit = RULES.begin("k", WAITING, [message(NOON)], rerun=True)
    assert (commit.events, commit.started) == ((), ("m",))


@pytest.mark.parametrize(
    ("outcome", "state", "owed"),
    [
        (reply(), None, ["delivery", "review"]),
        (reply(""), None, ["review"]),
        (reply(status="cancelled"), Open("old", NOON + MINUTE), ["delivery"]),
        (
            TurnFailure("k", "old", NOON, "ann", ("m",), "", (), "boom"),
            Open("old", NOON + MINUTE),
            ["delivery"],
        ),
    ],
)
def test_only_a_complete_turn_ends_its_conversation(outcome, state, owed):
    commit = RULES.finish(ANSWERING, TurnResult(outcome, ends=True))
    assert (commit.open, [job.kind for job in commit.owed]) == (state, owed)


def test_an_idle_ending_is_dated_with_the_deadline():
    assert RULES.expire("k", WAITING, NOON) is None
    assert RULES.expire("k", ANSWERING, NOON + MINUTE) is None
    for commit in (
        RULES.expire("k", WAITING, NOON + MINUTE),
        RULES.end("k", WAITING, NOON + INSTANT, NOON + MINUTE, None),
    ):
        assert (commit.events, commit.open) == ((Ended("k", "old", NOON, "idle"),), None)


def test_an_end_that_was_asked_for_in_time_is_explicit():
    assert RULES.end("k", None, NOON, NOON, None).events == ()
    commit = RULES.end("k", WAITING, NOON, NOON + MINUTE, "Title")
    assert commit.events == (Ended("k", "old", NOON + MINUTE, "explicit", "Title"),)
