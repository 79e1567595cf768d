"""When a key's conversation opens and ends. No I/O and no clock: time is an argument.

                 begin                        finish
    closed ─────────────────▶ answering ─────────────────▶ waiting for its deadline
      ▲ ▲                       │   ▲                        │   │
      │ └───────────────────────┘   └────────────────────────┘   │
      │      finish, ending          begin (if after the         │
      │                              deadline, in a new one)     │
      └──────────────────────────────────────────────────────────┘
                               end, expire

Each method takes a state and an input, and returns the one `Commit` that follows. Whoever calls it
keeps the commit, and only then goes on in the state `commit.open`.

A conversation is still open at the instant of its deadline, and over at any later one. An idle
ending is dated with the deadline, however late it is noticed. Only people move the deadline: a
timer, a `system` record and `send` do not. While an approval is pending, it does not count.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

from smarthole_actors.events import ApprovalChanged, Ended, MessageAdded, Outcome, Reply
from smarthole_actors.journal.commit import (
    DELIVERY,
    USUAL,
    Commit,
    Details,
    Open,
    OwedJob,
    PendingApproval,
)
from smarthole_actors.records import Decision, Message, Timer

State: TypeAlias = Open | None

TICK = timedelta(milliseconds=1)
"""How long after the deadline to look, so that mail which arrives exactly on it still counts."""

_UNSPOKEN = Details(user_spoke=False)
_TIMED_OUT = "Nobody decided within the approval_timeout."


@dataclass(slots=True)
class TurnResult:
    """All that a turn leaves behind. Only a turn that completes leaves more than its outcome.

    Attributes:
        by_timer: Whether a timer caused it.
        ends: Whether the responder asked to end the conversation, and under which `title`.
        state: The key's state as JSON, if it changed.
        sent: What the turn gave to `send` for its own key.
        idle_timeout: The one that the turn assigned.
        cause: What made the turn fail. It is not stored.
    """

    outcome: Outcome
    by_timer: bool = False
    ends: bool = False
    title: str | None = None
    state: str | None = None
    timers: dict[str, Timer | None] | None = None
    sent: tuple[Reply, ...] = ()
    idle_timeout: timedelta | None = None
    cause: BaseException | None = None


def wake_at(state: Open) -> datetime:
    """When to call `overdue_decision` and `expire`."""
    approvals = state.details.approvals
    return (min(each.expires for each in approvals) if approvals else state.deadline) + TICK


def decision_id(approval_id: str) -> str:
    """The id of the message that decides an approval, so that only the first decision counts."""
    return f"decision:{approval_id}"


def is_kept_for_a_decision(state: State, message_id: str) -> bool:
    """Other mail with such an id would make the decision count as a repeat, and run nothing."""
    if state is None or not state.details.approvals:
        return False
    return any(decision_id(each.approval.id) == message_id for each in state.details.approvals)


def pending_approval(state: State, approval_id: str) -> PendingApproval | None:
    approvals = state.details.approvals if state else ()
    return next((each for each in approvals if each.approval.id == approval_id), None)


def decision(pending: PendingApproval, approve: bool, reason: str | None, at: datetime) -> Message:
    """The message whose turn acts on a decision. One that comes too late denies."""
    if at > pending.expires:
        approve, reason = False, _TIMED_OUT
    asked = pending.approval
    made = Decision(asked.id, asked.tool, asked.arguments, approve, reason)
    text = f"{'Approved' if approve else 'Denied'}: {asked.tool}. {reason or ''}".rstrip()
    return Message(decision_id(asked.id), "system", text, at, pending.user, decision=made)


def overdue_decision(state: State, now: datetime) -> Message | None:
    """The denial of the first approval that has waited too long, if any has."""
    overdue = [each for each in (state.details.approvals if state else ()) if now > each.expires]
    return decision(overdue[0], False, None, now) if overdue else None


@dataclass(frozen=True, slots=True)
class Lifecycle:
    """The rules of all conversations under one set of settings.

    Attributes:
        reflections: The kinds of job that each ending calls for.
        delivers: Whether the host wants outcomes delivered.
    """

    idle_timeout: timedelta
    approval_timeout: timedelta
    reflections: tuple[str, ...]
    delivers: bool
    new_conversation_id: Callable[[str], str]

    def begin(
        self, key: str, state: State, messages: Sequence[Message], *, rerun: bool = False
    ) -> Commit:
        """Mail gets its turn. In a `rerun`, it is in the transcript already."""
        first = messages[0]
        if rerun and state is not None:
            commit, opened = Commit(key, state), state
        else:
            commit, opened = self._join(key, state, first.at)
            opened = self._add(commit, opened, messages)
        commit.open = Open(opened.conversation_id, opened.deadline, opened.details, answering=True)
        commit.started = tuple([each.id for each in messages])
        return commit

    def finish(self, state: Open, result: TurnResult, *, deliver: bool = True) -> Commit:
        """The turn is over. The turn that ends a conversation belongs to it."""
        outcome, details, moves = result.outcome, state.details, not result.by_timer
        commit = Commit(outcome.key, None, (outcome,))
        complete = outcome.type == "reply" and outcome.status == "complete"
        if complete:
            commit.events = (*result.sent, outcome)
            commit.state, commit.timers = result.state, result.timers
            if result.idle_timeout not in (None, details.idle_timeout):
                details, moves = _changed(details, idle_timeout=result.idle_timeout), True
            details = self._request_approvals(commit, details, outcome)
        if self.delivers and deliver:
            said = [*result.sent, outcome] if complete else [outcome]
            commit.owed = tuple([OwedJob(DELIVERY, each) for each in said if _says_anything(each)])
        deadline = outcome.at + self._timeout(details) if moves else state.deadline
        commit.open = Open(state.conversation_id, deadline, details)
        if complete and result.ends:
            self._end(commit, commit.open, outcome.at, "explicit", result.title)
        return commit

    def record(self, key: str, state: State, message: Message, now: datetime) -> Commit:
        """A message joins the transcript without a turn."""
        commit, opened = self._join(key, state, message.at)
        opened = self._add(commit, opened, [message])
        if message.role != "system":
            opened = replace(opened, deadline=now + self._timeout(opened.details))
        commit.open = opened
        return commit

    def send(self, state: State, reply: Reply, judged_at: datetime) -> Commit:
        """The assistant speaks first, even while a turn runs. `reply` gets a conversation here."""
        commit, opened = self._join(reply.key, state, judged_at)
        sent = replace(reply, conversation_id=opened.conversation_id)
        commit.open, commit.events = opened, (*commit.events, sent)
        if self.delivers:
            commit.owed += (OwedJob(DELIVERY, sent),)
        return commit

    def end(
        self, key: str, state: State, requested_at: datetime, now: datetime, title: str | None
    ) -> Commit:
        """The host ends whatever is open."""
        commit = Commit(key, None)
        if state is not None and _is_over(state, requested_at):
            self._end(commit, state, state.deadline, "idle", title)
        elif state is not None:
            self._end(commit, state, now, "explicit", title)
        return commit

    def expire(self, key: str, state: State, now: datetime) -> Commit | None:
        """Time has passed."""
        if state is None or not _is_over(state, now):
            return None
        commit = Commit(key, None)
        self._end(commit, state, state.deadline, "idle", None)
        return commit

    def forget(self, key: str, state: State, user: str) -> Commit | None:
        """A user's approvals go with the user."""
        if state is None or not state.details.approvals:
            return None
        others = tuple(each for each in state.details.approvals if each.user != user)
        return Commit(key, replace(state, details=_changed(state.details, approvals=others)))

    def _join(self, key: str, state: State, accepted_at: datetime) -> tuple[Commit, Open]:
        """The conversation that a message joins, and a commit that ends the last one if need be.

        Mail is judged by when it was accepted, not by how long it queued.
        """
        if state is not None and not _is_over(state, accepted_at):
            return Commit(key, state), state
        commit = self.expire(key, state, accepted_at) or Commit(key, None)
        commit.opens = True
        return commit, Open(
            self.new_conversation_id(key), accepted_at + self.idle_timeout, _UNSPOKEN
        )

    def _add(self, commit: Commit, opened: Open, messages: Sequence[Message]) -> Open:
        key, id_, first = commit.key, opened.conversation_id, messages[0]
        commit.events += tuple([MessageAdded(key, id_, each.at, each) for each in messages])
        if first.role == "user":
            commit.heard_at = first.at
            if not opened.details.user_spoke:
                return Open(id_, opened.deadline, _changed(opened.details, user_spoke=True))
        elif first.decision is not None and (
            pending := pending_approval(opened, first.decision.id)
        ):
            answer: Literal["approved", "denied"] = (
                "approved" if first.decision.approved else "denied"
            )
            commit.events += (
                ApprovalChanged(key, id_, first.at, pending.user, pending.approval, answer),
            )
            others = tuple(each for each in opened.details.approvals if each is not pending)
            return Open(id_, opened.deadline, _changed(opened.details, approvals=others))
        return opened

    def _request_approvals(self, commit: Commit, details: Details, reply: Outcome) -> Details:
        for approval in reply.approvals if reply.type == "reply" else ():
            where = (reply.key, reply.conversation_id, reply.at)
            commit.events += (ApprovalChanged(*where, reply.user, approval, "pending"),)
            pending = PendingApproval(approval, reply.user, reply.at + self.approval_timeout)
            details = _changed(details, approvals=(*details.approvals, pending))
        return details

    def _end(
        self,
        commit: Commit,
        state: Open,
        at: datetime,
        reason: Literal["explicit", "idle"],
        title: str | None,
    ) -> None:
        where = (commit.key, state.conversation_id, at)
        for each in state.details.approvals:
            commit.events += (ApprovalChanged(*where, each.user, each.approval, "denied"),)
        ended = Ended(*where, reason, title)
        commit.open, commit.events = None, (*commit.events, ended)
        if state.details.user_spoke:
            commit.owed += tuple([OwedJob(kind, ended) for kind in self.reflections])

    def _timeout(self, details: Details) -> timedelta:
        return details.idle_timeout or self.idle_timeout


def _is_over(state: Open, now: datetime) -> bool:
    return now > state.deadline and not state.answering and not state.details.approvals


def _changed(details: Details, **changes: Any) -> Details:
    changed = replace(details, **changes)
    return USUAL if changed == USUAL else changed


def _says_anything(outcome: Outcome) -> bool:
    if outcome.type == "turn_failed":
        return True
    return bool(outcome.text or outcome.approvals or outcome.data is not None)
