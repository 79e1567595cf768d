"""Joins flow state, signals, lessons and memories to a runtime, as its settings say."""

import functools
import importlib.util
import logging
from collections.abc import Callable, Collection
from typing import TypeVar

import anyio

from smarthole_actors.actors import Supervisor
from smarthole_actors.conversation.turn import Responder, Turn, call_responder
from smarthole_actors.conversation.validation import checked_name
from smarthole_actors.errors import InvalidSettings, StorageError
from smarthole_actors.events import MemorySaved
from smarthole_actors.jobs.forget import Erasure
from smarthole_actors.llm.providers import embedder_for
from smarthole_actors.reflection.flow import FlowWindows, advice_for
from smarthole_actors.reflection.lessons.destinations import promoted_rules
from smarthole_actors.reflection.lessons.recording import erase_lessons
from smarthole_actors.reflection.memories.cache import CachedFolder, MemoryCache
from smarthole_actors.reflection.memories.changes import apply_headless
from smarthole_actors.reflection.memories.editing import MemoryEditor
from smarthole_actors.reflection.memories.meaning import MeaningSearch
from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.reflection.memories.placement import withdrawals_of
from smarthole_actors.reflection.memories.recall import LAST_MESSAGES, all_fit, recall
from smarthole_actors.reflection.memories.scopes import Scope, erase_memories
from smarthole_actors.reflection.phrases import withdrawals_in
from smarthole_actors.reflection.signals import SAVE_MEMORY, Watcher, remove_signals
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter

T = TypeVar("T")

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

    def __init__(
        self,
        supervisor: Supervisor,
        writer: VaultWriter | None,
        settings: Settings,
        announce: Callable[[MemorySaved], None] = lambda _: None,
    ) -> None:
        self._supervisor = supervisor
        self._writer = writer
        self._windows = FlowWindows(supervisor)
        self._watcher = Watcher(supervisor, writer) if writer else None
        self._cache = MemoryCache()
        self._announce = announce
        self._meaning: MeaningSearch | None = None
        if writer and (embedder := embedder_for(settings)):
            if importlib.util.find_spec("numpy") is None:
                raise InvalidSettings("embedding_model needs smarthole-actors[embeddings].")
            self._meaning = MeaningSearch(supervisor, writer, self._cache, embedder)

    @property
    def writer(self) -> VaultWriter:
        if self._writer is None:
            raise InvalidSettings("Memories and lessons need a vault: set Settings(vault=...).")
        return self._writer

    async def memories(self, settings: Settings, user: str, key: str | None) -> list[Memory]:
        files, path = self.writer.files, _scope(settings, user, key).path
        return await self._in_thread(
            lambda: list(self._cache.read(files, path, thorough=True).memories)
        )

    async def edit(
        self, settings: Settings, user: str, key: str | None, change: Callable[[MemoryEditor], T]
    ) -> T:
        scope = _scope(settings, user, key)

        def work(files: Files) -> T:
            shelf = self._cache.read(files, scope.path, thorough=True).shelf
            return change(MemoryEditor(files, scope.path, scope, shelf))

        return await self.writer.run(work)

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
            if any(call.name == SAVE_MEMORY and not call.error for call in turn.tool_calls):
                self._announce(MemorySaved(turn.key, turn.conversation_id, turn.now(), turn.user))
            if settings.enable_flow_state:
                said = reply if isinstance(reply, str) and reply else turn.emitted
                self._windows.record(turn, len(said))
            if settings.enable_struggle_signals and self._watcher is not None:
                self._watcher.watch(turn, settings.struggle_threshold)

    async def _read_for(self, turn: Turn, settings: Settings, files: Files) -> dict[str, str]:
        """Past the vault writer and its lock. Writes are atomic, so each file is whole."""
        path, budget = Scope.of(settings, turn.key, turn.user).path, settings.memory_budget
        earlier = turn.history[-LAST_MESSAGES:] if settings.enable_memories else ()
        notes: dict[str, str | None] = {}

        def read() -> CachedFolder | None:
            """Returns the folder, if meaning can add to the words."""
            if settings.use_promoted_rules:
                notes["rules"] = promoted_rules(files, settings)
            if not settings.enable_memories:
                return None
            folder = self._cache.read(files, path)
            if self._meaning and not all_fit(folder, budget):
                return folder
            notes["memories"] = recall(folder, turn.text, budget, earlier)
            return None

        try:
            with anyio.fail_after(READ_TIMEOUT_SECONDS):
                if settings.enable_memories and withdrawals_in(turn.text):
                    await self.writer.run(functools.partial(self._withdraw, turn, path))
                folder = await self._in_thread(read)
            if folder and self._meaning:
                nearest = await self._meaning.nearest(path, folder, turn.text)
                choose = functools.partial(recall, folder, turn.text, budget, earlier, nearest)
                notes["memories"] = await self._in_thread(choose)
        except (StorageError, TimeoutError) as error:
            cause = str(error) or f"Reading took over {READ_TIMEOUT_SECONDS:g} s."
            logger.warning("The turn on %r goes on without memories or rules. %s", turn.key, cause)
            return {}
        return {name: note for name, note in notes.items() if note}

    def _withdraw(self, turn: Turn, path: str, files: Files) -> None:
        """The one write that a reply waits for, so that it no longer knows what it is to forget."""
        shelf = self._cache.read(files, path, thorough=True).shelf
        source = f"conversation {turn.conversation_id}"
        asked = [c for each in turn.messages for c in withdrawals_of(each, source, shelf.items)]
        apply_headless(files, path, asked, shelf)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await self._supervisor.run_blocking(work, abandon=True, kind="recall")


def _scope(settings: Settings, user: str, key: str | None) -> Scope:
    checked_name("user", user)
    return Scope.of(settings, user if key is None else checked_name("key", key), user)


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
