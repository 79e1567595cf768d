"""Reads a vault's notes, and finds what belongs to a period by front matter and file names.

A note that cannot be used is named in a warning, and the rest goes on. No note's text is kept.
"""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.masking import mask_secrets
from smarthole_actors.reflection.weekly.markup import spaced
from smarthole_actors.reflection.weekly.period import Period, read_day
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.text import decode, well_formed
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.notes import BrokenFrontMatter, Note, read_note

NOTE_BYTES = 1024 * 1024

_ENTITY = re.compile(r"\b(?:people|orgs|projects)/\w[\w-]*", re.IGNORECASE)

JOURNAL = "inbox/journal"

_MAIN_FILES = ("_workspace.md", "_session.md", "_project.md")
_GUIDES = ("claude.md", "agents.md", "readme.md")
_NUMBER = re.compile(r"\d+")
# In tenths, so that equal scores are equal.
_ACTIVE_WEIGHT, _TASK_WEIGHT, _INACTIVE_WEIGHT = 10, 9, 8

STALE_AFTER_DAYS = 7
ABANDONED_AFTER_DAYS = 30


class NoteReader:
    """Every method blocks."""

    def __init__(self, folder: Folder, warn: Warnings) -> None:
        self._folder = folder
        self.warn = warn

    def names(self, folder: str) -> list[str]:
        """What a folder holds, without hidden files. A plain file holds nothing."""
        try:
            names = self._folder.names(folder) if self._folder.is_folder(folder) else []
        except (StorageError, InvalidInput) as error:
            self.warn(f"{folder} was left out. {error}")
            return []
        return [name for name in names if not name.startswith(".")]

    def content(self, path: str, limit: int | None = None) -> bytes | None:
        """`None` if it is missing or cannot be read."""
        try:
            return self._folder.read_start(path, limit) if limit else self._folder.read(path)
        except (StorageError, InvalidInput) as error:
            self.warn(f"{path} was left out. {error}")
            return None

    def read(self, path: str) -> Note | None:
        """`None` if it is missing or cannot be used."""
        content = self.content(path, NOTE_BYTES)
        try:
            return None if content is None else read_note(self._text(path, content))
        except BrokenFrontMatter as error:
            self.warn(f"{path} was left out. {error}")
            return None

    def body(self, path: str) -> str:
        note = self.read(path)
        return mask_secrets(note.body.strip()) if note else ""

    def day(self, path: str, note: Note, *fields: str) -> date | None:
        """The date in the first of these fields that has one."""
        for name in fields:
            if text := note.text(name):
                if day := read_day(text):
                    return day
                self.warn(
                    f"In {path}, {name} is {text!r:.60}, which is no date or could mean two. "
                    "Write it as YYYY-MM-DD."
                )
        return None

    def _text(self, path: str, content: bytes) -> str:
        text = decode(content)
        mended = well_formed(text)
        if len(content) == NOTE_BYTES:
            self.warn(f"Only the first {NOTE_BYTES:,} bytes of {path} were read.")
        elif mended != text or "\0" in text:
            self.warn(f"{path} is not UTF-8, so some of its letters were misread. Save it again.")
        return spaced(mended)


def _keyword(note: Note, name: str) -> str:
    """A field such as `status`, in lower case. Property editors may save it as a list of one."""
    match note.fields.get(name):
        case [str(only)]:
            return only.strip().casefold()
    return note.text(name).casefold()


def mentions(note: Note) -> list[str]:
    """The people, organisations and projects that a note names, each once."""
    listed = note.fields.get("mentions")
    entries = listed if isinstance(listed, list) else note.text("mentions").split(",")
    names = [each.strip() for each in entries if isinstance(each, str)]
    distinct: dict[str, str] = {}
    for name in filter(None, [*names, *_ENTITY.findall(note.body)]):
        distinct.setdefault(name.casefold(), name)
    return list(distinct.values())


class DatedNote(NamedTuple):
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


class DecisionNote(NamedTuple):
    """A decision artifact or a finished task."""

    day: date
    path: str
    kind: Literal["decision", "task"]
    weight: int
    mentions: int


@dataclass
class Survey:
    """Do all `steps`, and the lists are filled. It blocks."""

    notes: NoteReader
    period: Period
    workspaces: list[Workspace] = field(default_factory=list)
    decisions: list[DecisionNote] = field(default_factory=list)
    journal: list[DatedNote] = field(default_factory=list)
    daily_reports: list[DatedNote] = field(default_factory=list)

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
            DecisionNote(artifact.created, artifact.path, "decision", weight, mentioned)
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
            numbered, is_decision = _NUMBER.match(name), _keyword(note, "type") == "decision"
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
        status = _keyword(note, "status")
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
        if note is None or _keyword(note, "status") != "done":
            return
        day = self.notes.day(path, note, "updated", "created")
        if day is None:
            self.notes.warn(f"{path} has no created or updated date, so it is in no digest.")
        elif day in self.period:
            self.decisions.append(
                DecisionNote(day, path, "task", _TASK_WEIGHT, len(mentions(note)))
            )

    def _dated(self, path: str, into: list[DatedNote]) -> None:
        day = read_day(path.rpartition("/")[2])
        if not _is_note(path) or (day and day not in self.period):
            return
        if (note := self.notes.read(path)) is None:
            return
        day = day or self.notes.day(path, note, "date", "created")
        if day is None:
            self.notes.warn(f"{path} was left out. Neither its name nor created gives a date.")
        elif day in self.period and note.body.strip():
            into.append(DatedNote(day, path))


def _first_of(wanted: tuple[str, ...], folder: str, names: list[str]) -> str | None:
    spelled = {name.lower(): name for name in names}
    return next((f"{folder}/{spelled[name]}" for name in wanted if name in spelled), None)


def _is_note(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name.endswith(".md") and name not in _GUIDES


class StaleWorkspace(NamedTuple):
    workspace: Workspace
    updated: date
    days: int
    suggestion: Literal["close", "on-hold"]


def stale_workspaces(workspaces: Iterable[Workspace], day: date) -> list[StaleWorkspace]:
    """As of `day`, the stalest first."""
    rows = []
    for workspace in workspaces:
        updated, artifact = workspace.updated, workspace.last_artifact
        if workspace.active and updated and (age := (day - updated).days) > STALE_AFTER_DAYS:
            is_recent = artifact is not None and (day - artifact).days <= ABANDONED_AFTER_DAYS
            rows.append(
                StaleWorkspace(workspace, updated, age, "on-hold" if is_recent else "close")
            )
    return sorted(rows, key=lambda row: (-row.days, row.workspace.path))
