"""The loop's way to a store: calls wait in one queue, and whatever has gathered shares a commit."""

import logging
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from pydantic import ValidationError

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.promise import Promise
from smarthole_actors.errors import StorageError
from smarthole_actors.journal.database import storage_error
from smarthole_actors.journal.store import News, Store
from smarthole_actors.journal.transcript import TranscriptCache
from smarthole_actors.records import Message

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.journal")

CALLS_PER_COMMIT = 512
TRANSCRIPT_CACHE_BYTES = 64 * 1024 * 1024
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0


@dataclass(slots=True)
class _Call:
    function: Callable[[Store], Any]
    writes: bool
    promise: Promise[Any]
    result: Any = None
    error: Exception | None = None


class Journal(Actor[None, None]):
    """Listeners hear of committed events in order, before the call that wrote them returns."""

    def __init__(self, supervisor: Supervisor, store: Store, name: str) -> None:
        self._supervisor = supervisor
        self._store = store
        self._name = name
        self._group = supervisor.group(lambda _: self, name="journal", restart=None)
        self._waiting: deque[_Call] = deque()
        self._finished: deque[_Call | News] = deque()
        self._store_lock = threading.Lock()
        self._transcripts = TranscriptCache(TRANSCRIPT_CACHE_BYTES if store.blocking else None)
        self.listeners: list[Callable[[News], None]] = []
        self.owed_jobs = self.failed_jobs = 0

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
                return await self._submit(function, writes).wait()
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

    async def transcript(
        self, conversation_id: str, on_trouble: Callable[[StorageError], None]
    ) -> Sequence[Message]:
        """An open conversation's messages. Only its own actor calls, so no write is under way."""
        messages = self._transcripts.get(conversation_id)
        if messages is None:
            found = await self.insist(
                lambda store: store.conversation(conversation_id),
                writes=False,
                on_trouble=on_trouble,
            )
            messages = list(found.messages) if found else []
            self._transcripts.put(conversation_id, messages)
        return messages

    def drop_transcript(self, conversation_id: str) -> None:
        self._transcripts.drop(conversation_id)

    async def receive(self, _: None, /) -> None:
        while self._waiting:
            try:
                await self._supervisor.run_blocking(self._run_batch)
            finally:
                self._announce_finished()

    async def aclose(self) -> None:
        """Commit what is still queued, once the supervisor has closed."""

        def finish() -> None:
            while self._waiting:
                self._run_batch()
            with self._store_lock:
                self._store.close()

        if self._store.blocking:
            await self._supervisor.run_blocking(finish)
            self._announce_finished()

    def _submit(self, function: Callable[[Store], T], writes: bool) -> Promise[T]:
        if self._supervisor.closed:
            raise self._supervisor.closed_error()
        promise: Promise[T] = Promise(self._supervisor.loop)
        if self._store.blocking:
            self._waiting.append(_Call(function, writes, promise))
            self._group.nudge()
        else:
            promise.resolve(function(self._store))
            if writes:
                self._announce(self._store.news())
        return promise

    def _announce_finished(self) -> None:
        while self._finished:
            item = self._finished.popleft()
            if isinstance(item, News):
                self._announce(item)
            elif item.error is not None:
                item.promise.reject(item.error)
            else:
                item.promise.resolve(item.result)

    def _announce(self, news: News) -> None:
        self.owed_jobs, self.failed_jobs = news.owed_jobs, news.failed_jobs
        if news.events or news.jobs_changed:
            for event in news.events:
                self._transcripts.follow(event)
            for listener in self.listeners:
                listener(news)

    # The rest runs in a thread.

    def _run_batch(self) -> None:
        with self._store_lock:
            size = min(len(self._waiting), CALLS_PER_COMMIT)
            batch = [self._waiting.popleft() for _ in range(size)]
            if writes := [call for call in batch if call.writes]:
                self._commit(writes)
            for call in batch:
                if not call.writes:
                    try:
                        call.result = call.function(self._store)
                    except Exception as error:
                        call.error = self._translate(error)
            try:
                self._finished.append(self._store.news())
            except (sqlite3.Error, ValidationError):
                logger.exception(
                    "The journal's news could not be read, and waits for the next call"
                )
            self._finished += batch

    def _commit(self, calls: list[_Call]) -> None:
        try:
            with self._store.transaction():
                for call in calls:
                    call.result = call.function(self._store)
        except Exception as error:
            locked = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            if len(calls) == 1 or locked:
                for call in calls:
                    call.error = self._translate(error)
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
