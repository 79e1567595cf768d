"""What a timer means: when it is due, and the message that it becomes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from smarthole_actors.conversation.validation import (
    checked_content,
    checked_duration,
    checked_name,
    random_id,
)
from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import Json, Message, Timer
from smarthole_actors.settings import LONGEST_DURATION

Duration: TypeAlias = timedelta | float | str

TIMERS_PER_KEY = 100


def new_timer(
    name: str,
    after: Duration | None,
    at: datetime | None,
    cron: str | None,
    zone: str,
    text: str,
    data: Json,
    unless_message: bool,
    *,
    user: str,
    now: datetime,
    limit: int,
) -> Timer:
    """Check what `schedule` was given. Its text and data have `limit` bytes."""
    checked_name("timer's name", name)
    text, data = checked_content(text, data, limit, may_be_empty=True)
    if sum(each is not None for each in (after, at, cron)) != 1:
        raise InvalidInput("Give a timer exactly one of after=, at= and cron=.")
    if after is not None:
        at = now + checked_duration("after", after)
    elif cron is not None:
        at = _next_by_cron(cron, zone, now)
    if not isinstance(at, datetime) or at.tzinfo is None:
        raise InvalidInput("at= takes a datetime with a time zone, such as datetime.now(UTC).")
    if abs(at - now) > LONGEST_DURATION:
        raise InvalidInput("at= must lie within 100 years of now.")
    due = at.astimezone(UTC)
    return Timer(name, due, text, data, cron, str(zone), bool(unless_message), user, random_id())


def fired(timer: Timer, now: datetime, dated: datetime) -> tuple[Message, Timer | None]:
    """Its turn's message, and the timer that follows it. However late a cron is, it fires once."""
    message = Message(
        f"timer:{timer.id}", "system", timer.text, dated, timer.user, timer.data, timer=timer.name
    )
    if timer.cron is None:
        return message, None
    following = _next_by_cron(timer.cron, timer.zone, max(now, timer.at))
    return message, replace(timer, at=following, id=random_id())


def check_room(existing: Collection[str], changes: Mapping[str, Timer | None]) -> None:
    kept = {name for name in (*existing, *changes) if changes.get(name, True) is not None}
    if len(kept) > TIMERS_PER_KEY:
        raise InvalidInput(f"A key can have {TIMERS_PER_KEY} timers. Unschedule some first.")


def _next_by_cron(cron: str, zone: str, after: datetime) -> datetime:
    try:
        local = after.astimezone(ZoneInfo(zone))
    except (KeyError, OSError, TypeError, ValueError):
        raise InvalidInput(f"There is no time zone {zone!r:.60}. Try 'Europe/Berlin'.") from None
    try:
        # In the hour that autumn repeats, the library may begin with a time that has passed.
        times = (each.astimezone(UTC) for each in CronSim(str(cron), local))
        return next(each for each in times if each > after)
    except (CronSimError, StopIteration) as error:
        raise InvalidInput(
            f"The cron {cron!r:.60} cannot be used: {error or 'it never fires'}. "
            "Give minute, hour, day, month and weekday, such as '0 9 * * MON-FRI'."
        ) from None
