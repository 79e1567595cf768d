"""The one actor through which the runtime changes the vault."""

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeAlias, TypeVar, cast

import anyio

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.promise import Promise
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.retrospections import Entry, Removal, RetrospectionFile

T = TypeVar("T")
_Order: TypeAlias = Entry | Callable[[], object]

MAILBOX_SIZE = 4_096
# A rewrite costs the same for one entry as for a thousand. Resting after each lets entries
# gather, which keeps a burst from rewriting the file once per entry.
_REST_PER_SECOND_OF_WORK = 4.0
_LONGEST_REST_SECONDS = 1.0


class VaultWriter(Actor[_Order, Any]):
    def __init__(self, supervisor: Supervisor, files: Files) -> None:
        self._supervisor = supervisor
        self.files = files
        self._file = RetrospectionFile(files)
        self._group = supervisor.group(
            lambda _: self, name="vault writer", mailbox_size=MAILBOX_SIZE, restart=None
        )
        self._rested_at = 0.0

    async def prepend(self, entry: Entry) -> Promise[None]:
        """Return once the entry is queued, with a promise that it is on disk."""
        written: Promise[None] = self._supervisor.promise()
        await self._group.send("", entry, written)
        return written

    async def remove(self, conversation_ids: Collection[str]) -> Removal:
        order = functools.partial(self._file.remove, conversation_ids)
        return cast(Removal, await self._group.ask("", order))

    async def run(self, work: Callable[[Files], T]) -> T:
        """Do other work on the vault: in a thread, in order, with other processes locked out."""

        def order() -> T:
            with self.files.locked():
                return work(self.files)

        return cast(T, await self._group.ask("", order))

    async def receive(self, order: _Order, /) -> object:
        if isinstance(order, Entry):
            await anyio.sleep_until(self._rested_at)
            waiting = self.take_mail(lambda other: isinstance(other, Entry))
            order = functools.partial(self._file.prepend, cast(list[Entry], [order, *waiting]))
        began = anyio.current_time()
        try:
            # A hung disk must not hold up closing. The write is atomic, and the next start
            # looks for its marker before it writes again.
            return await self._supervisor.run_blocking(order, abandon=True)
        finally:
            now = anyio.current_time()
            rest = (now - began) * _REST_PER_SECOND_OF_WORK
            self._rested_at = now + min(rest, _LONGEST_REST_SECONDS)
