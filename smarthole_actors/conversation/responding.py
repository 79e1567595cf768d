"""Runs the host's responder for one turn, and turns whatever happens into an outcome."""

import inspect
import logging
from contextlib import AbstractContextManager
from types import CoroutineType
from typing import Protocol

from smarthole_actors.conversation.mail import StopReason
from smarthole_actors.conversation.surroundings import Surroundings
from smarthole_actors.conversation.turn import Responder, Turn, checked_reply
from smarthole_actors.errors import InvalidSettings, describe
from smarthole_actors.events import Outcome, TurnFailure, new_reply
from smarthole_actors.records import ReplyStatus

logger = logging.getLogger("smarthole_actors.conversation")

MAX_ATTEMPTS = 3


class Host(Surroundings, Protocol):
    running: dict[str, Turn]

    @property
    def responder(self) -> Responder: ...


class Brake(AbstractContextManager[None], Protocol):
    """Cancels what runs inside it once the turn is stopped."""

    stop_reason: StopReason | None


async def call_responder(services: Host, turn: Turn, mail: Brake) -> str | Exception | None:
    """The reply, which is empty for silence; or what went wrong; or `None` if it was stopped.

    `mail` is the turn's first message, through which it is stopped.
    """
    services.running[turn.key] = turn
    try:
        if turn.attempt > MAX_ATTEMPTS:
            return RuntimeError(f"the process stopped during all {MAX_ATTEMPTS} runs of the turn")
        if mail.stop_reason is None:
            with mail:
                pending = services.responder(turn)
                if type(pending) is not CoroutineType and not inspect.isawaitable(pending):
                    raise InvalidSettings(
                        "The responder must be an async function: use 'async def'."
                    )
                reply = await pending
                return "" if reply is None else checked_reply(reply, "A responder returns None or")
        return None
    except BaseException as error:
        if (failure := services.loop.as_failure(error)) is None:
            raise
        return failure
    finally:
        turn._over = True
        del services.running[turn.key]


def outcome_of(
    services: Host, turn: Turn, mail: Brake, result: str | Exception | None
) -> tuple[Outcome, Exception | None]:
    """What to record for the `result` of `call_responder`, and the cause if the turn failed."""
    status: ReplyStatus = "complete"
    if not isinstance(result, str):
        if mail.stop_reason == "timeout":
            seconds = services.settings.turn_timeout.total_seconds()
            result = TimeoutError(f"no reply within the turn_timeout of {seconds:g} s")
        elif mail.stop_reason is not None:
            status, result = mail.stop_reason, None

    key, id_, now, user = turn.key, turn.conversation_id, services.now(), turn.user
    if isinstance(result, Exception):
        logger.error("The turn on %r failed", key, exc_info=result)
        shown, error = "".join(turn._pieces), describe(result)
        return TurnFailure(key, id_, now, user, turn._ids, shown, turn._tool_calls, error), result
    text = result or "".join(turn._pieces)
    return new_reply(key, id_, now, user, turn._ids, text, turn._tool_calls, status), None
