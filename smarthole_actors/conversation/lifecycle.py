"""When a key's conversation opens and ends. No I/O and no clock: time is an argument.

                 begin                        finish
    Closed ─────────────────▶ Answering ─────────────────▶ Waiting(deadline)
      ▲ ▲                       │   ▲                        │   │
      │ └───────────────────────┘   └────────────────────────┘   │
      │      finish, ending          begin (if after the         │
      │                              deadline, in a new one)     │
      └──────────────────────────────────────────────────────────┘
                               end, expire

A conversation is still open at the instant of its deadline, and over at any later one. An idle
ending is dated with the deadline, however late it is noticed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from smarthole_actors.records import EndReason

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


class Ending(NamedTuple):
    conversation_id: str
    at: datetime
    reason: EndReason


def expire(state: State, now: datetime) -> tuple[State, Ending | None]:
    """Time has passed."""
    if isinstance(state, Waiting) and now > state.deadline:
        return None, Ending(state.conversation_id, state.deadline, "idle")
    return state, None


def begin(
    state: State, accepted_at: datetime, fresh_id: Callable[[], str]
) -> tuple[Answering, Ending | None]:
    """Mail gets its turn. It is judged by when it was accepted, not by how long it queued."""
    current, ending = expire(state, accepted_at)
    return Answering(current.conversation_id if current else fresh_id()), ending


def finish(
    state: Answering, now: datetime, idle_timeout: timedelta, *, ends: bool
) -> tuple[Closed | Waiting, Ending | None]:
    """The turn is over. The turn that ends a conversation belongs to it."""
    if ends:
        return None, Ending(state.conversation_id, now, "explicit")
    return Waiting(state.conversation_id, now + idle_timeout), None


def end(state: State, requested_at: datetime, now: datetime) -> Ending | None:
    """The host ends whatever is open. The key is `Closed` afterwards."""
    current, ending = expire(state, requested_at)
    return Ending(current.conversation_id, now, "explicit") if current else ending
