"""The real runtime in virtual time, with a journal and a vault in memory that outlive crashes."""

import functools
import math
import random
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from datetime import datetime, timedelta

import anyio
import sniffio
from anyio.abc import TaskGroup, TaskStatus

from smarthole_actors.actors.deadlines import Clock
from smarthole_actors.actors.loops import current_loop
from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.conversation.schedule import Duration
from smarthole_actors.conversation.turn import Responder
from smarthole_actors.conversation.validation import checked_duration
from smarthole_actors.errors import (
    InvalidInput,
    InvalidSettings,
    MailboxFull,
    RuntimeClosed,
    TurnFailed,
    describe,
)
from smarthole_actors.events import ApprovalChanged, MessageAdded
from smarthole_actors.jobs.delivery import Deliver
from smarthole_actors.jobs.job import Reflection
from smarthole_actors.jobs.retry import BACKOFF
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.database import Storage, open_memory_database
from smarthole_actors.journal.retention import Erased, Eraser, Retention
from smarthole_actors.journal.store import Store
from smarthole_actors.journal.tables import News, Tables
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.records import Message
from smarthole_actors.runtime import Blueprint, Runtime, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.testing import steps
from smarthole_actors.testing.host import Host, Observer
from smarthole_actors.testing.run import Run
from smarthole_actors.testing.timeline import HEADING, describe_mail
from smarthole_actors.testing.virtual_time import (
    LoopName,
    finish_instant,
    run_in_virtual_time,
    shuffle_tasks,
    watch_threads_and_sockets,
)
from smarthole_actors.vault.files import MemoryFiles
from smarthole_actors.vault.retrospections import PATH

latest_run: deque[Run] = deque(maxlen=1)
"""For the pytest plugin. Hypothesis runs a shrunk example last, so this is the one to show."""


class _WatchedEraser(Eraser):
    def __init__(self, tables: Tables, simulation: "Simulation") -> None:
        super().__init__(tables)
        self._simulation = simulation

    def erase(self, key: str, user: str) -> Erased:
        self._simulation.run.forgotten.add(key)
        self._simulation.note(key, f"{user} is forgotten")
        return super().erase(key, user)


class _LastingStore(Store):
    """Notes what it accepts, and leaves its database open for the next start."""

    def __init__(self, database: sqlite3.Connection, simulation: "Simulation") -> None:
        super().__init__(database, Retention.of(simulation.run.settings))
        self.close = lambda: None
        self.eraser = _WatchedEraser(self.tables, simulation)
        self._simulation = simulation

    def accept(self, key: str, message: Message, contents: Sequence[bytes] = ()) -> None:
        super().accept(key, message, contents)
        self._simulation.run.accepted.append((key, message))
        self._simulation.note(key, describe_mail(message))

    def drop_mail(self, key: str, message_id: str) -> None:
        """A message that is withdrawn leaves no trace but in the timeline."""
        super().drop_mail(key, message_id)
        run, named = self._simulation.run, (key, message_id)
        for each in [each for each in run.accepted if (each[0], each[1].id) == named][-1:]:
            run.accepted.remove(each)
            self._simulation.note(key, f"{each[1].text!r} is withdrawn")
        run.receipts[:] = [each for each in run.receipts if (each.key, each.message_id) != named]

    def lay_down(self) -> None:
        if not self._simulation._life.cancel_called:
            super().lay_down()


class Simulation:
    """Made by `open_simulation`.

    Attributes:
        runtime: The running runtime. It is a new one after each crash or restart.
        host: The host that this runtime was started with.
        vault: The files. `vault.text(path)` reads one, and `vault.contents` maps paths to bytes.
        run: What has happened so far.
    """

    runtime: Runtime
    host: Host

    def __init__(
        self,
        settings: Settings,
        new_host: Callable[[], Host],
        database: sqlite3.Connection,
        tasks: TaskGroup,
    ) -> None:
        self.vault = MemoryFiles()
        self.run = Run(settings, sniffio.current_async_library())
        self._new_host = new_host
        self._database = database
        self._tasks = tasks
        self._clock = Clock(current_loop().time)
        self._clock.longest_nap = math.inf  # Only `suspend` makes it leap, and that wakes the heap.
        self._observer = Observer(self.run, self.now)
        self._actions: set[anyio.Event] = set()

    def now(self) -> datetime:
        """The virtual time."""
        return self._clock.now()

    def note(self, key: str, text: str) -> None:
        """Add a line of your own to the timeline."""
        self._observer.note(key, text)

    async def advance(self, seconds: Duration = 0) -> None:
        """Let time pass, and everything happen that is due by then."""
        await anyio.sleep(_as_timedelta(seconds).total_seconds())
        await finish_instant()

    async def suspend(self, seconds: Duration) -> None:
        """Close the laptop: the wall clock moves on while nothing runs."""
        self.note("", "the machine sleeps")
        self._clock.leap(_as_timedelta(seconds))
        await finish_instant()

    async def crash(self, *, down_for: Duration = 0) -> None:
        """Lose everything but the journal and the vault, and start again."""
        self.note("", "CRASH")
        self._life.cancel()
        await self._start_again(down_for)

    async def restart(self, *, down_for: Duration = 0) -> None:
        """Leave the runtime normally, which drains it, and start again."""
        self.note("", "DEPLOY: the runtime drains")
        await self._start_again(down_for)

    async def play(self, schedule: Iterable[steps.Step]) -> None:
        """Take each step without waiting for replies. Mail that is refused as busy is let go."""
        for step in schedule:
            match step:
                case steps.Wait(seconds):
                    await self.advance(seconds)
                case steps.Crash(down_for):
                    await self.crash(down_for=down_for)
                case steps.Deploy(down_for):
                    await self.restart(down_for=down_for)
                case steps.Shuffle(seed):
                    self._shuffle(seed)
                case steps.DeliveryOutage() | steps.ModelOutage():
                    self._begin_outage(step)
                case steps.Send():
                    await self._send(step)
                case _:
                    await self._command(step)
            await finish_instant()

    async def _send(self, step: steps.Send) -> None:
        try:
            receipt = await self.runtime.tell(
                step.key,
                step.text,
                message_id=step.message_id,
                user=step.user,
                data=step.data,
                wait=False,
            )
        except MailboxFull:
            self.note(step.key, f"{step.text!r} is refused as busy")
            return
        self.run.receipts.append(receipt)
        if receipt.duplicate:
            self.note(step.key, f"{step.text!r} repeats the id {receipt.message_id!r}")

    async def _command(self, step: steps.Step) -> None:
        runtime = self.runtime
        match step:
            case steps.End(key):
                self._begin(key, "the host calls end", lambda: runtime.end(key))
            case steps.Cancel(key):
                self._begin(key, "the host calls cancel", lambda: runtime.cancel(key))
            case steps.SetTimer(key, name, after, unless_message):
                self.note(key, f"the host sets the timer {name!r} for {_as_timedelta(after)}")
                await runtime.schedule(key, name, after=after, unless_message=unless_message)
            case steps.Announce(key, text, message_id):
                await runtime.send(key, text, message_id=message_id)
            case steps.Decide(key, approve):
                if (id_ := self._approval_to_decide(key)) is not None:
                    decide = functools.partial(runtime.decide, key, id_, approve=approve)
                    self._begin(key, f"someone {'approves' if approve else 'denies'}", decide)
            case steps.Act(name, key):
                if name not in self.host.actions:
                    raise InvalidInput(f"The Host has no action {name!r}: add it to its actions.")
                self._begin(key, f"the host's action {name!r}", lambda: self._act(name, key))
            case _:
                raise InvalidInput(f"{step!r:.60} is not a step of a schedule.")

    def _begin(self, key: str, note: str, work: Callable[[], Awaitable[object]]) -> None:
        """In a task of the host's, which dies with it."""

        async def run() -> None:
            try:
                await work()
            except (RuntimeClosed, TurnFailed):
                pass  # These are in the run already.
            except (InvalidInput, MailboxFull) as refusal:
                self.note(key, f"refused: {describe(refusal)}")

        self.note(key, note)
        self._host_tasks.start_soon(run)

    async def _act(self, name: str, key: str) -> None:
        act = functools.partial(self.host.actions[name], self.runtime, key)
        self._actions.add(over := anyio.Event())
        try:
            with suppress(Exception):  # The observer has recorded it.
                await self._observer.call(f"action {name}", key, None, act)
        finally:
            self._actions.remove(over)
            over.set()

    def _approval_to_decide(self, key: str) -> str | None:
        changes = [e for e in self.run.events if isinstance(e, ApprovalChanged) and e.key == key]
        states = {change.approval.id: change.state for change in changes}
        waiting = [id_ for id_, state in states.items() if state == "pending"]
        return next(iter(waiting or list(states)[-1:]), None)

    def _begin_outage(self, step: steps.DeliveryOutage | steps.ModelOutage) -> None:
        what, until = "model", self.now() + _as_timedelta(step.seconds)
        if isinstance(step, steps.DeliveryOutage):
            what, self._observer.answers_get_lost = DELIVERY, step.after_sending
        self.note("", f"OUTAGE of the {what} for {(until - self.now()).total_seconds():g} s")
        self._observer.down_until[what] = max(until, self._observer.down_until.get(what, until))

    def _shuffle(self, seed: int) -> None:
        self.note("", f"the seed is {seed}")
        shuffle_tasks(seed)
        random.seed(seed)  # For the jitter of retries.
        self._observer.dice = random.Random(seed)

    def _hear(self, news: News) -> None:
        for event in news.events:
            self.run.events.append(event)
            if not isinstance(event, MessageAdded) or (event.key, event.message) not in reversed(
                self.run.accepted
            ):
                self._observer.note(event.key, event)

    async def _start_again(self, down_for: Duration) -> None:
        await self._stop()
        await anyio.sleep(_as_timedelta(down_for).total_seconds())
        await self._start()

    async def _start(self) -> None:
        self.note("", "the host starts")
        self.host = host = self._new_host()
        if not isinstance(host, Host):
            raise InvalidSettings(f"The host= factory must return a Host, not {host!r:.60}.")
        if host.deliver is not None and self.run.delivered is None:
            self.run.delivered = []
        parts = host.responder, host.model, tuple(host.reflections), host.deliver
        blueprint = replace(
            self._observer.watching(Blueprint(self.run.settings, *parts)),
            storage=lambda _: Storage(_LastingStore(self._database, self), self.vault),
            clock=self._clock,
        )
        self._life = anyio.CancelScope()
        self._leave, self._left = anyio.Event(), anyio.Event()
        await self._tasks.start(self._live, blueprint)
        await finish_instant()

    async def _stop(self) -> None:
        self._leave.set()
        await self._left.wait()

    async def _live(self, blueprint: Blueprint, *, task_status: TaskStatus[None]) -> None:
        with self._life:
            async with open_nursery() as self._host_tasks:
                async with assemble(blueprint) as self.runtime:
                    self.runtime._journal.listeners.append(self._hear)
                    if self.host.on_start is not None:
                        await self.host.on_start(self.runtime)
                    task_status.started()
                    await self._leave.wait()
                self._host_tasks.cancel_scope.cancel()
        self._left.set()

    async def _finish(self) -> None:
        with anyio.move_on_after(self.run.settings.turn_timeout.total_seconds()):
            for over in list(self._actions):
                await over.wait()
        if self._observer.down_until:  # Whatever an outage has held up is due one pause after it.
            healed = max(self._observer.down_until.values()) + timedelta(seconds=BACKOFF.longest)
            await self.runtime.wait_settled()
            while pauses := [
                job.next_try
                for job in await self.runtime.jobs()
                if job.next_try is not None and self.now() < healed
            ]:
                await self.advance(max(min(*pauses, healed) - self.now(), timedelta(0, 0, 1)))
                await self.runtime.wait_settled()
        await self.runtime.wait_settled()
        self.run.settled_at = self.now()
        self.run.jobs = await self.runtime.jobs()
        self.run.retrospections = self.vault.text(PATH)
        await self._stop()


def _as_timedelta(duration: Duration) -> timedelta:
    return checked_duration("A time in a simulation", duration)


def shows_timeline(error: BaseException) -> bool:
    return any(HEADING in text for text in (str(error), *getattr(error, "__notes__", ())))


@asynccontextmanager
async def open_simulation(
    settings: Settings | None = None,
    *,
    responder: Responder | None = None,
    model: ModelFactory | None = None,
    reflections: Iterable[Reflection] = (),
    deliver: Deliver | None = None,
    host: Callable[[], Host] | None = None,
    seed: int | None = None,
) -> AsyncIterator[Simulation]:
    """Like `open_runtime`, but in virtual time. It touches no disk, and calls no real model.

    `host` takes the place of the four parts. It is called at each start, so whatever the host keeps
    only in memory is lost in a crash. `seed` decides the order of tasks. An exception that leaves
    the block gets the timeline as a note.
    """
    if not current_loop().virtual:
        raise InvalidSettings(
            "A simulation needs a virtual clock. Use the simulation fixture or pytest-trio's "
            "autojump_clock, or call it under run_in_virtual_time."
        )
    if not isinstance(settings, Settings | None):
        raise InvalidSettings(
            f"A simulation takes Settings, not {settings!r:.60}. Name the others, as in responder=."
        )
    settings = (settings or Settings()).replace(vault=None, state_dir=None, model="offline")
    same_host = Host(responder, model, tuple(reflections), deliver)
    if host is not None and (same_host != Host() or not callable(host)):
        raise InvalidSettings(
            "host= takes a function that returns a new Host. The responder, model, reflections "
            "and deliver then go into that Host."
        )
    watch_threads_and_sockets()
    dice_before = random.getstate()
    with closing(open_memory_database()) as database:
        try:
            async with open_nursery() as tasks:
                simulation = Simulation(settings, host or (lambda: same_host), database, tasks)
                latest_run.append(simulation.run)
                if seed is not None:
                    simulation._shuffle(seed)
                await simulation._start()
                yield simulation
                await simulation._finish()
        except Exception as error:
            if not shows_timeline(error):
                error.add_note(simulation.run.timeline())
            raise
        finally:
            if simulation._observer.dice is not None:
                random.setstate(dice_before)


def simulate(
    schedule: Iterable[steps.Step],
    settings: Settings | None = None,
    *,
    responder: Responder | None = None,
    model: ModelFactory | None = None,
    reflections: Iterable[Reflection] = (),
    deliver: Deliver | None = None,
    host: Callable[[], Host] | None = None,
    seed: int | None = None,
    loop: LoopName = "trio",
) -> Run:
    """Play a schedule on a new loop with a new clock, from a plain synchronous test."""

    async def main() -> Run:
        async with open_simulation(
            settings,
            responder=responder,
            model=model,
            reflections=reflections,
            deliver=deliver,
            host=host,
            seed=seed,
        ) as simulation:
            await simulation.play(schedule)
        return simulation.run

    return run_in_virtual_time(main, loop=loop)
