"""`send`, `schedule` and `rate`, which change a key without waiting for its turns.

Only the handler that has the key can change it. So an errand joins the key's queue, and is also
signalled to whichever turn is running meanwhile. The first of them to see it runs it.
"""

from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.backoff import Backoff
from smarthole_actors.cluster.driver import Driver
from smarthole_actors.cluster.durable import call, send
from smarthole_actors.cluster.ledger import Ledger
from smarthole_actors.cluster.wire import CHAT, Done, Errand, Excerpt, Reading, Target

SIGNAL = "errand"

_LOOKING_AGAIN = Backoff(first=0.2, longest=2, jitter=0)  # A replay must take the same pauses.


class Ticket(BaseModel):
    """`answer` is the awakeable that waits for the errand's `Done`, and so its id."""

    answer: str
    errand: Errand


class Receipt(BaseModel):
    answer: str


async def errand(ctx: restate.ObjectSharedContext, wanted: Errand) -> Done:
    answer, done = ctx.awakeable(type_hint=Done)
    ticket, looks = Ticket(answer=answer, errand=wanted), 0
    running = (await Ledger.open(ctx)).head.running
    turn = running.invocation if running else None
    send(ctx, Target(CHAT, ctx.key(), "run_errand"), ticket)
    while True:
        if turn is not None:
            ctx.resolve_signal(turn, SIGNAL, ticket)
        looks += 1
        pause = ctx.sleep(timedelta(seconds=_LOOKING_AGAIN.pause_after(looks)))
        if (await restate.select(done=done, pause=pause))[0] == "done":
            break
        turn = (await call(ctx, Target(CHAT, ctx.key(), "read"), Reading(), Excerpt)).running
    # It queues behind every handler that may still see the ticket.
    send(ctx, Target(CHAT, ctx.key(), "release_errand"), Receipt(answer=answer))
    return await done


async def run_once(
    ctx: restate.ObjectContext, ledger: Ledger, driver: Driver, ticket: Ticket
) -> None:
    if ticket.answer in ledger.head.errands:
        await driver.keep()
        return
    ledger.head.errands.append(ticket.answer)
    done = await driver.run_errand(ticket.errand)
    await driver.keep()
    ctx.resolve_awakeable(ticket.answer, done)


async def release_errand(ctx: restate.ObjectContext, receipt: Receipt) -> None:
    ledger = await Ledger.open(ctx)
    ledger.head.errands = [each for each in ledger.head.errands if each != receipt.answer]
    ledger.save(ctx)
