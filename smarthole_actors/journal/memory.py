"""The store of a runtime without a vault."""

import heapq
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime

from smarthole_actors.events import (
    MessageAdded,
    Outcome,
    Retrospection,
    StoredEvent,
    TurnOutcome,
    stamp,
)
from smarthole_actors.journal.memory_jobs import MemoryJobs
from smarthole_actors.journal.store import (
    DELIVERY,
    Erased,
    News,
    OpenConversation,
    PendingMail,
    Progress,
    Retention,
    Trace,
)
from smarthole_actors.journal.transcript import conversation_of, user_of
from smarthole_actors.records import Conversation, Job, Message

ENDED_IN_ALL = 1_000


@dataclass(slots=True)
class _Thread:
    """One conversation's events, and the jobs that still need them."""

    id: str
    key: str
    outcomes: dict[str, Outcome]
    """Those of its whole key, by message id."""
    ended_at: datetime | None = None
    events: list[StoredEvent] = field(default_factory=list)
    jobs: tuple[int, ...] = ()


class MemoryStore(MemoryJobs):
    """Beyond `retention`, it keeps the last 1,000 ended conversations that are owed nothing."""

    blocking = False

    def __init__(self, retention: Retention) -> None:
        super().__init__()
        self._retention = retention
        # Starting from the time keeps an earlier process's cursors in the past.
        self.position = time.time_ns() // 1_000
        self._new_events: list[StoredEvent] = []
        self._jobs_changed = False
        self._threads: dict[str, _Thread] = {}
        self._by_key: dict[str, dict[str, _Thread]] = {}
        self._spare: OrderedDict[str, _Thread] = OrderedDict()
        self._outcomes: dict[str, dict[str, Outcome]] = {}

    def transaction(self) -> AbstractContextManager[None]:
        return nullcontext()

    def news(self) -> News:
        failed = self.failed
        news = News(self._new_events, len(self._jobs) - failed, failed, self._jobs_changed)
        self._new_events, self._jobs_changed = [], False
        return news

    def close(self) -> None:
        pass

    def accept(self, key: str, message: Message) -> None:
        pass

    def advance(self, step: Progress) -> None:
        thread = self._threads.get(step.conversation_id) or self._open(step.events[0])
        outcome = None
        for event in step.events:
            self._append(thread, event)
            if isinstance(event, TurnOutcome):
                outcome = event
                for message_id in event.message_ids:
                    thread.outcomes[message_id] = event
            elif event.type == "ended":
                thread.ended_at = event.at
        for kind in step.owed:
            carried = outcome if kind == DELIVERY else None
            thread.jobs += (self._add_job(kind, thread.key, thread.id, carried),)
        if thread.ended_at is not None:
            self._apply_retention(thread)

    def open_conversations(self) -> list[OpenConversation]:
        return []

    def pending_mail(self) -> list[PendingMail]:
        return []

    def outcome(self, key: str, message_id: str, now: datetime) -> Outcome | None:
        outcome = self._outcomes.get(key, {}).get(message_id)
        window = self._retention.dedupe_window
        return None if outcome and window is not None and now - outcome.at > window else outcome

    def conversation(self, conversation_id: str) -> Conversation | None:
        thread = self._threads.get(conversation_id)
        return conversation_of(thread.events) if thread else None

    def conversations(self, key: str, limit: int | None = None) -> list[Conversation]:
        threads = self._threads_of(key)[-limit if limit else 0 :]
        return [conversation_of(thread.events) for thread in threads]

    def events(self, key: str | None, after: int, until: int, limit: int) -> list[StoredEvent]:
        threads = self._threads.values() if key is None else self._threads_of(key)
        wanted = (
            event
            for thread in threads
            for event in thread.events
            if after < int(event.cursor) <= until
        )
        return heapq.nsmallest(limit, wanted, key=lambda event: int(event.cursor))

    def finish_job(self, job_id: int, event: Retrospection | None = None) -> None:
        if job_id in self._jobs:
            thread = self._threads[self._jobs[job_id].conversation_id]
            self._remove_jobs(thread, [job_id])
            if event is not None:
                self._append(thread, event)
            self._apply_retention(thread)

    def fail_job(self, job_id: int, error: str) -> None:
        if job_id in self._jobs:
            job = self._set_state(job_id, "failed", error)
            self._apply_retention(self._threads[job.conversation_id])

    def retry_jobs(self, job_ids: Collection[int] | None) -> list[Job]:
        self._jobs_changed = True
        failed = [job for job in self.jobs("failed") if job_ids is None or job.id in job_ids]
        for job in failed:
            self._spare.pop(job.conversation_id, None)
        return [self._set_state(job.id, "owed", job.error) for job in failed]

    def traces(self, user: str) -> list[Trace]:
        return [
            Trace(thread.key, thread.id)
            for thread in self._threads.values()
            if any(user_of(event) == user for event in thread.events)
        ]

    def erase(self, key: str, user: str) -> Erased:
        erased = Erased(0, [], [], [])
        messages = 0
        for thread in self._threads_of(key):
            theirs = [event for event in thread.events if user_of(event) == user]
            if theirs:
                messages += sum(isinstance(event, MessageAdded) for event in theirs)
                _forget_outcomes(thread, theirs)
                self._erase_from(thread, user, erased)
        return erased._replace(messages=messages)

    def drop_traces(self, user: str, conversation_ids: Collection[str]) -> None:
        pass

    def scrub(self) -> bool:
        return True

    def sweep(self, now: datetime) -> bool:
        if self._retention.age is not None:
            for thread in list(self._spare.values()):
                old = thread.ended_at and now - thread.ended_at > self._retention.age
                if old and not thread.jobs:
                    self._drop(thread)
        return False

    def _threads_of(self, key: str) -> list[_Thread]:
        return list(self._by_key.get(key, {}).values())

    def _open(self, first: StoredEvent) -> _Thread:
        thread = _Thread(first.conversation_id, first.key, self._outcomes.setdefault(first.key, {}))
        self._threads[thread.id] = self._by_key.setdefault(thread.key, {})[thread.id] = thread
        return thread

    def _append(self, thread: _Thread, event: StoredEvent) -> None:
        self.position += 1
        stamp(event, str(self.position))
        thread.events.append(event)
        self._new_events.append(event)

    def _erase_from(self, thread: _Thread, user: str, erased: Erased) -> None:
        thread.events = [
            event
            for event in thread.events
            if user_of(event) != user and not isinstance(event, Retrospection)
        ]
        deliveries = self._deliveries.get(thread.key, {})
        doomed = [
            job_id
            for job_id in thread.jobs
            if job_id not in deliveries or deliveries[job_id].user == user
        ]
        self._remove_jobs(thread, doomed)
        erased.jobs.extend(doomed)
        erased.touched.append(thread.id)
        if any(map(user_of, thread.events)):
            self._apply_retention(thread)
        else:
            erased.emptied.append(thread.id)
            self._drop(thread)

    def _remove_jobs(self, thread: _Thread, job_ids: Collection[int]) -> None:
        for job_id in job_ids:
            self._remove_job(job_id)
        thread.jobs = tuple(job_id for job_id in thread.jobs if job_id not in job_ids)

    def _apply_retention(self, thread: _Thread) -> None:
        if thread.ended_at is None:
            return
        if all(self._jobs[job_id].state == "failed" for job_id in thread.jobs):
            self._spare[thread.id] = thread
        count = self._retention.count
        if count is not None and len(self._by_key[thread.key]) > count:
            ended = [other for other in self._threads_of(thread.key) if other.ended_at]
            for surplus in ended[:-count]:
                if not surplus.jobs:
                    self._drop(surplus)
        while len(self._spare) > ENDED_IN_ALL:
            self._drop(next(iter(self._spare.values())))

    def _drop(self, thread: _Thread) -> None:
        self._remove_jobs(thread, thread.jobs)
        _forget_outcomes(thread, thread.events)
        self._spare.pop(thread.id, None)
        del self._threads[thread.id], self._by_key[thread.key][thread.id]
        if not self._by_key[thread.key]:
            del self._by_key[thread.key], self._outcomes[thread.key]


def _forget_outcomes(thread: _Thread, events: Iterable[StoredEvent]) -> None:
    for event in events:
        if isinstance(event, TurnOutcome):
            for message_id in event.message_ids:
                if thread.outcomes.get(message_id) is event:
                    del thread.outcomes[message_id]
