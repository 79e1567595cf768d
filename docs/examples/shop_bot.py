"""A shop's chat bot, with a cart, a nudge, payments and refunds. shop_bot_rules.py tests it."""

import anyio

from smarthole_actors import ModelError, Runtime, Settings, Turn
from smarthole_actors.llm import Request, UserMessage

SETTINGS = Settings(idle_timeout=60, turn_timeout=20, approval_timeout=90, shutdown_grace=5)
NUDGE_AFTER = 30


class ShopBot:
    """`services` are the bank, the mail server, the warehouse and the chat platform."""

    def __init__(self, services) -> None:
        self.services = services

    async def respond(self, turn: Turn) -> str:
        account = turn.state.setdefault(turn.user, {"items": 0, "orders": 0})
        if turn.timer:
            return "Are you still there?"
        if turn.decision:
            return await self.refund(turn)
        match turn.text:
            case "add":
                account["items"] += (turn.messages[0].data or {}).get("quantity", 1)
                turn.schedule("nudge", after=NUDGE_AFTER, unless_message=True)
                return f"Items in your cart: {account['items']}"
            case "pay":
                return await self.pay(turn, account)
            case "refund":
                turn.request_approval("refund", {"user": turn.user})
                return "I have asked a colleague."
        return await self.advise(turn)

    async def pay(self, turn: Turn, account: dict) -> str:
        order = f"{turn.key}/{turn.user}/{account['orders']}"
        # A step that is cut off runs again, so the bank needs a key by which to know the repeat.
        await turn.step("charge", lambda: self.services.charge(order, idempotency_key=order))
        await turn.step("receipt", self.services.mail_receipt, turn.message_id)
        await turn.step("reserve", self.services.reserve, order)
        account.update(items=0, orders=account["orders"] + 1)
        return "Paid."

    async def refund(self, turn: Turn) -> str:
        if not turn.decision.approved:
            return "Sorry, no refund."
        await turn.step("refund", self.services.refund, turn.decision.id)
        return "Refunded."

    async def advise(self, turn: Turn) -> str:
        for pause in (0, 2, 4, 8):
            await anyio.sleep(pause)
            try:
                return (await turn.model.complete(Request([UserMessage(turn.text)]))).text
            except ModelError:
                continue
        return "Please ask me again in a moment."

    async def deliver(self, outcome) -> None:
        await self.services.post(outcome, idempotency_key=outcome.cursor)

    async def parcel_shipped(self, runtime: Runtime, key: str) -> None:
        """The carrier's webhook, which may come more than once."""
        await runtime.send(key, "Your parcel is on its way.", message_id="parcel-1")
