"""The event loop's way to the store.

On disk, calls wait in one queue, and whatever has gathered shares a transaction on the journal's
thread. In memory nothing outlasts a crash, so a call runs in place and a turn waits for nothing.
"""

import functools
import logging
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypeVar

import anyio
from pydantic import ValidationError

from smarthole_actors.actors import Supervisor
from smarthole_actors.actors.loops import Loop, Promise
from smarthole_actors.actors.threads import OwnThread
from smarthole_actors.backoff import Backoff
from smarthole_actors.errors import StorageError
from smarthole_actors.events import Outcome
from smarthole_actors.journal.commit import Commit
from smarthole_actors.journal.keys import EMPTY_STATE
from smarthole_actors.journal.store import MessageRef, Store, is_locked, storage_error
from smarthole_actors.journal.tables import News
from smarthole_actors.journal.transcript import TranscriptCache, fold
from smarthole_actors.records import Conversation, Message

T = TypeVar("T")
K = TypeVar("K")
OnTrouble: TypeAlias = Callable[[StorageError], None]

logger = logging.getLogger("smarthole_actors.journal")

CALLS_PER_TRANSACTION = 2_048
TRANSCRIPT_CACHE_BYTES = 64 * 1024 * 1024
LARGE_TRANSCRIPT_CACHE_BYTES = 1024 * 1024 * 1024
LARGE_TRANSCRIPTS_KEPT = timedelta(minutes=5)
SWEEP_EVERY = timedelta(hours=1)
POLL_EVERY = timedelta(seconds=2)

_UNWRITTEN_BYTES = 64 * 1024
_EVENTS_PER_READ = 32
_BACKOFF = Backoff(first=0.1, longest=5.0)


class Call(Promise[T]):
    """A function of the store. The journal's thread runs it, and the loop then settles it."""

    __slots__ = ("failure", "function", "on_failure", "result", "writes")

    result: T

    def __init__(self, loop: Loop, function: Callable[[Store], T], *, writes: bool) -> None:
        super().__init__(loop)
        self.function = function
        self.writes = writes
        self.failure: Exception | None = None
        self.on_failure: Callable[[Exception], None] | None = None

    def settle(self) -> None:
        on_failure, self.on_failure = self.on_failure, None
        del self.function
        if self.failure is None:
            self.resolve(self.result)
        else:
            self.reject(self.failure)
            if on_failure is not None:
                on_failure(self.failure)


class Journal:
    """Listeners hear of kept events in order, before the call that wrote them returns.

    Attributes:
        nothing_to_store: Stands for a write that is already made.
    """

    def __init__(self, supervisor: Supervisor, store: Store) -> None:
        self._supervisor = supervisor
        self._loop = supervisor.loop
        self._store = store
        self._waiting: deque[Call[Any]] = deque()
        self._finished: deque[Call[Any] | News] = deque()
        self._lookups: dict[str, tuple[list[Any], Call[Any]]] = {}
        self._watching_large = False
        self._working = False
        self._thread = OwnThread(supervisor.loop, "smarthole_actors journal")
        self._transcripts = TranscriptCache(TRANSCRIPT_CACHE_BYTES, LARGE_TRANSCRIPT_CACHE_BYTES)
        self.durable = store.durable
        self.listeners: list[Callable[[News], None]] = []
        self.nothing_to_store: Call[None] = Call(self._loop, lambda _: None, writes=False)
        self.nothing_to_store.resolve(None)

    @property
    def job_counts(self) -> tuple[int, int]:
        """How many jobs are owed, and how many have failed."""
        return self._store.jobs.owed, self._store.jobs.failed

    @property
    def has_states(self) -> bool:
        return self._store.keys.has_states

    async def outcome(self, message: MessageRef, now: datetime) -> Outcome | None:
        """How a message was answered, if it was."""
        return await self._look_up(
            "outcome", lambda store, all_: store.outcomes(all_, now), message
        )

    async def state(self, key: str) -> str:
        """The key's state, as JSON."""
        found = await self._look_up("state", lambda store, keys: store.keys.states(keys), key)
        return found or EMPTY_STATE

    async def timer_names(self, key: str) -> set[str]:
        names = await self._look_up("timers", lambda store, keys: store.keys.timer_names(keys), key)
        return names or set()

    def accept(
        self,
        keep: Callable[[Store], None],
        on_failure: Callable[[Exception], None],
        *,
        needed: bool,
    ) -> Call[None]:
        """Have `keep` store mail until it is dealt with. In memory, only if it is `needed`."""
        if not (self.durable or needed):
            return self.nothing_to_store
        call = self._submit(keep, True)
        if call.error is not None:
            raise call.error
        call.on_failure = on_failure
        return call

    async def save_step(self, mail: MessageRef, step_id: str, record: str) -> None:
        """A step that finishes while the runtime closes is still kept, by the last transaction."""

        def save(store: Store) -> None:
            store.save_step(mail, step_id, record)

        if self._loop.stopping:
            self._waiting.append(Call(self._loop, save, writes=True))
        else:
            await self.insist(save)

    async def commit(
        self, commit: Commit, on_trouble: OnTrouble | None = None, after: Call[None] | None = None
    ) -> bool:
        """Keep a step of a conversation. Given `on_trouble`, it insists.

        It may share a transaction with the earlier write `after`. If that fails, the commit is
        dropped and the result is false.
        """

        def apply(store: Store) -> bool:
            if wanted := after is None or after.failure is None:
                store.apply(commit)
            return wanted

        new = commit.open.conversation_id if commit.open and commit.opens else None
        if new is not None:  # Following it from its first message saves reading it back.
            self._transcripts.put(new, [])
        kept = False
        try:
            if not self.durable:
                kept = self._apply_in_memory(apply)
            elif on_trouble is None:
                kept = await self.write(apply).wait()
            else:
                kept = await self.insist(apply, on_trouble=on_trouble)
        finally:
            if new is not None and not kept:
                self._transcripts.drop(new)
        return kept

    def write(self, function: Callable[[Store], T]) -> Promise[T]:
        """Queue a change. Changes are made in the order of these calls, waited for or not."""
        return self._submit(function, True)

    async def read(self, function: Callable[[Store], T]) -> T:
        if not self.durable:  # Or reading page after page would hold the loop.
            await self._loop.yield_now()
        return await self._submit(function, False).wait()

    async def insist(
        self,
        function: Callable[[Store], T],
        *,
        writes: bool = True,
        on_trouble: OnTrouble | None = None,
    ) -> T:
        """For work that must not be dropped: try again until the disk allows it."""
        return await self.retrying(lambda: self._submit(function, writes).wait(), on_trouble)

    async def retrying(self, call: Callable[[], Awaitable[T]], on_trouble: OnTrouble | None) -> T:
        failures = 0
        while True:
            try:
                return await call()
            except StorageError as error:
                failures += 1
                if failures == 1:
                    logger.error("%s Waiting work goes on once that is mended.", error)
                if on_trouble is not None:
                    on_trouble(error)
            await anyio.sleep(_BACKOFF.pause_after(failures))

    async def conversations(self, key: str, limit: int | None) -> list[Conversation]:
        return await self.read(lambda store: store.conversations(key, limit))

    async def conversation(self, key: str, conversation_id: str) -> Conversation | None:
        found = await self.read(lambda store: store.conversation(conversation_id))
        return found if found is not None and found.key == key else None

    async def attachment(self, key: str, attachment_id: str) -> bytes | None:
        return await self.read(lambda store: store.attachment(key, attachment_id))

    def cached_transcript(self, conversation_id: str) -> list[Message] | None:
        return self._transcripts.get(conversation_id)

    async def load_transcript(self, conversation_id: str, on_trouble: OnTrouble) -> list[Message]:
        """Read an open conversation back, in pages that others' writes can pass.

        No commit of its key may be under way meanwhile.
        """
        messages: list[Message] = []
        after = 0
        while True:
            read = functools.partial(
                Store.next_events,
                conversation_id=conversation_id,
                after=after,
                limit=_EVENTS_PER_READ,
            )
            events = await self.insist(read, writes=False, on_trouble=on_trouble)
            for event in events:
                fold(messages, event)
            if len(events) < _EVENTS_PER_READ:
                self._transcripts.put(conversation_id, messages)
                return messages
            after = int(events[-1].cursor)
            await self._loop.yield_now()

    def drop_transcript(self, conversation_id: str) -> None:
        self._transcripts.drop(conversation_id)

    def keep_sweeping(self) -> None:
        """Drop old ids and conversations from now on, in short transactions."""

        async def sweep() -> None:
            now = self._supervisor.now()
            while await self.write(lambda store: store.pruner.sweep(now)).wait():
                await self._loop.yield_now()

        self._repeat(sweep, SWEEP_EVERY)

    def keep_polling(self) -> None:
        """Any call brings news of what other processes wrote, and a quiet runtime makes none."""
        self._repeat(lambda: self.read(lambda store: None), POLL_EVERY)

    async def aclose(self, last: Callable[[Store], None]) -> None:
        """Write what is still queued, and then `last`, once the supervisor has closed."""
        if self.durable:
            self._waiting.append(Call(self._loop, last, writes=True))

        def finish() -> None:
            while self._waiting:
                self._run_batch(self._take_batch())
            self._store.close()

        if not self.durable:
            finish()
            return
        try:
            await self._thread.run(finish)
        finally:
            self._thread.close()
        self._announce_finished()

    async def _look_up(
        self, what: str, find: Callable[[Store, Collection[K]], Mapping[K, T]], wanted: K
    ) -> T | None:
        """All who ask for the same kind of thing meanwhile share one query."""
        if not self.durable:
            return find(self._store, (wanted,)).get(wanted)
        if what not in self._lookups:
            asked: list[K] = []
            self._lookups[what] = asked, self._submit(lambda store: find(store, asked), False)
        asked, call = self._lookups[what]
        asked.append(wanted)
        found: Mapping[K, T] = await call.wait()
        return found.get(wanted)

    def _watch_large_transcripts(self) -> None:
        self._transcripts.drop_unused_large()
        self._watching_large = self._transcripts.has_large
        if self._watching_large:
            again = self._supervisor.now() + LARGE_TRANSCRIPTS_KEPT
            self._supervisor.deadlines.call_at(again, self._watch_large_transcripts)

    def _repeat(self, chore: Callable[[], Awaitable[None]], every: timedelta) -> None:
        supervisor = self._supervisor
        supervisor.spawn(chore)
        again = functools.partial(self._repeat, chore, every)
        supervisor.deadlines.call_at(supervisor.now() + every, again)

    def _apply_in_memory(self, apply: Callable[[Store], bool]) -> bool:
        kept = apply(self._store)
        if self._store.tables.unwritten_bytes > _UNWRITTEN_BYTES:
            self._store.flush()
        self._announce(self._store.take_news())
        return kept

    def _submit(self, function: Callable[[Store], T], writes: bool) -> Call[T]:
        if self._loop.stopping:
            raise self._supervisor.closed_error()
        call = Call(self._loop, function, writes=writes)
        if not self.durable:
            self._store.flush()
            self._run_batch([call])
            self._announce_finished()
            return call
        self._waiting.append(call)
        if not self._working:
            self._working = True
            self._supervisor.spawn(self._work_off)
        return call

    async def _work_off(self) -> None:
        try:
            while self._waiting:
                # One round of the loop lets an actor add the step that follows its mail.
                await self._loop.yield_now()
                await self._thread.run(functools.partial(self._run_batch, self._take_batch()))
                self._announce_finished()
        finally:
            self._working = False
            self._announce_finished()

    def _take_batch(self) -> list[Call[Any]]:
        self._lookups.clear()
        size = min(len(self._waiting), CALLS_PER_TRANSACTION)
        return [self._waiting.popleft() for _ in range(size)]

    def _announce_finished(self) -> None:
        while self._finished:
            item = self._finished.popleft()
            if isinstance(item, News):
                self._announce(item)
            else:
                item.settle()

    def _announce(self, news: News) -> None:
        if news.events or news.timers or news.jobs_changed:
            self._transcripts.follow(news.events)
            if self._transcripts.has_large and not self._watching_large:
                self._watch_large_transcripts()
            for listener in self.listeners:
                listener(news)

    # On disk, the rest runs in the journal's thread.

    def _run_batch(self, batch: list[Call[Any]]) -> None:
        if writes := [call for call in batch if call.writes]:
            self._write_together(writes)
        for call in batch:
            if not call.writes:
                self._read_alone(call)
        try:
            self._store.notice_other_writers()
        except (sqlite3.Error, ValidationError):
            logger.exception("What other processes wrote could not be read, and is tried again")
        self._finished.append(self._store.take_news())
        self._finished += batch

    def _read_alone(self, call: Call[Any]) -> None:
        try:
            call.result = call.function(self._store)
        except Exception as error:
            if self._store.mend(error):
                self._read_alone(call)
            else:
                call.failure = self._translate(error)

    def _write_together(self, calls: list[Call[Any]]) -> None:
        try:
            with self._store.transaction():
                for call in calls:
                    call.result = call.function(self._store)
        except Exception as error:
            if self._store.mend(error):
                self._write_together(calls)
            elif len(calls) == 1 or is_locked(error) or isinstance(error, StorageError):
                for call in calls:
                    call.failure = self._translate(error)
            else:
                # One call at fault, or too large for the room left, must not fail the others.
                self._write_together(calls[: len(calls) // 2])
                self._write_together(calls[len(calls) // 2 :])

    def _translate(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error | ValidationError):
            return error
        translated = storage_error(self._store.name, error)
        translated.__cause__ = error
        return translated
