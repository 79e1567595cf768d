"""Finds conversations by key, user, state and text.

A search is a generator of short steps. On disk they run on a thread and a connection of their own.
In memory there is no index, and the loop runs other work between two steps.
"""

import json
import logging
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from datetime import datetime, timedelta
from time import perf_counter
from typing import NamedTuple, TypeAlias, TypeVar

from smarthole_actors.actors import Supervisor
from smarthole_actors.actors.threads import OwnThread
from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.journal.codec import load_time
from smarthole_actors.journal.database import read_only
from smarthole_actors.journal.journal import SWEEP_EVERY, Journal
from smarthole_actors.journal.search_index import (
    FILE_NAME,
    POSITION_BITS,
    SearchIndex,
    rows_of,
    sizes_in,
    texts_of,
)
from smarthole_actors.journal.store import Store, is_damage, storage_error
from smarthole_actors.journal.tables import News
from smarthole_actors.records import TITLE_LIMIT, ConversationSummary
from smarthole_actors.text import SHORTEST_INDEXED, one_line, searchable

T = TypeVar("T")
Steps: TypeAlias = Generator[list[ConversationSummary], None, None]
"""Each step gives the conversations that it found, which may be none."""

logger = logging.getLogger("smarthole_actors.journal")

INDEX_AFTER = timedelta(seconds=2)

_PER_STEP = 128
_REST_PER_WORK = 30
_SHORTEST_REST = timedelta(milliseconds=1)  # With none, `wait_settled` would wait for the index.
_OF_CONVERSATION = "FROM events WHERE conversation_id = conversations.id"
_BY_A_USER = """type = 'message' AND json_valid(body)
    AND json_extract(body, '$.message.role') = 'user'"""
_LISTED = "number IN (SELECT value FROM json_each(?))"


class Query(NamedTuple):
    """The arguments of `Runtime.conversations`."""

    key: str | None = None
    user: str | None = None
    open: bool | None = None
    contains: str | None = None
    before: str | ConversationSummary | None = None
    limit: int = 50


class Finder:
    """Searches one store. It is plain synchronous code, for one thread at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._journal = store.tables.database if store.path is None else None
        self._index: SearchIndex | None = None

    def find(self, query: Query) -> list[ConversationSummary]:
        return self.attempt(lambda: [each for found in self.steps(query) for each in found])

    def attempt(self, work: Callable[[], T]) -> T:
        """If the index is damaged, it is removed, and `work` runs again to make a new one."""
        try:
            try:
                return work()
            except sqlite3.DatabaseError as error:
                if self._store.path is None or not is_damage(error):
                    raise
                self.close()
                self._store.path.with_name(FILE_NAME).unlink(missing_ok=True)
                return work()
        except (sqlite3.Error, OSError) as error:
            raise storage_error(f"{self._store.name}, or its search index,", error) from error

    def steps(self, query: Query) -> Steps:
        wanted, left = searchable(query.contains or ""), query.limit
        below = self._number_of(query.before)
        everywhere = query.key is None and query.user is None
        if self._store.path and everywhere and len(wanted) >= SHORTEST_INDEXED:
            batches = self._look_up(wanted, query.open, below)
        else:
            batches = self._scan(wanted, query, below)
        for numbers in batches:
            found = self._summaries(numbers[:left]) if numbers else []
            yield found
            if not (left := left - len(found)):
                return

    def advance(self) -> bool:
        """Index a little more. Returns whether there may be more to do."""
        return self.index.advance(self.index.last_position())

    def purge(self, most: int | None = None) -> bool:
        path = self._store.path
        return path is not None and path.with_name(FILE_NAME).exists() and self.index.purge(most)

    def close(self) -> None:
        if self._index is not None:
            self._index.close()
            self._index = None
        if self._store.path and self._journal is not None:
            self._journal.close()
            self._journal = None

    @property
    def journal(self) -> sqlite3.Connection:
        if self._journal is None:
            assert self._store.path is not None
            self._journal = read_only(self._store.path)
        return self._journal

    @property
    def index(self) -> SearchIndex:
        if self._index is None:
            assert self._store.path is not None
            self._index = SearchIndex(self._store.path.with_name(FILE_NAME), self.journal)
        return self._index

    def _number_of(self, before: str | ConversationSummary | None) -> int:
        newest = "SELECT coalesce(max(number), 0) + 1 FROM conversations"
        end = int(self.journal.execute(newest).fetchall()[0][0])
        if not isinstance(before, str):
            return end if before is None else min(before.number, end)
        named = "SELECT number FROM conversations WHERE id = ?"
        for (number,) in self.journal.execute(named, (before,)).fetchall():
            return int(number)
        raise InvalidInput(f"There is no conversation {before!r:.60} to go on from.")

    def _scan(self, wanted: str, query: Query, below: int) -> Iterator[list[int]]:
        """Go through the conversations that the journal's own indexes leave, newest first."""
        conditions: dict[str, object] = {
            "key = ?": query.key,
            "(ended_at IS NULL) = ?": query.open,
        }
        if self._store.path and query.key is None:
            conditions["id IN (SELECT conversation_id FROM traces WHERE user = ?)"] = query.user
        given = {sql: value for sql, value in conditions.items() if value is not None}
        if query.open is not None and len(given) > 1:  # The other one is the better index.
            given["+(ended_at IS NULL) = ?"] = given.pop("(ended_at IS NULL) = ?")
        while numbers := rows_of(
            self.journal,
            f"""SELECT json_group_array(number) FROM (SELECT number FROM conversations
            WHERE {" AND ".join(["number < ?", *given])} ORDER BY number DESC LIMIT ?)""",
            *(below, *given.values(), _PER_STEP),
        ):
            below = min(numbers)
            if query.user is not None:
                wrote = f"EXISTS (SELECT 1 {_OF_CONVERSATION} AND user = ? AND {_BY_A_USER})"
                numbers = self._those(numbers, wrote, query.user)
            if wanted:
                holding: set[int] = set()
                for texts in texts_of(self.journal, sizes_in(self.journal, numbers)):
                    holding.update(number for number, _, text in texts if wanted in text)
                    yield []
                numbers = list(holding)
            yield sorted(numbers, reverse=True)

    def _look_up(self, wanted: str, open_: bool | None, below: int) -> Iterator[list[int]]:
        until = self.index.last_position()
        while self.index.advance(until):
            yield []
        row = below << POSITION_BITS
        while row > 0:
            if (matches := self.index.matches(wanted, row, _PER_STEP * 4)) is None:
                self.index.advance(until)  # It was purged just now.
                yield []
                continue
            rows, row = matches
            if rows:
                numbers = self._still_there(rows, open_)
                row = min([row, *(number << POSITION_BITS for number in numbers)])
                yield numbers

    def _still_there(self, rows: Sequence[int], open_: bool | None) -> list[int]:
        mask = (1 << POSITION_BITS) - 1
        numbers = rows_of(
            self.journal,
            f"""SELECT json_group_array(DISTINCT number)
            FROM json_each(?1) CROSS JOIN conversations ON number = value >> {POSITION_BITS}
            WHERE coalesce((ended_at IS NULL) = ?2, 1)
            AND EXISTS (SELECT 1 {_OF_CONVERSATION} AND position & {mask} = value & {mask})""",
            *(json.dumps(rows), open_),
        )
        return sorted(numbers, reverse=True)

    def _those(self, numbers: Sequence[int], condition: str, value: object) -> list[int]:
        query = (
            f"SELECT json_group_array(number) FROM conversations WHERE {_LISTED} AND {condition}"
        )
        return rows_of(self.journal, query, json.dumps(numbers), value)

    def _summaries(self, numbers: Sequence[int]) -> list[ConversationSummary]:
        def field(path: str, condition: str, order: str) -> str:
            return f"""(SELECT substr(json_extract(body, '$.{path}'), 1, {8 * TITLE_LIMIT})
                {_OF_CONVERSATION} AND {condition} AND json_valid(body)
                ORDER BY position {order} LIMIT 1)"""

        ending = "type = 'ended'"
        rows = rows_of(
            self.journal,
            f"""SELECT json_group_array(json_array(number, id, key,
                iif(ended_at, {field("title", "type IN ('ended', 'retrospection')", "DESC")}, NULL),
                {field("message.text", _BY_A_USER, "ASC")},
                iif(ended_at, {field("reason", ending, "DESC")}, NULL),
                {field("at", "1", "ASC")},
                {field("at", "type IN ('message', 'reply', 'turn_failed')", "DESC")},
                ended_at
            )) FROM conversations WHERE {_LISTED}""",
            json.dumps(numbers),
        )
        return [
            ConversationSummary(
                *(id_, key, title, one_line(opening or "", TITLE_LIMIT)),
                *(_time(started), _time(last or started), ended and load_time(ended), reason),
                number=number,
            )
            for number, id_, key, title, opening, reason, started, last, ended in sorted(
                rows, reverse=True
            )
        ]


def _time(stored: str | None) -> datetime:
    """If its record is damaged, the start of 1970, as in a transcript."""
    try:
        return datetime.fromisoformat(stored or "")
    except ValueError:
        return load_time(0)


class Search:
    """The event loop's way to a `Finder`. It also keeps the index up to date."""

    def __init__(self, supervisor: Supervisor, journal: Journal, store: Store) -> None:
        self._supervisor = supervisor
        self._journal = journal
        self._on_disk = store.path is not None
        self._finder = Finder(store)
        self._thread = OwnThread(supervisor.loop, "smarthole_actors search")
        self._used = self._indexing = self._purging = self._heard = False

    async def find(self, query: Query) -> list[ConversationSummary]:
        found: list[ConversationSummary] = []
        steps: Steps | None = None

        def step() -> bool:
            nonlocal steps
            going, steps = steps, None  # After a failure, it starts again.
            if going is None:
                going = self._finder.steps(query)
                found.clear()
            if (more := next(going, None)) is None:
                return False
            found.extend(more)
            steps = going
            return len(found) < query.limit

        while await self._run(step):
            pass
        return found

    async def purge(self) -> None:
        """Overwrite all that the index holds of erased events."""
        while self._on_disk and await self._run(lambda: self._finder.purge(1)):
            self._index_soon()

    def keep_indexing(self) -> None:
        if self._on_disk:
            self._journal.listeners.append(self._hear)
            self._purge_now_and_then()

    async def aclose(self) -> None:
        """Before the journal closes, since only the last connection folds the log into the file."""
        try:
            if self._used:
                await self._thread.run(self._finder.close)
        finally:
            self._thread.close()

    async def _run(self, work: Callable[[], bool]) -> bool:
        if not self._on_disk:
            return await self._journal.read(lambda _: work())
        if self._supervisor.loop.stopping:
            raise self._supervisor.closed_error()
        self._used = True
        result: list[bool] = []
        await self._thread.run(lambda: result.append(self._finder.attempt(work)))
        return result[0]

    def _hear(self, news: News) -> None:
        if news.events:
            self._heard = True
            self._index_soon()

    def _purge_now_and_then(self) -> None:
        """What retention has dropped leaves the index in this way."""
        self._purging = True
        self._index_soon()
        again = self._supervisor.now() + SWEEP_EVERY
        self._supervisor.deadlines.call_at(again, self._purge_now_and_then)

    def _index_soon(self) -> None:
        if not self._indexing:
            self._indexing = True
            self._index_after(INDEX_AFTER)

    def _index_after(self, pause: timedelta) -> None:
        supervisor = self._supervisor
        supervisor.deadlines.call_at(
            supervisor.now() + pause, lambda: supervisor.spawn(self._index)
        )

    async def _index(self) -> None:
        """One step. While turns go on it then rests, so that it takes 3% of the time at most."""
        began = perf_counter()
        try:
            more = await self._run(self._finder.advance)
            if self._purging and not more:  # One shard at a time, so a search has little to build.
                more = self._purging = await self._run(lambda: self._finder.purge(1))
        except StorageError as error:
            logger.warning("%s Indexing is tried again within the hour.", error)
            self._index_after(SWEEP_EVERY)
            return
        rest = timedelta(seconds=(perf_counter() - began) * _REST_PER_WORK)
        busy, self._heard = self._heard, False
        if busy:
            self._index_after(rest if more else max(rest, INDEX_AFTER))
        elif more:
            self._index_after(_SHORTEST_REST)
        else:
            self._indexing = False
