"""Reflections. A lane runs one at a time, and there are `max_concurrent_reflections` lanes."""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster import reading
from smarthole_actors.cluster.durable import (
    MARGIN,
    call,
    raise_if_given_up,
    send,
    step,
    virtual_object,
)
from smarthole_actors.cluster.equipment import Equipment
from smarthole_actors.cluster.wire import CHAT, LANE, Owed, Reading, Settled, Target, address_of
from smarthole_actors.cluster.writing import WRITE, Write, as_terminal
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.events import Retrospection
from smarthole_actors.journal.codec import dump_event
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.jobs import Reflector
from smarthole_actors.reflection.retrospection import RETROSPECTION
from smarthole_actors.reflection.step_jobs import OwnModel
from smarthole_actors.vault.files import MemoryFiles
from smarthole_actors.vault.retrospections import Entry

logger = logging.getLogger("smarthole_actors.reflection")

FAILED_JOBS_KEPT = timedelta(days=7)
# The timeout is for each model call, and the lessons of a long conversation take many.
_LONGEST_JOB = timedelta(hours=6)


class _Thought(BaseModel):
    write: Write | None = None
    event: str | None = None


class Lanes:
    def __init__(self, equipment: Equipment) -> None:
        self._equipment = equipment
        self._reflector = Reflector(equipment.settings, equipment.models)

    def service(self) -> restate.VirtualObject:
        lane = virtual_object(
            LANE,
            ingress_private=True,
            inactivity_timeout=self._equipment.settings.reflection_timeout + MARGIN,
            abort_timeout=_LONGEST_JOB,
            journal_retention=FAILED_JOBS_KEPT,
        )
        lane.handler()(self.reflect)
        return lane

    async def reflect(self, ctx: restate.ObjectContext, owed: Owed) -> None:
        """The model's answer is in Restate's journal before the write, and views hear after it."""
        settle = Target(CHAT, address_of(owed.key), "settle")
        try:
            thought = await step(ctx, owed.kind, _Thought, lambda: self._think(owed))
            if thought.write is not None:
                await call(ctx, WRITE, thought.write)
        except restate.TerminalError as failure:
            logger.error(
                "The %s of %r failed (%s): %s",
                *(owed.kind, owed.key, ctx.request().id, failure.message),
            )
            send(ctx, settle, Settled(name=owed.name))
            raise
        send(ctx, settle, Settled(name=owed.name, event=thought.event))

    async def _think(self, owed: Owed) -> _Thought:
        # Trouble in reaching Restate is no failure of the job: the step is tried again.
        ingress, span = self._equipment.ingress, Reading(after=owed.after, until=owed.until)
        found = await reading.conversations(ingress, owed.key, span)
        with self._failing_the_job():
            if not found:
                raise InvalidInput("Its conversation is no longer kept.")
            if owed.kind not in self._equipment.policy.kinds:
                raise InvalidSettings("It is not switched on in this worker.")
        if owed.kind == RETROSPECTION:
            again = owed.name not in (await reading.read(ingress, owed.key, Reading())).owed
            with self._failing_the_job():
                return await self._review(found[0], again)
        with self._failing_the_job():
            if owed.kind in self._equipment.steps:
                return await self._plan(owed.kind, found[0])
            await self._reflector.reflect(found[0], self._equipment.reflections[owed.kind])
            return _Thought()

    async def _review(self, conversation: Conversation, again: bool) -> _Thought:
        equipment = self._equipment
        draft = await equipment.reviewer.review(self._reflector, conversation)
        now = equipment.supervisor.now()
        entry = Entry(conversation.id, *draft, conversation.ended_at or now, maybe_written=again)
        return _Thought(
            write=Write(kind=RETROSPECTION, entry=entry) if equipment.writer else None,
            event=dump_event(Retrospection(conversation.key, conversation.id, now, *draft)),
        )

    async def _plan(self, kind: str, conversation: Conversation) -> _Thought:
        equipment, chosen = self._equipment, self._equipment.steps[kind]
        assert equipment.writer is not None
        gather = functools.partial(chosen.gather, equipment.writer.files, conversation)
        known = await equipment.supervisor.run_blocking(gather, abandon=True)
        model = OwnModel(self._reflector, conversation) if equipment.models.configured else None
        plan = await chosen.plan(conversation, model, known)
        if chosen.writes(plan):
            return _Thought(write=Write(kind=kind, plan=plan.model_dump_json()))
        chosen.apply(MemoryFiles(), plan).log()
        return _Thought()

    @contextmanager
    def _failing_the_job(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            raise_if_given_up()
            if (failure := self._equipment.supervisor.loop.as_failure(error)) is None:
                raise
            raise as_terminal(failure) from failure
