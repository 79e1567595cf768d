"""Which exceptions of the host's code fail a test, and how each is explained."""

import re
import traceback
from collections.abc import Callable, Iterator
from typing import TypeAlias

from smarthole_actors.errors import (
    InvalidInput,
    InvalidSettings,
    MailboxFull,
    RetryAfter,
    RuntimeClosed,
    TurnFailed,
    Undeliverable,
)
from smarthole_actors.events import Reply, TurnFailure
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.testing.host import OUTAGE, SocketInSimulation
from smarthole_actors.testing.run import HostError, Run

Allowed: TypeAlias = (
    type[BaseException] | tuple[type[BaseException], ...] | Callable[[BaseException], bool]
)

_OTHER_LOOP = {"trio": "asyncio", "asyncio": "trio"}
# What code that is written for the other loop raises on this one.
_WRONG_LOOP = {
    "trio": re.compile(r"no (running|current) event loop|unrecognized yield message"),
    "asyncio": re.compile(r"must be called from (async|trio) context|Task got bad yield", re.I),
}
_RUNTIMES_OWN_FAILURE = (
    "TimeoutError: no reply within the turn_timeout",
    "RuntimeError: the process died during",
)
_IGNORED_SETTINGS = (
    " A simulation ignores settings.model and settings.vault: pass model=ScriptedModel(...), and"
    " for a vault on disk call open_runtime under run_in_virtual_time."
)


def unexpected_errors(run: Run, allow: Allowed) -> Iterator[str]:
    """One report for each kind of error, because a bug tends to strike in every turn."""
    seen = set()
    for raised in _errors_that_count(run):
        error, causes = raised.error, list(_causes(raised.error))
        if any(OUTAGE in str(cause) for cause in causes):
            continue
        wrong_loop = any(_WRONG_LOOP[run.loop].search(str(cause)) for cause in causes)
        excusable = not (wrong_loop or isinstance(error, SocketInSimulation))
        kind = (raised.source, type(error), str(error))
        if kind not in seen and not (excusable and _is_allowed(error, allow)):
            seen.add(kind)
            advice = f" If that is meant, pass allow={type(error).__name__}." if excusable else ""
            if wrong_loop:
                advice = _about_the_loop(run)
            elif isinstance(error, InvalidSettings) and re.search(r"(model|vault)=", str(error)):
                advice = _IGNORED_SETTINGS
            trace = "".join(traceback.format_exception(error)).rstrip()
            yield f"No errors: the {raised.source} failed (key {raised.key!r}).{advice}\n{trace}"
    yield from _tools_on_the_wrong_loop(run)


def _tools_on_the_wrong_loop(run: Run) -> Iterator[str]:
    """A tool's error goes to the model and fails no turn, but this one is the test's own fault."""
    broken = {
        call.name: call.error
        for event in run.events
        if isinstance(event, Reply | TurnFailure)
        for call in event.tool_calls
        if _WRONG_LOOP[run.loop].search(call.error or "")
    }
    for name, error in broken.items():
        yield f"No errors: the tool {name} failed.{_about_the_loop(run)}\n{error}"


def _about_the_loop(run: Run) -> str:
    other = _OTHER_LOOP[run.loop]
    return f' It is written for {other}, but ran on {run.loop}: pass loop="{other}".'


def _errors_that_count(run: Run) -> Iterator[HostError]:
    """Those that a user would meet. A job that worked at a later try has done no harm."""
    for event in run.events:
        if isinstance(event, TurnFailure) and not event.error.startswith(_RUNTIMES_OWN_FAILURE):
            # If the responder did not raise, the runtime has refused what it left.
            call = run.call_behind(event)
            refusal = InvalidInput(event.error.removeprefix("InvalidInput: "))
            yield HostError("responder", event.key, None, (call and call.error) or refusal)
    yield from (raised for raised in run.errors if _did_harm(raised, run))


def _did_harm(raised: HostError, run: Run) -> bool:
    if isinstance(raised.error, SocketInSimulation):
        return True
    if isinstance(raised.error, RetryAfter | Undeliverable):
        return False
    if raised.source.startswith("action "):
        return not isinstance(raised.error, RuntimeClosed | TurnFailed | MailboxFull)
    if raised.source == DELIVERY:
        return all(outcome.cursor != raised.subject for outcome in run.delivered or ())
    return any(
        (job.kind, job.conversation_id) == (raised.source, raised.subject) for job in run.jobs
    )


def _is_allowed(error: BaseException, allow: Allowed) -> bool:
    if isinstance(error, allow) if isinstance(allow, type | tuple) else allow(error):
        return True
    return isinstance(error, BaseExceptionGroup) and all(
        _is_allowed(inner, allow) for inner in error.exceptions
    )


def _causes(error: BaseException | None, depth: int = 16) -> Iterator[BaseException]:
    if error is not None and depth:
        yield error
        for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _causes(inner, depth - 1)
        yield from _causes(error.__cause__, depth - 1)
