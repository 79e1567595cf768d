"""The actor of one key. It takes a step of the lifecycle only once the journal has kept it."""

from collections.abc import Awaitable, Coroutine
from datetime import datetime
from typing import Any

from smarthole_actors.actors import Actor
from smarthole_actors.conversation import lifecycle
from smarthole_actors.conversation.lifecycle import Answering, Ending, State, Waiting
from smarthole_actors.conversation.mail import Command, End, Erase, Expire, Mail, Record
from smarthole_actors.conversation.merging import gather
from smarthole_actors.conversation.responding import call_responder, outcome_of
from smarthole_actors.conversation.services import Services
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import StorageError
from smarthole_actors.events import Ended, MessageAdded, Outcome, new_message_added
from smarthole_actors.journal.store import Erased, Progress
from smarthole_actors.records import Message


class ConversationActor(Actor[Command, Any]):
    """Its one deadline is the turn's timeout while the responder runs, and else the idle one."""

    __slots__ = ("_key", "_services", "state")

    def __init__(self, services: Services, key: str) -> None:
        self._services = services
        self._key = key
        self.state: State = None

    def take_up(self, state: Waiting, now: datetime) -> None:
        """Go on from an earlier run. A deadline that has passed needs no timer."""
        if now < state.deadline + lifecycle.TICK:
            self.enter(state)
        else:
            self.state = state
            self._services.open_conversations += 1
            self._services.overdue.add(self._key)

    def enter(self, state: State) -> None:
        self._services.open_conversations += (state is not None) - (self.state is not None)
        self.state = state
        if type(state) is Waiting:
            self._cell.set_deadline(state.deadline + lifecycle.TICK)

    def receive(self, command: Command, /) -> Coroutine[Any, Any, Erased | None]:
        return self._answer(command) if isinstance(command, Mail) else self._obey(command)

    async def on_deadline(self) -> None:
        if self._services.overdue.may_expire(self._key):
            await self._obey(Expire())

    def _on_overrun(self) -> None:
        if self._key in self._services.running:  # The running turn's mail is the oldest.
            self._services.unanswered.of(self._key)[0].stop("timeout")

    async def _obey(self, command: End | Expire | Record | Erase) -> Erased | None:
        try:
            match command:
                case End():
                    await self._end(command)
                case Record(withdrawn=False):
                    await self._record(command)
                case Expire():
                    await self._expire()
                case Erase():
                    return await self._erase(command.user)
            return None
        finally:
            if self.state is None:
                self.stop()

    async def _answer(self, first: Mail) -> None:
        services, slots, batch = self._services, self._services.slots, [first]
        may_share_turn = first.attempts > 0 or services.settings.on_busy == "merge"
        try:
            if (may_share_turn or slots) and not await services.unanswered.is_kept(first):
                return
            if may_share_turn:
                batch = await gather(services, self, first)
            has_slot = slots is not None and await slots.acquire(first)
            try:
                if (turn := await self._begin_turn(batch)) is None:
                    return
                self._cell.set_deadline(services.now() + services.settings.turn_timeout)
                result = await call_responder(services, turn, first)
            finally:
                if slots is not None and has_slot:
                    slots.release(first)
            outcome, cause = outcome_of(services, turn, first, result)
            following, steps = self._finish_turn(turn, outcome, first.withdrawn)
            await services.journal.advance(steps, self._report_trouble)
            self.enter(following)
        except BaseException as fault:
            self._give_up(batch, fault)
            raise
        finally:
            if self.state is None:
                self.stop()
        for mail in batch:
            services.unanswered.remove(mail)
            mail.cause = cause
            mail.outcome.resolve(outcome)

    async def _begin_turn(self, batch: list[Mail]) -> Turn | None:
        """One commit can accept the mail and begin its turn. `None` if the mail was refused."""
        services, journal, key, first = self._services, self._services.journal, self._key, batch[0]
        state, ending = lifecycle.begin(self.state, first.message.at, self._fresh_id)
        if ending is not None:
            await self._keep(self._ended(ending))
            self.enter(None)
        id_ = state.conversation_id
        if self.state is None:
            journal.start_transcript(id_)
        messages: tuple[Message, ...] = ()
        ids: tuple[str, ...] = ()
        added: tuple[MessageAdded, ...] = ()
        for mail in batch:
            message = mail.message
            messages += (message,)
            ids += (message.id,)
            if not first.attempts:
                added += (new_message_added(key, id_, message.at, message),)
        begun = Progress(key, id_, added, ids, None, ())
        await journal.advance((begun,), self._report_trouble, first.stored)
        if not (first.stored.fulfilled or await services.unanswered.is_kept(first)):
            journal.drop_transcript(id_)
            return None
        self.enter(state)
        transcript = journal.cached_transcript(id_)
        if transcript is None:
            transcript = await journal.load_transcript(id_, self._report_trouble)
        return Turn(services, key, id_, transcript, messages, ids, first.attempts + 1)

    def _finish_turn(
        self, turn: Turn, outcome: Outcome, withdrawn: bool
    ) -> tuple[State, tuple[Progress, ...]]:
        """The state that follows, and the steps that lead there."""
        services, state = self._services, self.state
        assert isinstance(state, Answering)
        complete = outcome.type == "reply" and outcome.status == "complete"
        following, ending = lifecycle.finish(
            state, outcome.at, services.settings.idle_timeout, ends=turn._ends and complete
        )
        owed = () if withdrawn or (complete and not outcome.text) else services.owed_on_reply
        deadline = following.deadline if following else None
        answered = Progress(self._key, turn.conversation_id, (outcome,), (), deadline, owed)
        return following, (answered, self._ended(ending, turn._title)) if ending else (answered,)

    def _give_up(self, batch: list[Mail], fault: BaseException) -> None:
        """Whatever cut the work short, leave no caller hanging, and the key usable."""
        services = self._services
        failure = services.loop.as_failure(fault) or RuntimeError("The turn was cut short.")
        if services.loop.stopping:
            return
        for mail in batch:
            services.unanswered.refuse(mail, failure)
        if isinstance(self.state, Answering):
            idle_timeout = services.settings.idle_timeout
            self.enter(lifecycle.finish(self.state, services.now(), idle_timeout, ends=False)[0])

    async def _record(self, record: Record) -> None:
        services, key, message = self._services, self._key, record.message
        state, ending = lifecycle.begin(self.state, message.at, self._fresh_id)
        following, _ = lifecycle.finish(
            state, services.now(), services.settings.idle_timeout, ends=False
        )
        id_, deadline = state.conversation_id, following.deadline if following else None
        steps = [self._ended(ending)] if ending else []
        added = MessageAdded(key, id_, message.at, message)
        steps.append(Progress(key, id_, (added,), deadline=deadline))
        await services.journal.advance(steps)
        self.enter(following)

    async def _end(self, end: End) -> None:
        ending = lifecycle.end(self.state, end.requested_at, self._services.now())
        if ending is not None:
            await self._services.journal.advance([self._ended(ending, end.title)])
            self.enter(None)

    async def _expire(self) -> None:
        services = self._services
        try:
            if not services.closing:
                state, ending = lifecycle.expire(self.state, services.now())
                if ending is not None:
                    await self._keep(self._ended(ending))
                self.enter(state)
        finally:
            services.overdue.expired(go_on=not (services.closing or services.loop.stopping))

    async def _erase(self, user: str) -> Erased:
        journal = self._services.journal
        erased = await journal.write(lambda store: store.erase(self._key, user)).wait()
        for conversation_id in erased.touched:
            journal.drop_transcript(conversation_id)
        if self.state is not None and self.state.conversation_id in erased.emptied:
            self.enter(None)
        return erased

    def _fresh_id(self) -> str:
        return self._services.new_conversation_id(self._key)

    def _ended(self, ending: Ending, title: str | None = None) -> Progress:
        event = Ended(self._key, ending.conversation_id, ending.at, ending.reason, title)
        return Progress(
            self._key, ending.conversation_id, (event,), owed=self._services.owed_on_ending
        )

    def _keep(self, step: Progress) -> Awaitable[None]:
        return self._services.journal.advance((step,), self._report_trouble)

    def _report_trouble(self, error: StorageError) -> None:
        """Nobody is left to hang on a stuck journal: mail stays, and other commands are refused."""
        for mail in self._services.unanswered.of(self._key):
            if mail.stored.fulfilled:
                mail.report_delay(error)
            elif mail.stored.error is not None:
                self._services.unanswered.refuse(mail, mail.stored.error)
                self._cell.take_back(mail)
        self._cell.refuse_askers(error)
