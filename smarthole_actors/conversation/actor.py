"""THE CONVERSATION ACTOR: one per key, with a mailbox and an idle deadline.

It asks the lifecycle what follows from each message, has the journal keep that commit, and only
then changes its state.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, cast

import anyio

from smarthole_actors.actors import Actor, ActorGroup
from smarthole_actors.conversation.lifecycle import (
    TICK,
    Answering,
    Lifecycle,
    State,
    TurnResult,
    Waiting,
    state_after,
)
from smarthole_actors.conversation.limits import ExpiryQueue, TurnSlots
from smarthole_actors.conversation.mail import Command, End, Erase, Expire, Mail, Record
from smarthole_actors.conversation.turn import Turn, TurnEnvironment, run_turn
from smarthole_actors.errors import StorageError
from smarthole_actors.events import StoredEvent
from smarthole_actors.journal.commit import Commit
from smarthole_actors.journal.journal import Call, Journal
from smarthole_actors.journal.store import Erased, MessageRef

_LONGEST_MERGE_IN_WINDOWS = 10


class Conversations:
    """All conversation actors of one runtime, and the little that they share.

    Attributes:
        lifecycle: Replaced when the settings change, as `environment` is.
        mail_by_id: The mail on its way, from its arrival to its answer, to know repeated ids by.
        running: The turn of each key whose responder is at work.
        closing: Whether the runtime's block has been left.
        amend: Changes each event before it is kept. `replay` gives them a log's own times.
    """

    def __init__(
        self, journal: Journal, lifecycle: Lifecycle, environment: TurnEnvironment
    ) -> None:
        settings = environment.settings
        self.journal = journal
        self.lifecycle = lifecycle
        self.environment = environment
        self.supervisor = environment.supervisor
        self.now = self.supervisor.clock.now
        self.actors: ActorGroup[Command, Any] = self.supervisor.group(
            functools.partial(ConversationActor, self),
            name="conversation",
            mailbox_size=settings.mailbox_size,
            restart=None,
        )
        limit = settings.max_concurrent_turns
        self.slots = None if limit is None else TurnSlots(limit)
        self.expiry = ExpiryQueue(self._start_expiry)
        self.mail_by_id: dict[MessageRef, Mail] = {}
        self.running: dict[str, Turn] = {}
        self.open_count = 0
        self.closing = False
        self.amend: Callable[[StoredEvent], StoredEvent] | None = None

    async def recover(self) -> None:
        """Take up the deadlines and the mail that an earlier run left."""
        open_conversations, pending = await self.journal.read(
            lambda store: (store.open_conversations(), store.pending_mail())
        )
        # No await from here on, or a deadline could fire before the mail that beat it is back.
        now = self.now()
        for key, conversation_id, deadline in open_conversations:
            actor = ConversationActor(self, key)
            self.actors.adopt(key, actor)
            actor.resume(Waiting(conversation_id, deadline), now)
        for key, message, attempts in pending:
            mail = Mail(self.supervisor.loop, key, message, attempts)
            mail.stored, mail.pending = self.journal.nothing_to_store, True
            mail.admitted.resolve(None)
            self.mail_by_id[key, message.id] = mail
            self.actors.post(key, mail)
        self.expiry.work_off()

    def unanswered(self, key: str) -> list[Mail]:
        """The key's accepted mail, oldest first."""
        return [each for each in self.actors.messages(key) if type(each) is Mail and each.pending]

    def waiting(self, key: str) -> Waiting | None:
        """The key's conversation, if nothing but its deadline lies ahead."""
        actor = self.actors.actor(key)
        state = actor.state if isinstance(actor, ConversationActor) else None
        return state if isinstance(state, Waiting) and not self.unanswered(key) else None

    def release(self, mail: Mail) -> None:
        """It is on its way no longer, and its id is free or the journal's to know."""
        mail.pending = False
        if self.mail_by_id.get(reference := (mail.key, mail.message.id)) is mail:
            del self.mail_by_id[reference]

    def refuse(self, mail: Mail, error: BaseException) -> None:
        self.release(mail)
        mail.outcome.reject(error)
        if mail.key in self.actors.busy:
            self.actors.busy[mail.key].take_back(mail)

    def _start_expiry(self, key: str) -> bool:
        """Behind a turn it would hold up all the others, so a busy key is left to its timer."""
        if key not in self.actors.busy:
            self.actors.post(key, Expire())
            return True
        if isinstance(actor := self.actors.actor(key), ConversationActor):
            actor.enter(actor.state)
        return False


class ConversationActor(Actor[Command, Any]):
    """It exists while its key has an open conversation or mail."""

    __slots__ = ("_all", "_key", "state")

    def __init__(self, conversations: Conversations, key: str) -> None:
        self._all = conversations
        self._key = key
        self.state: State = None

    async def receive(self, command: Command, /) -> Erased | None:
        lifecycle, key = self._all.lifecycle, self._key
        try:
            match command:
                case Mail():
                    await self._answer(command)
                case Record(message=message, withdrawn=False):
                    await self._apply(lifecycle.record(key, self.state, message, self._all.now()))
                case End(requested_at, title):
                    now = self._all.now()
                    await self._apply(lifecycle.end(key, self.state, requested_at, now, title))
                case Expire():
                    await self._expire()
                case Erase(user):
                    return await self._erase(user)
            return None
        finally:
            if self.state is None:
                self.stop()

    async def on_deadline(self) -> None:
        if self._all.expiry.may_expire(self._key):
            await self.receive(Expire())

    def resume(self, state: Waiting, now: datetime) -> None:
        """Go on from an earlier run. A deadline that has passed needs no timer."""
        if now < state.deadline + TICK:
            self.enter(state)
        else:
            self.state = state
            self._all.open_count += 1
            self._all.expiry.add(self._key)

    def enter(self, state: State) -> None:
        self._all.open_count += (state is not None) - (self.state is not None)
        self.state = state
        if type(state) is Waiting:
            self.set_deadline(state.deadline + TICK)

    async def _apply(
        self, commit: Commit | None, *, insist: bool = False, after: Call[None] | None = None
    ) -> bool:
        """Keep a commit, and enter the state that follows. See `Journal.commit`."""
        on_trouble = self._report_trouble if insist else None
        if commit is not None and self._all.amend is not None:
            commit = replace(commit, events=tuple(map(self._all.amend, commit.events)))
        if commit is None or not await self._all.journal.commit(commit, on_trouble, after):
            return False
        self.enter(state_after(commit))
        return True

    async def _answer(self, first: Mail) -> None:
        conversations, batch = self._all, [first]
        may_share = first.attempts > 0 or conversations.environment.settings.on_busy == "merge"
        try:
            if (may_share or conversations.slots) and not await first.is_stored():
                return
            if may_share:
                await self._gather(batch)
            if (result := await self._take_turn(batch)) is None:
                return
            finished = conversations.lifecycle.finish(result, deliver=not first.withdrawn)
            await self._apply(finished, insist=True)
        except Exception as fault:
            self._give_up(batch, fault)
            raise
        for mail in batch:
            conversations.release(mail)
            mail.cause = result.cause
            mail.outcome.resolve(result.outcome)

    async def _take_turn(self, batch: list[Mail]) -> TurnResult | None:
        """`None` if the journal refused the mail."""
        conversations, key, first = self._all, self._key, batch[0]
        messages = tuple([mail.message for mail in batch])
        try:
            if conversations.slots is not None:
                await conversations.slots.acquire(first)
            # The attempt is counted before the responder can crash the process. On a quiet key,
            # that shares a transaction with the mail's acceptance.
            begun = conversations.lifecycle.begin(
                key, self.state, messages, rerun=first.attempts > 0
            )
            if not await self._apply(begun, insist=True, after=first.stored):
                return None
            id_ = cast(str, begun.conversation_id)
            transcript = await conversations.journal.transcript(id_, self._report_trouble)
            turn = Turn(
                conversations.environment, key, id_, transcript, messages, first.attempts + 1
            )
            conversations.running[key] = turn
            return await run_turn(turn, first)
        finally:
            conversations.running.pop(key, None)
            if conversations.slots is not None:
                conversations.slots.release(first)

    async def _gather(self, batch: list[Mail]) -> None:
        """Add the mail that shares a turn with the batch's first."""
        first, settings = batch[0], self._all.environment.settings
        if first.attempts:  # They began one turn before the crash, and are in the transcript so.
            batch += self._take(lambda mail: mail.attempts > 0)
            return
        latest = first.message.at + settings.merge_window * _LONGEST_MERGE_IN_WINDOWS
        while first.reason is None and len(batch) < settings.mailbox_size:
            more = self._take(
                lambda mail: mail.message.user == first.message.user and not mail.reason
            )
            batch += [mail for mail in more if await mail.is_stored()]
            wait = min(batch[-1].message.at + settings.merge_window, latest) - self._all.now()
            if wait <= timedelta(0):
                break
            await first.task.run(functools.partial(anyio.sleep, wait.total_seconds()))

    def _take(self, wanted: Callable[[Mail], bool]) -> list[Mail]:
        taken = self.take_mail(lambda command: isinstance(command, Mail) and wanted(command))
        return [command for command in taken if isinstance(command, Mail)]

    def _give_up(self, batch: list[Mail], fault: Exception) -> None:
        """After a fault in this library, leave no caller hanging, and the key usable."""
        conversations = self._all
        if conversations.supervisor.closed:
            return
        for mail in batch:
            conversations.refuse(mail, fault)
        if isinstance(self.state, Answering):
            deadline = conversations.now() + conversations.lifecycle.idle_timeout
            self.enter(Waiting(self.state.conversation_id, deadline))

    async def _expire(self) -> None:
        conversations = self._all
        try:
            if not conversations.closing:
                ending = conversations.lifecycle.expire(self._key, self.state, conversations.now())
                if not await self._apply(ending, insist=True):
                    self.enter(self.state)  # It is not due yet, and needs its timer back.
        finally:
            stopping = conversations.closing or conversations.supervisor.closed
            conversations.expiry.expired(go_on=not stopping)

    async def _erase(self, user: str) -> Erased:
        journal = self._all.journal
        erased = await journal.write(lambda store: store.erase(self._key, user)).wait()
        for conversation_id in erased.touched:
            journal.drop_transcript(conversation_id)
        if self.state is not None and self.state.conversation_id in erased.emptied:
            self.enter(None)
        return erased

    def _report_trouble(self, error: StorageError) -> None:
        """Nobody is left to hang on a stuck journal: mail stays, and other commands are refused."""
        for mail in self._all.unanswered(self._key):
            if mail.stored.fulfilled:
                mail.report_delay(error)
        self._all.actors.busy[self._key].refuse_askers(error)
