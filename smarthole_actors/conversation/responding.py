"""Runs the host's responder for one turn, and turns whatever happens into an outcome."""

import inspect
import logging

from smarthole_actors.actors.deadlines import Timer
from smarthole_actors.conversation.mail import Mail
from smarthole_actors.conversation.services import Services
from smarthole_actors.conversation.turn import Turn, checked_reply
from smarthole_actors.errors import InvalidSettings, describe
from smarthole_actors.events import Outcome, Reply, TurnFailure
from smarthole_actors.records import ReplyStatus

logger = logging.getLogger("smarthole_actors.conversation")

MAX_ATTEMPTS = 3


class _TurnTimeout(Timer):
    __slots__ = ("_mail",)

    def __init__(self, mail: Mail) -> None:
        super().__init__()
        self._mail = mail

    def fire(self) -> None:
        self._mail.stop("timeout")


async def respond(services: Services, turn: Turn, mail: Mail) -> Outcome:
    """`mail` is the turn's first message, through which it is stopped. Its `cause` gets set."""
    reply = None
    if turn.attempt > MAX_ATTEMPTS:
        mail.cause = RuntimeError(f"the process stopped during all {MAX_ATTEMPTS} runs of the turn")
    elif mail.stop_reason is None:
        reply = await _call_responder(services, turn, mail)
    turn._over = True

    status: ReplyStatus = "complete"
    if reply is None and mail.stop_reason == "timeout":
        seconds = services.settings.turn_timeout.total_seconds()
        mail.cause = TimeoutError(f"no reply within the turn_timeout of {seconds:g} s")
    elif reply is None and mail.stop_reason in ("cancelled", "interrupted"):
        status, mail.cause = mail.stop_reason, None

    fields = (
        turn.key,
        turn.conversation_id,
        services.now(),
        turn.user,
        tuple([message.id for message in turn.messages]),
        reply or "".join(turn._pieces),
        turn._tool_calls,
    )
    if mail.cause is None:
        return Reply(*fields, status)
    logger.error("The turn on %r failed", turn.key, exc_info=mail.cause)
    return TurnFailure(*fields, describe(mail.cause))


async def _call_responder(services: Services, turn: Turn, mail: Mail) -> str | None:
    """The reply, which is empty for silence, or `None` if the responder did not return."""
    deadlines = services.supervisor.deadlines
    timeout = _TurnTimeout(mail)
    deadlines.set(timeout, services.now() + services.settings.turn_timeout)
    services.running[turn.key] = turn
    try:
        with mail.stoppable():
            pending = services.responder(turn)
            if not inspect.isawaitable(pending):
                raise InvalidSettings("The responder must be an async function: use 'async def'.")
            reply = await pending
            return "" if reply is None else checked_reply(reply, "A responder returns None or")
    except BaseException as error:
        mail.cause = services.loop.as_failure(error)
        if mail.cause is None:
            raise
    finally:
        deadlines.clear(timeout)
        del services.running[turn.key]
    return None
