import pytest

from smarthole_actors.reflection.phrases import reminders_in, withdrawals_in


@pytest.mark.parametrize(
    "opening",
    ["", "Actually, ", "Hi, please ", "By the way, ", "I want you to ", "I'd like you to "],
)
@pytest.mark.parametrize("fact", ["I work at Acme", "I'm pregnant", "we\u2019re moving"])
def test_a_request_is_heard_after_an_everyday_opening(opening, fact):
    assert withdrawals_in(f"{opening}forget that {fact}.") == [fact]
    assert [each.statement for each in reminders_in(f"{opening}remember that {fact}")] == [fact]


@pytest.mark.parametrize(
    "text",
    [
        "I always forget that I smoke.",
        "I don't want you to forget that I smoke.",
        "Just forget it.",
    ],
)
def test_a_mention_of_forgetting_withdraws_nothing(text):
    assert withdrawals_in(text) == []
