"""The conversations' part in forgetting a user."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from smarthole_actors.actors.promise import Promise
from smarthole_actors.conversation.inputs import checked_name
from smarthole_actors.conversation.mail import Erase
from smarthole_actors.conversation.services import Services
from smarthole_actors.journal.store import Erased


class Eraser:
    def __init__(self, services: Services) -> None:
        self._services = services

    @asynccontextmanager
    async def withdrawing(self, user: str) -> AsyncIterator[set[str]]:
        """Stop all that the user has on its way, and give the keys that it was meant for."""
        services, unanswered = self._services, self._services.unanswered
        checked_name("user", user)
        await services.loop.raise_if_cancelled()
        services.refuse_if_closing()
        mail = [each for each in unanswered if each.message.user == user]
        records = [each for each in unanswered.records if each.message.user == user]
        keys = {each.key for each in mail} | {each.key for each in records}
        for key in keys:
            services.actors.refuse_deadlock(key)
        for each in mail:
            each.withdraw()
        for record in records:
            record.withdrawn = True
        with services.lending_slot():
            yield keys

    async def erase(self, key: str, user: str) -> Erased:
        """Remove what the user said on a key, once the turns that are ahead have run."""
        actors = self._services.actors
        actors.refuse_deadlock(key)
        erased: Promise[Erased] = Promise(self._services.loop)
        actors.post(key, Erase(user), erased)
        return await actors.wait_on(key, erased)
