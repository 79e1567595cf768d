"""A run as lines that a person can read from top to bottom."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from smarthole_actors.events import (
    ApprovalChanged,
    Ended,
    MessageAdded,
    Reply,
    StoredEvent,
    TurnFailure,
)
from smarthole_actors.records import Message
from smarthole_actors.text import one_line

HEADING = "Timeline of the simulation"

_WIDEST_TEXT = 200


class Moment(NamedTuple):
    """`key` is empty for what concerns the whole host."""

    at: datetime
    key: str
    what: str | StoredEvent


def format_timeline(moments: Sequence[Moment], loop: str) -> str:
    width = max((len(moment.key) for moment in moments), default=0)
    lines = [
        f"{_clock(at - moments[0].at):>16}  {key:<{width}}  {one_line(_told(what), _WIDEST_TEXT)}"
        for at, key, what in moments
    ]
    return "\n".join([f"{HEADING}, on {loop}:", *lines])


def describe_mail(message: Message) -> str:
    if message.timer is not None:
        return f"the timer {message.timer!r} fires"
    if message.decision is not None:
        return f"a decision comes: {message.text}"
    data = "" if message.data is None else f" with {message.data!r}"
    return f"{message.user or message.role} writes {message.text!r}{data}"


def _clock(elapsed: timedelta) -> str:
    """Milliseconds, and microseconds where they matter."""
    whole = timedelta(elapsed.days, elapsed.seconds)
    return f"{whole}.{elapsed.microseconds:06}".removesuffix("000")


def _told(what: str | StoredEvent) -> str:
    match what:
        case str():
            return what
        case MessageAdded():
            return f"recorded: {describe_mail(what.message)}"
        case Reply():
            status = "" if what.status == "complete" else f" ({what.status})"
            tools = "".join(f", after {call.name}" for call in what.tool_calls)
            return f"{'sent' if what.proactive else 'reply'}{status}: {what.text!r}{tools}"
        case TurnFailure():
            return f"the turn fails: {what.error}"
        case Ended():
            return f"the conversation ends ({what.reason})"
        case ApprovalChanged():
            return f"approval {what.state}: {what.approval.tool} {what.approval.arguments!r}"
    return what.type
