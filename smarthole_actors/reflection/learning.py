"""Joins flow state, signals, lessons and memories to a runtime, as its settings say."""

import functools
import logging
from collections.abc import Collection

import anyio

from smarthole_actors.actors import Supervisor
from smarthole_actors.conversation.turn import Responder, Turn, call_responder
from smarthole_actors.errors import StorageError
from smarthole_actors.jobs.forget import Erasure
from smarthole_actors.reflection.flow import FlowWindows, advice_for
from smarthole_actors.reflection.lessons.destinations import promoted_rules
from smarthole_actors.reflection.lessons.recording import erase_lessons
from smarthole_actors.reflection.memories.recall import MemoryCache, recall
from smarthole_actors.reflection.memories.scopes import Scope, erase_memories
from smarthole_actors.reflection.signals import Watcher, remove_signals
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter

logger = logging.getLogger("smarthole_actors.reflection")

READ_TIMEOUT_SECONDS = 2.0

_NEED_A_VAULT = (
    "enable_struggle_signals",
    "enable_lessons",
    "enable_memories",
    "use_promoted_rules",
)


def needing_a_vault(settings: Settings) -> list[str]:
    """What to say of each switch that is on, to someone who has named no vault."""
    on = [name for name in _NEED_A_VAULT if getattr(settings, name)]
    return [f"Setting {name} needs a vault: name one, or switch it off." for name in on]


class Learning:
    """Hands what was learned to each turn, in `turn.context`, and observes how the turn goes."""

    def __init__(self, supervisor: Supervisor, writer: VaultWriter | None) -> None:
        self._supervisor = supervisor
        self._writer = writer
        self._windows = FlowWindows(supervisor)
        self._watcher = Watcher(supervisor, writer) if writer else None
        self._cache = MemoryCache()

    def around(self, responder: Responder, settings: Settings) -> Responder:
        """The responder itself, unless a switch needs more."""
        if not settings.enable_flow_state:
            self._windows.clear()
        observes = settings.enable_flow_state or settings.enable_struggle_signals
        if observes or settings.enable_memories or settings.use_promoted_rules:
            return functools.partial(self._respond, responder, settings)
        return responder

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

    async def _respond(self, responder: Responder, settings: Settings, turn: Turn) -> str | None:
        if self._writer is not None and (settings.enable_memories or settings.use_promoted_rules):
            turn.context |= await self._read_for(turn, settings, self._writer.files)
        if settings.enable_flow_state and (state := self._windows.state(turn)):
            turn.context |= {"flow_state": state, "flow_advice": advice_for(state)}
        reply = None
        try:
            reply = await call_responder(responder, turn)
            return reply
        finally:
            if settings.enable_flow_state:
                said = reply if isinstance(reply, str) and reply else turn.emitted
                self._windows.record(turn, len(said))
            if settings.enable_struggle_signals and self._watcher is not None:
                self._watcher.watch(turn, settings.struggle_threshold)

    async def _read_for(self, turn: Turn, settings: Settings, files: Files) -> dict[str, str]:
        """Past the vault writer and its lock. Writes are atomic, so each file is whole."""
        read = functools.partial(self._read, settings, files, turn.key, turn.user, turn.text)
        try:
            with anyio.fail_after(READ_TIMEOUT_SECONDS):
                return await self._supervisor.run_blocking(read, abandon=True, kind="recall")
        except (StorageError, TimeoutError) as error:
            cause = str(error) or f"Reading took over {READ_TIMEOUT_SECONDS:g} s."
            logger.warning("The turn on %r goes on without memories or rules. %s", turn.key, cause)
            return {}

    def _read(
        self, settings: Settings, files: Files, key: str, user: str, text: str
    ) -> dict[str, str]:
        notes = {}
        if settings.use_promoted_rules:
            notes["rules"] = promoted_rules(files, settings)
        if settings.enable_memories:
            memories = self._cache.read(files, Scope.of(settings, key, user).path)
            notes["memories"] = recall(memories, text, settings.memory_budget)
        return {name: note for name, note in notes.items() if note}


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
