"""The loop's way to a store: calls wait in one queue, and whatever has gathered shares a commit."""

import logging
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import anyio
from pydantic import ValidationError

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.promise import Promise
from smarthole_actors.actors.thread import OwnThread
from smarthole_actors.errors import StorageError
from smarthole_actors.journal.database import storage_error
from smarthole_actors.journal.store import News, Progress, Store
from smarthole_actors.journal.transcript import TranscriptCache
from smarthole_actors.records import Message

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.journal")

CALLS_PER_COMMIT = 512
TRANSCRIPT_CACHE_BYTES = 64 * 1024 * 1024
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0


class Call(Promise[T]):
    """The store's thread sets `result` or `failure`, and the loop then settles the promise."""

    __slots__ = ("failure", "function", "result", "writes")

    function: Callable[[Store], T]
    writes: bool
    result: T
    failure: Exception | None


class Journal(Actor[None, None]):
    """Listeners hear of committed events in order, before the call that wrote them returns."""

    def __init__(self, supervisor: Supervisor, store: Store, name: str) -> None:
        self._supervisor = supervisor
        self._store = store
        self._name = name
        self._group = supervisor.group(lambda _: self, name="journal", restart=None)
        self._waiting: deque[Call[Any]] = deque()
        self._finished: deque[Call[Any] | News] = deque()
        self._working = False
        self._thread = OwnThread(supervisor.loop, "smarthole_actors journal")
        self._transcripts = TranscriptCache(TRANSCRIPT_CACHE_BYTES if store.blocking else None)
        self.listeners: list[Callable[[News], None]] = []
        self.owed_jobs = self.failed_jobs = 0
        self.cached_transcript = self._transcripts.get
        self.kept: Call[None] = Call(supervisor.loop)
        """Stands for any write that is already made."""
        self.kept.failure = None
        self.kept.resolve(None)

    def accept(self, key: str, message: Message) -> Call[None]:
        if self._store.blocking:
            return self._submit(lambda store: store.accept(key, message), writes=True)
        self._store.accept(key, message)
        return self.kept

    async def advance(
        self,
        steps: Sequence[Progress],
        on_trouble: Callable[[StorageError], None] | None = None,
        after: Call[None] | None = None,
    ) -> None:
        """Keep all of these steps or none. Given `on_trouble`, it insists.

        The steps may share a commit with the earlier write `after`, and are dropped if that fails.
        """
        if not self._store.blocking:
            self._store.advance(*steps)
            self._announce(self._store.news())
            return

        def advance(store: Store) -> None:  # In the thread, before `after` is settled.
            if after is None or after.failure is None:
                store.advance(*steps)

        try:
            await self._outcome(self._submit(advance, writes=True))
        except StorageError as error:
            if on_trouble is None:
                raise
            if after is None or after.failure is None:
                on_trouble(error)
                await self.insist(advance, on_trouble=on_trouble)

    def write(self, function: Callable[[Store], T]) -> Promise[T]:
        """Queue a change. Changes are made in the order of these calls, waited for or not."""
        return self._submit(function, writes=True)

    async def read(self, function: Callable[[Store], T]) -> T:
        return await self._submit(function, writes=False).wait()

    async def insist(
        self,
        function: Callable[[Store], T],
        *,
        writes: bool = True,
        on_trouble: Callable[[StorageError], None] | None = None,
    ) -> T:
        """For work that must not be dropped: try again until the disk allows it."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return await self._outcome(self._submit(function, writes))
            except StorageError as error:
                if pause == _FIRST_PAUSE_SECONDS:
                    logger.error("%s Waiting work goes on once that is mended.", error)
                if on_trouble is not None:
                    on_trouble(error)
            await anyio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def start_transcript(self, conversation_id: str) -> None:
        """Follow a conversation from its first message, which saves reading it back."""
        self._transcripts.put(conversation_id, [])

    async def load_transcript(
        self, conversation_id: str, on_trouble: Callable[[StorageError], None]
    ) -> list[Message]:
        """An open conversation's messages. Only its own actor calls, so no write is under way."""
        found = await self.insist(
            lambda store: store.conversation(conversation_id), writes=False, on_trouble=on_trouble
        )
        messages = list(found.messages) if found else []
        self._transcripts.put(conversation_id, messages)
        return messages

    def drop_transcript(self, conversation_id: str) -> None:
        self._transcripts.drop(conversation_id)

    async def receive(self, _: None, /) -> None:
        try:
            while self._waiting:
                # One round of the loop lets an actor add the step that follows its mail.
                await self._supervisor.loop.yield_now()
                await self._thread.run(self._run_batch)
                self._announce_finished()
        finally:
            self._working = False
            self._announce_finished()

    async def aclose(self) -> None:
        """Commit what is still queued, once the supervisor has closed."""

        def finish() -> None:
            while self._waiting:
                self._run_batch()
            self._store.close()

        if self._store.blocking:
            try:
                await self._thread.run(finish)
            finally:
                self._thread.close()
            self._announce_finished()

    def _submit(self, function: Callable[[Store], T], writes: bool) -> Call[T]:
        if self._supervisor.loop.stopping:
            raise self._supervisor.closed_error()
        call: Call[T] = Call(self._supervisor.loop)
        call.function, call.writes, call.failure = function, writes, None
        if self._store.blocking:
            self._waiting.append(call)
            if not self._working:
                self._working = True
                self._group.nudge()
        else:
            call.resolve(function(self._store))
            if writes:
                self._announce(self._store.news())
        return call

    async def _outcome(self, call: Call[T]) -> T:
        """The write goes ahead anyway, so a stray `Task.cancel` must not make it look failed."""
        while True:
            try:
                return await call.wait()
            except BaseException as error:
                if error is call.error or self._supervisor.loop.as_failure(error) is None:
                    raise

    def _announce_finished(self) -> None:
        while self._finished:
            item = self._finished.popleft()
            if isinstance(item, News):
                self._announce(item)
            elif item.failure is not None:
                item.reject(item.failure)
            else:
                item.resolve(item.result)

    def _announce(self, news: News) -> None:
        self.owed_jobs, self.failed_jobs = news.owed_jobs, news.failed_jobs
        if news.events or news.jobs_changed:
            self._transcripts.follow(news.events)
            for listener in self.listeners:
                listener(news)

    # The rest runs in a thread.

    def _run_batch(self) -> None:
        size = min(len(self._waiting), CALLS_PER_COMMIT)
        batch = [self._waiting.popleft() for _ in range(size)]
        if writes := [call for call in batch if call.writes]:
            self._commit(writes)
        for call in batch:
            if not call.writes:
                try:
                    call.result = call.function(self._store)
                except Exception as error:
                    call.failure = self._translate(error)
        try:
            self._finished.append(self._store.news())
        except (sqlite3.Error, ValidationError):
            logger.exception("The journal's news could not be read, and waits for the next call")
        self._finished += batch

    def _commit(self, calls: list[Call[Any]]) -> None:
        try:
            with self._store.transaction():
                for call in calls:
                    call.result = call.function(self._store)
        except Exception as error:
            locked = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            if len(calls) == 1 or locked:
                for call in calls:
                    call.failure = self._translate(error)
            else:
                # One call at fault, or too large for the room left, must not fail the others.
                self._commit(calls[: len(calls) // 2])
                self._commit(calls[len(calls) // 2 :])

    def _translate(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error | ValidationError):
            return error
        translated = storage_error(self._name, error)
        translated.__cause__ = error
        return translated
