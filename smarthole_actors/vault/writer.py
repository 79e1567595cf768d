"""THE VAULT-WRITER ACTOR: the one way in which the runtime changes the vault."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar, cast

import anyio

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.loops import Promise
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.retrospections import Entry, Removal, RetrospectionFile

T = TypeVar("T")

MAILBOX_SIZE = 4_096
# A rewrite costs the same for one entry as for a thousand. Resting after each lets entries
# gather, which keeps a burst from rewriting the file once per entry.
_REST_PER_SECOND_OF_WORK = 4.0
_LONGEST_REST_SECONDS = 1.0


class Prepend(NamedTuple):
    """Put an entry on top of the retrospection file."""

    entry: Entry


class Change(NamedTuple):
    """Do any other work on the vault."""

    work: Callable[[Files], object]


class VaultWriter(Actor[Prepend | Change, Any]):
    """It works in a thread, one message after the other, with other processes locked out."""

    def __init__(self, supervisor: Supervisor, files: Files) -> None:
        self._supervisor = supervisor
        self.files = files
        self._file = RetrospectionFile(files)
        self._group = supervisor.group(
            lambda _: self, name="vault writer", mailbox_size=MAILBOX_SIZE, restart=None
        )
        self._rested_at = 0.0

    async def submit(self, message: Prepend | Change) -> Promise[Any]:
        """Return once the message is in the mailbox, with the promise of its result."""
        done = self._supervisor.promise()
        await self._group.send("", message, done)
        return done

    async def run(self, work: Callable[[Files], T]) -> T:
        return cast(T, await self._group.ask("", Change(work)))

    async def remove(self, conversation_ids: Collection[str]) -> Removal:
        return await self.run(lambda _: self._file.remove(conversation_ids))

    async def receive(self, message: Prepend | Change, /) -> object:
        work: Callable[[], object]
        if isinstance(message, Prepend):
            await anyio.sleep_until(self._rested_at)
            batch = [message, *self.take_mail(lambda other: isinstance(other, Prepend))]
            entries = [each.entry for each in cast(list[Prepend], batch)]
            work = functools.partial(self._file.prepend, entries)
        else:
            work = functools.partial(self._change, message)
        began = anyio.current_time()
        try:
            # A hung disk must not hold up closing. The write is atomic, and the next start
            # looks for its marker before it writes again.
            return await self._supervisor.run_blocking(work, abandon=True)
        finally:
            now = anyio.current_time()
            rest = (now - began) * _REST_PER_SECOND_OF_WORK
            self._rested_at = now + min(rest, _LONGEST_REST_SECONDS)

    def _change(self, change: Change) -> object:
        with self.files.locked():
            return change.work(self.files)
