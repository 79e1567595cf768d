"""Applies the lifecycle's commits to one key's state in Restate, for the length of one handler."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster import index
from smarthole_actors.cluster.durable import Moment, call, send
from smarthole_actors.cluster.ledger import STATE, Ledger, PendingTimer, Running, sent_name
from smarthole_actors.cluster.wire import (
    CHAT,
    DELIVERIES,
    FORMAT,
    LANE,
    NOTIFIER,
    Done,
    Errand,
    Nothing,
    Owed,
    Place,
    Rate,
    Say,
    SetTimer,
    Stored,
    Target,
    Traces,
    Verdict,
    address_of,
)
from smarthole_actors.conversation.lifecycle import (
    TICK,
    Lifecycle,
    TurnResult,
    overdue_decision,
    wake_at,
)
from smarthole_actors.conversation.schedule import check_room, fired
from smarthole_actors.errors import InvalidInput
from smarthole_actors.events import Rated, Reply, StoredEvent, TurnFailure
from smarthole_actors.journal.codec import TIMER, load_event
from smarthole_actors.journal.commit import DELIVERY, USUAL, Commit, Open
from smarthole_actors.journal.keys import EMPTY_STATE
from smarthole_actors.journal.retention import Trace
from smarthole_actors.journal.transcript import user_of
from smarthole_actors.records import Message, Timer

_KILLED = "The turn was killed in Restate."
_DENIAL_TAKES = timedelta(seconds=1)


class Alarm(BaseModel):
    due: datetime


class SentId(BaseModel):
    message_id: str
    position: int


class Driver:
    """Only a handler that has the key to itself may make one."""

    def __init__(self, ctx: restate.ObjectContext, ledger: Ledger, moment: Moment) -> None:
        self.now, self._policy = moment.now, moment.policy
        self._ctx = ctx
        self._ledger = ledger
        self._head = head = ledger.head
        self._lifecycle = Lifecycle(
            moment.policy.idle_timeout,
            moment.policy.approval_timeout,
            tuple(moment.policy.kinds),
            moment.policy.delivers,
            new_conversation_id=lambda _: moment.run_id,
        )
        self._rung_for = head.position
        self._unindexed: dict[Target, list[Trace]] = {}
        self._denying = False

    @classmethod
    async def open(cls, ctx: restate.ObjectContext, ledger: Ledger, moment: Moment) -> "Driver":
        """Takes up what an earlier format, or a turn that was killed, has left."""
        driver, head = cls(ctx, ledger, moment), ledger.head
        if head.format < FORMAT:
            head.format = FORMAT
            for page in await ledger.all_pages():
                for stored in page.stored():
                    driver._index(stored.event())
        if (left := head.running) is not None:
            where = (head.key, head.conversation_id or "", moment.now)
            killed = TurnFailure(*where, left.user, (left.message_id,), "", (), _KILLED)
            driver.finish(TurnResult(killed, left.by_timer))
        return driver

    @property
    def state(self) -> Open | None:
        head = self._head
        if head.conversation_id is None:
            return None
        deadline = head.deadline or self.now  # Format 1 kept none during a turn.
        return Open(head.conversation_id, deadline, head.details, head.running is not None)

    async def is_withdrawn(self, key: str, message: Message) -> bool:
        """Whether its user was forgotten while it waited, on a key that `forget` did not know."""
        head, user = self._head, message.user or key
        if user == key or user in head.speakers or address_of(user) in head.indexed:
            return False
        arrival = index.Arrival(key=key, at=message.at)
        answer = await call(self._ctx, index.of_user(user, "admit"), arrival, index.Admission)
        return not answer.admitted

    def begin(self, key: str, message: Message, running: Running) -> None:
        self._apply(self._lifecycle.begin(key, self.state, [message]))
        self._head.running = running

    def finish(self, result: TurnResult) -> Stored:
        """Returns the outcome, as it is stored."""
        state = self.state
        assert state is not None
        self.now, self._head.running = result.outcome.at, None
        return self._apply(self._lifecycle.finish(state, result))[len(result.sent)]

    def record(self, key: str, message: Message) -> None:
        self._apply(self._lifecycle.record(key, self.state, message, self.now))

    def end(self, requested_at: datetime, title: str | None) -> None:
        requested_at = min(requested_at, self.now)
        self._apply(self._lifecycle.end(self._head.key, self.state, requested_at, self.now, title))

    async def wake(self, alarm: Alarm) -> Message | None:
        """Returns the message of a timer that fires.

        It is judged by when it was due: mail that beat the deadline may be queued behind it.
        """
        head = self._head
        if head.alarm == alarm.due:
            head.alarm = None
        denial = overdue_decision(self.state, alarm.due)
        if denial is not None and denial.decision is not None:
            # Under the id that `decide` uses, so that whichever comes first counts.
            verdict = Verdict(decision=denial.decision, at=alarm.due)
            send(self._ctx, self._own("decide"), verdict, once=denial.id)
            self._denying = True
        self._apply(self._lifecycle.expire(head.key, self.state, alarm.due))
        first = min(head.timers.values(), key=lambda each: each.due, default=None)
        if first is None or first.due > alarm.due:
            return None
        (timer,) = await self._ledger.timers([first])
        # A conversation that a late timer opens must not be over from the start.
        message, following = fired(timer, self.now, alarm.due if self.state else self.now)
        self._set_timers({timer.name: following})
        return message

    async def run_errand(self, errand: Errand) -> Done:
        head, at = self._head, min(errand.at, self.now)
        match errand.task:
            case Say(reply=body):
                reply = load_event(0, body)
                assert isinstance(reply, Reply)
                if (known := await self._ledger.already_sent(reply.message_id)).known:
                    return known
                commit = self._lifecycle.send(self.state, replace(reply, at=at), at)
                return Done(stored=self._apply(commit)[-1])
            case SetTimer(name=name, timer=timer):
                try:
                    self.check_room({name: timer})
                except InvalidInput as refusal:
                    return Done(refusal=str(refusal))
                head.key = errand.key
                self._set_timers({name: timer}, unless_from=at)
            case Rate(conversation_id=id_, score=score, comment=comment):
                self._ledger.append(Rated(head.key, id_, at, score, comment))
        return Done()

    def check_room(self, timers: Mapping[str, Timer | None]) -> None:
        check_room(self._head.timers, {address_of(name): each for name, each in timers.items()})

    def forget(
        self, user: str, own: bool, touched: Collection[str], emptied: list[Trace]
    ) -> list[int]:
        """Drop all that goes with a user's events. Returns a number for each dropped job."""
        head = self._head
        for address, timer in list(head.timers.items()):
            if own or timer.user == address_of(user):
                self._drop_timer(address)
        if own:
            self._set_state(EMPTY_STATE)
        head.speakers = [each for each in head.speakers if not own and each != user]
        head.indexed = [each for each in head.indexed if each != address_of(user)]
        if head.conversation_id in [each.conversation_id for each in emptied]:
            self._apply(Commit(head.key, None))
        self._apply(self._lifecycle.forget(head.key, self.state, user))
        self._unindex(emptied)
        doomed = [name for name in head.owed if Owed.conversation_in(name) in touched]
        head.dropped += doomed
        return [head.owed.pop(name) for name in doomed]

    async def keep(self) -> None:
        """Store what has happened, and tell those who wait for it."""
        ctx, head = self._ctx, self._head
        self._arm()
        self._ledger.save(ctx)
        if head.watched and head.position > self._rung_for:
            self._rung_for = head.position
            send(ctx, Target(NOTIFIER, ctx.key(), "ring"), Place(position=head.position))
        unindexed, self._unindexed = self._unindexed, {}
        # Awaited, so that `rate` and `forget` find whatever a caller has been told of.
        for adding in [call(ctx, at, Traces(traces=new), Nothing) for at, new in unindexed.items()]:
            await adding
        dropped = await self._ledger.trim(ctx, self._policy.retention_count)
        self._unindex([Trace(head.key, each) for each in dropped])

    def _own(self, handler: str) -> Target:
        return Target(CHAT, self._ctx.key(), handler)

    def _arm(self) -> None:
        """An alarm that comes too early sets the next one, so most turns set none."""
        head, state = self._head, self.state
        times = [each.due for each in head.timers.values()]
        if state is not None and not state.answering:
            times.append(self.now + _DENIAL_TAKES if self._denying else wake_at(state))
        if not times:
            return
        due = max(min(times), self.now)
        if head.alarm is None or not self.now <= head.alarm <= due:
            head.alarm = due
            send(self._ctx, self._own("expire"), Alarm(due=due), due - self.now + TICK)

    def _apply(self, commit: Commit | None) -> list[Stored]:
        if commit is None:
            return []
        head, kept = self._head, []
        head.key = commit.key
        for event in commit.events:
            began = head.began
            kept.append(stored := self._ledger.append(event))
            self._index(event)
            if event.type == "reply" and event.proactive:
                self._remember_sent(SentId(message_id=event.message_id, position=stored.position))
            for kind in [job.kind for job in commit.owed if job.about is event]:
                self._send_job(kind, event.conversation_id, began, stored)
        if commit.heard_at is not None:
            for address, timer in list(head.timers.items()):
                if timer.is_dropped_by_mail(commit.heard_at):
                    self._drop_timer(address)
        self._set_timers(commit.timers or {})
        if commit.state is not None:
            self._set_state(commit.state)
        state = commit.open
        head.conversation_id = state.conversation_id if state else None
        head.deadline, head.details = (state.deadline, state.details) if state else (None, USUAL)
        head.indexed = head.indexed if state else []
        return kept

    def _set_state(self, state: str) -> None:
        self._head.has_state = state != EMPTY_STATE
        self._ledger.put(STATE, state if self._head.has_state else None)

    def _set_timers(
        self, timers: Mapping[str, Timer | None], unless_from: datetime | None = None
    ) -> None:
        for name, timer in timers.items():
            self._drop_timer(address_of(name))
            if timer is not None:
                self._head.timers[address_of(name)] = pending = PendingTimer.of(timer, unless_from)
                self._ledger.put(pending.body, TIMER.dump_json(timer).decode())

    def _drop_timer(self, address: str) -> None:
        if (pending := self._head.timers.pop(address, None)) is not None:
            self._ledger.put(pending.body, None)

    def _remember_sent(self, sent: SentId) -> None:
        self._ledger.put(sent_name(sent.message_id), str(sent.position))
        send(self._ctx, self._own("release_id"), sent, self._policy.dedupe_window)

    def _index(self, event: StoredEvent) -> None:
        """Each conversation is listed once under its id, its key and each of its users."""
        head, user = self._head, user_of(event)
        if event.type == "ended":
            head.indexed = []
        elif event.type not in ("retrospection", "rated"):
            places = [] if head.indexed else [index.of_conversation(event.conversation_id, "add")]
            for name in (event.key, user or event.key):
                if address_of(name) not in head.indexed:
                    head.indexed.append(address_of(name))
                    places.append(index.of_user(name, "add"))
            for place in places:
                self._unindexed.setdefault(place, []).append(
                    Trace(event.key, event.conversation_id)
                )
        if event.type == "message" and event.role == "user" and user:
            head.speakers = list(dict.fromkeys([*head.speakers, user]))[:2]

    def _unindex(self, traces: list[Trace]) -> None:
        for trace in traces:
            remove = index.of_conversation(trace.conversation_id, "remove")
            self._unindexed.pop(remove._replace(handler="add"), None)
            send(self._ctx, remove, Traces(traces=[trace]))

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
