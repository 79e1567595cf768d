"""Finds what belongs to a period, by front matter and file names. It keeps no note's text."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

from smarthole_actors.reflection.weekly.dates import read_day
from smarthole_actors.reflection.weekly.notes import Notes, keyword, mentions
from smarthole_actors.reflection.weekly.period import Period

JOURNAL = "inbox/journal"

_MAIN_FILES = ("_workspace.md", "_session.md", "_project.md")
_GUIDES = ("claude.md", "agents.md", "readme.md")
_NUMBER = re.compile(r"\d+")
# In tenths, so that equal scores are equal.
_ACTIVE_WEIGHT, _TASK_WEIGHT, _INACTIVE_WEIGHT = 10, 9, 8


class Dated(NamedTuple):
    day: date
    path: str


class Artifact(NamedTuple):
    created: date | None
    number: int
    path: str
    is_decision: bool


@dataclass(frozen=True, slots=True)
class Workspace:
    """`artifacts` are those that existed when the period ended, the newest first."""

    folder: str
    path: str
    name: str
    active: bool
    updated: date | None
    mentions: list[str]
    artifacts: list[Artifact]

    @property
    def last_artifact(self) -> date | None:
        return self.artifacts[0].created if self.artifacts else None


class Decision(NamedTuple):
    """A decision artifact or a finished task."""

    day: date
    path: str
    kind: Literal["decision", "task"]
    weight: int
    mentions: int


@dataclass
class Survey:
    """Do all `steps`, and the lists are filled. It blocks."""

    notes: Notes
    period: Period
    workspaces: list[Workspace] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    journal: list[Dated] = field(default_factory=list)
    daily_reports: list[Dated] = field(default_factory=list)

    def steps(self) -> list[Callable[[], None]]:
        """The work in small pieces, between which progress is shown and cancelling works."""
        names = self.notes.names
        entries = {name: f"{JOURNAL}/{name}" for name in names(JOURNAL)}
        entries |= {name: f"{JOURNAL}/_organized/{name}" for name in names(f"{JOURNAL}/_organized")}
        daily = [f"reports/daily/{name}" for name in names("reports/daily")]
        step = functools.partial
        return [
            *(step(self._workspace, f"workspace/{name}") for name in names("workspace")),
            *(step(self._task, f"tasks/{name}") for name in names("tasks")),
            *(step(self._dated, path, self.journal) for _, path in sorted(entries.items())),
            *(step(self._dated, path, self.daily_reports) for path in daily),
        ]

    def _workspace(self, folder: str) -> None:
        names = self.notes.names(folder)
        artifacts = self._artifacts(folder, names)
        path = _first_of(_MAIN_FILES, folder, names)
        workspace = self._main_file(folder, path, list(artifacts)) if path else None
        if workspace:
            self.workspaces.append(workspace)
        weight = _ACTIVE_WEIGHT if workspace and workspace.active else _INACTIVE_WEIGHT
        self.decisions += [
            Decision(artifact.created, artifact.path, "decision", weight, mentioned)
            for artifact, mentioned in artifacts.items()
            if artifact.is_decision and artifact.created and artifact.created in self.period
        ]

    def _artifacts(self, folder: str, names: list[str]) -> dict[Artifact, int]:
        """Each with its number of mentions, if it is a decision."""
        found = {}
        for name in filter(_is_note, names):
            path = f"{folder}/{name}"
            if name.startswith("_") or (note := self.notes.read(path)) is None:
                continue
            numbered, is_decision = _NUMBER.match(name), keyword(note, "type") == "decision"
            if not (numbered or is_decision):
                continue
            created = self.notes.day(path, note, "created", "date", "updated")
            if is_decision and created is None:
                self.notes.warn(f"{path} has no created date, so it is in no period's digest.")
            if numbered and (created is None or created <= self.period.end):
                artifact = Artifact(created, int(numbered[0]), path, is_decision)
                found[artifact] = len(mentions(note)) if is_decision else 0
            elif created in self.period:
                self.notes.warn(f"{path} was left out. Start its name with a number, as in 001-.")
        return found

    def _main_file(self, folder: str, path: str, artifacts: list[Artifact]) -> Workspace | None:
        if (note := self.notes.read(path)) is None:
            return None
        status = keyword(note, "status")
        if not status:
            self.notes.warn(f"{path} was left out. Its front matter has no status.")
        if status not in ("active", "completed"):
            return None
        created = self.notes.day(path, note, "created")
        updated = self.notes.day(path, note, "updated") or created
        if updated is None:
            self.notes.warn(f"{path} has no created or updated date, so its age is not known.")
        if created and created > self.period.end:
            return None
        if status == "completed" and updated not in self.period:
            return None
        name = note.text("name") or folder.partition("/")[2]
        artifacts.sort(key=lambda each: (each.created or date.min, each.number), reverse=True)
        return Workspace(folder, path, name, status == "active", updated, mentions(note), artifacts)

    def _task(self, entry: str) -> None:
        path = _first_of(("_task.md",), entry, self.notes.names(entry))
        if path is None and not _is_note(entry):
            return
        path = path or entry
        note = self.notes.read(path)
        if note is None or keyword(note, "status") != "done":
            return
        day = self.notes.day(path, note, "updated", "created")
        if day is None:
            self.notes.warn(f"{path} has no created or updated date, so it is in no digest.")
        elif day in self.period:
            self.decisions.append(Decision(day, path, "task", _TASK_WEIGHT, len(mentions(note))))

    def _dated(self, path: str, into: list[Dated]) -> None:
        day = read_day(path.rpartition("/")[2])
        if not _is_note(path) or (day and day not in self.period):
            return
        if (note := self.notes.read(path)) is None:
            return
        day = day or self.notes.day(path, note, "date", "created")
        if day is None:
            self.notes.warn(f"{path} was left out. Neither its name nor created gives a date.")
        elif day in self.period and note.body.strip():
            into.append(Dated(day, path))


def _first_of(wanted: tuple[str, ...], folder: str, names: list[str]) -> str | None:
    spelled = {name.lower(): name for name in names}
    return next((f"{folder}/{spelled[name]}" for name in wanted if name in spelled), None)


def _is_note(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name.endswith(".md") and name not in _GUIDES
