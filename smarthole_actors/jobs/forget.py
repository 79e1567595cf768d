"""Removes one user, in an order that leaves nothing in flight to be written back."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.conversation.inbox import Inbox
from smarthole_actors.conversation.validation import checked_name
from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.jobs.supervisor import JobSupervisor
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.retention import Erased
from smarthole_actors.journal.search import Search
from smarthole_actors.journal.store import Store
from smarthole_actors.records import Forgotten
from smarthole_actors.text import counted
from smarthole_actors.vault.writer import VaultWriter

_OUT_OF_REACH = (
    "Copies outside the runtime: what was already sent to views, deliver, reflections, logs or a "
    "model provider, and the vault's backups and version history."
)


@dataclass
class Erasure:
    """What went with a user. `problems` can be mended and tried again; `kept` is on purpose."""

    memories: int = 0
    quotes: int = 0
    problems: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    @contextmanager
    def reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (StorageError, InvalidInput) as error:
            self.problems.append(f"{what}: {error}")


class Forgetter:
    """The work is an actor's, so it finishes even if it cancels the job that asked for it."""

    def __init__(
        self,
        supervisor: Supervisor,
        inbox: Inbox,
        journal: Journal,
        search: Search,
        jobs: JobSupervisor,
        writer: VaultWriter | None,
        unlearn: Callable[[str, Collection[str]], Awaitable[Erasure]],
    ) -> None:
        self._supervisor = supervisor
        self._inbox = inbox
        self._journal = journal
        self._search = search
        self._jobs = jobs
        self._writer = writer
        self._unlearn = unlearn
        self._group = supervisor.group(
            lambda user: _Forgetting(self, user), name="forgetting", restart=None
        )

    async def forget(self, user: str) -> Forgotten:
        checked_name("user", user)
        await self._inbox.admit()
        keys = self._inbox.withdraw(user)
        with self._inbox.lending_slot():
            forgotten = self._supervisor.promise()
            self._group.post(user, keys, forgotten)
            result: Forgotten = await self._group.wait_on(user, forgotten)
            return result

    async def remove(self, user: str, keys: Collection[str]) -> Forgotten:
        journal = self._journal
        traces = await journal.read(lambda store: store.eraser.traces(user))
        erased = await self._erase(user, {*keys, *(trace.key for trace in traces)})

        touched = {conversation_id for each in erased for conversation_id in each.touched}
        joined = touched | {trace.conversation_id for trace in traces}
        entries, problems = 0, []
        if self._writer is not None and joined - {""}:
            # It queues behind any entry that a cancelled job had already handed over.
            removal = await self._writer.remove(joined)
            entries, problems = removal.removed, list(removal.problems)
        unlearned = await self._unlearn(user, joined - {""})  # Mail alone has no conversation.
        problems += unlearned.problems
        if not problems:  # Otherwise the traces stay, so that the next call finds those entries.
            await journal.write(lambda store: store.eraser.drop_traces(user, joined)).wait()
        try:
            await self._search.purge()
        except StorageError as error:
            problems.append(f"The user's words in the search index: {error}")
        if not await journal.read(_scrub):
            problems.append("Old bytes in the journal's log, which another process is reading.")

        return summary(erased, entries, unlearned, problems)

    async def _erase(self, user: str, keys: Collection[str]) -> list[Erased]:
        """Each key by itself: a long turn on one must not keep the others' jobs running."""
        erased: list[Erased] = []
        errors: list[Exception] = []

        async def erase(key: str) -> None:
            try:
                erased.append(each := await self._inbox.erase(key, user))
            except Exception as error:
                errors.append(error)
                return
            await self._jobs.cancel(each.jobs)

        async with open_nursery() as nursery:
            for key in keys:
                nursery.start_soon(erase, key)
        if errors:
            raise errors[0]
        return erased


def summary(
    erased: Collection[Erased], entries: int, unlearned: Erasure, problems: list[str]
) -> Forgotten:
    """What `forget` returns. It adds to `problems` what stays in shared chats."""
    if shared := sum(len(each.touched) - len(each.emptied) for each in erased):
        problems.append(f"Other users' turns in {counted(shared, 'shared conversation')}.")
    if kept := sum(each.state_kept for each in erased):
        problems.append(f"The state of {counted(kept, 'shared chat')}, which may name the user.")
    messages = sum(each.messages for each in erased)
    jobs = sum(len(each.jobs) for each in erased)
    not_removed = (*problems, *unlearned.kept, _OUT_OF_REACH)
    return Forgotten(messages, jobs, entries, not_removed, unlearned.memories, unlearned.quotes)


def _scrub(store: Store) -> bool:
    with store.exclusive():
        return store.eraser.scrub()


class _Forgetting(Actor[Collection[str], Forgotten]):
    def __init__(self, forgetter: Forgetter, user: str) -> None:
        self._forgetter = forgetter
        self._user = user

    async def receive(self, keys: Collection[str], /) -> Forgotten:
        self.stop()
        return await self._forgetter.remove(self._user, keys)
