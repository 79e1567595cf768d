"""Ten bugs are planted in the example bot, one at a time. One strategy has to find each of them."""

import runpy

import pytest
from hypothesis import Phase, given, settings

from tests.support import ROOT

EXAMPLES = ROOT / "docs" / "examples"
ACCOUNT = "turn.state.setdefault(turn.user,"

# The right code, the wrong code, and the rule that it breaks.
BUGS = {
    "stale nudge": (", unless_message=True", "", "a nudge was stale"),
    "backoff past the timeout": ("(0, 2, 4, 8)", "(0, 2, 4, 8, 16)", "a turn timed out"),
    "charge repeated after a crash": (
        "idempotency_key=order",
        "idempotency_key=(order, turn.attempt)",
        "charged twice",
    ),
    "receipt outside a step": (
        'turn.step("receipt", self.services.mail_receipt, ',
        "self.services.mail_receipt(",
        "mailed twice",
    ),
    "cart only in memory": (ACCOUNT, "vars(self).setdefault(turn.user,", "a cart was wrong"),
    "one cart for a whole group": (ACCOUNT, "turn.state.setdefault(turn.key,", "a cart was wrong"),
    "denial taken for approval": (
        "not turn.decision.approved",
        "not turn.decision",
        "not approved",
    ),
    "post repeated after a lost answer": ("key=outcome.cursor", "key=object()", "posted twice"),
    "webhook that comes twice": (', message_id="parcel-1"', "", "announced twice"),
    "payload of another shape": (
        '(turn.messages[0].data or {}).get("quantity", 1)',
        '(turn.messages[0].data or {"quantity": 1})["quantity"]',
        "KeyError: 'quantity'",
    ),
}


@pytest.fixture
def rules(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return runpy.run_path(EXAMPLES / "shop_bot_rules.py")


@pytest.mark.long
def test_the_bot_without_a_bug_passes(rules):
    rules["test_the_bot_keeps_its_rules"]()


@pytest.mark.parametrize("bug", BUGS)
def test_the_kit_finds(rules, bug):
    right, wrong, broken = BUGS[bug]
    source, planted = (EXAMPLES / "shop_bot.py").read_text(), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), planted)

    @settings(
        max_examples=2_000, derandomize=True, phases=[Phase.generate], report_multiple_bugs=False
    )
    @given(rules["SCHEDULES"])
    def search(schedule):
        try:
            rules["check"](schedule, planted["ShopBot"])
        except AssertionError as failure:
            if broken in str(failure):  # A bug may break other rules too.
                raise

    with pytest.raises(AssertionError, match=broken):
        search()
