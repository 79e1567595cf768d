"""When to try again, and after how long. The numbers are those of the providers' SDKs."""

import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

MAX_ATTEMPTS = 3
LONGEST_WAIT = 120.0


def is_transient(status: int, headers: Mapping[str, str]) -> bool:
    verdict = headers.get("x-should-retry", "").lower()
    if verdict in ("true", "false"):
        return verdict == "true"
    return status in (408, 409, 429) or status >= 500


def backoff(attempt: int) -> float:
    """Seconds to wait after the given attempt, jittered so that a crowd does not return as one."""
    return 0.5 * 2.0 ** (attempt - 1) * random.uniform(0.75, 1.0)


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """Seconds that the server asks us to wait, if it names a time in the future."""
    return next((seconds for seconds in _hints(headers) if seconds > 0), None)


def _hints(headers: Mapping[str, str]) -> Iterator[float]:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            yield float(headers.get(name, "")) / per_second
    if until := _date(headers.get("retry-after", "")):
        # The server's own clock, where it shows it, cancels out any error in ours.
        now = _date(headers.get("date", "")) or datetime.now(UTC)
        yield (until - now).total_seconds()


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
