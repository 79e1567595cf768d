"""The virtual object of one key. Restate runs its exclusive handlers one at a time, in order."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import restate
from pydantic import ValidationError

from smarthole_actors.cluster.driver import Driver, Timer
from smarthole_actors.cluster.durable import MARGIN, counted_step, moment, virtual_object
from smarthole_actors.cluster.environment import WorkerEnvironment
from smarthole_actors.cluster.ledger import HEAD, Ledger, Running
from smarthole_actors.cluster.turn import StoredResult, TurnStep
from smarthole_actors.cluster.wire import (
    CHAT,
    Cancelled,
    EndRequest,
    Excerpt,
    Letter,
    Nothing,
    Reading,
    Settled,
    Stored,
    address_of,
)
from smarthole_actors.conversation.validation import random_id
from smarthole_actors.events import Reply
from smarthole_actors.journal.codec import load_event, load_message
from smarthole_actors.records import Message

# Long enough for a caller who lost the answer to ask again.
_ANSWER_KEPT = timedelta(minutes=10)


class Chat:
    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment

    def service(self) -> restate.VirtualObject:
        settings = self._environment.settings
        chat = virtual_object(CHAT, state_preload=[HEAD], idempotency_retention=_ANSWER_KEPT)
        chat.handler(
            inactivity_timeout=settings.turn_timeout + MARGIN,
            abort_timeout=MARGIN,
            idempotency_retention=settings.dedupe_window,
        )(self.turn)
        for public in (self.end, self.watch):
            chat.handler()(public)
        for private in (self.expire, self.settle):
            chat.handler(ingress_private=True)(private)
        chat.handler(kind="shared")(self.read)
        chat.handler(kind="shared")(self.cancel)
        return chat

    async def turn(self, ctx: restate.ObjectContext, letter: Letter) -> Stored:
        message = _message_in(letter, ctx.key())
        ledger, run_id = await Ledger.open(ctx), random_id()
        began = await moment(ctx, self._environment.policy, run_id)
        driver = Driver(ctx, ledger, began)

        message = replace(message, at=min(message.at, began.now))  # The caller's clock may be fast.
        stop_id, stop = ctx.awakeable(type_hint=Nothing)
        running = Running(
            invocation=ctx.request().id,
            stop=stop_id,
            message_id=message.id,
            user=message.user or letter.key,
        )
        driver.begin(letter.key, message, running)
        await driver.keep()

        events = await ledger.open_conversation()
        step = TurnStep(self._environment.turns, events, stop)
        recorded = await counted_step(
            ctx,
            "respond",
            step.run,
            run_id=run_id,
            claimed_by=began.run_id,
            meanwhile=step.listen_for_stop,
        )
        stored = driver.finish(StoredResult.model_validate_json(recorded).load())
        await driver.keep()
        return stored

    async def end(self, ctx: restate.ObjectContext, request: EndRequest) -> Nothing:
        _, driver = await self._open(ctx)
        driver.end(request.requested_at, request.title)
        await driver.keep()
        return Nothing()

    async def expire(self, ctx: restate.ObjectContext, timer: Timer) -> None:
        _, driver = await self._open(ctx)
        driver.expire(timer)
        await driver.keep()

    async def settle(self, ctx: restate.ObjectContext, settled: Settled) -> None:
        """A reflection is over, well or not."""
        ledger, driver = await self._open(ctx)
        ledger.head.owed.pop(settled.name, None)
        if settled.event is not None:
            ledger.append(load_event(0, settled.event))
        await driver.keep()

    async def watch(self, ctx: restate.ObjectContext, _: Nothing) -> None:
        """Notify views from now on. A key that no view has ever opened saves those calls."""
        ledger = await Ledger.open(ctx)
        ledger.head.watched = True
        ledger.save(ctx)

    async def read(self, ctx: restate.ObjectSharedContext, reading: Reading) -> Excerpt:
        return await (await Ledger.open(ctx)).read(reading)

    async def cancel(self, ctx: restate.ObjectSharedContext, _: Nothing) -> Cancelled:
        running = (await Ledger.open(ctx)).head.running
        if running is None:
            return Cancelled(stopped=False)
        ctx.resolve_awakeable(running.stop, {})
        try:
            outcome = (await ctx.attach_invocation(running.invocation, type_hint=Stored)).event()
        except restate.TerminalError:
            return Cancelled(stopped=False)
        return Cancelled(stopped=isinstance(outcome, Reply) and outcome.status == "cancelled")

    async def _open(self, ctx: restate.ObjectContext) -> tuple[Ledger, Driver]:
        ledger = await Ledger.open(ctx)
        return ledger, Driver(ctx, ledger, await moment(ctx, self._environment.policy))


def _message_in(letter: Letter, address: str) -> Message:
    """Any error but a terminal one would be tried for ever, in front of the key's other mail."""
    with suppress(ValidationError):
        message = load_message(letter.message)
        if message.at.tzinfo is not None and address_of(letter.key) == address:
            return message
    raise restate.TerminalError("This is no message for this key. Send it with connect().", 400)
