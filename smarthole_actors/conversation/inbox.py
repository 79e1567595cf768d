"""The way in to conversations: it checks each call, accepts each message once, and waits."""

import functools
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import get_args

from smarthole_actors.actors.loops import Promise
from smarthole_actors.conversation.actor import Conversations
from smarthole_actors.conversation.mail import End, Erase, Mail, Record
from smarthole_actors.conversation.validation import (
    checked_content,
    checked_message,
    checked_name,
    checked_title,
    random_id,
    reply_or_raise,
)
from smarthole_actors.errors import ConversationBusy, InvalidInput, RuntimeClosed
from smarthole_actors.events import Reply
from smarthole_actors.journal.store import Erased
from smarthole_actors.records import Json, Message, Receipt, Role

_NOTHING_TO_LEND = nullcontext()


class Inbox:
    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._actors = conversations.actors
        self._supervisor = conversations.supervisor
        self._loop = conversations.supervisor.loop

    async def ask(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json, wait: bool
    ) -> Reply:
        mail = await self._new_mail(key, text, message_id, user, data)
        self._actors.refuse_deadlock(key)
        with self.lending_slot():
            mail = await self._accept(mail, may_repeat=message_id is not None, wait=wait)
            if mail.outcome.done:
                await self._loop.yield_now()
            outcome = await self._actors.wait_on(key, mail.outcome)
        return reply_or_raise(outcome, mail.cause)

    async def tell(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json, wait: bool
    ) -> Receipt:
        mail = await self._new_mail(key, text, message_id, user, data)
        with _NOTHING_TO_LEND if self._actors.has_room(key) else self.lending_slot():
            first = await self._accept(mail, may_repeat=message_id is not None, wait=wait)
        duplicate = first is not mail or mail.repeats
        if not duplicate:
            await mail.stored.wait()
        await self._loop.yield_now()
        return Receipt(key, mail.message.id, duplicate)

    async def record(self, key: str, role: Role, text: str, user: str | None, data: Json) -> None:
        await self.admit()
        checked_name("key", key)
        if role not in get_args(Role):
            raise InvalidInput(f"The role is 'user', 'assistant' or 'system', not {role!r:.40}.")
        limit, now = (
            self._conversations.environment.settings.max_message_bytes,
            self._supervisor.now,
        )
        text, data = checked_content(text, data, limit)
        if user is not None or role == "user":
            user = checked_name("user", key if user is None else user)
        self._actors.refuse_deadlock(key)
        record = Record(key, Message(random_id(), role, text, now(), user, data))
        from_inside = self._supervisor.is_inside()

        def on_accept() -> None:
            self.refuse_if_closing(from_inside=from_inside)
            record.message = replace(record.message, at=now())

        recorded: Promise[None] = Promise(self._loop)
        with self.lending_slot():
            await self._actors.send(key, record, recorded, on_accept=on_accept)
            await self._actors.wait_on(key, recorded)

    async def end(self, key: str, title: str | None) -> None:
        checked_name("key", key)
        title = checked_title(title)
        if self._actors.handling_key() == key and key in self._conversations.running:
            self._conversations.running[key].end_conversation(title=title)
            return
        await self.admit()
        self._actors.refuse_deadlock(key)
        # It takes no room, so calls in a row share one place: the mailbox stays bounded.
        waiting = self._actors.waiting(key)
        ended = waiting[-1].answer if waiting and isinstance(waiting[-1].message, End) else None
        if ended is None:
            ended = Promise(self._loop)
            self._actors.post(key, End(self._supervisor.now(), title), ended)
        with self.lending_slot():
            await self._actors.wait_on(key, ended)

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
        return await self._actors.wait_on(key, erased)

    def close(self) -> None:
        """Release whoever still waits for a reply."""
        for mail in self._conversations.mail_by_id.values():
            mail.outcome.reject(self._supervisor.closed_error())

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

    async def _new_mail(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json
    ) -> Mail:
        await self.admit()
        limit = self._conversations.environment.settings.max_message_bytes
        now = self._conversations.now()
        return Mail(self._loop, key, checked_message(key, text, message_id, user, data, now, limit))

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
            self._refuse_if_busy(mail.key)
        on_accept = functools.partial(self._on_accept, mail, from_inside, from_own_turn)
        await self._actors.send(mail.key, mail, wait=wait, on_accept=on_accept)

    def _on_accept(self, mail: Mail, from_inside: bool, from_own_turn: bool) -> None:
        """The mail gets its place in the mailbox, which dates it."""
        conversations, sent = self._conversations, mail.message
        self.refuse_if_closing(from_inside=from_inside)
        if mail.withdrawn:
            raise InvalidInput("Its user was forgotten while this message waited for room.")
        self._refuse_if_busy(mail.key)
        if conversations.environment.settings.on_busy == "interrupt" and not from_own_turn:
            for earlier in conversations.unanswered(mail.key):
                earlier.stop("interrupted")
        now = conversations.now()
        mail.message = Message(sent.id, sent.role, sent.text, now, sent.user, sent.data)
        refuse = functools.partial(conversations.refuse, mail)
        mail.stored = conversations.journal.accept(mail.key, mail.message, refuse)
        mail.pending = True
        mail.admitted.resolve(None)

    def _refuse_if_busy(self, key: str) -> None:
        conversations = self._conversations
        if conversations.environment.settings.on_busy == "reject" and conversations.unanswered(key):
            raise ConversationBusy(f"{key!r} is still answering. Send again after its reply.")
