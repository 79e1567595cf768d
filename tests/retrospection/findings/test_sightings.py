from datetime import UTC, datetime, timedelta

import pytest

from smarthole_actors.records import Conversation, Message, ToolCall
from smarthole_actors.retrospection.findings import Rate
from smarthole_actors.retrospection.findings.ranking import Studied, ranked
from smarthole_actors.retrospection.findings.sightings import sightings_in

START = datetime(2026, 3, 2, 12, tzinfo=UTC)


def chat(*calls, then="Thanks.", score=None, **outcome):
    return score, (
        Message("1", "user", "Help me.", START, **outcome),
        Message("2", "assistant", "Done.", START, tool_calls=calls),
        Message("3", "user", then, START),
    )


def failing(error, name="book", arguments=None, **more):
    return chat(ToolCall(name, arguments, error=error), **more)


def rank(*chats, apart=timedelta(0)):
    studied = [
        Studied(
            f"c{n}",
            "k",
            START + n * apart,
            score,
            sightings_in(Conversation("c", "k", START, said)),
        )
        for n, (score, said) in enumerate(chats)
    ]
    return ranked(studied[::-1])[0]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        (
            "Error: no seats on flight HAT229",
            "error: No seats on flight X9.",
            "No seats on flight …",
        ),
        ("total is 305, but paid 255", "total is 1,200.50, but paid 9", "total is … but paid …"),
        ("Notes/a.md does not exist", "plan.md does not exist", "… does not exist"),
        ("No user 'Ann Lee' here", "No user 'bob' here", "No user … here"),
        ("customer Ann has no plan", "customer Bob Ray has no plan", "customer … has no plan"),
        ('{"error": {"message": "Closed", "id": "x"}}', "Closed", "Closed"),
        (
            "Traceback (most recent call last):\n  File a\nKeyError: 'x'",
            "KeyError: 'x'",
            "KeyError: 'x'",
        ),
        (
            "Exit code 1\nbuilding\nfatal: no remote",
            "<tool_use_error>fatal: no remote</tool_use_error>",
            "fatal: no remote",
        ),
    ],
)
def test_errors_that_differ_in_their_values_are_one_finding(one, other, shared):
    (finding,) = rank(failing(one), failing(other))
    assert (finding.title, finding.conversations) == (f"book failed: {shared}", 2)
    for quote in finding.quotes:
        assert quote.text in {"c0": one, "c1": other}[quote.conversation_id]


@pytest.mark.parametrize("step", [1, -1])
def test_one_cause_in_two_tools_words_is_one_finding(step):
    errors = ["store credit limit exceeded", "exceeded the limit of account store_credit_81"]
    (finding,) = rank(*[failing(errors[0]), failing(errors[1], "extend")][::step])
    assert finding.title.endswith(" failed: store credit limit exceeded")
    assert {quote.text for quote in finding.quotes} == set(errors)


def test_an_argument_that_an_error_repeats_does_not_split_it():
    chats = [
        failing(f"{city} is unknown", arguments={"to": [city]}) for city in ("paris", "new york")
    ]
    assert [each.conversations for each in rank(*chats)] == [2]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (failing("HTTP 404"), failing("HTTP 500")),
        (failing("timed out"), failing("timed out", "search")),
        (failing("invalid date"), failing("invalid seat")),
        (failing("HTTP 404 from the seat map page"), failing("HTTP 410 from the seat map page")),
        (failing("user not found"), failing("user address not found")),
        (failing("the seat map page is slow"), failing("the slow seat map page is missing")),
        (failing("座席が3つ足りません"), failing("残高が3円足りません")),
    ],
)
def test_other_causes_are_other_findings(one, other):
    assert [each.conversations for each in rank(one, other)] == [1, 1]


def test_a_conversation_counts_once_and_a_poll_is_no_repeat():
    same, failure = ToolCall("get", {"a": 1}, "x"), ToolCall("put", {}, error="full")
    polls = [ToolCall("status", {}, result) for result in ("running", "done")]
    found = rank(chat(same, same, same, failure, failure, *polls))
    assert [(each.title, each.topic, each.conversations) for each in found] == [
        ("put failed: full", "tools", 1),
        ("A failed call of put was sent again unchanged", "workflow", 1),
        ("get was called again, for an answer that it had already given", "workflow", 1),
    ]


def test_corrections_are_grouped_by_their_words_or_else_by_the_tool_before():
    search = ToolCall("search", {}, "ok")
    found = rank(
        chat(then="No, I said metric units."),
        chat(search, then="I already told you: metric units!"),
        chat(search, then="That's wrong. I fly from Oslo airport."),
        chat(search, then="That is not correct."),
    )
    assert {each.title: each.conversation_ids for each in found} == {
        "Users said: I … metric units!": ("c1", "c0"),
        "Users corrected an answer that rested on search": ("c3", "c2"),
    }


def test_without_scores_an_unanswered_user_outweighs_an_error_that_was_overcome():
    overcome = chat(ToolCall("book", 1, error="busy"), ToolCall("book", 2, "ok"))
    failed = chat(status="failed", error="TimeoutError: no reply within 30 s")
    found = rank(*[overcome] * 5, failed, failed)
    assert [(each.kind, each.too_rare) for each in found] == [
        ("failed_turn", True),
        ("tool_error", False),
    ]


def test_scores_put_the_harmful_finding_above_the_frequent_one():
    harmful, harmless = rank(
        *[failing("declined", score=0.0)] * 12,
        *[failing("slow", score=1.0)] * 30,
        *[chat(score=float(n > 3)) for n in range(40)],
        failing("declined"),
    )
    assert (harmful.title, harmful.conversations, harmful.of) == ("book failed: declined", 13, 83)
    assert (harmful.outcomes.failed_with, harmful.outcomes.failed_without) == (
        Rate(12, 12),
        Rate(4, 70),
    )
    assert harmful.outcomes.significant
    assert harmless.outcomes.failed_with == Rate(0, 30)


def test_a_trend_is_a_change_in_share_that_chance_does_not_explain():
    chats = [
        chat(
            *(
                ToolCall(name, error="x")
                for name, has in (("new", n >= 45), ("old", n < 30), ("flat", n % 4 == 0))
                if has
            )
        )
        for n in range(70)
    ]
    found = {each.title.split()[0]: each for each in rank(*chats, apart=timedelta(days=1))}
    assert {name: each.trend for name, each in found.items()} == {
        "new": "rising",
        "old": "falling",
        "flat": "steady",
    }
    assert [(each.count, each.of) for each in found["old"].periods][3:6] == [(7, 7), (2, 7), (0, 7)]
    assert {each.trend for each in rank(*chats, apart=timedelta(seconds=1))} == {"unknown"}
