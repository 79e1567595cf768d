"""The way in to conversations: it checks each call, accepts each message once, and waits."""

import functools
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from datetime import timedelta

from smarthole_actors.actors.loops import Promise
from smarthole_actors.actors.supervisor import run_to_the_end
from smarthole_actors.conversation.conversations import Conversations
from smarthole_actors.conversation.lifecycle import (
    decision,
    decision_id,
    is_kept_for_a_decision,
    pending_approval,
)
from smarthole_actors.conversation.mail import End, Erase, Mail, Record
from smarthole_actors.conversation.schedule import check_room
from smarthole_actors.conversation.sending import SendingActor, already_sent
from smarthole_actors.conversation.turn import Turn, send_with
from smarthole_actors.conversation.validation import (
    checked_decision,
    checked_message,
    checked_name,
    checked_title,
    not_pending_error,
    proactive_reply,
    random_id,
    recorded_message,
    reply_or_raise,
)
from smarthole_actors.errors import ConversationBusy, InvalidInput, RuntimeClosed, StorageError
from smarthole_actors.events import Reply
from smarthole_actors.journal.codec import EndRequest
from smarthole_actors.journal.retention import Erased
from smarthole_actors.journal.store import Store
from smarthole_actors.records import (
    Attachment,
    Json,
    Message,
    Receipt,
    Role,
    Timer,
    dated,
)
from smarthole_actors.telemetry import traceparent

_NOTHING_TO_LEND = nullcontext()


class Inbox:
    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._actors = conversations.actors
        self._supervisor = conversations.supervisor
        self._loop = conversations.supervisor.loop
        self._ends_awaited: Counter[End] = Counter()
        self._senders = self._supervisor.group(
            functools.partial(SendingActor, conversations),
            name="sending",
            mailbox_size=self._actors.mailbox_size,
            restart=None,
        )

    async def new_mail(
        self,
        key: str,
        text: str,
        message_id: str | None,
        user: str | None,
        data: Json,
        attachments: Sequence[Attachment],
    ) -> Mail:
        await self.admit()
        now, limit = self._conversations.now(), self._limit
        message = checked_message(key, text, message_id, user, data, now, limit, attachments)
        mail = Mail(self._loop, key, message)
        if attachments:
            mail.contents = [each.content for each in attachments]
        return mail

    async def ask(self, mail: Mail, *, may_repeat: bool, wait: bool) -> Reply:
        self._actors.refuse_deadlock(mail.key)
        mail.awaited_inside = inside = self._supervisor.is_inside()
        with self._waiting_for(mail.key):
            mail = await self._accept(mail, may_repeat=may_repeat, wait=wait)
            mail.awaited_inside |= inside
            if mail.outcome.done:
                await self._loop.yield_now()
            outcome = await self._actors.wait_on(mail.key, mail.outcome)
        return reply_or_raise(outcome, mail.cause)

    async def tell(self, mail: Mail, *, may_repeat: bool, wait: bool) -> Receipt:
        with _NOTHING_TO_LEND if self._actors.has_room(mail.key) else self._waiting_for(mail.key):
            first = await self._accept(mail, may_repeat=may_repeat, wait=wait)
        duplicate = first is not mail or mail.repeats
        if not duplicate:
            await mail.stored.wait()
        await self._loop.yield_now()
        return Receipt(mail.key, mail.message.id, duplicate)

    async def decide(self, key: str, approval_id: str, approve: bool, reason: str | None) -> Reply:
        await self.admit()
        checked_name("key", key)
        made = checked_decision(approval_id, approve, reason)
        now = self._conversations.now()
        message = Message(
            decision_id(approval_id), "system", "", now, decision=made, traceparent=traceparent()
        )
        return await self.ask(Mail(self._loop, key, message), may_repeat=True, wait=True)

    async def send(self, key: str, text: str, message_id: str | None, data: Json) -> Reply:
        await self.admit()
        reply = proactive_reply(key, text, message_id, data, self._conversations.now(), self._limit)
        if (turn := self.own_turn(key)) is None:
            return await self._senders.ask(key, reply)
        return await already_sent(self._conversations, reply) or send_with(turn, reply)

    async def set_timer(self, key: str, name: str, timer: Timer | None) -> None:
        """From outside the key's own turn. `None` drops the timer."""
        # Only a message that is accepted from now on drops it.
        waiting = self._conversations.unanswered(key)
        unless_from = waiting[-1].message.at + timedelta(microseconds=1) if waiting else None

        def write(store: Store) -> InvalidInput | None:
            try:
                check_room(store.keys.timer_names([key]).get(key, ()), {name: timer})
            except InvalidInput as refusal:
                return refusal  # Raised here, it would roll back the others' writes.
            store.keys.set_timers(key, {name: timer}, unless_from)
            return None

        await self._loop.yield_now()
        if (refusal := await self._conversations.journal.write(write).wait()) is not None:
            raise refusal

    def own_turn(self, key: str) -> Turn | None:
        """The key's running turn, if the caller is part of it."""
        turn = self._conversations.running.get(key) if self._actors.handling_key() == key else None
        return None if turn is None or turn.is_over else turn

    async def record(self, key: str, role: Role, text: str, user: str | None, data: Json) -> None:
        await self.admit()
        now = self._supervisor.now
        record = Record(key, recorded_message(key, role, text, user, data, now(), self._limit))
        self._actors.refuse_deadlock(key)
        from_inside = self._supervisor.is_inside()

        def on_accept() -> None:
            self.refuse_if_closing(from_inside=from_inside)
            dated(record.message, now())

        recorded: Promise[None] = Promise(self._loop)
        with self._waiting_for(key):
            await self._actors.send(key, record, recorded, on_accept=on_accept)
            await self._actors.wait_on(key, recorded)

    async def end(self, key: str, title: str | None) -> None:
        checked_name("key", key)
        title = checked_title(title)
        if (turn := self.own_turn(key)) is not None:
            turn.end_conversation(title=title)
            return
        await self.admit()
        self._actors.refuse_deadlock(key)
        # It takes no room, so calls in a row share one place: the mailbox stays bounded.
        waiting = self._actors.waiting(key)
        end = waiting[-1].message if waiting else None
        if not isinstance(end, End) or end.done.done:
            end = self._accept_end(key, EndRequest(self._supervisor.now(), title))
        self._ends_awaited[end] += 1
        try:
            with self._waiting_for(key):
                await self._actors.wait_on(key, end.done)
        finally:
            self._ends_awaited[end] -= 1
            if not self._ends_awaited[end]:
                del self._ends_awaited[end]

    async def cancel(self, key: str) -> bool:
        checked_name("key", key)
        await self._loop.raise_if_cancelled()
        if self._supervisor.closed:
            raise self._supervisor.closed_error()
        if not (unanswered := self._conversations.unanswered(key)):
            await self._loop.yield_now()
            return False
        unanswered[0].stop("cancelled")
        # Not a wait that can deadlock: if that turn is waiting for the caller, it has just stopped.
        outcome = await unanswered[0].outcome.wait()
        return isinstance(outcome, Reply) and outcome.status == "cancelled"

    async def take_back(self, key: str, message_id: str) -> bool:
        await self.admit()
        reference = checked_name("key", key), checked_name("message_id", message_id)
        conversations = self._conversations
        mail = conversations.mail_by_id.get(reference)
        waits = any(each.message is mail for each in self._actors.waiting(key))
        if mail is None or not waits or mail.attempts or not mail.from_user:
            await self._loop.yield_now()
            return False
        self._actors.busy[key].take_back(mail)

        async def drop() -> None:
            try:
                await conversations.journal.write(lambda store: store.drop_mail(*reference)).wait()
            except StorageError:
                if mail.pending:  # The journal still has it, so it is still to be answered.
                    self._actors.post(key, mail)
                raise
            conversations.release(mail)
            now, user = conversations.now(), mail.message.user or key
            mail.outcome.resolve(Reply(key, "", now, user, (message_id,), "", (), "cancelled"))

        await run_to_the_end(drop)
        return True

    def withdraw(self, user: str) -> set[str]:
        """Stop all that a user has on its way, and return the keys that it was meant for."""
        records = [each for each in self._actors.all_messages() if isinstance(each, Record)]
        on_its_way: list[Mail | Record] = [*self._conversations.mail_by_id.values(), *records]
        theirs = [each for each in on_its_way if each.message.user == user]
        keys = {each.key for each in theirs}
        for key in keys:
            self._actors.refuse_deadlock(key)
        for each in theirs:
            each.withdraw()
        return keys

    async def erase(self, key: str, user: str) -> Erased:
        """Remove what a user said on a key, once the turns that are ahead have run."""
        self._actors.refuse_deadlock(key)
        erased: Promise[Erased] = Promise(self._loop)
        self._actors.post(key, Erase(user), erased)
        with self._conversations.suspects.letting_through(key):
            return await self._actors.wait_on(key, erased)

    def close(self) -> None:
        """Release whoever still waits for a reply."""
        for mail in self._conversations.mail_by_id.values():
            mail.outcome.reject(self._supervisor.closed_error())
        for end in self._ends_awaited:
            end.done.reject(self._supervisor.closed_error())

    async def admit(self) -> None:
        """What every call that changes something begins with."""
        await self._loop.raise_if_cancelled()
        self.refuse_if_closing()

    def refuse_if_closing(self, *, from_inside: bool | None = None) -> None:
        """During the drain, running work may still call: refusing it would fail it for good."""
        if self._conversations.closing:
            inside = self._supervisor.is_inside() if from_inside is None else from_inside
            if self._supervisor.closed or not inside:
                raise RuntimeClosed(
                    "The runtime takes no more mail: its 'async with' block was left."
                )

    def lending_slot(self) -> AbstractContextManager[None]:
        """For a wait on other work, which a turn that kept its slot could hold up for ever."""
        slots = self._conversations.slots
        if slots is None or (key := self._actors.handling_key()) is None:
            return _NOTHING_TO_LEND
        return slots.lend(key)

    def _waiting_for(self, key: str) -> AbstractContextManager[object]:
        """Work that waits for a key must hold nothing back that the key needs to get on."""
        if not self._supervisor.is_inside():
            return _NOTHING_TO_LEND
        with ExitStack() as held:
            held.enter_context(self._conversations.suspects.letting_through(key))
            held.enter_context(self.lending_slot())
            return held.pop_all()

    @property
    def _limit(self) -> int:
        return self._conversations.environment.settings.max_message_bytes

    def _accept_end(self, key: str, request: EndRequest) -> End:
        id_, done = f"end:{random_id()}", self._supervisor.promise()
        stored = self._conversations.journal.accept(
            lambda store: store.accept_end(key, id_, request),
            lambda error: end.done.reject(error),
            needed=False,
        )
        end = End(id_, request, stored, done)
        self._actors.post(key, end)
        return end

    async def _accept(self, mail: Mail, *, may_repeat: bool, wait: bool) -> Mail:
        """Queue it, unless its id is known. Returns the mail whose outcome answers it."""
        conversations, reference = self._conversations, (mail.key, mail.message.id)
        while (first := conversations.mail_by_id.get(reference)) is not None:
            if await self._is_accepted(first, mail, wait):
                return first
        conversations.mail_by_id[reference] = mail
        try:
            journal, at = conversations.journal, mail.message.at
            if may_repeat and (known := await journal.outcome(reference, at)) is not None:
                mail.repeats = True
                mail.outcome.resolve(known)
            else:
                await self._queue(mail, wait)
        finally:
            if not mail.admitted.done:
                conversations.release(mail)
                mail.admitted.resolve(None)
        return mail

    async def _is_accepted(self, first: Mail, repeat: Mail, wait: bool) -> bool:
        """Wait to see. Mail that is refused frees its id."""
        if not first.admitted.done:
            if not (wait or self._actors.has_room(first.key)):
                raise self._actors.full_error(first.key)
            await first.admitted.wait()
            if first.withdrawn and first.message.user == repeat.message.user:
                repeat.withdraw()
        return first.pending and await first.is_stored()

    async def _queue(self, mail: Mail, wait: bool) -> None:
        # Room may come up in another task, which cannot tell who the sender is.
        from_inside = self._supervisor.is_inside()
        from_own_turn = from_inside and self._actors.handling_key() == mail.key
        if not self._actors.has_room(mail.key):
            self._refuse_if_busy(mail)
        on_accept = functools.partial(self._on_accept, mail, from_inside, from_own_turn)
        await self._actors.send(mail.key, mail, wait=wait, on_accept=on_accept)

    def _on_accept(self, mail: Mail, from_inside: bool, from_own_turn: bool) -> None:
        """The mail gets its place in the mailbox, which dates it."""
        conversations, sent = self._conversations, mail.message
        self.refuse_if_closing(from_inside=from_inside)
        if mail.withdrawn:
            raise InvalidInput("Its user was forgotten while this message waited for room.")
        self._refuse_if_busy(mail)
        now = conversations.now()
        if (made := sent.decision) is not None:
            if (pending := pending_approval(conversations.state(mail.key), made.id)) is None:
                raise not_pending_error(made.id)
            decided = decision(pending, made.approved, made.reason, now)
            message = replace(decided, traceparent=sent.traceparent)
        elif is_kept_for_a_decision(conversations.state(mail.key), sent.id):
            raise InvalidInput(f"The message_id {sent.id!r} belongs to an approval. Use another.")
        else:
            message = dated(sent, now)
        if conversations.environment.settings.on_busy == "interrupt" and not from_own_turn:
            for earlier in self._competing(mail):
                earlier.stop("interrupted")
        contents, mail.contents, mail.message = mail.contents, (), message
        mail.stored = conversations.journal.accept(
            lambda store: store.accept(mail.key, message, contents),
            functools.partial(conversations.refuse, mail),
            needed=bool(contents),
        )
        mail.pending = True
        mail.admitted.resolve(None)

    def _refuse_if_busy(self, mail: Mail) -> None:
        if self._conversations.environment.settings.on_busy == "reject" and self._competing(mail):
            raise ConversationBusy(f"{mail.key!r} is still answering. Send again after its reply.")

    def _competing(self, mail: Mail) -> list[Mail]:
        """`on_busy` is about users' messages alone. Timers and decisions always queue."""
        unanswered = self._conversations.unanswered(mail.key) if mail.from_user else []
        return [each for each in unanswered if each.from_user]
