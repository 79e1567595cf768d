"""The loop's way to a store: calls wait in one queue, and whatever has gathered shares a commit."""

import logging
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import anyio
from pydantic import ValidationError

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.actors.promise import Promise
from smarthole_actors.actors.thread import OwnThread
from smarthole_actors.errors import StorageError
from smarthole_actors.journal.calls import Acceptance, Advance, Call, FunctionCall, PromisedCall
from smarthole_actors.journal.database import storage_error
from smarthole_actors.journal.store import News, Progress, Store
from smarthole_actors.journal.transcript import TranscriptCache
from smarthole_actors.records import Message

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.journal")

CALLS_PER_COMMIT = 2_048
TRANSCRIPT_CACHE_BYTES = 64 * 1024 * 1024
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0


class _Done:
    """An awaitable that is over at once, and costs less than a coroutine."""

    __await__: Any = ().__iter__


_DONE: Awaitable[None] = _Done()


class Journal(Actor[None, None]):
    """Listeners hear of committed events in order, before the call that wrote them returns."""

    def __init__(self, supervisor: Supervisor, store: Store, name: str) -> None:
        self._supervisor = supervisor
        self._loop = supervisor.loop
        self._store = store
        self._blocking = store.blocking
        self._name = name
        self._group = supervisor.group(lambda _: self, name="journal", restart=None)
        self._waiting: deque[Call] = deque()
        self._finished: deque[Call | News] = deque()
        self._working = False
        self._thread = OwnThread(supervisor.loop, "smarthole_actors journal")
        self._transcripts = TranscriptCache(TRANSCRIPT_CACHE_BYTES if store.blocking else None)
        self.listeners: list[Callable[[News], None]] = []
        self.owed_jobs = self.failed_jobs = 0
        self.cached_transcript = self._transcripts.get
        self.kept: PromisedCall[None] = PromisedCall(supervisor.loop)
        """Stands for any write that is already made."""
        self.kept.resolve(None)

    def accept(self, key: str, message: Message) -> PromisedCall[None]:
        if not self._blocking:
            return self.kept
        call = Acceptance(self._loop, key, message)
        self._enqueue(call)
        return call

    def advance(
        self,
        steps: Sequence[Progress],
        on_trouble: Callable[[StorageError], None] | None = None,
        after: PromisedCall[None] | None = None,
    ) -> Awaitable[None]:
        """Keep all of these steps or none. Given `on_trouble`, it insists.

        The steps are dropped if the earlier write `after` fails. The wait is a `Pause`, so only a
        handler may call this, and outside of any cancel scope.
        """
        if self._blocking:
            return self._advance(Advance(self._supervisor.workers, steps, after), on_trouble)
        for step in steps:
            self._store.advance(step)
        self._announce(self._store.news())
        return _DONE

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
                await self._loop.yield_now()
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

        if self._blocking:
            try:
                await self._thread.run(finish)
            finally:
                self._thread.close()
            self._announce_finished()

    async def _advance(
        self, call: Advance, on_trouble: Callable[[StorageError], None] | None
    ) -> None:
        self._enqueue(call)
        await call
        if self._loop.stopping:
            raise self._supervisor.closed_error()
        if call.failure is not None:
            if on_trouble is None or not isinstance(call.failure, StorageError):
                raise call.failure
            if call.is_wanted():
                on_trouble(call.failure)
                await self.insist(call.apply, on_trouble=on_trouble)

    def _submit(self, function: Callable[[Store], T], writes: bool) -> Promise[T]:
        call = FunctionCall(self._loop, function, writes)
        self._enqueue(call)
        return call

    def _enqueue(self, call: Call) -> None:
        if self._loop.stopping:
            raise self._supervisor.closed_error()
        if self._blocking:
            self._waiting.append(call)
            if not self._working:
                self._working = True
                self._group.nudge()
        else:
            call.apply(self._store)
            call.settle()
            if call.writes:
                self._announce(self._store.news())

    async def _outcome(self, call: Promise[T]) -> T:
        """The write goes ahead anyway, so a stray `Task.cancel` must not make it look failed."""
        while True:
            try:
                return await call.wait()
            except BaseException as error:
                if error is call.error or self._loop.as_failure(error) is None:
                    raise

    def _announce_finished(self) -> None:
        while self._finished:
            item = self._finished.popleft()
            if isinstance(item, News):
                self._announce(item)
            else:
                item.settle()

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
                    call.apply(self._store)
                except Exception as error:
                    call.failure = self._translate(error)
        try:
            self._finished.append(self._store.news())
        except (sqlite3.Error, ValidationError):
            logger.exception("The journal's news could not be read, and waits for the next call")
        self._finished += batch

    def _commit(self, calls: list[Call]) -> None:
        try:
            with self._store.transaction():
                for call in calls:
                    call.apply(self._store)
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
