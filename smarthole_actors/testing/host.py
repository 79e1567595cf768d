"""The host under test, and the wrappers by which a simulation watches it and plays outages."""

import functools
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeAlias, TypeVar

import anyio

from smarthole_actors.actors.loops import is_failure
from smarthole_actors.agent import Agent
from smarthole_actors.conversation.turn import Responder, Turn, call_responder
from smarthole_actors.errors import ModelError, SmartHoleError, describe
from smarthole_actors.events import Outcome
from smarthole_actors.jobs.delivery import Deliver, call_deliver
from smarthole_actors.jobs.job import Reflection, ReflectionContext
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.llm.protocol import Completion, Model, ModelFactory, OnText, Request
from smarthole_actors.runtime import Blueprint, Runtime
from smarthole_actors.testing.outside import on_socket
from smarthole_actors.testing.run import HostError, ResponderCall, Run
from smarthole_actors.testing.timeline import Moment

T = TypeVar("T")
Action: TypeAlias = Callable[[Runtime, str], Awaitable[object]]

OUTAGE = "a simulated outage"

_LONGEST_STAGGER = 4


@dataclass(frozen=True)
class Host:
    """One life of the host's process. A simulation's `host=` factory makes one at each start.

    Attributes:
        responder: As for `open_runtime`, and so are `model`, `reflections` and `deliver`.
        actions: What else the host does, such as its webhooks. `Act(name, key)` awaits
            `actions[name](runtime, key)`.
        on_start: Is awaited with the new runtime, as the host's own start-up code would be.
    """

    responder: Responder | None = None
    model: ModelFactory | None = None
    reflections: Sequence[Reflection] = ()
    deliver: Deliver | None = None
    actions: Mapping[str, Action] = field(default_factory=dict)
    on_start: Callable[[Runtime], Awaitable[object]] | None = None


class SocketInSimulation(SmartHoleError):
    """The host's code waited for a socket, which a virtual clock would race ahead of."""


class Observer:
    """Writes what the host's code does into a `Run`.

    Attributes:
        down_until: When the outages of `"model"` and `"delivery"` end.
        dice: If there is a seed, they vary how soon each call of the host's code begins.
    """

    def __init__(self, run: Run, now: Callable[[], datetime]) -> None:
        self._run = run
        self._now = now
        self.down_until: dict[str, datetime] = {}
        self.answers_get_lost = False
        self.dice: random.Random | None = None

    def note(self, key: str, what: Any) -> None:
        self._run.moments.append(Moment(self._now(), key, what))

    def is_down(self, what: str) -> bool:
        return what in self.down_until and self._now() < self.down_until[what]

    def watching(self, given: Blueprint) -> Blueprint:
        model, deliver = given.model, given.deliver
        return replace(
            given,
            responder=functools.partial(self._respond, given.responder or Agent()),
            model=model and (lambda client: _FailingModel(model(client), self)),
            reflections=tuple(map(self._watched_reflection, given.reflections)),
            deliver=deliver and functools.partial(self._deliver, deliver),
            setup=given.describe_setup(),
        )

    async def call(
        self, source: str, key: str, subject: str | None, work: Callable[[], Awaitable[T]]
    ) -> T:
        """Run some of the host's code. If it waits for a socket, it is cut off with that cause."""
        sockets: list[SocketInSimulation] = []

        def refuse(socket: str) -> None:
            if not sockets:
                sockets.append(
                    SocketInSimulation(
                        f"The {source} waited for {socket}, and a virtual clock cannot. Give it a "
                        "stand-in, such as ScriptedModel or httpx.MockTransport."
                    )
                )
                self._record(HostError(source, key, subject, sockets[0]))
                scope.cancel()

        for _ in range(self.dice.randrange(_LONGEST_STAGGER) if self.dice else 0):
            await anyio.lowlevel.cancel_shielded_checkpoint()
        outer = on_socket.set(refuse)
        try:
            with anyio.CancelScope() as scope:
                return await work()
        except BaseException as error:
            if is_failure(error) and not sockets:
                self._record(HostError(source, key, subject, error))
            raise
        finally:
            on_socket.reset(outer)
        raise sockets[0]

    def _record(self, raised: HostError) -> None:
        self._run.errors.append(raised)
        self.note(raised.key, f"the {raised.source} raises {describe(raised.error)}")

    async def _respond(self, responder: Responder, turn: Turn) -> str | None:
        ids = tuple(message.id for message in turn.messages)
        call = ResponderCall(turn.key, ids, turn.attempt, self._now())
        self._run.calls.append(call)
        again = f", attempt {turn.attempt}" if turn.attempt > 1 else ""
        self.note(turn.key, f"a turn begins for {turn.timer or turn.text!r}{again}")
        try:
            work = functools.partial(call_responder, responder, turn)
            return await self.call("responder", turn.key, turn.conversation_id, work)
        except BaseException as error:
            call.error = error
            raise
        finally:
            call.finished, call.idle_timeout = self._now(), turn.idle_timeout

    async def _deliver(self, deliver: Deliver, outcome: Outcome) -> None:
        down = self.is_down(DELIVERY)
        if not down or self.answers_get_lost:
            work = functools.partial(call_deliver, deliver, outcome)
            await self.call(DELIVERY, outcome.key, outcome.cursor, work)
        if down:
            fate = "goes out, but its answer is lost" if self.answers_get_lost else "fails"
            self.note(outcome.key, f"the delivery of {outcome.text!r} {fate}")
            raise ConnectionError(OUTAGE)
        self.note(outcome.key, f"delivered: {outcome.text!r}")
        if self._run.delivered is not None:
            self._run.delivered.append(outcome)

    def _watched_reflection(self, reflection: Reflection) -> Reflection:
        @functools.wraps(reflection)
        async def reflect(context: ReflectionContext) -> object:
            work, conversation = functools.partial(reflection, context), context.conversation
            return await self.call(reflection.__name__, conversation.key, conversation.id, work)

        return reflect


@dataclass(frozen=True, slots=True)
class _FailingModel:
    model: Model
    observer: Observer

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        if self.observer.is_down("model"):
            await anyio.lowlevel.checkpoint()
            raise ModelError(f"The model is down: {OUTAGE}.", status=529, passing=True)
        work = functools.partial(self.model.complete, request, on_text)
        if on_socket.get() is not None:  # The host's code calls it, and is being watched.
            return await work()
        return await self.observer.call("model", "", None, work)
