"""The real runtime in virtual time, with a journal and a vault in memory that outlive crashes."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

import anyio
from anyio.abc import TaskGroup, TaskStatus

from smarthole_actors.actors.deadlines import Clock
from smarthole_actors.actors.loops import current_loop
from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.agent import Agent
from smarthole_actors.conversation.turn import Responder, Turn
from smarthole_actors.errors import InvalidSettings, MailboxFull, RuntimeClosed
from smarthole_actors.events import Outcome
from smarthole_actors.jobs.delivery import Deliver, call_deliver
from smarthole_actors.jobs.job import Reflection
from smarthole_actors.journal.database import Storage, open_memory_database
from smarthole_actors.journal.retention import Retention
from smarthole_actors.journal.store import Store
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.records import Message
from smarthole_actors.runtime import Blueprint, Runtime, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.testing.run import ResponderCall, Run
from smarthole_actors.testing.steps import Cancel, Crash, End, Send, Step, Wait
from smarthole_actors.testing.virtual_time import finish_instant, run_in_virtual_time
from smarthole_actors.vault.files import MemoryFiles
from smarthole_actors.vault.retrospections import PATH


class _LastingStore(Store):
    """Notes what it accepts, and leaves its database open for the next start."""

    def __init__(self, database: sqlite3.Connection, run: Run, crashed: Callable[[], bool]) -> None:
        super().__init__(database, Retention.of(run.settings))
        self.close = lambda: None
        self._run = run
        self._crashed = crashed

    def accept(self, key: str, message: Message, contents: Sequence[bytes] = ()) -> None:
        super().accept(key, message, contents)
        self._run.accepted.append((key, message))

    def lay_down(self) -> None:
        if not self._crashed():
            super().lay_down()


class Simulation:
    """Made by `open_simulation`.

    Attributes:
        runtime: The running runtime. It is a new one after each crash or restart.
        vault: The files. `vault.text(path)` reads one, and `vault.contents` maps paths to bytes.
        run: What has happened so far.
    """

    runtime: Runtime

    def __init__(self, given: Blueprint, database: sqlite3.Connection, tasks: TaskGroup) -> None:
        self.vault = MemoryFiles()
        self.run = Run(given.settings, delivered=[] if given.deliver else None)
        self._tasks = tasks
        self._clock = Clock(current_loop().time)
        self._responder = given.responder or Agent()
        self._deliver = given.deliver
        self._blueprint = replace(
            given,
            responder=self._respond,
            deliver=self._note_delivery if given.deliver else None,
            storage=lambda _: Storage(
                _LastingStore(database, self.run, lambda: self._life.cancel_called), self.vault
            ),
            clock=self._clock,
            setup=given.describe_setup(),
        )

    def now(self) -> datetime:
        return self._clock.now()

    async def advance(self, seconds: float | timedelta = 0) -> None:
        """Let time pass, and everything happen that is due by then."""
        await anyio.sleep(_as_timedelta(seconds).total_seconds())
        await finish_instant()

    async def suspend(self, seconds: float | timedelta) -> None:
        """Close the laptop: the wall clock moves on while nothing runs."""
        self._clock.leap(_as_timedelta(seconds))
        await finish_instant()

    async def crash(self, *, down_for: float | timedelta = 0) -> None:
        """Lose everything but the journal and the vault, and start again."""
        self._life.cancel()
        await self.restart(down_for=down_for)

    async def restart(self, *, down_for: float | timedelta = 0) -> None:
        """Leave the runtime normally, which drains it, and start again."""
        await self._stop()
        await anyio.sleep(_as_timedelta(down_for).total_seconds())
        await self._start()

    async def play(self, schedule: Iterable[Step]) -> None:
        """Take each step without waiting for replies. Mail that is refused as busy is let go."""
        for step in schedule:
            match step:
                case Send(key, text, message_id):
                    with suppress(MailboxFull):
                        sent = self.runtime.tell(key, text, message_id=message_id, wait=False)
                        self.run.receipts.append(await sent)
                case Wait(seconds):
                    await self.advance(seconds)
                case End(key) | Cancel(key):
                    self._tasks.start_soon(self._command, key, isinstance(step, End))
                case Crash(down_for):
                    await self.crash(down_for=down_for)
            await finish_instant()

    async def _command(self, key: str, end: bool) -> None:
        with suppress(RuntimeClosed):
            await (self.runtime.end(key) if end else self.runtime.cancel(key))

    async def _start(self) -> None:
        self._life = anyio.CancelScope()
        self._leave, self._left = anyio.Event(), anyio.Event()
        await self._tasks.start(self._live)
        await finish_instant()

    async def _stop(self) -> None:
        self._leave.set()
        await self._left.wait()

    async def _live(self, *, task_status: TaskStatus[None]) -> None:
        with self._life:
            async with assemble(self._blueprint) as self.runtime:
                listeners = self.runtime._journal.listeners
                listeners.append(lambda news: self.run.events.extend(news.events))
                task_status.started()
                await self._leave.wait()
        self._left.set()

    async def _finish(self) -> None:
        await self.runtime.wait_settled()
        self.run.settled_at = self.now()
        self.run.jobs = await self.runtime.jobs()
        self.run.retrospections = self.vault.text(PATH)
        await self._stop()

    async def _respond(self, turn: Turn) -> str | None:
        ids = tuple(message.id for message in turn.messages)
        call = ResponderCall(turn.key, ids, turn.attempt, self.now())
        self.run.calls.append(call)
        try:
            return await self._responder(turn)
        finally:
            call.finished = self.now()

    async def _note_delivery(self, outcome: Outcome) -> None:
        if self._deliver is not None and self.run.delivered is not None:
            await call_deliver(self._deliver, outcome)
            self.run.delivered.append(outcome)


def _as_timedelta(seconds: float | timedelta) -> timedelta:
    return seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds)


@asynccontextmanager
async def open_simulation(
    settings: Settings | None = None,
    *,
    responder: Responder | None = None,
    model: ModelFactory | None = None,
    reflections: Iterable[Reflection] = (),
    deliver: Deliver | None = None,
) -> AsyncIterator[Simulation]:
    """Like `open_runtime`, but in virtual time. It touches no disk, and calls no real model."""
    if not current_loop().virtual:
        raise InvalidSettings(
            "A simulation needs a virtual clock. Ask for pytest-trio's autojump_clock fixture, "
            "or call it under run_in_virtual_time."
        )
    settings = (settings or Settings()).replace(vault=None, state_dir=None, model="offline")
    given = Blueprint(settings, responder, model, tuple(reflections), deliver)
    with closing(open_memory_database()) as database:
        async with open_nursery() as tasks:
            simulation = Simulation(given, database, tasks)
            await simulation._start()
            yield simulation
            await simulation._finish()


def simulate(
    schedule: Iterable[Step],
    settings: Settings | None = None,
    *,
    responder: Responder | None = None,
    model: ModelFactory | None = None,
    reflections: Iterable[Reflection] = (),
    deliver: Deliver | None = None,
    loop: Literal["trio", "asyncio"] = "trio",
) -> Run:
    """Play a schedule on a new loop with a new clock, from a plain synchronous test."""

    async def main() -> Run:
        async with open_simulation(
            settings, responder=responder, model=model, reflections=reflections, deliver=deliver
        ) as simulation:
            await simulation.play(schedule)
        return simulation.run

    return run_in_virtual_time(main, loop=loop)
