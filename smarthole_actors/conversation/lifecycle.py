"""When a key's conversation opens and ends. No I/O and no clock: time is an argument.

                 begin                        finish
    Closed ─────────────────▶ Answering ─────────────────▶ Waiting(deadline)
      ▲ ▲                       │   ▲                        │   │
      │ └───────────────────────┘   └────────────────────────┘   │
      │      finish, ending          begin (if after the         │
      │                              deadline, in a new one)     │
      └──────────────────────────────────────────────────────────┘
                               end, expire

Each function takes a state and an input, and returns the one `Commit` that follows. Whoever calls
it keeps the commit, and only then goes on in `state_after(commit)`.

A conversation is still open at the instant of its deadline, and over at any later one. An idle
ending is dated with the deadline, however late it is noticed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeAlias

from smarthole_actors.events import Ended, MessageAdded, Outcome, StoredEvent
from smarthole_actors.journal.commit import DELIVERY, Commit, OwedJob
from smarthole_actors.records import Message

TICK = timedelta(milliseconds=1)
"""How long after the deadline to look, so that mail which arrives exactly on it still counts."""


@dataclass(slots=True)
class Answering:
    conversation_id: str


@dataclass(slots=True)
class Waiting:
    conversation_id: str
    deadline: datetime


Closed: TypeAlias = None
State: TypeAlias = Closed | Answering | Waiting


@dataclass(slots=True)
class TurnResult:
    """All that a turn leaves behind.

    Attributes:
        ends: Whether the responder asked to end the conversation, and under which `title`.
        cause: What made the turn fail. It is not stored.
    """

    outcome: Outcome
    ends: bool = False
    title: str | None = None
    cause: BaseException | None = None


def state_after(commit: Commit) -> State:
    if commit.conversation_id is None:
        return None
    if commit.deadline is None:
        return Answering(commit.conversation_id)
    return Waiting(commit.conversation_id, commit.deadline)


@dataclass(frozen=True, slots=True)
class Lifecycle:
    """The rules of all conversations under one set of settings.

    Attributes:
        reflections: The kinds of job that each ending calls for.
        delivers: Whether the host wants outcomes delivered.
    """

    idle_timeout: timedelta
    reflections: tuple[str, ...]
    delivers: bool
    new_conversation_id: Callable[[str], str]

    def begin(
        self, key: str, state: State, messages: Sequence[Message], *, rerun: bool = False
    ) -> Commit:
        """Mail gets its turn. In a `rerun`, it is in the transcript already."""
        id_, opens, events, owed = self._join(key, state, messages[0].at)
        if opens or not rerun:
            events += tuple([MessageAdded(key, id_, each.at, each) for each in messages])
        return Commit(key, id_, events, opens, None, tuple([each.id for each in messages]), owed)

    def finish(self, result: TurnResult, *, deliver: bool = True) -> Commit:
        """The turn is over. The turn that ends a conversation belongs to it."""
        outcome = result.outcome
        key, id_ = outcome.key, outcome.conversation_id
        complete = outcome.type == "reply" and outcome.status == "complete"
        silent = complete and not outcome.text
        owed = (OwedJob(DELIVERY, outcome),) if self.delivers and deliver and not silent else ()
        if complete and result.ends:
            ended = Ended(key, id_, outcome.at, "explicit", result.title)
            return Commit(key, None, (outcome, ended), owed=owed + self._owed_for(ended))
        return Commit(key, id_, (outcome,), deadline=outcome.at + self.idle_timeout, owed=owed)

    def record(self, key: str, state: State, message: Message, now: datetime) -> Commit:
        """A message joins the transcript without a turn."""
        id_, opens, events, owed = self._join(key, state, message.at)
        events += (MessageAdded(key, id_, message.at, message),)
        return Commit(key, id_, events, opens, now + self.idle_timeout, owed=owed)

    def end(
        self, key: str, state: State, requested_at: datetime, now: datetime, title: str | None
    ) -> Commit | None:
        """The host ends whatever is open."""
        if state is None:
            return None
        if isinstance(state, Waiting) and requested_at > state.deadline:
            return self._ending(Ended(key, state.conversation_id, state.deadline, "idle", title))
        return self._ending(Ended(key, state.conversation_id, now, "explicit", title))

    def expire(self, key: str, state: State, now: datetime) -> Commit | None:
        """Time has passed."""
        if isinstance(state, Waiting) and now > state.deadline:
            return self._ending(Ended(key, state.conversation_id, state.deadline, "idle"))
        return None

    def _join(
        self, key: str, state: State, accepted_at: datetime
    ) -> tuple[str, bool, tuple[StoredEvent, ...], tuple[OwedJob, ...]]:
        """The conversation that a message joins, whether that is new, and the last one's ending.

        Mail is judged by when it was accepted, not by how long it queued.
        """
        if (ending := self.expire(key, state, accepted_at)) is not None:
            return self.new_conversation_id(key), True, ending.events, ending.owed
        if state is None:
            return self.new_conversation_id(key), True, (), ()
        return state.conversation_id, False, (), ()

    def _ending(self, ended: Ended) -> Commit:
        return Commit(ended.key, None, (ended,), owed=self._owed_for(ended))

    def _owed_for(self, ended: Ended) -> tuple[OwedJob, ...]:
        return tuple([OwedJob(kind, ended) for kind in self.reflections])
