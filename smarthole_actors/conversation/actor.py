"""The actor of one key. It takes a step of the lifecycle only once the journal has kept it."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import anyio

from smarthole_actors.actors import Actor
from smarthole_actors.conversation import lifecycle
from smarthole_actors.conversation.lifecycle import Answering, Closed, Ending, Waiting
from smarthole_actors.conversation.mail import Command, End, Erase, Expire, Mail, Record
from smarthole_actors.conversation.responding import respond
from smarthole_actors.conversation.services import Services, random_id
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import StorageError
from smarthole_actors.events import Ended, MessageAdded, Outcome, Reply, StoredEvent
from smarthole_actors.journal.store import Erased, Progress, Store
from smarthole_actors.records import Message

# More overdue conversations than this wait in a list, so that they cannot bury live turns.
_EXPIRING_AT_ONCE = 128
_LONGEST_MERGE_IN_WINDOWS = 10


class ConversationActor(Actor[Command, Any]):
    __slots__ = ("_key", "_services", "_state")

    def __init__(self, services: Services, key: str) -> None:
        self._services = services
        self._key = key
        self._state: Closed | Waiting = None

    @property
    def state(self) -> Closed | Waiting:
        return self._state

    def enter(self, state: Closed | Waiting) -> None:
        self._services.open_conversations += (state is not None) - (self._state is not None)
        self._state = state
        if state is not None:
            self.set_deadline(state.deadline + lifecycle.TICK)

    async def receive(self, command: Command, /) -> Erased | None:
        try:
            match command:
                case Mail():
                    await self._answer(command)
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
            if self._state is None:
                self.stop()

    async def on_deadline(self) -> None:
        if self._services.expiring >= _EXPIRING_AT_ONCE:
            self._services.overdue.append(self._key)
        else:
            self._services.expiring += 1
            await self.receive(Expire())

    async def _answer(self, first: Mail) -> None:
        if not await self._services.unanswered.is_kept(first):
            return
        batch = await self._gather(first)
        slots = self._services.slots
        has_slot = slots is not None and await slots.acquire(first)
        try:
            state, turn = await self._begin_turn(batch)
            outcome = await respond(self._services, turn, first)
        finally:
            if slots is not None and has_slot:
                slots.release(first)
        await self._finish_turn(state, turn, batch, outcome)

    async def _gather(self, first: Mail) -> list[Mail]:
        """The messages that share a turn with `first`."""
        services, batch = self._services, [first]
        if first.attempts:
            # They began one turn before the crash, and are in the transcript as such.
            return batch + self._take(lambda mail: mail.attempts > 0)
        if services.settings.on_busy != "merge":
            return batch
        window = services.settings.merge_window
        latest = first.message.at + window * _LONGEST_MERGE_IN_WINDOWS
        while first.stop_reason is None and len(batch) < services.settings.mailbox_size:
            fragments = self._take(
                lambda mail: mail.message.user == first.message.user and not mail.stop_reason
            )
            batch += [mail for mail in fragments if await services.unanswered.is_kept(mail)]
            wait = min(batch[-1].message.at + window, latest) - services.now()
            if wait <= timedelta(0):
                break
            with first.stoppable():
                await anyio.sleep(wait.total_seconds())
        return batch

    def _take(self, wanted: Callable[[Mail], bool]) -> list[Mail]:
        taken = self.take_mail(lambda command: isinstance(command, Mail) and wanted(command))
        return [command for command in taken if isinstance(command, Mail)]

    async def _begin_turn(self, batch: list[Mail]) -> tuple[Answering, Turn]:
        services, key, first = self._services, self._key, batch[0]
        fresh_id = services.new_conversation_id(key)
        state, ending = lifecycle.begin(self._state, first.message.at, fresh_id)
        if ending is not None:
            await self._keep(self._ended(ending))
            self.enter(None)
        id_, messages = state.conversation_id, tuple([mail.message for mail in batch])
        added = [] if first.attempts else [MessageAdded(key, id_, m.at, m) for m in messages]
        if self._state is None:
            services.journal.start_transcript(id_)
        await self._keep(Progress(key, id_, added, [message.id for message in messages]))
        if self._state is None:
            # It counts as open from here on. No deadline fires while its turn runs.
            services.open_conversations += 1
            self._state = Waiting(id_, first.message.at)
        transcript = await services.journal.transcript(id_, self._report_trouble)
        return state, Turn(services, key, id_, transcript, messages, first.attempts + 1)

    async def _finish_turn(
        self, state: Answering, turn: Turn, batch: list[Mail], outcome: Outcome
    ) -> None:
        services = self._services
        complete = isinstance(outcome, Reply) and outcome.status == "complete"
        following, ending = lifecycle.finish(
            state, outcome.at, services.settings.idle_timeout, ends=turn._ends and complete
        )
        unsaid = batch[0].withdrawn or (complete and not outcome.text)
        owed = () if unsaid else services.owed_on_reply
        deadline = following.deadline if following else None
        steps = [Progress(self._key, state.conversation_id, (outcome,), (), deadline, owed)]
        if ending is not None:
            steps.append(self._ended(ending, turn._title))
        await self._keep(*steps)
        self.enter(following)
        cause = batch[0].cause
        for mail in batch:
            services.unanswered.remove(mail)
            mail.cause = cause
            mail.outcome.resolve(outcome)

    async def _record(self, record: Record) -> None:
        services, key, at = self._services, self._key, record.requested_at
        state, ending = lifecycle.begin(self._state, at, services.new_conversation_id(key))
        following, _ = lifecycle.finish(
            state, services.now(), services.settings.idle_timeout, ends=False
        )
        id_, deadline = state.conversation_id, following.deadline if following else None
        message = Message(random_id(), record.role, record.text, at, record.user, record.data)
        events: list[StoredEvent] = [MessageAdded(key, id_, at, message)]
        steps = [self._ended(ending)] if ending else []
        steps.append(Progress(key, id_, events, deadline=deadline))
        await services.journal.write(_advance(steps)).wait()
        self.enter(following)

    async def _end(self, end: End) -> None:
        ending = lifecycle.end(self._state, end.requested_at, self._services.now())
        if ending is not None:
            await self._services.journal.write(_advance([self._ended(ending, end.title)])).wait()
            self.enter(None)

    async def _expire(self) -> None:
        services = self._services
        try:
            if not services.closing:
                _, ending = lifecycle.expire(self._state, services.now())
                if ending is not None:
                    await self._keep(self._ended(ending))
                self.enter(None if ending else self._state)
        finally:
            if services.overdue and not services.closing:
                services.actors.post(services.overdue.popleft(), Expire())
            else:
                services.expiring -= 1

    async def _erase(self, user: str) -> Erased:
        journal = self._services.journal
        erased = await journal.write(lambda store: store.erase(self._key, user)).wait()
        for conversation_id in erased.touched:
            journal.drop_transcript(conversation_id)
        if self._state is not None and self._state.conversation_id in erased.emptied:
            self.enter(None)
        return erased

    def _ended(self, ending: Ending, title: str | None = None) -> Progress:
        event = Ended(self._key, ending.conversation_id, ending.at, ending.reason, title)
        return Progress(
            self._key, ending.conversation_id, (event,), owed=self._services.owed_on_ending
        )

    async def _keep(self, *steps: Progress) -> None:
        await self._services.journal.insist(_advance(steps), on_trouble=self._report_trouble)

    def _report_trouble(self, error: StorageError) -> None:
        """Nobody is left to hang on a stuck journal: mail stays, and other commands are refused."""
        for mail in self._services.unanswered.by_key.get(self._key, ()):
            mail.report_delay(error)
        self._cell.refuse_askers(error)


def _advance(steps: Sequence[Progress]) -> Callable[[Store], None]:
    def advance(store: Store) -> None:
        for step in steps:
            store.advance(step)

    return advance
