"""All conversation actors of one runtime, and the one path on which their commits are kept."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, cast

from smarthole_actors.actors import ActorGroup
from smarthole_actors.actors.loops import Promise
from smarthole_actors.conversation.actor import ConversationActor
from smarthole_actors.conversation.lifecycle import Lifecycle, State
from smarthole_actors.conversation.limits import MAX_CRASHES, ExpiryQueue, SuspectGate, TurnSlots
from smarthole_actors.conversation.mail import Command, End, Expire, Fire, Mail
from smarthole_actors.conversation.timers import TimerQueue
from smarthole_actors.conversation.turn import Turn, TurnEnvironment
from smarthole_actors.errors import StorageError
from smarthole_actors.events import StoredEvent
from smarthole_actors.journal.codec import load_time
from smarthole_actors.journal.commit import Commit, OwedJob
from smarthole_actors.journal.journal import Call, Journal, OnTrouble
from smarthole_actors.journal.store import MessageRef, PendingMail
from smarthole_actors.journal.tables import DueTimer
from smarthole_actors.records import Message

_SHARE_OF_GRACE_FOR_STARTS = 1 / 5


class Conversations:
    """What the actors share.

    Attributes:
        lifecycle: Replaced when the settings change, as `environment` is.
        mail_by_id: The mail on its way, from its arrival to its answer, to know repeated ids by.
        own_mail: By key, the mail that an actor made for itself: a timer's, or a denial.
        running: The turn of each key whose responder is at work.
        closing: Whether the runtime's block has been left.
        amend: Changes each event before it is kept. `replay` gives them a log's own times.
        left: The keys whose remaining mail waits for the next start.
    """

    def __init__(
        self,
        journal: Journal,
        suspects: SuspectGate,
        lifecycle: Lifecycle,
        environment: TurnEnvironment,
    ) -> None:
        settings = environment.settings
        self.journal = journal
        self.suspects = suspects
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
        self.timers = TimerQueue(self.supervisor, journal, self._fire)
        self.mail_by_id: dict[MessageRef, Mail] = {}
        self.own_mail: dict[str, Mail] = {}
        self.running: dict[str, Turn] = {}
        self.open_count = 0
        self.closing = False
        self.amend: Callable[[StoredEvent], StoredEvent] | None = None
        self.left: set[str] = set()
        self._starts_until: float | None = None
        self._committing: dict[str, Promise[None] | None] = {}

    async def recover(self) -> None:
        """Take up the deadlines, the mail and the timers that an earlier run left."""
        now = self.now()
        open_conversations, pending, overdue = await self.journal.read(
            lambda store: (
                store.open_conversations(now),
                store.pending_mail(now),
                store.keys.overdue_beside_mail(now),
            )
        )
        # No await from here on, or a deadline could fire before the mail that beat it is back.
        now = self.now()
        for key, state in open_conversations:
            self._actor(key).resume(state, now)
        for each in pending:
            if each.attempts and (begun := self.state(each.key)) is not None:
                begun.answering = True  # So that no `send` ends it while the rerun waits.
            # A timer that had its place ahead of this mail keeps it.
            timers = None if each.attempts else overdue.get(each.key)
            while timers and load_time(timers[0].due) < each.accepted_at:
                self.actors.post(each.key, Fire(timers.pop(0), counted=False))
            self.actors.post(each.key, self._recovered(each))
        self.expiry.work_off()
        self.timers.start()

    def begin_closing(self) -> None:
        """With a vault, a turn that would start late in the grace is left for the next start."""
        self.closing = True
        self.timers.stop()
        if self.journal.durable:
            grace = self.environment.settings.shutdown_grace.total_seconds()
            self._starts_until = self.supervisor.loop.time() + grace * _SHARE_OF_GRACE_FOR_STARTS

    def leaves(self, mail: Mail) -> bool:
        """Whether its turn is left for the next start, and so all that is behind it."""
        if self._starts_until is None:
            return False
        if self.supervisor.loop.time() > self._starts_until and not mail.awaited_inside:
            self.left.add(mail.key)
        return mail.key in self.left

    def state(self, key: str) -> State:
        actor = self.actors.actor(key)
        return actor.state if isinstance(actor, ConversationActor) else None

    def unanswered(self, key: str) -> list[Mail]:
        """The key's accepted mail, oldest first."""
        messages = [self.own_mail.get(key), *self.actors.messages(key)]
        return [each for each in messages if type(each) is Mail and each.pending]

    def judged_at(self, key: str) -> datetime:
        """The time of a timer or a `send`, which must not end what waiting mail has kept open."""
        waiting = self.unanswered(key)
        return waiting[0].message.at if waiting else self.now()

    async def apply(
        self,
        key: str,
        decide: Callable[[State], Commit | None],
        on_trouble: OnTrouble | None = None,
        after: Call[None] | None = None,
        look_first: Callable[[], Awaitable[None]] | None = None,
    ) -> Commit | None:
        """Keep the commit that follows from the key's state, and enter the state after it.

        Returns the commit if there was one and it was kept. No other commit of the key comes
        between `look_first` and this one. See `Journal.commit` for the rest.
        """
        while key in self._committing:
            await self._wait_for_commit(key)
        self._committing[key] = None
        try:
            if look_first is not None:
                await look_first()
            commit = decide(self.state(key))
            if commit is not None and self.amend is not None:
                _amend(commit, self.amend)
            if commit is None or not await self.journal.commit(commit, on_trouble, after):
                return None
            self._actor(key).enter(commit.open)
            return commit
        finally:
            self._commit_over(key)

    @asynccontextmanager
    async def without_commits(self, key: str) -> AsyncIterator[None]:
        """`send` does not queue behind the key's mail, so its commit has to be kept out."""
        while key in self._committing:
            await self._wait_for_commit(key)
        self._committing[key] = None
        try:
            yield
        finally:
            self._commit_over(key)

    def stored_mail(self, key: str, message: Message, attempts: int = 0) -> Mail:
        """Mail that the journal has already, or is given by the actor itself."""
        mail = self.mail_by_id[key, message.id] = Mail(self.supervisor.loop, key, message, attempts)
        mail.stored, mail.pending = self.journal.nothing_to_store, True
        mail.admitted.resolve(None)
        return mail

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

    def _actor(self, key: str) -> ConversationActor:
        return cast(ConversationActor, self.actors.ensure_actor(key))

    async def _wait_for_commit(self, key: str) -> None:
        over = self._committing[key] = self._committing[key] or self.supervisor.promise()
        await over.wait()

    def _commit_over(self, key: str) -> None:
        if (over := self._committing.pop(key)) is not None:
            over.resolve(None)

    def _recovered(self, pending: PendingMail) -> Mail | End:
        if not isinstance(pending.content, Message):
            stored, done = self.journal.nothing_to_store, self.supervisor.promise()
            return End(pending.id, pending.content, stored, done)
        mail = self.stored_mail(pending.key, pending.content, pending.attempts)
        mail.suspicion = pending.suspicion
        if pending.damaged:
            mail.cause = StorageError("The message was damaged in the journal.")
        elif pending.suspicion.crashes >= MAX_CRASHES:
            mail.cause = RuntimeError(f"the process died during {MAX_CRASHES} runs of this turn")
        return mail

    def _start_expiry(self, key: str) -> bool:
        """Behind a turn it would hold up all the others, so a busy key is left to its timer."""
        if key not in self.actors.busy:
            self.actors.post(key, Expire())
            return True
        if isinstance(actor := self.actors.actor(key), ConversationActor):
            actor.enter(actor.state)
        return False

    def _fire(self, timer: DueTimer) -> bool:
        """One that queues behind a busy key must not count against the others."""
        counted = timer.key not in self.actors.busy
        self.actors.post(timer.key, Fire(timer, counted))
        return counted


def _amend(commit: Commit, amend: Callable[[StoredEvent], StoredEvent]) -> None:
    amended: dict[int, Any] = {id(event): amend(event) for event in commit.events}
    commit.owed = tuple(OwedJob(kind, amended[id(about)]) for kind, about in commit.owed)
    commit.events = tuple(amended.values())
