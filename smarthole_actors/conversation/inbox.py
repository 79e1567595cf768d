"""The way in to conversations: each call, and what it waits for."""

import functools
from contextlib import nullcontext
from typing import get_args

from smarthole_actors.actors.envelope import handled
from smarthole_actors.actors.promise import Promise
from smarthole_actors.conversation.actor import ConversationActor
from smarthole_actors.conversation.admission import Admission
from smarthole_actors.conversation.inputs import checked_content, checked_name, checked_title
from smarthole_actors.conversation.lifecycle import Waiting
from smarthole_actors.conversation.mail import End, Expire, Mail, Record, accepted_at
from smarthole_actors.conversation.overdue import Overdue
from smarthole_actors.conversation.services import Services, random_id
from smarthole_actors.errors import InvalidInput, TurnFailed
from smarthole_actors.events import Reply
from smarthole_actors.records import Json, Message, Receipt, Role


class Inbox:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._unanswered = services.unanswered
        self._actors = services.actors = services.supervisor.group(
            functools.partial(ConversationActor, services),
            name="conversation",
            mailbox_size=services.settings.mailbox_size,
            restart=None,
        )
        services.overdue = Overdue(self._start_expiry)
        self._admission = Admission(services)

    async def recover(self) -> None:
        """Take up the deadlines and the mail that an earlier run left."""
        services = self._services
        conversations, pending = await services.journal.read(
            lambda store: (store.open_conversations(), store.pending_mail())
        )
        # No await from here on, or a deadline could fire before the mail that beat it is back.
        now = services.now()
        for key, conversation_id, deadline in conversations:
            actor = ConversationActor(services, key)
            self._actors.adopt(key, actor)
            actor.take_up(Waiting(conversation_id, deadline), now)
        for key, message, attempts in pending:
            mail = Mail(services.loop, key, message)
            mail.attempts, mail.stored = attempts, services.journal.kept
            self._unanswered.add(mail)
            self._actors.post(key, mail)
        services.overdue.work_off()

    async def ask(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json, wait: bool
    ) -> Reply:
        services, admission = self._services, self._admission
        await services.loop.raise_if_cancelled()
        mail = admission.new_mail(key, text, message_id, user, data)
        if message_id is None and handled.get() is None and admission.accept_at_once(mail):
            outcome = await mail.outcome.wait()
        else:
            self._actors.refuse_deadlock(key)
            with services.lending_slot():
                first = await admission.accept(mail, may_repeat=message_id is not None, wait=wait)
                mail = first or mail
                # Its turn can begin before the commit is reported, and must see that this waits.
                with self._actors.waiting_for(key, answer := mail.outcome):
                    if first is None:
                        await admission.wait_stored(mail)
                    elif answer.done:
                        await services.loop.yield_now()
                    outcome = await answer.wait()
        if outcome.type == "turn_failed":
            failed = TurnFailed(f"The turn failed. {outcome.error}", outcome.conversation_id)
            raise failed from mail.cause
        return outcome

    async def tell(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json, wait: bool
    ) -> Receipt:
        services, admission = self._services, self._admission
        await services.loop.raise_if_cancelled()
        mail, first = admission.new_mail(key, text, message_id, user, data), None
        if message_id is None and admission.accept_at_once(mail):
            await admission.wait_stored(mail)
        else:
            with nullcontext() if self._actors.has_room(key) else services.lending_slot():
                first = await admission.accept(mail, may_repeat=message_id is not None, wait=wait)
                if first is None:
                    await admission.wait_stored(mail)
        await services.loop.yield_now()
        return Receipt(key, mail.message.id, duplicate=first is not None)

    async def record(self, key: str, role: Role, text: str, user: str | None, data: Json) -> None:
        await self._admit()
        checked_name("key", key)
        if role not in get_args(Role):
            raise InvalidInput(f"The role is 'user', 'assistant' or 'system', not {role!r:.40}.")
        text, data = checked_content(text, data, self._services.settings.max_message_bytes)
        if user is not None or role == "user":
            user = checked_name("user", key if user is None else user)
        self._actors.refuse_deadlock(key)
        record = Record(key, Message(random_id(), role, text, self._services.now(), user, data))
        self._unanswered.records.add(record)
        inside = self._services.supervisor.is_inside()

        def accept() -> None:
            self._services.refuse_if_closing(from_inside=inside)
            record.message = accepted_at(self._services.now(), record.message)

        recorded: Promise[None] = Promise(self._services.loop)
        with self._services.lending_slot():
            await self._actors.send(key, record, recorded, on_accept=accept)
            await self._actors.wait_on(key, recorded)

    async def end(self, key: str, title: str | None) -> None:
        checked_name("key", key)
        title = checked_title(title)
        if self._actors.handling_key() == key and key in self._services.running:
            self._services.running[key].end_conversation(title=title)
            return
        await self._admit()
        self._actors.refuse_deadlock(key)
        last = self._actors.last_waiting(key)
        # It takes no room, so calls in a row share one place: the mailbox stays bounded.
        ended = last.answer if last and isinstance(last.message, End) else None
        if ended is None:
            ended = Promise(self._services.loop)
            self._actors.post(key, End(self._services.now(), title), ended)
        with self._services.lending_slot():
            await self._actors.wait_on(key, ended)

    async def cancel(self, key: str) -> bool:
        checked_name("key", key)
        await self._services.loop.raise_if_cancelled()
        if self._services.supervisor.closed:
            raise self._services.supervisor.closed_error()
        if key not in self._unanswered.accepted:
            await self._services.loop.yield_now()
            return False
        mail = self._unanswered.of(key)[0]
        mail.stop("cancelled")
        # Not a wait that can deadlock: if that turn is waiting for the caller, it has just stopped.
        outcome = await mail.outcome.wait()
        return isinstance(outcome, Reply) and outcome.status == "cancelled"

    def waiting(self, key: str) -> Waiting | None:
        """The key's conversation, if nothing but its deadline lies ahead."""
        actor = self._actors.actor(key)
        state = actor.state if isinstance(actor, ConversationActor) else None
        return state if isinstance(state, Waiting) and not self._unanswered.of(key) else None

    def close(self) -> None:
        """Release whoever still waits for a reply."""
        for mail in self._unanswered:
            mail.outcome.reject(self._services.supervisor.closed_error())

    def _start_expiry(self, key: str) -> bool:
        """Behind a turn it would hold up all the others, so a busy key is left to its timer."""
        if self._actors.is_idle(key):
            self._actors.post(key, Expire())
            return True
        if isinstance(actor := self._actors.actor(key), ConversationActor):
            actor.enter(actor.state)
        return False

    async def _admit(self) -> None:
        await self._services.loop.raise_if_cancelled()
        self._services.refuse_if_closing()
