"""Accepts each message once: repeated ids, full mailboxes and the `on_busy` policy."""

import random

from smarthole_actors.actors.promise import Promise
from smarthole_actors.conversation.inputs import checked_content, checked_name
from smarthole_actors.conversation.mail import Arrival, Mail, accepted_at
from smarthole_actors.conversation.services import Services
from smarthole_actors.errors import ConversationBusy, InvalidInput
from smarthole_actors.records import Json, new_message


class Admission:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._unanswered = services.unanswered
        self._actors = services.actors
        self._random_bits = random.Random().getrandbits  # Ids need no secrecy, and no system call.

    def new_mail(
        self, key: str, text: str, message_id: str | None, user: str | None, data: Json
    ) -> Mail:
        """Check what a call was given."""
        services = self._services
        if services.closing:
            services.refuse_if_closing()
        checked_name("key", key)
        text, data = checked_content(text, data, services.settings.max_message_bytes)
        user = key if user is None else checked_name("user", user)
        if message_id is None:
            message_id = self._random_bits(96).to_bytes(12).hex()
        else:
            checked_name("message_id", message_id)
        return Mail(
            services.loop,
            key,
            new_message(message_id, "user", text, services.now(), user, data),
        )

    def accept_at_once(self, mail: Mail) -> bool:
        """For an id that cannot be a repeat. It does nothing if the key is busy."""
        if not self._actors.is_idle(mail.key):
            return False
        self._keep(mail)
        self._actors.post(mail.key, mail)
        return True

    async def accept(self, mail: Mail, *, may_repeat: bool, wait: bool) -> Mail | None:
        """Return once it is queued: with `None`, or with the mail that had its id first."""
        if may_repeat and (first := await self._unanswered_twin(mail, wait)) is not None:
            return first
        slot = (mail.key, mail.message.id)
        arrival = self._unanswered.arriving[slot] = Arrival(mail, Promise(self._services.loop))
        try:
            if may_repeat and await self._take_over_outcome(mail):
                return mail
            await self._queue(mail, wait)
        finally:
            del self._unanswered.arriving[slot]
            arrival.over.resolve(None)
        return None

    async def wait_stored(self, mail: Mail) -> None:
        try:
            await mail.stored.wait()
        except Exception as refusal:
            self._unanswered.refuse(mail, refusal)
            self._actors.take_back(mail.key, mail)
            raise

    async def _unanswered_twin(self, mail: Mail, wait: bool) -> Mail | None:
        """Mail with the same id. One that is refused while we wait for it does not count."""
        key, message_id, unanswered = mail.key, mail.message.id, self._unanswered
        while True:
            if (twin := unanswered.accepted.get(key, {}).get(message_id)) is not None:
                if await unanswered.is_kept(twin):
                    return twin
            elif (arrival := unanswered.arriving.get((key, message_id))) is None:
                return None
            elif wait or self._actors.has_room(key):
                await arrival.over.wait()
                if arrival.mail.withdrawn and arrival.mail.message.user == mail.message.user:
                    mail.withdraw()
            else:
                raise self._actors.full_error(key)

    async def _take_over_outcome(self, mail: Mail) -> bool:
        key, message = mail.key, mail.message
        known = await self._services.journal.read(
            lambda store: store.outcome(key, message.id, message.at)
        )
        if known is not None:
            mail.outcome.resolve(known)
        return known is not None

    async def _queue(self, mail: Mail, wait: bool) -> None:
        services = self._services
        # Room may come up in another task, which cannot tell who the sender is.
        from_inside = services.supervisor.is_inside()
        from_own_turn = self._actors.handling_key() == mail.key

        def on_accept() -> None:
            services.refuse_if_closing(from_inside=from_inside)
            if mail.withdrawn:
                raise InvalidInput("Its user was forgotten while this message waited for room.")
            self._refuse_if_busy(mail.key)
            if services.settings.on_busy == "interrupt" and not from_own_turn:
                for earlier in self._unanswered.of(mail.key):
                    earlier.stop("interrupted")
            mail.message = accepted_at(services.now(), mail.message)
            self._keep(mail)

        self._refuse_if_busy(mail.key)
        await self._actors.send(mail.key, mail, wait=wait, on_accept=on_accept)

    def _refuse_if_busy(self, key: str) -> None:
        if self._services.settings.on_busy == "reject" and key in self._unanswered.accepted:
            raise ConversationBusy(f"{key!r} is still answering. Send again after its reply.")

    def _keep(self, mail: Mail) -> None:
        mail.stored = self._services.journal.accept(mail.key, mail.message)
        self._unanswered.add(mail)
