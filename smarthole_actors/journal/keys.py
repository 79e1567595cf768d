"""The store's tables for what a key has beside its conversations: its state and its timers."""

from collections.abc import Collection, Mapping
from datetime import datetime

from smarthole_actors.journal.codec import TIMER, dump_time
from smarthole_actors.journal.tables import BODY, DueTimer, Tables
from smarthole_actors.records import Timer

EMPTY_STATE = "{}"


class KeyTables:
    """`has_states` and `has_timers` spare a program that uses neither their cost."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self.unwritten_states: dict[str, str] = {}
        self._timers_set: set[str] = set()
        self.has_states = bool(tables.number("SELECT EXISTS (SELECT 1 FROM states)"))
        self.has_timers = bool(tables.number("SELECT EXISTS (SELECT 1 FROM timers)"))

    def states(self, keys: Collection[str]) -> dict[str, str]:
        """As JSON. A key with a damaged state starts afresh."""
        tables = self._tables
        rows = tables.for_rows(
            f"SELECT key, {BODY} FROM (VALUES {{}}) CROSS JOIN states ON key = column1", 1, [*keys]
        )
        found = {
            key: tables.load(bytes.decode, body, checksum, f"the state of {key!r}") or EMPTY_STATE
            for key, body, checksum in rows
        }
        unwritten = self.unwritten_states
        return found | {key: unwritten[key] for key in keys if key in unwritten}

    def set_state(self, key: str, state: str) -> None:
        self.has_states = True
        if state == EMPTY_STATE:
            self._tables.sql("DELETE FROM states WHERE key = ?", (key,))
        else:
            self._tables.states += (key, state, self._tables.checksum(state))
        self.unwritten_states[key] = state

    def timers(self, key: str) -> list[Timer]:
        """The soonest first."""
        rows = self._tables.sql(f"SELECT id, {BODY} FROM timers WHERE key = ? ORDER BY due", (key,))
        return [timer for row in rows.fetchall() if (timer := self._load(*row)) is not None]

    def timer_names(self, keys: Collection[str]) -> dict[str, set[str]]:
        self._tables.write()
        names: dict[str, set[str]] = {}
        for key, name in self._tables.for_rows(
            "SELECT key, name FROM (VALUES {}) CROSS JOIN timers ON key = column1", 1, [*set(keys)]
        ):
            names.setdefault(key, set()).add(name)
        return names

    def set_timers(
        self, key: str, timers: Mapping[str, Timer | None], unless_from: datetime | None = None
    ) -> None:
        """`None` drops a timer. Mail that was accepted before `unless_from` drops none."""
        tables = self._tables
        for name, timer in timers.items():
            if timer is None:
                tables.sql("DELETE FROM timers WHERE key = ? AND name = ?", (key, name))
                continue
            body, due = TIMER.dump_json(timer).decode(), dump_time(timer.at)
            since = (dump_time(unless_from) if unless_from else 0) if timer.unless_message else None
            tables.timers += (key, name, tables.owner, timer.user, timer.id, due, since)
            tables.timers += (body, tables.checksum(body))
            tables.news.timers.append(DueTimer(due, timer.id, key, name))
            self._timers_set.add(key)
            self.has_timers = True

    def hear(self, key: str, at: datetime) -> None:
        """A user wrote."""
        if self.has_timers:
            if key in self._timers_set:  # Its timers in waiting would be written too late.
                self._tables.write()
                self._timers_set.clear()
            self._tables.heard += (key, dump_time(at))

    def next_timers(self, after: DueTimer | None, limit: int) -> list[DueTimer]:
        rows = self._tables.sql(
            """SELECT due, id, key, name FROM timers WHERE owner = ? AND (due, id) > (?, ?)
            ORDER BY due, id LIMIT ?""",
            (self._tables.owner, *(after[:2] if after else (-(2**62), "")), limit),
        )
        return [DueTimer(*row) for row in rows]

    def overdue_beside_mail(self, now: datetime) -> dict[str, list[DueTimer]]:
        """For each key that has mail, the timers that are due, the soonest first."""
        rows = self._tables.sql(
            """SELECT due, id, key, name FROM (SELECT DISTINCT key FROM mail) CROSS JOIN timers
            USING (key) WHERE +owner = ? AND due <= ?""",
            (self._tables.owner, dump_time(now)),
        )
        found: dict[str, list[DueTimer]] = {}
        for timer in map(DueTimer._make, sorted(rows)):
            found.setdefault(timer.key, []).append(timer)
        return found

    def take_timer(self, wanted: DueTimer) -> Timer | None:
        """Remove it, unless it has been dropped or replaced."""
        rows = self._tables.sql(
            f"DELETE FROM timers WHERE (due, id, key, name) = (?, ?, ?, ?) RETURNING id, {BODY}",
            wanted,
        ).fetchall()
        return self._load(*rows[0]) if rows else None

    def written(self) -> None:
        self.unwritten_states.clear()
        self._timers_set.clear()

    def _load(self, id_: str, body: bytes, checksum: int) -> Timer | None:
        return self._tables.load(TIMER.validate_json, body, checksum, f"timer {id_}")
