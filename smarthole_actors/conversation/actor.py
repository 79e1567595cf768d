"""THE CONVERSATION ACTOR: one per key, with a mailbox and an idle deadline.

It asks the lifecycle what follows from each message, has that commit kept, and only then changes
its state.
"""

import functools
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anyio

from smarthole_actors import telemetry
from smarthole_actors.actors import Actor
from smarthole_actors.conversation.lifecycle import (
    State,
    TurnResult,
    overdue_decision,
    pending_approval,
    wake_at,
)
from smarthole_actors.conversation.mail import Command, End, Erase, Expire, Fire, Mail, Record
from smarthole_actors.conversation.schedule import check_room, fired
from smarthole_actors.conversation.turn import Turn, TurnInput, failed, load_attachment, run_turn
from smarthole_actors.conversation.validation import not_pending_error
from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.events import Reply
from smarthole_actors.journal.codec import load_time
from smarthole_actors.journal.commit import Commit, Open
from smarthole_actors.journal.journal import Call, Journal
from smarthole_actors.journal.retention import Erased
from smarthole_actors.journal.store import MessageRef, Store, sent_id
from smarthole_actors.records import Message

if TYPE_CHECKING:
    from smarthole_actors.conversation.conversations import Conversations

T = TypeVar("T")

_LONGEST_MERGE_IN_WINDOWS = 10


class ConversationActor(Actor[Command, Any]):
    """It exists while its key has an open conversation or mail."""

    __slots__ = ("_key", "_shared", "state")

    def __init__(self, shared: "Conversations", key: str) -> None:
        self._shared = shared
        self._key = key
        self.state: State = None

    async def receive(self, command: Command, /) -> Erased | None:
        try:
            match command:
                case Mail():
                    await self._answer(command)
                case Record():
                    await self._record(command)
                case End():
                    await self._end(command)
                case Fire():
                    await self._fire(command)
                case Expire():
                    await self._expire()
                case Erase(user):
                    return await self._erase(user)
            return None
        finally:
            if self.state is None:
                self.stop()

    async def on_deadline(self) -> None:
        if self._shared.expiry.may_expire(self._key):
            await self.receive(Expire())

    def resume(self, state: Open, now: datetime) -> None:
        """Go on from an earlier run. A deadline that has passed needs no timer."""
        if now < wake_at(state):
            self.enter(state)
        else:
            self.state = state
            self._shared.open_count += 1
            self._shared.expiry.add(self._key)

    def enter(self, state: State) -> None:
        self._shared.open_count += (state is not None) - (self.state is not None)
        self.state = state
        if state is not None and not state.answering:
            self.set_deadline(wake_at(state))

    def _insist_on(
        self, decide: Callable[[State], Commit | None], after: Call[None] | None = None
    ) -> Awaitable[Commit | None]:
        return self._shared.apply(self._key, decide, self._report_trouble, after)

    # Turns

    async def _answer(self, first: Mail) -> None:
        shared, batch = self._shared, [first]
        try:
            if not await self._prepare(batch):
                return
            if first.suspicion.company or shared.slots:
                result = await self._take_turn_when_there_is_room(batch)
            else:
                result = await self._take_turn(batch)
            if result is None:
                return
            await self._finish(result, first)
        except Exception as fault:
            self._give_up(batch, fault)
            raise
        for mail in batch:
            shared.release(mail)
            mail.cause = result.cause
            mail.outcome.resolve(result.outcome)

    async def _prepare(self, batch: list[Mail]) -> bool:
        """Add the mail that shares the first one's turn. False if there is to be no turn."""
        shared, first = self._shared, batch[0]
        merges = first.from_user and shared.environment.settings.on_busy == "merge"
        if shared.leaves(first) or ((merges or shared.slots) and not await first.is_stored()):
            return False
        if first.attempts:  # They began one turn before the crash, and are in the transcript so.
            batch += self._take(lambda mail: mail.attempts > 0)
        elif merges:
            await self._merge(batch)
        elif (made := first.message.decision) and not pending_approval(self.state, made.id):
            await self._insist_on(lambda state: Commit(self._key, state, settled=first.message.id))
            shared.refuse(first, not_pending_error(made.id))
            return False
        return True

    async def _merge(self, batch: list[Mail]) -> None:
        first, settings = batch[0], self._shared.environment.settings
        latest = first.message.at + settings.merge_window * _LONGEST_MERGE_IN_WINDOWS

        def joins(mail: Mail) -> bool:
            same_user = mail.from_user and mail.message.user == first.message.user
            return same_user and mail.reason is None and mail.cause is None

        while first.reason is None and len(batch) < settings.mailbox_size:
            batch += [mail for mail in self._take(joins) if await mail.is_stored()]
            wait = min(batch[-1].message.at + settings.merge_window, latest) - self._shared.now()
            if wait <= timedelta(0):
                break
            await first.task.run(functools.partial(anyio.sleep, wait.total_seconds()))

    def _take(self, wanted: Callable[[Mail], bool]) -> list[Mail]:
        taken = self.take_mail(lambda command: isinstance(command, Mail) and wanted(command))
        return cast(list[Mail], taken)

    async def _take_turn_when_there_is_room(self, batch: list[Mail]) -> TurnResult | None:
        """Each wait ends if the mail is stopped. Its turn then goes ahead, only to be recorded."""
        first, suspects, slots = batch[0], self._shared.suspects, self._shared.slots
        with ExitStack() as held:
            if (company := first.suspicion.company) is not None and first.cause is None:

                async def get_place() -> bool:
                    await suspects.wait_for_place(company, self._key)
                    return True

                if (await first.task.run(get_place)).value:
                    held.enter_context(suspects.placed(company))
            if slots is not None:
                held.callback(slots.release, first)
                await slots.acquire(first)
            return await self._take_turn(batch)

    async def _take_turn(self, batch: list[Mail]) -> TurnResult | None:
        """`None` if the turn is left for the next start, or the journal refused its mail."""
        shared, first = self._shared, batch[0]
        if shared.leaves(first) or (turn := await self._begin(batch)) is None:
            return None
        shared.running[self._key] = turn
        try:
            result = failed(turn, first.cause) if first.cause else await run_turn(turn, first)
        finally:
            del shared.running[self._key]
        if result.timers:
            try:
                check_room(await self._retrying(shared.journal.timer_names), result.timers)
            except InvalidInput as refusal:
                return failed(turn, refusal)
        return result

    async def _begin(self, batch: list[Mail]) -> Turn | None:
        """The run is marked before the responder can crash the process.

        On a quiet key, that shares a transaction with the mail's acceptance.
        """
        key, first, lifecycle = self._key, batch[0], self._shared.lifecycle
        messages = tuple([mail.message for mail in batch])
        begun = await self._insist_on(
            lambda state: lifecycle.begin(key, state, messages, rerun=first.attempts > 0),
            after=first.stored,
        )
        if begun is None or begun.open is None:
            return None
        given = TurnInput(key, begun.open, (), messages, first.attempts + 1)
        try:
            await self._load(given, first)
        except StorageError as error:
            first.cause = error
        return Turn(self._shared.environment, given)

    def _finish(self, result: TurnResult, first: Mail) -> Awaitable[object]:
        lifecycle = self._shared.lifecycle
        return self._shared.apply(
            self._key,
            lambda state: lifecycle.finish(cast(Open, state), result, deliver=not first.withdrawn),
            self._report_trouble,
            look_first=functools.partial(self._drop_repeats, result) if result.sent else None,
        )

    async def _drop_repeats(self, result: TurnResult) -> None:
        """A `send` from outside may have used the id of one of the turn's while it ran."""

        async def is_new(reply: Reply) -> bool:
            outcome, id_ = self._shared.journal.outcome, sent_id(reply.message_id)
            return await self._retrying(lambda key: outcome((key, id_), reply.at)) is None

        result.sent = tuple([each for each in result.sent if await is_new(each)])

    async def _load(self, given: TurnInput, first: Mail) -> None:
        """Fill in what the journal has for the turn."""
        journal, id_ = self._shared.journal, given.conversation.conversation_id
        if journal.has_states:
            given.state = await self._retrying(journal.state)
        if journal.durable:
            given.steps = steps = _JournalSteps(journal, (self._key, first.message.id), {})
            if first.attempts:
                steps.kept = await journal.insist(lambda s: s.steps(steps.mail), writes=False)
        if (transcript := journal.cached_transcript(id_)) is None:
            async with self._shared.without_commits(self._key):
                transcript = await journal.load_transcript(id_, self._report_trouble)
        given.transcript = transcript
        for message in given.messages:
            for each in message.attachments:
                given.attachments += (await load_attachment(journal, self._key, each),)

    def _retrying(self, look_up: Callable[[str], Awaitable[T]]) -> Awaitable[T]:
        return self._shared.journal.retrying(lambda: look_up(self._key), self._report_trouble)

    async def _answer_own(self, mail: Mail) -> None:
        self._shared.own_mail[self._key] = mail
        try:
            await self._answer(mail)
        finally:
            del self._shared.own_mail[self._key]

    def _give_up(self, batch: list[Mail], fault: Exception) -> None:
        """After a fault in this library, leave no caller hanging, and the key usable."""
        shared = self._shared
        if shared.supervisor.closed:
            return
        for mail in batch:
            shared.refuse(mail, fault)
        if self.state is not None and self.state.answering:
            deadline = shared.now() + shared.lifecycle.idle_timeout
            self.enter(replace(self.state, deadline=deadline, answering=False))

    # The other commands

    async def _record(self, record: Record) -> None:
        shared, key = self._shared, self._key
        if key in shared.left:
            raise shared.supervisor.closed_error()
        if not record.withdrawn:
            add = functools.partial(shared.lifecycle.record, key, message=record.message)
            await shared.apply(key, lambda state: add(state, now=shared.now()))

    async def _end(self, end: End) -> None:
        shared, (requested_at, title) = self._shared, end.request

        def decide(state: State) -> Commit:
            commit = shared.lifecycle.end(self._key, state, requested_at, shared.now(), title)
            commit.settled = end.id
            return commit

        if self._key not in shared.left:
            await self._insist_on(decide, after=end.stored)
            end.done.resolve(None)

    async def _fire(self, fire: Fire) -> None:
        shared, key = self._shared, self._key

        def take(store: Store) -> Message | None:
            """In one transaction the timer becomes mail, so that it fires once."""
            if (timer := store.keys.take_timer(fire.timer)) is None:
                return None
            message, following = fired(timer, now, dated)
            store.accept(key, message)
            if following is not None:
                store.keys.set_timers(key, {following.name: following})
            return message

        try:
            now, dated = shared.now(), shared.judged_at(key)
            if fire.counted:
                _note_lateness("timer", now - load_time(fire.timer.due))
            if not shared.closing and (
                message := await shared.journal.insist(take, on_trouble=self._report_trouble)
            ):
                await self._answer_own(shared.stored_mail(key, message))
        finally:
            if fire.counted:
                shared.timers.turn_over()

    async def _expire(self) -> None:
        shared, key, denial = self._shared, self._key, None
        try:
            if not shared.closing:
                now = shared.now()
                denial = overdue_decision(self.state, now)
                if self.state is not None:
                    _note_lateness("idle", now - wake_at(self.state))
                expire = functools.partial(shared.lifecycle.expire, key, now=now)
                if denial is None and not await self._insist_on(expire):
                    self.enter(self.state)  # It is not due yet, and needs its timer back.
        finally:
            shared.expiry.expired(go_on=not (shared.closing or shared.supervisor.closed))
        if denial is not None and (key, denial.id) in shared.mail_by_id:
            self.set_deadline(1)  # A decision is on its way, but may still be refused.
        elif denial is not None:
            mail = shared.stored_mail(key, denial)
            await shared.journal.insist(lambda store: store.accept(key, denial))
            await self._answer_own(mail)

    async def _erase(self, user: str) -> Erased:
        shared, key = self._shared, self._key
        if key in shared.left:
            raise shared.supervisor.closed_error()
        async with shared.without_commits(key):
            erased = await shared.journal.write(lambda store: store.eraser.erase(key, user)).wait()
            for conversation_id in erased.touched:
                shared.journal.drop_transcript(conversation_id)
            if self.state is not None and self.state.conversation_id in erased.emptied:
                self.enter(None)
        await self._insist_on(lambda state: shared.lifecycle.forget(key, state, user))
        return erased

    def _report_trouble(self, error: StorageError) -> None:
        """Nobody is left to hang on a stuck journal: what is stored stays, the rest is refused."""
        shared = self._shared
        for mail in shared.unanswered(self._key):
            if mail.stored.fulfilled:
                mail.report_delay(error)
        for end in shared.actors.messages(self._key):
            if isinstance(end, End) and end.stored.fulfilled:
                end.done.reject(StorageError(f"{error} The conversation ends once that is mended."))
                end.done = shared.supervisor.promise()
        shared.actors.busy[self._key].refuse_askers(error)


def _note_lateness(kind: str, late: timedelta) -> None:
    if telemetry.sdk.measures:
        telemetry.LATENESS.record(max(0, late.total_seconds()), {"kind": kind})


@dataclass(slots=True)
class _JournalSteps:
    """The `StepLog` of one turn. Its rows go with the mail."""

    journal: Journal
    mail: MessageRef
    kept: dict[str, str]

    async def run(self, step_id: str, work: Callable[[], Awaitable[str]]) -> str:
        if step_id in self.kept:
            return self.kept.pop(step_id)
        record = await work()
        await self.journal.save_step(self.mail, step_id, record)
        return record
