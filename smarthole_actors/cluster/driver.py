"""Applies the lifecycle's commits to one key's state in Restate, for the length of one handler."""

import zlib
from datetime import datetime, timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.durable import Moment, send
from smarthole_actors.cluster.ledger import Ledger, Running
from smarthole_actors.cluster.wire import (
    CHAT,
    DELIVERIES,
    LANE,
    NOTIFIER,
    Owed,
    Place,
    Stored,
    Target,
)
from smarthole_actors.conversation.lifecycle import TICK, Lifecycle, TurnResult
from smarthole_actors.events import TurnFailure
from smarthole_actors.journal.commit import DELIVERY, Commit, Open
from smarthole_actors.records import Message
from smarthole_actors.settings import Settings

_KILLED = "The turn was killed in Restate."


class Timer(BaseModel):
    due: datetime


class Driver:
    """Only a handler that has the key to itself may make one."""

    def __init__(self, ctx: restate.ObjectContext, ledger: Ledger, moment: Moment) -> None:
        self._ctx = ctx
        self._ledger = ledger
        self._head = head = ledger.head
        self._now, self._policy = moment.now, moment.policy
        self._lifecycle = Lifecycle(
            moment.policy.idle_timeout,
            Settings().approval_timeout,
            tuple(moment.policy.kinds),
            moment.policy.delivers,
            new_conversation_id=lambda _: moment.run_id,
        )
        self._rung_for = head.position
        if (left := head.running) is not None:
            where = (head.key, head.conversation_id or "", self._now)
            killed = TurnFailure(*where, left.user, (left.message_id,), "", (), _KILLED)
            self.finish(TurnResult(killed))

    def begin(self, key: str, message: Message, running: Running) -> None:
        self._head.key, self._head.running = key, running
        self._apply(self._lifecycle.begin(key, self._state(), [message]))

    def finish(self, result: TurnResult) -> Stored:
        """Returns the outcome, as it is stored."""
        self._now, self._head.running = result.outcome.at, None
        state = Open(result.outcome.conversation_id, self._now, answering=True)
        return self._apply(self._lifecycle.finish(state, result))[len(result.sent)]

    def end(self, requested_at: datetime, title: str | None) -> None:
        requested_at = min(requested_at, self._now)
        self._apply(
            self._lifecycle.end(self._head.key, self._state(), requested_at, self._now, title)
        )

    def expire(self, timer: Timer) -> None:
        """Judged by when it was due: mail that beat the deadline may be queued behind it."""
        if self._head.timer == timer.due:
            self._head.timer = None
        self._apply(self._lifecycle.expire(self._head.key, self._state(), timer.due))

    async def keep(self) -> None:
        """Store what has happened, and tell those who wait for it."""
        ctx, head = self._ctx, self._head
        self._arm()
        self._ledger.save(ctx)
        if head.watched and head.position > self._rung_for:
            self._rung_for = head.position
            send(ctx, Target(NOTIFIER, ctx.key(), "ring"), Place(position=head.position))
        await self._ledger.trim(ctx, self._policy.retention_count)

    def _state(self) -> Open | None:
        id_, deadline = self._head.conversation_id, self._head.deadline
        return Open(id_, deadline) if id_ and deadline else None

    def _arm(self) -> None:
        """A timer that is due before the deadline sets the next one, so most turns set none."""
        head = self._head
        if head.deadline is None:
            return
        due = head.deadline + TICK
        if head.timer is None or not min(self._now, due) <= head.timer <= due:
            head.timer, delay = due, max(due - self._now, timedelta(0)) + TICK
            send(self._ctx, Target(CHAT, self._ctx.key(), "expire"), Timer(due=due), delay)

    def _apply(self, commit: Commit | None) -> list[Stored]:
        if commit is None:
            return []
        head, kept = self._head, []
        for event in commit.events:
            began = head.began
            kept.append(stored := self._ledger.append(event))
            for kind in [job.kind for job in commit.owed if job.about is event]:
                self._send_job(kind, event.conversation_id, began, stored)
        state = commit.open
        head.conversation_id = state.conversation_id if state else None
        head.deadline = state.deadline if state and not state.answering else None
        return kept

    def _send_job(self, kind: str, conversation_id: str, began: int, about: Stored) -> None:
        ctx, key = self._ctx, self._head.key
        if kind == DELIVERY:
            send(ctx, Target(DELIVERIES, ctx.key(), "deliver"), about)
            return
        owed = Owed(
            kind=kind, key=key, conversation_id=conversation_id, after=began, until=about.position
        )
        self._head.owed[owed.name] = began
        # One key's jobs of a kind share a lane, so each sees what the last one wrote.
        lane = zlib.crc32(f"{kind} {key}".encode()) % self._policy.lanes
        send(ctx, Target(LANE, str(lane), "reflect"), owed)
