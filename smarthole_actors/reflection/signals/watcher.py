"""Counts each turn's tool calls behind its reply, and logs the signals that they raise."""

import logging
from collections import OrderedDict, deque
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import anyio

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import StorageError
from smarthole_actors.records import Message, ToolCall
from smarthole_actors.reflection.signals.detecting import Signal, Tally
from smarthole_actors.reflection.signals.log import append_signals
from smarthole_actors.vault.writer import VaultWriter

logger = logging.getLogger("smarthole_actors.reflection")

MAX_WAITING_TURNS = 4_096
MAX_TALLIES = 1_024


class _Seen(NamedTuple):
    conversation_id: str
    history: tuple[Message, ...]
    calls: tuple[ToolCall, ...]
    at: datetime
    threshold: int


class Watcher(Actor[None, None]):
    """A tally is only a cache: one that is missing or behind is counted again from the history."""

    def __init__(self, supervisor: Supervisor, writer: VaultWriter) -> None:
        self._supervisor = supervisor
        self._writer = writer
        self._group = supervisor.group(lambda _: self, name="struggle signals", restart=None)
        self._waiting: deque[_Seen] = deque(maxlen=MAX_WAITING_TURNS)
        self._tallies: OrderedDict[str, tuple[int, Tally]] = OrderedDict()
        self._unwritten: list[Signal] = []

    def watch(self, turn: Turn, threshold: int) -> None:
        if turn._tool_calls:
            now = self._supervisor.now()
            seen = _Seen(turn.conversation_id, turn.history, turn._tool_calls, now, threshold)
            self._waiting.append(seen)
            self._group.nudge()

    def forget(self, conversation_ids: Collection[str]) -> None:
        """A write that is under way is the caller's to wait for."""
        kept = [seen for seen in self._waiting if seen.conversation_id not in conversation_ids]
        self._waiting = deque(kept, maxlen=MAX_WAITING_TURNS)
        self._unwritten[:] = [s for s in self._unwritten if s.session_id not in conversation_ids]
        for conversation_id in conversation_ids:
            self._tallies.pop(conversation_id, None)

    async def receive(self, _: None, /) -> None:
        for _turn in range(len(self._waiting)):
            if self._waiting:
                self._unwritten += self._count(self._waiting.popleft())
                await anyio.lowlevel.checkpoint()
        if signals := self._unwritten:
            try:
                await self._writer.run(lambda files: append_signals(files, list(signals)))
            except StorageError as error:
                logger.error("Struggle signals were not logged: %s", error)
            self._unwritten = []

    def _count(self, seen: _Seen) -> list[Signal]:
        earlier = sum(len(message.tool_calls) for message in seen.history)
        counted, tally = self._tallies.pop(seen.conversation_id, (0, None))
        signals = []
        if tally is None or counted != earlier:
            tally = Tally(seen.conversation_id, seen.threshold)
            signals = tally.follow(seen.history)
        signals += tally.add(seen.calls, seen.at)
        self._tallies[seen.conversation_id] = earlier + len(seen.calls), tally
        if len(self._tallies) > MAX_TALLIES:
            self._tallies.popitem(last=False)
        return signals
