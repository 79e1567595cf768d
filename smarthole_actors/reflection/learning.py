"""Wires flow state, signals, lessons and memories into a runtime, as its settings say."""

import functools
from collections.abc import Collection
from typing import Any

import anyio

from smarthole_actors.actors import Supervisor
from smarthole_actors.conversation.turn import Responder
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.journal.journal import Journal
from smarthole_actors.reflection.briefing import Briefed
from smarthole_actors.reflection.flow import FlowWindows
from smarthole_actors.reflection.jobs import Work
from smarthole_actors.reflection.lessons.recording import erase_lessons
from smarthole_actors.reflection.lessons.step import LESSONS, LessonStep
from smarthole_actors.reflection.memories.recall import MemoryCache
from smarthole_actors.reflection.memories.scopes import erase_memories
from smarthole_actors.reflection.memories.step import MEMORIES, MemoryStep
from smarthole_actors.reflection.signals import Watcher, remove_signals
from smarthole_actors.reflection.step_jobs import StepJobs
from smarthole_actors.reflection.steps import Erasure, Step
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter

SWITCH_OF_KIND = {LESSONS: "enable_lessons", MEMORIES: "enable_memories"}

NEED_A_VAULT = ("enable_struggle_signals", *SWITCH_OF_KIND.values(), "use_promoted_rules")
_READING_THREADS = 4


class Learning:
    def __init__(
        self, supervisor: Supervisor, journal: Journal, writer: VaultWriter | None
    ) -> None:
        self._writer = writer
        self._windows = FlowWindows(supervisor)
        self._watcher = Watcher(supervisor, writer) if writer else None
        self._jobs = StepJobs(supervisor, journal, writer) if writer else None
        self._cache = MemoryCache()
        self._threads = anyio.CapacityLimiter(_READING_THREADS)

    def check(self, settings: Settings) -> None:
        if self._writer is None and (on := [n for n in NEED_A_VAULT if getattr(settings, n)]):
            raise InvalidSettings(f"Setting {on[0]} needs a vault: name one, or switch it off.")

    def kinds(self, settings: Settings, *, offline: bool, setup: str | None) -> dict[str, Work]:
        steps: list[Step[Any, Any]] = [LessonStep(settings, setup), MemoryStep(settings, setup)]
        return {
            step.kind: functools.partial(self._jobs.work, step, offline)
            for step in steps
            if self._jobs and getattr(settings, SWITCH_OF_KIND[step.kind])
        }

    def around(self, responder: Responder, settings: Settings) -> Responder:
        """The responder itself, unless a switch needs more."""
        windows = self._windows if settings.enable_flow_state else None
        watcher = self._watcher if settings.enable_struggle_signals else None
        reads = settings.enable_memories or settings.use_promoted_rules
        files = self._writer.files if self._writer and reads else None
        if windows is None:
            self._windows.clear()
        if windows is None and watcher is None and files is None:
            return responder
        return Briefed(responder, settings, windows, watcher, files, self._threads, self._cache)

    async def forget(self, settings: Settings, user: str, joined: Collection[str]) -> Erasure:
        """Whatever the switches are now. Call it once the user's turns and jobs have stopped."""
        self._windows.forget(user)
        if self._writer is None or self._watcher is None:
            return Erasure()
        await self._watcher.forget(joined)
        erasure = Erasure()
        with erasure.reporting("Memories, signals and lessons"):
            await self._writer.run(lambda files: _erase(files, settings, user, joined, erasure))
        self._cache.clear()
        return erasure


def _erase(
    files: Files, settings: Settings, user: str, joined: Collection[str], erasure: Erasure
) -> None:
    """One part that cannot be erased does not keep the others."""
    with erasure.reporting("Memories"):
        erase_memories(files, user, erasure)
    if joined:
        with erasure.reporting("Struggle signals"):
            erasure.quotes += remove_signals(files, joined)
        with erasure.reporting("Quotes in lessons"):
            erase_lessons(files, settings, joined, erasure)
