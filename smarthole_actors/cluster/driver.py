"""Drives the lifecycle of one key, for the length of one handler."""

import zlib
from datetime import datetime, timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.durable import Moment, send
from smarthole_actors.cluster.ledger import Ledger, Running
from smarthole_actors.cluster.wire import BELL, CHAT, COURIER, LANE, Owed, Place, Stored, Target
from smarthole_actors.conversation import lifecycle
from smarthole_actors.conversation.lifecycle import Answering, Ending, Waiting
from smarthole_actors.events import Ended, MessageAdded, Outcome, TurnFailure
from smarthole_actors.records import Message

_KILLED = "The turn was killed in Restate."


class Timer(BaseModel):
    due: datetime


class Driver:
    """Only a handler that has the key to itself may make one."""

    def __init__(self, ctx: restate.ObjectContext, ledger: Ledger, moment: Moment) -> None:
        self._ctx = ctx
        self._ledger = ledger
        self._head = head = ledger.head
        self._now, self._policy, self._fresh_id = moment.now, moment.policy, moment.run_id
        self._rung_for = head.position
        if (left := head.running) is not None:
            where = (head.key, head.conversation_id or "", self._now)
            self.finish(TurnFailure(*where, left.user, (left.message_id,), "", (), _KILLED))

    def begin(self, key: str, message: Message, running: Running) -> str:
        """Returns the conversation that the message joins."""
        head = self._head
        state, ending = lifecycle.begin(self._state(), message.at, lambda: self._fresh_id)
        self._close(ending)
        head.key, head.running = key, running
        head.conversation_id, head.deadline = state.conversation_id, None
        self._ledger.append(MessageAdded(key, state.conversation_id, message.at, message))
        return state.conversation_id

    def finish(self, outcome: Outcome, *, ends: bool = False, title: str | None = None) -> Stored:
        complete = outcome.type == "reply" and outcome.status == "complete"
        following, ending = lifecycle.finish(
            Answering(outcome.conversation_id),
            outcome.at,
            self._policy.idle_timeout,
            ends=ends and complete,
        )
        self._now = outcome.at
        self._head.running, self._head.deadline = None, following.deadline if following else None
        stored = self._ledger.append(outcome)
        if self._policy.delivers and (outcome.text or not complete):
            send(self._ctx, Target(COURIER, self._ctx.key(), "deliver"), stored)
        self._close(ending, title)
        return stored

    def end(self, requested_at: datetime, title: str | None) -> None:
        self._close(lifecycle.end(self._state(), min(requested_at, self._now), self._now), title)

    def expire(self, timer: Timer) -> None:
        """Judged by when it was due: mail that beat the deadline may be queued behind it."""
        if self._head.timer == timer.due:
            self._head.timer = None
        self._close(lifecycle.expire(self._state(), timer.due)[1])

    async def keep(self) -> None:
        """Store what has happened, and tell those who wait for it."""
        ctx, head = self._ctx, self._head
        self._arm()
        self._ledger.save(ctx)
        if head.watched and head.position > self._rung_for:
            self._rung_for = head.position
            send(ctx, Target(BELL, ctx.key(), "ring"), Place(position=head.position))
        await self._ledger.trim(ctx, self._policy.retention_count)

    def _state(self) -> Waiting | None:
        id_, deadline = self._head.conversation_id, self._head.deadline
        return Waiting(id_, deadline) if id_ and deadline else None

    def _arm(self) -> None:
        """A timer that is due before the deadline sets the next one, so most turns set none."""
        head = self._head
        if head.deadline is None:
            return
        due = head.deadline + lifecycle.TICK
        if head.timer is None or not min(self._now, due) <= head.timer <= due:
            head.timer, delay = due, max(due - self._now, timedelta(0)) + lifecycle.TICK
            send(self._ctx, Target(CHAT, self._ctx.key(), "expire"), Timer(due=due), delay)

    def _close(self, ending: Ending | None, title: str | None = None) -> None:
        if ending is None:
            return
        head, id_, began = self._head, ending.conversation_id, self._head.began
        head.conversation_id = head.deadline = None
        until = self._ledger.append(Ended(head.key, id_, ending.at, ending.reason, title)).position
        for kind in self._policy.kinds:
            owed = Owed(kind=kind, key=head.key, conversation_id=id_, after=began, until=until)
            head.owed[owed.name] = began
            # One key's jobs of a kind share a lane, so each sees what the last one wrote.
            lane = zlib.crc32(f"{kind} {head.key}".encode()) % self._policy.lanes
            send(self._ctx, Target(LANE, str(lane), "reflect"), owed)
