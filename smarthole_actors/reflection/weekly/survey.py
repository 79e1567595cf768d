"""Reads a vault's notes, and finds what belongs to a period by front matter and file names.

A note that cannot be used is named in a warning, and the rest goes on. No note's text is kept.
"""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple, TypeAlias

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.masking import mask_secrets
from smarthole_actors.reflection.weekly.daily_notes import CONFIGURATION, DailyNotes
from smarthole_actors.reflection.weekly.markup import spaced
from smarthole_actors.reflection.weekly.period import REPORTS, Period, read_day
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.settings import Settings
from smarthole_actors.text import decode, well_formed
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.notes import BrokenFrontMatter, Note, read_note, stem_of

Kind: TypeAlias = Literal["decision", "task"]

NOTE_BYTES = 1024 * 1024

_ENTITY = re.compile(r"\b(?:people|orgs|projects)/\w[\w-]*", re.IGNORECASE)

JOURNAL = "inbox/journal"

_ORGANIZED = "/_organized/"
_FOLDER_SETTINGS = (
    "review_workspaces_folder",
    "review_tasks_folder",
    "review_journal_folder",
    "review_daily_reports_folder",
)
_STATUSES = {
    "active": (
        *("active", "in progress", "inprogress", "ongoing", "doing", "open", "started", "wip"),
        *("current", "underway", "in review"),
    ),
    "completed": ("completed", "complete", "done", "finished", "closed", "resolved", "shipped"),
    "resting": (
        *("on hold", "pilot", "planning", "draft", "waiting", "someday", "cancelled", "canceled"),
        *("todo", "to do"),
    ),
}
_FINISHED_AT = ("updated", "modified", "created", "date")
_OTHER_TEXT = (".txt", ".markdown")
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

    def files(self, folder: str, *, but: Collection[str] = ()) -> list[str]:
        """The paths of the files below a folder, at any depth."""
        paths, pending, visited = [], [folder], set()
        while pending:
            folder = pending.pop()
            if (real := os.path.realpath(self._folder.root / folder)) in visited:
                continue  # A link may lead back up.
            visited.add(real)
            for name in self.names(folder):
                path = posixpath.join(folder, name)
                if not os.path.isdir(self._folder.root / path):  # noqa: PTH112 - it never raises
                    paths.append(path)
                elif path not in but:
                    pending.append(path)
        return sorted(paths)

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
    kind: Kind
    weight: int
    mentions: int


@dataclass
class Survey:
    """Do all `steps`, and the lists are filled. It blocks."""

    notes: NoteReader
    period: Period
    settings: Settings
    workspaces: list[Workspace] = field(default_factory=list)
    decisions: list[DecisionNote] = field(default_factory=list)
    journal: list[DatedNote] = field(default_factory=list)
    daily_reports: list[DatedNote] = field(default_factory=list)

    def steps(self) -> list[Callable[[], None]]:
        """The work in small pieces, between which progress is shown and cancelling works."""
        notes, settings, step = self.notes, self.settings, functools.partial
        daily = DailyNotes.parse(notes.content(CONFIGURATION))
        workspaces = settings.review_workspaces_folder
        reports = notes.files(settings.review_daily_reports_folder)
        steps: list[Callable[[], None]] = [
            *(step(self._workspace, f"{workspaces}/{name}") for name in notes.names(workspaces)),
            *(step(self._task, path) for path in _tasks(notes.files(settings.review_tasks_folder))),
            *(step(self._dated, path, daily, self.journal) for path in self._journal_files(daily)),
            *(step(self._dated, path, daily, self.daily_reports) for path in reports),
        ]
        for name in _FOLDER_SETTINGS:
            folder = getattr(settings, name)
            if folder != Settings.model_fields[name].default and not notes.names(folder):
                notes.warn(f"There is nothing in {folder}/. Check the setting {name}.")
        if not steps:
            notes.warn(
                f"The vault has nothing in {workspaces}/, {settings.review_tasks_folder}/ or "
                f"{settings.review_journal_folder or JOURNAL}/. The settings "
                f"{', '.join(_FOLDER_SETTINGS)} name other folders."
            )
        return steps

    def _journal_files(self, daily: DailyNotes) -> list[str]:
        """If no folder is known to be the journal, every note that is named for a day is."""
        notes, settings = self.notes, self.settings
        chosen = settings.review_journal_folder
        folders = [chosen] if chosen else [JOURNAL, daily.folder.strip("/ ")]
        paths = [path for folder in folders if folder for path in notes.files(folder)]
        if not chosen and not paths:
            taken = [*filter(None, (getattr(settings, name) for name in _FOLDER_SETTINGS)), REPORTS]
            paths = [p for p in notes.files("", but=taken) if _is_note(p) and daily.day_of(p)]
        entries = {path: path for path in paths if _ORGANIZED not in path}
        entries |= {path.replace(_ORGANIZED, "/"): path for path in paths if _ORGANIZED in path}
        return [path for _, path in sorted(entries.items())]

    def _workspace(self, folder: str) -> None:
        """A folder, or one note that stands for a piece of work."""
        paths = list(filter(_is_markdown, self.notes.files(folder)))
        spelled = {path.removeprefix(f"{folder}/").lower(): path for path in paths}
        main_names = (
            *_MAIN_FILES,
            f"{stem_of(folder + '.md').lower()}.md",
            "index.md",
            "readme.md",
        )
        path = next((spelled[name] for name in main_names if name in spelled), None)
        if not paths and _is_note(folder):
            path = folder
        artifacts = self._artifacts(each for each in paths if each != path and _is_note(each))
        if path is None and not all(artifact.is_decision for artifact in artifacts):
            self.notes.warn(f"{folder} is in no theme. Give it a _workspace.md with a status.")
        workspace = self._main_file(folder, path, list(artifacts)) if path else None
        if workspace:
            self.workspaces.append(workspace)
        weight = _ACTIVE_WEIGHT if workspace and workspace.active else _INACTIVE_WEIGHT
        self.decisions += [
            DecisionNote(artifact.created, artifact.path, "decision", weight, mentioned)
            for artifact, mentioned in artifacts.items()
            if artifact.is_decision and artifact.created and artifact.created in self.period
        ]

    def _artifacts(self, paths: Iterable[str]) -> dict[Artifact, int]:
        """Each with its number of mentions, if it is a decision."""
        found = {}
        for path in paths:
            name = posixpath.basename(path)
            if name.startswith("_") or (note := self.notes.read(path)) is None:
                continue
            numbered, is_decision = _NUMBER.match(name), _keyword(note, "type") == "decision"
            created = self.notes.day(path, note, "created", "date", "updated") or read_day(name)
            if is_decision and created is None:
                self.notes.warn(f"{path} has no created date, so it is in no period's digest.")
            if created is None or created <= self.period.end:
                artifact = Artifact(created, int(numbered[0]) if numbered else 0, path, is_decision)
                found[artifact] = len(mentions(note)) if is_decision else 0
        return found

    def _main_file(self, folder: str, path: str, artifacts: list[Artifact]) -> Workspace | None:
        if (note := self.notes.read(path)) is None:
            return None
        if path == folder and _keyword(note, "type") == "decision":
            self._finished(path, note, "decision", _INACTIVE_WEIGHT)
            return None
        if (status := self._status(path, note)) is None:
            return None
        if status == "resting":
            if read_day(note.text("updated")) in self.period:
                self.notes.warn(f"{path} was left out: it is neither active nor completed.")
            return None
        created = self.notes.day(path, note, "created", "date")
        updated = self.notes.day(path, note, "updated", "modified") or created
        if updated is None:
            self.notes.warn(f"{path} has no created or updated date, so its age is not known.")
        if created and created > self.period.end:
            return None
        if status == "completed" and updated not in self.period:
            return None
        name = note.text("name") or (
            stem_of(path) if path == folder else posixpath.basename(folder)
        )
        artifacts.sort(key=lambda each: (each.created or date.min, each.number), reverse=True)
        return Workspace(folder, path, name, status == "active", updated, mentions(note), artifacts)

    def _status(self, path: str, note: Note) -> str | None:
        """`active`, `completed` or `resting`, however it is worded. Any other is warned of."""
        typed = _keyword(note, "status")
        words = " ".join(re.findall(r"[^\W\d_]+", typed))
        status = next((name for name, alike in _STATUSES.items() if words in alike), None)
        if status is None:
            unknown = f"Its status {typed!r:.40} is not known: write active, done or on-hold."
            problem = unknown if typed else "Its front matter has no status."
            self.notes.warn(f"{path} was left out. {problem}")
        return status

    def _task(self, path: str) -> None:
        if (note := self.notes.read(path)) and self._status(path, note) == "completed":
            self._finished(path, note, "task", _TASK_WEIGHT)

    def _finished(self, path: str, note: Note, kind: Kind, weight: int) -> None:
        fields = _FINISHED_AT if kind == "task" else ("created", "date", "updated")
        day = self.notes.day(path, note, *fields)
        if day is None:
            self.notes.warn(f"{path} has no created or updated date, so it is in no digest.")
        elif day in self.period:
            self.decisions.append(DecisionNote(day, path, kind, weight, len(mentions(note))))

    def _dated(self, path: str, daily: DailyNotes, into: list[DatedNote]) -> None:
        day = daily.day_of(path)
        if day and day not in self.period:
            return
        if path.lower().endswith(_OTHER_TEXT):
            self.notes.warn(f"{path} was left out. Only notes that end in .md are read.")
        if not _is_note(path) or (note := self.notes.read(path)) is None:
            return
        day = day or self.notes.day(path, note, "date", "created")
        if day is None:
            self.notes.warn(f"{path} was left out. Neither its name nor created gives a date.")
        elif day in self.period and note.body.strip():
            into.append(DatedNote(day, path))


def _tasks(paths: list[str]) -> list[str]:
    """Each note, except that a `_task.md` stands for its whole folder."""
    mains = {path for path in paths if path.lower().endswith("/_task.md")}
    folders = tuple(f"{posixpath.dirname(path)}/" for path in mains)
    return [p for p in paths if p in mains or (_is_note(p) and not p.startswith(folders))]


def _is_markdown(path: str) -> bool:
    return path.lower().endswith(".md")


def _is_note(path: str) -> bool:
    return _is_markdown(path) and posixpath.basename(path).lower() not in _GUIDES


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
