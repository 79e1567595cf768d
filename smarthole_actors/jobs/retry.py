"""The one policy for a job that has failed: whether it is tried again, and when."""

import errno
import socket
from collections.abc import Iterator
from datetime import datetime, timedelta

import httpx

from smarthole_actors.backoff import Backoff
from smarthole_actors.conversation.limits import MAX_CRASHES
from smarthole_actors.errors import ModelError, RetryAfter, SmartHoleError, Undeliverable
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.jobs import Attempts

BACKOFF = Backoff(first=1, longest=300)
REPLIES_TRIED_IN_A_ROW = 8

_REFUSALS_BEFORE_OVERTAKING = 3
_SHORTEST_PAUSE_SECONDS = 0.1
_OUTAGES = (RetryAfter, TimeoutError, ConnectionError, socket.gaierror, httpx.TransportError)
_NO_NETWORK = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT}


def after_failure(
    kind: str, error: BaseException, attempts: Attempts, now: datetime, retry_for: timedelta
) -> tuple[Attempts, datetime] | None:
    """The job's record and the time of its next try, or `None` if it has failed for good."""
    causes = list(_causes(error))
    outage = any(map(_is_outage, causes))
    if kind != DELIVERY:
        passing = outage or any(map(_passes, causes))
    else:
        refused_for_good = attempts.overtaken and not outage
        passing = not (refused_for_good or any(isinstance(it, Undeliverable) for it in causes))
    since = attempts.failing_since or now
    if not passing or now - since >= retry_for:
        return None
    failures, refusals = (
        attempts.failures + 1,
        attempts.refusals + (kind == DELIVERY and not outage),
    )
    asked = next((it for it in map(_asked_seconds, causes) if it is not None), None)
    seconds = BACKOFF.pause_after(failures) if asked is None else asked
    seconds = min(max(_SHORTEST_PAUSE_SECONDS, seconds), retry_for.total_seconds())
    return Attempts(since, failures, refusals, attempts.overtaken), now + timedelta(seconds=seconds)


def lets_next_try(before: Attempts, after: Attempts) -> bool:
    """Whether, after this failure of a delivery, the key's next reply is tried too.

    That tells a bad reply from an outage. If the platform takes the next one, the fault lies with
    the first, which is then `overtaken` and gets one last try.
    """
    return after.refusals > before.refusals and after.refusals >= _REFUSALS_BEFORE_OVERTAKING


def crash_error(kind: str) -> SmartHoleError:
    """What fails a job for good that keeps killing its process."""
    guilt = Undeliverable if kind == DELIVERY else SmartHoleError
    return guilt(f"The process died during {MAX_CRASHES} tries.")


def _causes(error: BaseException | None, depth: int = 16) -> Iterator[BaseException]:
    """Libraries wrap what went wrong in errors of their own."""
    if error is not None and depth:
        yield error
        for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _causes(inner, depth - 1)
        yield from _causes(error.__cause__ or error.__context__, depth - 1)


def _is_outage(error: BaseException) -> bool:
    """Whether it says nothing about the job itself."""
    return isinstance(error, _OUTAGES) or getattr(error, "errno", None) in _NO_NETWORK


def _passes(error: BaseException) -> bool:
    if isinstance(error, ModelError):
        return error.passing or _is_retryable(error.status)
    if isinstance(error, OSError):
        return error.errno in _NO_ROOM
    if getattr(error, "sqlite_errorname", None) == "SQLITE_FULL":
        return True
    # httpx has the status on its response, the providers' SDKs and aiohttp on the error.
    holders = (error, getattr(error, "response", None))
    return any(
        _is_retryable(getattr(it, n, None)) for it in holders for n in ("status_code", "status")
    )


def _is_retryable(status: object) -> bool:
    return isinstance(status, int) and (status in (408, 409, 429) or status >= 500)


def _asked_seconds(error: BaseException) -> float | None:
    if isinstance(error, RetryAfter):
        return error.seconds
    return error.retry_after if isinstance(error, ModelError) else None
