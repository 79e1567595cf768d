"""The virtual object of one key. Restate runs its exclusive handlers one at a time, in order."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import restate
from pydantic import ValidationError
from restate.serde import BytesSerde

from smarthole_actors.cluster import errands, forget
from smarthole_actors.cluster.driver import Alarm, Driver, SentId
from smarthole_actors.cluster.durable import ANSWER_KEPT, MARGIN, call, moment, virtual_object
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.ledger import HEAD, Ledger, sent_name
from smarthole_actors.cluster.turn import ClusterTurn, let_through
from smarthole_actors.cluster.wire import (
    CHAT,
    Cancelled,
    Done,
    EndRequest,
    Excerpt,
    KeyState,
    Letter,
    MessageId,
    Nothing,
    Reading,
    Settled,
    Stored,
    Target,
    Timers,
    Verdict,
    address_of,
)
from smarthole_actors.conversation.lifecycle import decision, pending_approval
from smarthole_actors.conversation.validation import not_pending_error, random_id
from smarthole_actors.events import Reply
from smarthole_actors.journal.codec import dump_event, load_event, load_message
from smarthole_actors.records import Message


class Chat:
    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment

    def service(self) -> restate.VirtualObject:
        settings = self._environment.settings
        chat = virtual_object(CHAT, state_preload=[HEAD], idempotency_retention=ANSWER_KEPT)
        with_a_turn: dict[str, Any] = {
            "inactivity_timeout": settings.turn_timeout + MARGIN,
            "abort_timeout": MARGIN,
        }
        for mail in (self.turn, self.decide):
            chat.handler(idempotency_retention=settings.dedupe_window, **with_a_turn)(mail)
        chat.handler(ingress_private=True, **with_a_turn)(self.expire)
        for public in (self.record, self.end, self.watch, self.upgrade):
            chat.handler()(public)
        for private in (self.settle, self.delay, self.run_errand, self.release_id, self.erase):
            chat.handler(ingress_private=True)(private)
        chat.handler(ingress_private=True)(errands.release_errand)
        for shared in (self.read, self.state, self.timers, self.sent, self.cancel):
            chat.handler(kind="shared")(shared)
        for shared_function in (errands.errand, let_through):
            chat.handler(kind="shared")(shared_function)
        return chat

    # What may run a turn

    async def turn(self, ctx: restate.ObjectContext, letter: Letter) -> Stored:
        message = _message_in(letter, ctx.key())
        if message.user is None:
            raise restate.TerminalError("This message has no user. Send it with connect().", 400)
        ledger, driver, is_first_run = await self._open(ctx)
        message = _dated(message, driver.now)
        if await driver.is_withdrawn(letter.key, message):
            await driver.keep()
            about = (letter.key, "", driver.now, message.user or letter.key, (message.id,))
            return Stored(position=0, body=dump_event(Reply(*about, "", (), "cancelled")))
        turn = ClusterTurn(self._environment, ctx, ledger, driver)
        return await turn.answer(letter.key, message, is_first_run=is_first_run)

    async def decide(self, ctx: restate.ObjectContext, verdict: Verdict) -> Done:
        ledger, driver, is_first_run = await self._open(ctx)
        made = verdict.decision
        if (pending := pending_approval(driver.state, made.id)) is None:
            await driver.keep()
            return Done(refusal=str(not_pending_error(made.id)))
        message = decision(pending, made.approved, made.reason, min(verdict.at, driver.now))
        message = replace(message, traceparent=verdict.traceparent)
        turn = ClusterTurn(self._environment, ctx, ledger, driver)
        return Done(stored=await turn.answer(ledger.head.key, message, is_first_run=is_first_run))

    async def expire(self, ctx: restate.ObjectContext, alarm: Alarm) -> None:
        """The idle deadline, a timer or the end of an approval may have come."""
        ledger, driver, is_first_run = await self._open(ctx)
        if (message := await driver.wake(alarm)) is None:
            await driver.keep()
            return
        turn = ClusterTurn(self._environment, ctx, ledger, driver)
        await turn.answer(ledger.head.key, message, is_first_run=is_first_run)

    # The other changes

    async def record(self, ctx: restate.ObjectContext, letter: Letter) -> Nothing:
        message = _message_in(letter, ctx.key())
        _, driver, _ = await self._open(ctx)
        message = _dated(message, driver.now)
        if not await driver.is_withdrawn(letter.key, message):
            driver.record(letter.key, message)
        await driver.keep()
        return Nothing()

    async def end(self, ctx: restate.ObjectContext, request: EndRequest) -> Nothing:
        _, driver, _ = await self._open(ctx)
        driver.end(request.requested_at, request.title)
        await driver.keep()
        return Nothing()

    async def run_errand(self, ctx: restate.ObjectContext, ticket: errands.Ticket) -> None:
        ledger, driver, _ = await self._open(ctx)
        await errands.run_once(ctx, ledger, driver, ticket)

    async def erase(self, ctx: restate.ObjectContext, wanted: forget.Erasing) -> forget.ErasedKey:
        ledger, driver, _ = await self._open(ctx)
        erased = await forget.erase(ctx, ledger, driver, wanted)
        if ledger.head.key:  # Or else the user's name would be stored as that of a key.
            await driver.keep()
        return erased

    async def settle(self, ctx: restate.ObjectContext, settled: Settled) -> None:
        """A reflection is over, well or not."""
        ledger, driver, _ = await self._open(ctx)
        ledger.head.owed.pop(settled.name, None)
        ledger.head.delayed = [each for each in ledger.head.delayed if each != settled.name]
        if settled.name in ledger.head.dropped:
            ledger.head.dropped.remove(settled.name)
        elif settled.event is not None:
            ledger.append(load_event(0, settled.event))
        await driver.keep()

    async def delay(self, ctx: restate.ObjectContext, job: Settled) -> None:
        """A reflection has begun to pause, so nobody should wait for it."""
        ledger, driver, _ = await self._open(ctx)
        ledger.head.delayed.append(job.name)
        await driver.keep()

    async def release_id(self, ctx: restate.ObjectContext, sent: SentId) -> None:
        """The `dedupe_window` of a message that was given to `send` is over."""
        if await ctx.get(name := sent_name(sent.message_id), type_hint=str) == str(sent.position):
            ctx.clear(name)

    async def upgrade(self, ctx: restate.ObjectContext, _: Nothing) -> None:
        """Bring the key to this release's format, as any other change does too."""
        await (await self._open(ctx))[1].keep()

    async def watch(self, ctx: restate.ObjectContext, _: Nothing) -> None:
        """Notify views from now on. A key that no view has ever opened saves those calls."""
        ledger = await Ledger.open(ctx)
        ledger.head.watched = True
        ledger.save(ctx)

    # What waits for no turn

    async def read(self, ctx: restate.ObjectSharedContext, reading: Reading) -> Excerpt:
        return await (await Ledger.open(ctx)).read(reading)

    async def state(self, ctx: restate.ObjectSharedContext, _: Nothing) -> KeyState:
        return KeyState(state=await (await Ledger.open(ctx)).state())

    async def timers(self, ctx: restate.ObjectSharedContext, _: Nothing) -> Timers:
        ledger = await Ledger.open(ctx)
        pending = sorted(ledger.head.timers.values(), key=lambda each: each.due)
        return Timers(timers=await ledger.timers(pending))

    async def sent(self, ctx: restate.ObjectSharedContext, asked: MessageId) -> Done:
        return await (await Ledger.open(ctx)).already_sent(asked.message_id)

    async def cancel(self, ctx: restate.ObjectSharedContext, _: Nothing) -> Cancelled:
        head = (await Ledger.open(ctx)).head
        if (running := head.running) is None:
            return Cancelled(stopped=False)
        ctx.resolve_awakeable(running.stop, {})
        with suppress(restate.TerminalError):  # It was killed, or is over already.
            await ctx.attach_invocation(running.invocation, serde=BytesSerde())
        since = Reading(after=head.position)
        while True:
            excerpt = await call(ctx, Target(CHAT, ctx.key(), "read"), since, Excerpt)
            for event in [stored.event() for stored in excerpt.events]:
                if (
                    event.type == "reply"
                    and not event.proactive
                    and event.message_id == running.message_id
                ):
                    return Cancelled(stopped=event.status == "cancelled")
            if not excerpt.more:
                return Cancelled(stopped=False)
            since = Reading(after=excerpt.read_to)

    async def _open(self, ctx: restate.ObjectContext) -> tuple[Ledger, Driver, bool]:
        """The last says whether this is the first run of the handler to have got so far."""
        ledger, run_id = await Ledger.open(ctx), random_id()
        began = await moment(ctx, self._environment.policy, run_id)
        return ledger, await Driver.open(ctx, ledger, began), began.run_id == run_id


def _dated(message: Message, now: datetime) -> Message:
    return replace(message, at=min(message.at, now))  # The caller's clock may be fast.


def _message_in(letter: Letter, address: str) -> Message:
    """Any error but a terminal one would be tried for ever, in front of the key's other mail."""
    with suppress(ValidationError):
        message = load_message(letter.message)
        if message.at.tzinfo is not None and address_of(letter.key) == address:
            return message
    raise restate.TerminalError("This is no message for this key. Send it with connect().", 400)
