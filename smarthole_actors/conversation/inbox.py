"""The way in to conversations: checks a call, accepts it once, and waits for what it needs."""

import functools
from contextlib import nullcontext
from typing import get_args

from smarthole_actors.actors.promise import Promise
from smarthole_actors.conversation.actor import ConversationActor
from smarthole_actors.conversation.inputs import checked_content, checked_name, checked_title
from smarthole_actors.conversation.lifecycle import Waiting
from smarthole_actors.conversation.mail import End, Mail, Record
from smarthole_actors.conversation.services import Services, random_id
from smarthole_actors.errors import ConversationBusy, InvalidInput, TurnFailed
from smarthole_actors.events import Reply, TurnFailure
from smarthole_actors.records import Json, Message, Receipt, Role

_NOTHING_TO_LEND = nullcontext()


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

    async def recover(self) -> None:
        """Take up the deadlines and the mail that an earlier run left."""
        services = self._services
        conversations, pending = await services.journal.read(
            lambda store: (store.open_conversations(), store.pending_mail())
        )
        # No await from here on, or a deadline could fire before the mail that beat it is back.
        for key, conversation_id, deadline in conversations:
            actor = ConversationActor(services, key)
            self._actors.adopt(key, actor)
            actor.enter(Waiting(conversation_id, deadline))
        for key, message, attempts in pending:
            mail = Mail(services.loop, key, message.user)
            mail.message, mail.attempts, mail.stored = message, attempts, Promise(services.loop)
            mail.stored.resolve(None)
            mail.queued.resolve(True)
            self._unanswered.add(mail)
            self._actors.post(key, mail)

    async def ask(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json, wait: bool
    ) -> Reply:
        self._actors.refuse_deadlock(checked_name("key", key))
        with self._services.lending_slot():
            mail, _ = await self._submit(key, text, message_id, user, data, wait)
            if mail.outcome.done:
                await self._services.loop.yield_now()
            outcome = await self._actors.wait_on(key, mail.outcome)
        if isinstance(outcome, TurnFailure):
            failed = TurnFailed(f"The turn failed. {outcome.error}", outcome.conversation_id)
            raise failed from mail.cause
        return outcome

    async def tell(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json, wait: bool
    ) -> Receipt:
        checked_name("key", key)
        with _NOTHING_TO_LEND if self._actors.has_room(key) else self._services.lending_slot():
            mail, duplicate = await self._submit(key, text, message_id, user, data, wait)
        await self._services.loop.yield_now()
        return Receipt(key, message_id or mail.message.id, duplicate)

    async def record(self, key: str, role: Role, text: str, user: str | None, data: Json) -> None:
        await self._admit()
        checked_name("key", key)
        if role not in get_args(Role):
            raise InvalidInput(f"The role is 'user', 'assistant' or 'system', not {role!r:.40}.")
        text, data = checked_content(text, data, self._services.settings.max_message_bytes)
        if user is not None or role == "user":
            user = checked_name("user", key if user is None else user)
        self._actors.refuse_deadlock(key)
        record = Record(key, role, text, user, data)
        self._unanswered.records.add(record)
        inside = self._services.supervisor.is_inside()

        def accept() -> None:
            self._services.refuse_if_closing(from_inside=inside)
            record.requested_at = self._services.now()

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
        ended: Promise[None] = Promise(self._services.loop)
        self._actors.post(key, End(self._services.now(), title), ended)
        with self._services.lending_slot():
            await self._actors.wait_on(key, ended)

    async def cancel(self, key: str) -> bool:
        checked_name("key", key)
        await self._services.loop.raise_if_cancelled()
        if self._services.supervisor.closed:
            raise self._services.supervisor.closed_error()
        if key not in self._unanswered.by_key:
            await self._services.loop.yield_now()
            return False
        mail = self._unanswered.by_key[key][0]
        mail.stop("cancelled")
        # Not a wait that can deadlock: if that turn is waiting for the caller, it has just stopped.
        outcome = await mail.outcome.wait()
        return isinstance(outcome, Reply) and outcome.status == "cancelled"

    def waiting(self, key: str) -> Waiting | None:
        """The key's conversation, if nothing but its deadline lies ahead."""
        actor = self._actors.actor(key)
        quiet = key not in self._unanswered.by_key
        return actor.state if quiet and isinstance(actor, ConversationActor) else None

    def close(self) -> None:
        """Release whoever still waits for a reply."""
        for mail in self._unanswered.by_id.values():
            mail.outcome.reject(self._services.supervisor.closed_error())

    async def _submit(  # noqa: C901
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json, wait: bool
    ) -> tuple[Mail, bool]:
        """The accepted mail with this id, and whether it was accepted before this call."""
        await self._admit()
        services = self._services
        text, data = checked_content(text, data, services.settings.max_message_bytes)
        user = key if user is None else checked_name("user", user)
        id_ = random_id() if message_id is None else checked_name("message_id", message_id)
        while (first := self._unanswered.by_id.get((key, id_))) is not None:
            if not (wait or first.queued.done or self._actors.has_room(key)):
                raise self._actors.full_error(key)
            if await first.queued.wait() and await self._unanswered.is_kept(first):
                return first, True

        mail = self._unanswered.by_id[key, id_] = Mail(services.loop, key, user)
        inside = services.supervisor.is_inside()
        from_own_turn = self._actors.handling_key() == key

        def accept() -> None:
            services.refuse_if_closing(from_inside=inside)
            if mail.withdrawn:
                raise InvalidInput("Its user was forgotten while this message waited for room.")
            self._apply_busy_policy(key, from_own_turn)
            mail.message = message = Message(id_, "user", text, services.now(), user, data)
            mail.stored = services.journal.write(lambda store: store.accept(key, message))
            self._unanswered.add(mail)
            mail.queued.resolve(True)

        try:
            if message_id is not None:
                now = services.now()
                known = await services.journal.read(lambda store: store.outcome(key, id_, now))
                if known is not None:
                    mail.outcome.resolve(known)
                    return mail, True
            if services.settings.on_busy == "reject":
                self._apply_busy_policy(key, from_own_turn)
            await self._actors.send(key, mail, wait=wait, on_accept=accept)
        finally:
            if not mail.queued.done:
                del self._unanswered.by_id[key, id_]
                mail.queued.resolve(False)
        if not await self._unanswered.is_kept(mail):
            await mail.stored.wait()
        return mail, False

    def _apply_busy_policy(self, key: str, from_own_turn: bool) -> None:
        earlier = self._unanswered.by_key.get(key)
        policy = self._services.settings.on_busy
        if earlier and policy == "reject":
            raise ConversationBusy(f"{key!r} is still answering. Send again after its reply.")
        if earlier and policy == "interrupt" and not from_own_turn:
            for mail in earlier:
                mail.stop("interrupted")

    async def _admit(self) -> None:
        await self._services.loop.raise_if_cancelled()
        self._services.refuse_if_closing()
