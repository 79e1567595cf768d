"""What `replay` shows: a progress bar while it runs, and a summary."""

from dataclasses import dataclass, field
from pathlib import Path

import anyio
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from smarthole_actors.cli.display import complain, err, say
from smarthole_actors.cli.jobs import report_failures
from smarthole_actors.cli.status import Status
from smarthole_actors.records import Job
from smarthole_actors.reflection.lessons.lesson import LESSONS_FOLDER, PROMOTION_AT, read_lessons
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.scopes import ROOT, Scope
from smarthole_actors.reflection.signals import SIGNAL_LOG, read_signals
from smarthole_actors.runtime import Runtime
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Folder

_REFRESH_SECONDS = 0.1


@dataclass
class Tally:
    """What became of the records so far. The sets hold keys, and `known` were played before."""

    seen: set[str] = field(default_factory=set)
    played: set[str] = field(default_factory=set)
    known: set[str] = field(default_factory=set)
    repeats: int = 0
    bad: int = 0
    all_read: bool = False
    foreign_jobs: int | None = None
    """Owed jobs that only their host can run. Unknown until earlier runs' work is done."""

    @property
    def records(self) -> int:
        return len(self.played) + len(self.known) + self.repeats + self.bad


async def show_progress(tally: Tally, runtime: Runtime) -> None:
    """Runs until cancelled. A record is done once it is reviewed."""
    label = TextColumn("{task.description}")
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())

    jobs_each = 1 + runtime.settings.enable_lessons + runtime.settings.enable_memories

    def jobs_left() -> int:
        now = runtime.statistics()
        return now.owed_jobs + now.running_jobs

    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        owed = jobs_left()
        task = bar.add_task("Finishing earlier work", total=owed, visible=owed > 0)
        while tally.foreign_jobs is None:
            bar.update(task, completed=owed - jobs_left())
            await anyio.sleep(_REFRESH_SECONDS)
        bar.remove_task(task)

        task = bar.add_task("Replaying", total=None)
        while True:
            failed = runtime.statistics().failed_jobs
            bar.update(
                task,
                description=f"Replaying ({failed:,} failed)" if failed else "Replaying",
                completed=max(0, tally.records - (jobs_left() - tally.foreign_jobs) / jobs_each),
                total=tally.records if tally.all_read else None,
            )
            await anyio.sleep(_REFRESH_SECONDS)


def summarize(tally: Tally, new_entries: set[str], failed: list[Job], file: Path) -> Status:
    # A record counts if its review was made here, even if another run did the playing.
    reviewed_here = new_entries | {job.key for job in failed}
    replayed = tally.played | (tally.seen & reviewed_here)
    failed = [job for job in failed if job.key in replayed]

    entries = counted(len(new_entries & replayed), "new entry", "new entries")
    say(f"Replayed {counted(len(replayed), 'conversation')}: {entries} in {file}")
    if skipped := len(tally.known - replayed):
        say(f"Skipped {counted(skipped, 'conversation')} replayed before.")
    if tally.repeats:
        say(f"Skipped {counted(tally.repeats, 'repeat')} of a conversation in the input.")
    if others := len(new_entries - replayed):
        say(f"Also wrote {counted(others, 'entry', 'entries')} owed to other conversations.")
    if tally.bad:
        bad = counted(tally.bad, "record or file", "records or files")
        complain(f"Could not use {bad}, named above.")
    if failed:
        report_failures(failed)
        complain("Run the same command again to retry them.")
    return Status.FAILED if failed or tally.bad else Status.DONE


def summarize_learning(settings: Settings, files: Folder, tally: Tally) -> None:
    """What the vault now holds from these records, whichever run played them."""
    if settings.enable_struggle_signals:
        signals = sum(each.session_id in tally.seen for each in read_signals(files, None))
        say(f"{counted(signals, 'struggle signal')} in {files.root / SIGNAL_LOG}")
    if settings.enable_lessons:
        shelf = read_lessons(files)
        ours = [
            each for each in shelf.items if any(s.conversation_id in tally.seen for s in each.log)
        ]
        recurring = sum(each.recurrence >= PROMOTION_AT for each in ours)
        lessons = counted(len(ours), "lesson")
        say(f"{lessons}, {recurring:,} recurring, in {files.root / LESSONS_FOLDER}")
        if tally.known and not ours:
            say("'smarthole-actors lessons run --all' covers conversations replayed before.")
        for warning in shelf.warnings():
            complain(warning)
    if settings.enable_memories:
        folders = (MemoryFolder(files, Scope.of(settings, key, key).path) for key in tally.seen)
        memories = sum(len(folder.read().items) for folder in folders)
        say(f"{counted(memories, 'memory', 'memories')} in {files.root / ROOT}")
