"""Checks a recorded run against the promises, without using the code that keeps them."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from smarthole_actors.events import (
    Ended,
    MessageAdded,
    Reply,
    Retrospection,
    StoredEvent,
    TurnFailure,
)
from smarthole_actors.testing.run import Run

_TICK = timedelta(milliseconds=1)


def check_promises(run: Run) -> None:
    """Raise `AssertionError`, naming each promise that the run breaks.

    The run must be complete, so call this after the simulation's block. It does not allow for
    `forget`, for edits to the vault, or for entries that have moved to an archive.
    """
    if run.settled_at is None:
        raise AssertionError("The run is not complete: check it after the 'async with' block.")
    broken = [*_kept(run), *_entries(run)]
    for key in dict.fromkeys([key for key, _ in run.accepted] + [e.key for e in run.events]):
        checks = (
            _order(run, key),
            _ending(run, key),
            _idle(run, key, run.settled_at),
            _delivery(run, key),
        )
        broken += [f"{problem} (key {key!r})" for check in checks for problem in check]
    if broken:
        raise AssertionError("\n".join(broken))


def _outcomes(run: Run, key: str) -> list[Reply | TurnFailure]:
    return [e for e in run.events if isinstance(e, Reply | TurnFailure) and e.key == key]


def _kept(run: Run) -> Iterator[str]:
    accepted_at: dict[tuple[str, str], datetime] = {}
    for key, message in run.accepted:
        earlier = accepted_at.get((key, message.id))
        if earlier is not None and message.at - earlier <= run.settings.dedupe_window:
            yield f"Accepted means kept: {message.id!r} was accepted twice"
        accepted_at[key, message.id] = message.at
    for receipt in run.receipts:
        if (receipt.key, receipt.message_id) not in accepted_at:
            yield f"Accepted means kept: {receipt.message_id!r} has a receipt, but was not stored"


def _order(run: Run, key: str) -> Iterator[str]:
    accepted = [message.id for other, message in run.accepted if other == key]
    answered = [id_ for outcome in _outcomes(run, key) for id_ in outcome.message_ids]
    if answered != accepted:
        yield f"Order: accepted {accepted}, but answered {answered}"
    calls = [call for call in run.calls if call.key == key]
    for earlier, later in itertools.pairwise(calls):
        if earlier.finished is None or later.began < earlier.finished:
            yield f"Order: the turns for {earlier.message_ids} and {later.message_ids} overlap"


def _course(run: Run, key: str) -> list[StoredEvent]:
    return [e for e in run.events if e.key == key and not isinstance(e, Retrospection)]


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


def _idle(run: Run, key: str, now: datetime) -> Iterator[str]:
    timeout = run.settings.idle_timeout
    mail = {message.id for other, message in run.accepted if other == key}
    deadline: datetime | None = None  # None while a turn runs, and between conversations.
    idled_at: datetime | None = None
    for event in _course(run, key):
        if isinstance(event, Ended):
            if event.reason == "idle" and event.at != deadline:
                yield f"Idle: ended at {event.at}, but the deadline was {deadline}"
            deadline, idled_at = None, event.at if event.reason == "idle" else None
        elif isinstance(event, MessageAdded):
            if deadline is not None and event.at > deadline:
                yield f"Idle: {event.message.id!r} came after the deadline, but was let in"
            if idled_at is not None and event.at <= idled_at:
                yield f"Idle: {event.message.id!r} met the deadline, but opened a conversation"
            recorded = event.message.id not in mail
            deadline = max(event.at + timeout, deadline or event.at) if recorded else None
        else:
            deadline = event.at + timeout
    if deadline is not None and now > deadline + _TICK:
        yield f"Idle: a conversation is still open, past its deadline of {deadline}"


def _entries(run: Run) -> Iterator[str]:
    enabled = run.settings.enable_conversation_retrospection
    shown = Counter(e.conversation_id for e in run.events if isinstance(e, Retrospection))
    failed = {job.conversation_id for job in run.jobs if job.kind == "retrospection" and job.error}
    for conversation in run.conversations:
        entries = run.retrospections.count(f"<!-- conversation: {conversation.id} -->")
        due = int(enabled and conversation.ended_at is not None and conversation.id not in failed)
        if (entries, shown[conversation.id]) != (due, due):
            yield (
                f"One entry: {conversation.id} should have {due}, but has {entries} in the vault "
                f"and {shown[conversation.id]} in views"
            )


def _delivery(run: Run, key: str) -> Iterator[str]:
    if run.delivered is None:
        return
    owed = [
        outcome.cursor
        for outcome in _outcomes(run, key)
        if outcome.text
        or isinstance(outcome, TurnFailure)
        or outcome.data is not None
        or outcome.approvals
    ]
    got = list(dict.fromkeys(outcome.cursor for outcome in run.delivered if outcome.key == key))
    failed = sum(job.kind == "delivery" and job.key == key for job in run.jobs)
    if got != [cursor for cursor in owed if cursor in got]:
        yield "Delivery: replies were delivered out of order"
    if len(got) + failed < len(owed):
        yield f"Delivery: of {len(owed)} replies, {len(got)} were delivered and {failed} failed"
