"""Checks a recorded run against the promises, without using the code that keeps them."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from smarthole_actors.events import (
    ApprovalChanged,
    Ended,
    MessageAdded,
    Outcome,
    Rated,
    Reply,
    Retrospection,
    StoredEvent,
    TurnFailure,
)
from smarthole_actors.testing.host import OUTAGE
from smarthole_actors.testing.host_errors import Allowed, unexpected_errors
from smarthole_actors.testing.run import Run

_TICK = timedelta(milliseconds=1)
_REFUSALS_BEFORE_OVERTAKING = 3


def check_promises(run: Run, *, allow: Allowed = ()) -> None:
    """Raise `AssertionError` with the run's timeline and each promise that it breaks.

    An exception of the host's code breaks one too, unless `allow` names its class, or is a function
    that returns true for it. Turn timeouts, cancellations and simulated outages are no exceptions.

    The run must be complete, so call this after the simulation's block. It does not allow for
    edits to the vault, or for entries that have moved to an archive. Of a chat that `forget` has
    reached, only the errors are checked.
    """
    __tracebackhide__ = True
    if run.settled_at is None:
        raise AssertionError("The run is not complete: check it after the 'async with' block.")
    broken = [
        *unexpected_errors(run, allow),
        *_kept(run),
        *_entries(run),
        *_healed(run, run.settled_at),
    ]
    for key in dict.fromkeys([key for key, _ in run.accepted] + [e.key for e in run.events]):
        if key in run.forgotten:
            continue
        checks = (
            _order(run, key),
            _once(run, key),
            _ending(run, key),
            _Idle(run, key).check(run.settled_at),
            _delivery(run, key),
        )
        broken += [f"{problem} (key {key!r})" for check in checks for problem in check]
    if broken:
        raise AssertionError("\n".join([*broken, "", run.timeline()]))


def _outcomes(run: Run, key: str) -> list[Outcome]:
    return [e for e in run.events if isinstance(e, Reply | TurnFailure) and e.key == key]


def _is_sent(event: StoredEvent) -> bool:
    return isinstance(event, Reply) and event.proactive


def _answered(run: Run, key: str) -> list[str]:
    return [id_ for each in _outcomes(run, key) if not _is_sent(each) for id_ in each.message_ids]


def _kept(run: Run) -> Iterator[str]:
    accepted_at: dict[tuple[str, str], datetime] = {}
    for key, message in run.accepted:
        earlier = accepted_at.get((key, message.id))
        repeated = earlier is not None and message.at - earlier <= run.settings.dedupe_window
        if repeated and key not in run.forgotten:
            yield f"Accepted means kept: {message.id!r} was accepted twice"
        accepted_at[key, message.id] = message.at
    for receipt in run.receipts:
        if (receipt.key, receipt.message_id) not in accepted_at:
            yield f"Accepted means kept: {receipt.message_id!r} has a receipt, but was not stored"


def _order(run: Run, key: str) -> Iterator[str]:
    """A timer's message is stored only as its turn begins, so only users' mail has a place."""
    mail = [message for other, message in run.accepted if other == key]
    accepted = [message.id for message in mail if message.role == "user"]
    others = {message.id for message in mail if message.role != "user"}
    answered = [id_ for id_ in _answered(run, key) if id_ not in others]
    if answered != accepted:
        yield f"Order: accepted {accepted}, but answered {answered}"
    calls = [call for call in run.calls if call.key == key]
    for earlier, later in itertools.pairwise(calls):
        if earlier.finished is None or later.began < earlier.finished:
            yield f"Order: the turns for {earlier.message_ids} and {later.message_ids} overlap"


def _once(run: Run, key: str) -> Iterator[str]:
    answered = Counter(_answered(run, key))
    for other, message in run.accepted:
        if other == key and message.timer is not None and answered[message.id] != 1:
            yield f"Once: the timer {message.timer!r} had {answered[message.id]} turns"
    changes = [e for e in run.events if isinstance(e, ApprovalChanged) and e.key == key]
    for id_, times in Counter(e.approval.id for e in changes if e.state != "pending").items():
        if times > 1:
            yield f"Once: the approval {id_!r} was decided {times} times"
    sent_at: dict[str, datetime] = {}
    for sent in filter(_is_sent, _outcomes(run, key)):
        earlier = sent_at.get(sent.message_id)
        if earlier is not None and sent.at - earlier <= run.settings.dedupe_window:
            yield f"Once: {sent.message_id!r} was sent twice"
        sent_at[sent.message_id] = sent.at


def _course(run: Run, key: str) -> list[StoredEvent]:
    return [e for e in run.events if e.key == key and not isinstance(e, Retrospection | Rated)]


def _ending(run: Run, key: str) -> Iterator[str]:
    ended: set[str] = set()
    current: str | None = None
    for event in _course(run, key):
        if event.conversation_id in ended:
            yield f"Ending: a {event.type} event follows the end of {event.conversation_id}"
        if current not in (None, event.conversation_id):
            yield f"Ending: {event.conversation_id} opened before {current} ended"
        current = event.conversation_id
        if isinstance(event, Ended):
            ended.add(current)
            current = None


class _Idle:
    """Follows one key's deadline. It does not count while a turn runs or an approval waits."""

    def __init__(self, run: Run, key: str) -> None:
        self._events = _course(run, key)
        self._latest = list(itertools.accumulate((event.at for event in self._events), max))
        self._mail = {message.id: message for other, message in run.accepted if other == key}
        self._call_behind = run.call_behind
        self._timeout = self._usual = run.settings.idle_timeout
        self._deadline: datetime | None = None
        self._idled_at: datetime | None = None
        self._answering = False
        self._approvals = 0

    def check(self, now: datetime) -> Iterator[str]:
        for event, latest in zip(self._events, self._latest, strict=True):
            if isinstance(event, Ended):
                if event.reason == "idle" and event.at != self._counting():
                    yield f"Idle: ended at {event.at}, but the deadline was {self._counting()}"
                self._idled_at = event.at if event.reason == "idle" else None
                self._deadline, self._timeout = None, self._usual
            elif isinstance(event, ApprovalChanged):
                self._approvals += 1 if event.state == "pending" else -1
            elif isinstance(event, MessageAdded):
                yield from self._join(event, latest)
            elif isinstance(event, Reply | TurnFailure):
                self._say(event)
        if (deadline := self._counting()) is not None and now > deadline + _TICK:
            yield f"Idle: a conversation is still open, past its deadline of {deadline}"

    def _counting(self) -> datetime | None:
        return None if self._answering or self._approvals else self._deadline

    def _join(self, event: MessageAdded, latest: datetime) -> Iterator[str]:
        message = event.message
        if (deadline := self._counting()) is not None and event.at > deadline:
            yield f"Idle: {message.id!r} came after the deadline, but was let in"
        if self._idled_at is not None and event.at <= self._idled_at and message.role == "user":
            yield f"Idle: {message.id!r} met the deadline, but opened a conversation"
        self._deadline = self._deadline or event.at + self._timeout
        if message.id in self._mail:
            self._answering = True
        elif message.role != "system":
            self._deadline = latest + self._timeout  # A record may have waited behind a turn.

    def _say(self, outcome: Outcome) -> None:
        if _is_sent(outcome):
            self._deadline = self._deadline or outcome.at + self._timeout
            return
        self._answering, before = False, self._timeout
        call = self._call_behind(outcome)
        if call is not None and isinstance(outcome, Reply) and outcome.status == "complete":
            self._timeout = call.idle_timeout or before
        answered = self._mail.get(outcome.message_id)
        if answered is None or answered.timer is None or self._timeout != before:
            self._deadline = outcome.at + self._timeout


def _entries(run: Run) -> Iterator[str]:
    enabled = run.settings.enable_conversation_retrospection
    shown = Counter(e.conversation_id for e in run.events if isinstance(e, Retrospection))
    failed = {job.conversation_id for job in run.jobs if job.kind == "retrospection" and job.error}
    for conversation in (each for each in run.conversations if each.key not in run.forgotten):
        entries = run.retrospections.count(f"<!-- conversation: {conversation.id} -->")
        over = conversation.ended_at is not None and conversation.id not in failed
        due = int(enabled and over and any(each.role == "user" for each in conversation.messages))
        if (entries, shown[conversation.id]) != (due, due):
            yield (
                f"One entry: {conversation.id} should have {due}, but has {entries} in the vault "
                f"and {shown[conversation.id]} in views"
            )


def _healed(run: Run, now: datetime) -> Iterator[str]:
    """A job may give up only if the run has lasted as long as `retry_for`."""
    lasted = now - run.moments[0].at if run.moments else timedelta(0)
    for job in run.jobs:
        if OUTAGE in (job.error or "") and (job.state == "owed" or lasted < run.settings.retry_for):
            yield f"An outage only delays: the {job.kind} of {job.key!r} is {job.state} after it"


def _delivery(run: Run, key: str) -> Iterator[str]:
    if run.delivered is None:
        return
    owed = [
        each.cursor
        for each in _outcomes(run, key)
        if isinstance(each, TurnFailure) or each.text or each.data is not None or each.approvals
    ]
    got = list(dict.fromkeys(outcome.cursor for outcome in run.delivered if outcome.key == key))
    failed = sum(job.kind == "delivery" and job.key == key for job in run.jobs)
    refusals = Counter(raised.subject for raised in run.errors if raised.source == "delivery")
    in_line = [cursor for cursor in got if refusals[cursor] < _REFUSALS_BEFORE_OVERTAKING]
    if in_line != [cursor for cursor in owed if cursor in in_line]:
        yield "Delivery: replies were delivered out of order"
    if len(got) + failed < len(owed):
        yield f"Delivery: of {len(owed)} replies, {len(got)} were delivered and {failed} failed"
