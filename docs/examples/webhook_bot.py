"""A shop's support bot for Telegram, on aiogram. It needs no database beside the vault.

    pip install "aiogram>=3.13"
    export TELEGRAM_TOKEN=... WEBHOOK_SECRET=...
    python webhook_bot.py VAULT --staff-chat=-100123 --port=8080

Put it behind HTTPS, and call Telegram's setWebhook with the address of /webhook and that secret as
`secret_token`. The staff are the members of one group, which gets refunds to approve and customers
who ask for a person.

Kill it at any moment. Telegram repeats an update until it gets a 200, which it gets only once the
update is on disk. A reply can be sent twice, if the bot dies just after Telegram has taken it.
"""

import argparse
import asyncio
import os
import re
import signal
from contextlib import suppress

from aiogram import Bot, Dispatcher, F
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.exceptions import TelegramBadRequest, TelegramForbiddenError, TelegramRetryAfter
from aiogram.filters.callback_data import CallbackData
from aiogram.methods import AnswerCallbackQuery, SendMessage
from aiogram.types import CallbackQuery, InlineKeyboardButton, InlineKeyboardMarkup, Message, Update
from aiogram.webhook.aiohttp_server import SimpleRequestHandler
from aiohttp import web

from smarthole_actors import (
    Decision,
    InvalidInput,
    Reply,
    RetryAfter,
    Runtime,
    Settings,
    Turn,
    TurnFailed,
    TurnFailure,
    Undeliverable,
    open_runtime,
)

PRICES = {"tea": 4, "coffee": 5, "cake": 6}
HELP = "Try /add tea, /add coffee, /add cake, /cart, /order, /refund NUMBER or /human."
PIECE = 2_000  # Telegram takes 4,096 UTF-16 units, and a character can be two.


class Verdict(CallbackData, prefix="refund"):
    """What a button carries, in Telegram's 64 bytes."""

    chat: str
    approval: str
    approve: bool


async def pay_back(amount: int, idempotency_key: str) -> None:
    """Call your payment provider here. The key covers a crash in the middle of that call."""
    print(f"Paid back ${amount} ({idempotency_key})", flush=True)


class Shop:
    """Answers turns, and knows nothing of Telegram. A key is a customer's chat."""

    runtime: Runtime

    def __init__(self, staff_chat: str, nudge_after: float) -> None:
        self.staff_chat = staff_chat
        self.nudge_after = nudge_after

    async def respond(self, turn: Turn) -> str | None:
        state = turn.state  # It is kept only with the reply, so a crash adds nothing twice.
        if turn.decision:
            return await self.settle_refund(turn, turn.decision)
        if turn.timer == "nudge":
            return f"Are you still there? {describe(state['cart'])} Send /order to buy it."
        if turn.timer == "hand back":
            return f"The bot is back. {HELP}" if state.pop("with_staff", False) else None

        sent = turn.messages[-1].data
        if state.get("with_staff"):
            await self.tell_staff(turn, f"Edited: {turn.text}" if sent["edited"] else turn.text)
            return None
        reply = await self.obey(turn, sent["id"], sent["edited"])
        if state["cart"] and not state.get("with_staff"):
            turn.schedule("nudge", after=self.nudge_after, unless_message=True)
        else:
            turn.unschedule("nudge")
        return reply

    async def obey(self, turn: Turn, message: int, edited: bool) -> str | None:
        # The cart has a line for each message, so that editing a message changes its line.
        cart, orders = turn.state.setdefault("cart", {}), turn.state.setdefault("orders", {})
        if edited and message <= turn.state.get("last_order_message", 0):
            return "That order has been placed, so editing changes nothing."
        had_a_line = cart.pop(str(message), None) is not None
        match turn.text.lower().split():
            case ["/add", item] if item in PRICES:
                cart[str(message)] = item
                return describe(cart)
            case words if had_a_line or words == ["/cart"]:
                return describe(cart)
            case _ if edited:
                return "An edit can only change your cart. Please send that as a new message."
            case ["/order"] if cart:
                number = str(len(orders) + 1)
                orders[number] = {"amount": total(cart), "status": "paid"}
                cart.clear()
                turn.state["last_order_message"] = message
                return f"Thank you. That is order {number}."
            case ["/refund", number] if number in orders:
                return self.request_refund(turn, number)
            case ["/human"]:
                turn.state["with_staff"] = True
                turn.idle_timeout = "1d"
                await self.tell_staff(turn, "Asks for a person. Reply here, and end with /done.")
                return "A person will answer you here."
        return HELP

    def request_refund(self, turn: Turn, number: str) -> str:
        order = turn.state["orders"][number]
        if order["status"] == "refunded":
            return f"Order {number} has been refunded."
        if all(each.arguments["order"] != number for each in turn.approvals):
            turn.request_approval("refund", {"order": number, "amount": order["amount"]})
        return f"I have asked our staff to refund order {number}."

    async def settle_refund(self, turn: Turn, decision: Decision) -> str:
        number, amount = decision.arguments["order"], decision.arguments["amount"]
        if not decision.approved:
            return f"Sorry, the refund of order {number} was not approved."
        await turn.step("pay back", pay_back, amount, f"refund-{turn.key}-{number}")
        turn.state["orders"][number]["status"] = "refunded"
        return f"Order {number} is refunded: ${amount}."

    async def tell_staff(self, turn: Turn, text: str) -> None:
        # With the id, a turn that runs again after a crash does not send it twice.
        about = {"customer": turn.key}
        await self.runtime.send(self.staff_chat, text, message_id=turn.message_id, data=about)


def total(cart: dict[str, str]) -> int:
    return sum(PRICES[item] for item in cart.values())


def describe(cart: dict[str, str]) -> str:
    return f"Your cart: {', '.join(cart.values()) or 'nothing'} (${total(cart)})."


async def deliver(bot: Bot, shop: Shop, outcome: Reply | TurnFailure) -> None:
    """If this raises, as it does while Telegram is down, the runtime tries again later."""
    if outcome.type == "turn_failed":
        await send_text(bot, outcome.key, "Sorry, that went wrong.", {})
        return
    for approval in outcome.approvals:
        await shop.runtime.send(
            shop.staff_chat,
            "Refund order {order}, ${amount}?".format(**approval.arguments),
            message_id=approval.id,
            data={"customer": outcome.key, "approval": approval.id},
        )
    await send_text(bot, outcome.key, outcome.text, outcome.data or {})


async def send_text(bot: Bot, chat: str, text: str, about: dict[str, str]) -> None:
    heading = f"#{about['customer']}: " if about else ""
    buttons = None
    if "approval" in about:
        verdicts = {
            label: Verdict(chat=about["customer"], approval=about["approval"], approve=approve)
            for label, approve in (("Approve", True), ("Deny", False))
        }
        row = [InlineKeyboardButton(text=k, callback_data=v.pack()) for k, v in verdicts.items()]
        buttons = InlineKeyboardMarkup(inline_keyboard=[row])
    try:
        for start in range(0, len(text), PIECE):
            if (piece := text[start : start + PIECE]).strip():
                await bot.send_message(chat, heading + piece, reply_markup=buttons)
    except TelegramRetryAfter as flood:
        raise RetryAfter(flood.retry_after) from flood
    except (TelegramForbiddenError, TelegramBadRequest) as refusal:  # Such as a user's block.
        raise Undeliverable(refusal.message) from refusal


def dispatcher(runtime: Runtime, staff_chat: int) -> Dispatcher:
    """A handler that raises makes the webhook answer 500, and Telegram tries again."""
    updates = Dispatcher()

    @updates.message(F.chat.type == "private")
    @updates.edited_message(F.chat.type == "private")
    async def from_customer(message: Message, event_update: Update) -> None:
        await runtime.tell(
            str(message.chat.id),
            message.text or message.caption or "[no text]",
            message_id=str(event_update.update_id),  # An edit keeps the message's own id.
            data={"id": message.message_id, "edited": event_update.edited_message is not None},
            wait=False,
        )

    @updates.message(
        F.chat.id == staff_chat,
        F.text,
        F.reply_to_message.from_user.is_bot,
        F.reply_to_message.text.regexp(r"#(\d+): ").as_("heading"),
    )
    async def from_staff(
        message: Message, event_update: Update, heading: re.Match[str]
    ) -> SendMessage | None:
        try:
            if message.text.partition("@")[0] == "/done":  # Only a turn can change the state.
                await runtime.schedule(heading[1], "hand back", after=0)
            else:
                await runtime.send(heading[1], message.text, message_id=str(event_update.update_id))
        except InvalidInput as refusal:
            return message.reply(str(refusal))
        return None

    @updates.callback_query(Verdict.filter(), F.message.chat.id == staff_chat)
    async def button(query: CallbackQuery, callback_data: Verdict) -> AnswerCallbackQuery:
        chosen = callback_data
        try:  # A second press, or one that comes too late, gets the first outcome.
            reply = await runtime.decide(chosen.chat, chosen.approval, approve=chosen.approve)
        except InvalidInput:
            return query.answer("That request is closed.")
        except TurnFailed:
            return query.answer("The refund failed. The log says why.")
        return query.answer(reply.text)

    return updates


async def main(options: argparse.Namespace) -> None:
    session = AiohttpSession(api=TelegramAPIServer.from_base(options.api))
    bot = Bot(os.environ["TELEGRAM_TOKEN"], session)
    shop = Shop(str(options.staff_chat), options.nudge_after)
    settings = Settings(vault=options.vault, approval_timeout="1d")
    async with (
        bot,
        open_runtime(
            settings, responder=shop.respond, deliver=lambda outcome: deliver(bot, shop, outcome)
        ) as shop.runtime,
    ):
        app = web.Application()
        SimpleRequestHandler(
            dispatcher(shop.runtime, options.staff_chat),
            bot,
            secret_token=os.environ["WEBHOOK_SECRET"],
            handle_in_background=False,  # Or Telegram would get its 200 before the disk has it.
        ).register(app, "/webhook")
        await serve_until_terminated(app, options.port)


async def serve_until_terminated(app: web.Application, port: int) -> None:
    runner, terminated = web.AppRunner(app), asyncio.Event()
    with suppress(NotImplementedError):  # Windows
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        print(f"Listening at http://127.0.0.1:{runner.addresses[0][1]}/webhook", flush=True)
        await terminated.wait()
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A shop's support bot for Telegram.")
    parser.add_argument("vault")
    parser.add_argument("--staff-chat", type=int, required=True, help="the id of the staff's group")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--nudge-after", type=float, default=600, help="seconds")
    parser.add_argument("--api", default="https://api.telegram.org", help="a Bot API server")
    arguments = parser.parse_args()
    # With an empty secret, aiogram would take updates from anyone, and so approvals of refunds.
    if not (os.environ.get("TELEGRAM_TOKEN") and os.environ.get("WEBHOOK_SECRET")):
        parser.error("set TELEGRAM_TOKEN and WEBHOOK_SECRET")
    asyncio.run(main(arguments))
