"""What was learned reaches a responder here, through `turn.context`, and its turn is observed."""

import functools
import inspect
import logging
from dataclasses import dataclass

import anyio

from smarthole_actors.actors.thread import run_in_thread
from smarthole_actors.conversation.turn import Responder, Turn
from smarthole_actors.errors import InvalidSettings, StorageError
from smarthole_actors.reflection.flow import FlowWindows, advice_for
from smarthole_actors.reflection.lessons.destinations import promoted_rules
from smarthole_actors.reflection.memories.recall import MemoryCache, recall
from smarthole_actors.reflection.memories.scopes import Scope
from smarthole_actors.reflection.signals import Watcher
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files

logger = logging.getLogger("smarthole_actors.reflection")

READ_TIMEOUT_SECONDS = 2.0


@dataclass(frozen=True)
class Briefed:
    """A responder around the host's. A part that is switched off is `None`."""

    responder: Responder
    settings: Settings
    windows: FlowWindows | None
    watcher: Watcher | None
    files: Files | None
    threads: anyio.CapacityLimiter
    cache: MemoryCache

    async def __call__(self, turn: Turn) -> str | None:
        if self.files is not None:
            turn.context |= await self._read_for(turn, self.files)
        if self.windows is not None and (state := self.windows.state(turn)):
            turn.context |= {"flow_state": state, "flow_advice": advice_for(state)}
        reply = None
        try:
            pending = self.responder(turn)
            if not inspect.isawaitable(pending):
                raise InvalidSettings("The responder must be an async function: use 'async def'.")
            reply = await pending
            return reply
        finally:
            if self.windows is not None:
                said = len(reply) if isinstance(reply, str) and reply else turn._shown
                self.windows.record(turn, said)
            if self.watcher is not None:
                self.watcher.watch(turn, self.settings.struggle_threshold)

    async def _read_for(self, turn: Turn, files: Files) -> dict[str, str]:
        """Past the vault writer and its lock. Writes are atomic, so each file is whole."""
        read = functools.partial(self._read, files, turn.key, turn.user, turn.text)
        try:
            with anyio.fail_after(READ_TIMEOUT_SECONDS):
                return await run_in_thread(turn._services.loop, read, self.threads, abandon=True)
        except (StorageError, TimeoutError) as error:
            cause = str(error) or f"Reading took over {READ_TIMEOUT_SECONDS:g} s."
            logger.warning("The turn on %r goes on without memories or rules. %s", turn.key, cause)
            return {}

    def _read(self, files: Files, key: str, user: str, text: str) -> dict[str, str]:
        settings, notes = self.settings, {}
        if settings.use_promoted_rules:
            notes["rules"] = promoted_rules(files, settings)
        if settings.enable_memories:
            memories = self.cache.read(files, Scope.of(settings, key, user).path)
            notes["memories"] = recall(memories, text, settings.memory_budget)
        return {name: note for name, note in notes.items() if note}
