"""The rules that shop_bot.py must keep on any schedule. Run it with `pytest shop_bot_rules.py`."""

from collections import Counter

import anyio
from hypothesis import given, settings
from shop_bot import NUDGE_AFTER, SETTINGS, ShopBot

from smarthole_actors import testing as kit

SCHEDULES = kit.schedules(
    SETTINGS,
    keys=["family"],
    users=["ann", "bob"],
    texts=["add", "add", "pay", "refund", "Which tea is best?"],
    data=[{"quantity": 2}, {"edited": True}],
    actions=["shipped"],
    also=[kit.Decide, kit.Deploy, kit.DeliveryOutage, kit.ModelOutage, kit.Shuffle],
    waits=[NUDGE_AFTER],
)


class Services:
    """Stand-ins for the outside world, which remembers what the bot did before a crash."""

    def __init__(self):
        self.charges, self.posts, self.receipts, self.refunds = {}, {}, [], set()

    async def charge(self, order, idempotency_key):
        self.charges[idempotency_key] = order
        await anyio.sleep(2)  # The money has moved before the answer comes.

    async def mail_receipt(self, message_id):
        self.receipts.append(message_id)

    async def reserve(self, order):
        await anyio.sleep(8)

    async def refund(self, approval_id):
        self.refunds.add(approval_id)

    async def post(self, outcome, idempotency_key):
        self.posts[idempotency_key] = outcome


def check(schedule, bot_class=ShopBot):
    services = Services()

    def start_the_process():
        bot, model = bot_class(services), kit.ScriptedModel(default=kit.Delayed(3, "Assam."))
        actions = {"shipped": bot.parcel_shipped}
        return kit.Host(bot.respond, model, deliver=bot.deliver, actions=actions)

    run = kit.simulate([*schedule, kit.Wait(NUDGE_AFTER)], SETTINGS, host=start_the_process)
    kit.check_promises(run)
    check_chat(run)
    approved = {e.approval.id for e in run.events if e.type == "approval" and e.state == "approved"}
    assert services.refunds <= approved, "a refund was not approved"
    assert once_each(services.charges.values()), "an order was charged twice"
    assert once_each(services.receipts), "a receipt was mailed twice"
    assert once_each(post.cursor for post in services.posts.values()), "a reply was posted twice"
    notices = [post for post in services.posts.values() if "parcel" in post.text]
    assert len(notices) <= 1, "a parcel was announced twice"


def check_chat(run):
    carts, asked = Counter(), None
    for event in run.events:
        assert event.type != "turn_failed", "a turn timed out"
        if event.type == "message" and event.role == "user":
            asked = event.message
        elif event.type == "message" and event.message.timer:
            assert (event.at - asked.at).total_seconds() >= NUDGE_AFTER, "a nudge was stale"
        elif event.type == "reply" and event.text == "Paid.":
            del carts[asked.user]
        elif event.type == "reply" and event.text.startswith("Items"):
            carts[asked.user] += (asked.data or {}).get("quantity", 1)
            assert event.text.endswith(f": {carts[asked.user]}"), "a cart was wrong"


def once_each(things):
    return max(Counter(things).values(), default=1) == 1


@settings(deadline=None)
@given(SCHEDULES)
def test_the_bot_keeps_its_rules(schedule):
    check(schedule)
