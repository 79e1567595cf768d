"""Finds the memories that are nearest in meaning to a message, if the server answers in time."""

import functools
import itertools
import logging
from collections.abc import Callable
from typing import TypeVar

import anyio

from smarthole_actors.actors import Supervisor
from smarthole_actors.backoff import Backoff
from smarthole_actors.errors import ModelError, StorageError
from smarthole_actors.llm.embeddings import Embedder
from smarthole_actors.reflection.memories.cache import CachedFolder, MemoryCache
from smarthole_actors.reflection.memories.recall import CANDIDATES
from smarthole_actors.reflection.memories.vectors import (
    EMBEDDED_CHARACTERS,
    VectorIndex,
    embedded_text,
    key_of,
    packed,
    read_vectors,
    write_vectors,
)
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter

T = TypeVar("T")

logger = logging.getLogger("smarthole_actors.reflection")

WAIT_SECONDS = 2.0
BATCH = 32
_BATCH_SECONDS = 60.0
_PAUSES = Backoff(first=5.0, longest=60.0)


class MeaningSearch:
    """After a failure the server is left alone for a while, so that not every turn waits for it."""

    def __init__(
        self, supervisor: Supervisor, writer: VaultWriter, cache: MemoryCache, embedder: Embedder
    ) -> None:
        self._supervisor = supervisor
        self._writer = writer
        self._cache = cache
        self._embedder = embedder
        self._catching_up: set[str] = set()
        self._failures = 0
        self._paused_until = float("-inf")

    async def nearest(self, path: str, folder: CachedFolder, text: str) -> list[int]:
        """Places in `folder.memories`. There are none if the turn has to go on with words alone."""
        if not text.strip() or anyio.current_time() < self._paused_until:
            return []
        deadline = anyio.current_time() + WAIT_SECONDS
        try:
            (query,) = await self._embedder.embed([text[:EMBEDDED_CHARACTERS]], WAIT_SECONDS)
            vector = packed(query)
            index = await self._index(path, folder, len(vector))
            if not index.missing:
                self._failures = 0
            elif path not in self._catching_up:
                # It goes on behind the turn if it takes long, and later turns do not wait for it.
                self._catching_up.add(path)
                done = anyio.Event()
                self._supervisor.spawn(functools.partial(self._catch_up, path, folder, index, done))
                with anyio.CancelScope(deadline=deadline):
                    await done.wait()
                index = await self._index(path, folder, len(vector))
        except (ModelError, StorageError) as error:
            self._pause(error)
            return []
        return index.search(vector, CANDIDATES)

    async def _index(self, path: str, folder: CachedFolder, size: int) -> VectorIndex:
        model, indexes = self._embedder.model, folder.vectors
        if (index := indexes.get((model, size))) is None:
            files = self._writer.files
            index = indexes[model, size] = await self._in_thread(
                lambda: VectorIndex(folder.memories, read_vectors(files, path), model, size)
            )
        return index

    async def _catch_up(
        self, path: str, folder: CachedFolder, index: VectorIndex, done: anyio.Event
    ) -> None:
        fresh: dict[str, bytes] = {}
        missing = iter(index.missing.items())
        try:
            try:
                while batch := dict(itertools.islice(missing, BATCH)):
                    texts = list(map(embedded_text, batch.values()))
                    vectors = await self._embedder.embed(texts, _BATCH_SECONDS)
                    fresh.update(zip(batch, map(packed, vectors), strict=True))
            except ModelError as error:
                self._pause(error)
            await self._writer.run(functools.partial(self._keep, path, fresh))
        except StorageError as error:
            self._pause(error)
        finally:
            folder.vectors = {}
            self._catching_up.discard(path)
            done.set()

    def _keep(self, path: str, fresh: dict[str, bytes], files: Files) -> None:
        """Only for memories that are still in use, since one may have been forgotten meanwhile."""
        folder, vectors = self._cache.read(files, path, thorough=True), read_vectors(files, path)
        keys = [key_of(each, self._embedder.model) for each in folder.memories]
        vectors |= fresh
        write_vectors(files, path, {key: vectors[key] for key in keys if key in vectors})
        folder.vectors = {}

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await self._supervisor.run_blocking(work, abandon=True, kind="recall")

    def _pause(self, error: Exception) -> None:
        if anyio.current_time() >= self._paused_until:
            self._failures += 1
            pause = _PAUSES.pause_after(self._failures)
            self._paused_until = anyio.current_time() + pause
            logger.warning("Memories are found by words alone for %.0f s. %s", pause, error)
