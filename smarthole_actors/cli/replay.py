"""`replay`: one conversation and one entry per record, however often it is run."""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import anyio
import typer

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.cli.command import ExitStatus, command, until_terminated
from smarthole_actors.cli.display import complain, progress_bar, say
from smarthole_actors.cli.findings import show_top_findings
from smarthole_actors.cli.jobs import report_failures
from smarthole_actors.cli.options import (
    BaseUrlOption,
    ModelOption,
    VaultOption,
    load_settings,
    required_vault,
)
from smarthole_actors.cli.prompts import ThreadedIterator
from smarthole_actors.cli.vault_access import open_journal
from smarthole_actors.errors import InvalidInput, TurnFailed
from smarthole_actors.journal.database import open_storage
from smarthole_actors.records import Job
from smarthole_actors.reflection.lessons.lesson import LESSONS_FOLDER, PROMOTION_AT, read_lessons
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.scopes import ROOT, Scope
from smarthole_actors.reflection.signals import SIGNAL_LOG, read_signals
from smarthole_actors.runtime import Blueprint, Runtime, assemble, discard
from smarthole_actors.settings import LONGEST_DURATION, Settings
from smarthole_actors.text import counted, one_line
from smarthole_actors.transcripts import BadRecord, Recording, read_recordings
from smarthole_actors.transcripts.playback import RecordedResponder, for_playback
from smarthole_actors.transcripts.recording import identity_of_words
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.retrospections import PATH, RetrospectionFile

_AT_ONCE = 64
_MOST_NAMED = 10
_REFRESH_SECONDS = 0.1


@command()
async def replay(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH",
            readable=False,
            help="A chat log, a zip, or a folder to search. The format is detected.",
        ),
    ],
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    lessons: Annotated[
        bool | None, typer.Option(help="Also draw lessons, and log struggle signals.")
    ] = None,
    memories: Annotated[
        bool | None, typer.Option(help="Also keep memories of each record's user.")
    ] = None,
    score_range: Annotated[
        tuple[float, float],
        typer.Option(metavar="WORST BEST", help="The scale of the records' scores, such as 1 5."),
    ] = (0, 1),
) -> ExitStatus:
    scores = _Scores(*score_range)
    settings = load_settings(
        vault=vault,
        model=model,
        base_url=base_url,
        enable_lessons=lessons,
        enable_memories=memories,
    )
    folder = required_vault(settings)
    if settings.enable_lessons and "enable_struggle_signals" not in settings.model_fields_set:
        settings = settings.replace(enable_struggle_signals=True)
    # A half-played record must never idle out, and the journal must never forget a played one.
    settings = for_playback(settings).replace(
        idle_timeout=LONGEST_DURATION, retention_count=None, retention_age=None
    )
    responder = RecordedResponder(obey_end_calls=False)
    blueprint = Blueprint(
        settings,
        responder,
        storage=functools.partial(open_storage, owner="replay"),
        new_conversation_id=lambda key: key,
        amend=responder.as_recorded,
    )
    entries = RetrospectionFile(Folder(folder))
    records = ThreadedIterator(itertools.chain.from_iterable(map(read_recordings, files)))
    async with assemble(blueprint) as runtime:
        # Before the first await, at which the jobs that an earlier run left begin to write.
        written = entries.conversation_ids()
        run = _Replay(runtime, responder, written, scores)
        with until_terminated() as scope:
            await run.play_all(records)
    with open_journal(settings) as store:
        failed = [job for job in store.jobs.all() if job.error]
    status = _summarize(run.counts, entries.conversation_ids() - written, failed, folder / PATH)
    _summarize_learning(settings, Folder(folder), run.counts)
    if scope.cancelled_caught:
        complain("Stopped. Run the same command again to go on.")
        return ExitStatus.TERMINATED
    await show_top_findings(settings)
    return status if run.scores.all_fit else ExitStatus.FAILED


@dataclass
class _ReplayCounts:
    """What became of the records so far. The sets hold keys, and `known` were played before."""

    seen: set[str] = field(default_factory=set)
    played: set[str] = field(default_factory=set)
    known: set[str] = field(default_factory=set)
    users: set[tuple[str, str]] = field(default_factory=set)
    """Each key with each of its users."""
    unread: Counter[str] = field(default_factory=Counter)
    passed_over: list[str] = field(default_factory=list)
    repeats: int = 0
    bad: int = 0
    all_read: bool = False
    foreign_jobs: int | None = None
    """Owed jobs that only their host can run. Unknown until earlier runs' work is done."""

    @property
    def records(self) -> int:
        return len(self.played) + len(self.known) + self.repeats + self.bad


class _Scores:
    """They are given at the end, since a 1 may be the best or the worst until a 5 turns up."""

    def __init__(self, worst: float, best: float) -> None:
        if worst == best or not math.isfinite(best - worst):
            raise InvalidInput("--score-range takes two different numbers, such as 1 5.")
        self.all_fit = True
        self._worst, self._best = worst, best
        self._given: dict[str, float] = {}

    def note(self, key: str, recording: Recording) -> None:
        if recording.score is not None:
            self._given[key] = recording.score

    async def give_to(self, runtime: Runtime) -> None:
        given = self._given
        shares = {key: (it - self._worst) / (self._best - self._worst) for key, it in given.items()}
        if not all(0 <= share <= 1 for share in shares.values()):
            self.all_fit = False
            complain(
                f"The scores run from {min(given.values()):g} to {max(given.values()):g}, not from "
                f"{self._worst:g} to {self._best:g}, so none was kept. Run the command again with "
                "--score-range WORST BEST."
            )
            return
        waiting = iter(shares.items())

        async def rate_some() -> None:
            for key, share in waiting:
                # A record that was refused, or is known only by its entry, has nothing to rate.
                if any(each.score != share for each in await runtime.history(key)):
                    await runtime.rate(key, share)

        async with open_nursery() as rating:
            for _ in range(_AT_ONCE):
                rating.start_soon(rate_some)


class _Replay:
    """A record's key is also the id of its conversation, and so marks its entry."""

    def __init__(
        self, runtime: Runtime, responder: RecordedResponder, written: set[str], scores: _Scores
    ) -> None:
        self.scores = scores
        self.counts = _ReplayCounts()
        self._runtime = runtime
        self._player = responder
        self._written = written
        self._failed_jobs: dict[str, list[int]] = {}

    async def play_all(self, records: ThreadedIterator[Recording | BadRecord]) -> None:
        runtime = self._runtime
        for job in await runtime.jobs():
            if job.state == "failed":
                self._failed_jobs.setdefault(job.key, []).append(job.id)
        async with open_nursery() as tasks:
            tasks.start_soon(_show_progress, self.counts, runtime)
            # Mail that an earlier run left would otherwise be answered with this run's turns.
            await runtime.wait_settled()
            self.counts.foreign_jobs = runtime.statistics().owed_jobs
            async with open_nursery() as playing:
                for _ in range(_AT_ONCE):
                    playing.start_soon(self._play_from, records)
            self.counts.all_read = True
            await self.scores.give_to(runtime)
            await runtime.wait_settled()
            tasks.cancel_scope.cancel()

    async def _play_from(self, records: ThreadedIterator[Recording | BadRecord]) -> None:
        while (record := await records.next()) is not None:
            if isinstance(record, BadRecord) and record.passed_over:
                self.counts.passed_over.append(record.where)
                continue
            problem = record.problem if isinstance(record, BadRecord) else await self._play(record)
            if problem is not None:
                self.counts.bad += 1
                complain(f"{record.where}: {problem}")

    async def _play(self, recording: Recording) -> str | None:
        """Returns what is wrong with the record, if it is refused."""
        runtime, counts, key = self._runtime, self.counts, f"replay-{recording.identity}"
        # A copy that names no user and no time may have been replayed already.
        if (plain := f"replay-{identity_of_words(recording.steps)}") in self._written:
            key = plain
        if key in counts.seen:
            counts.repeats += 1
            return None
        counts.seen.add(key)
        counts.users.update((key, turn.user or key) for turn in recording.turns)
        counts.unread.update(recording.unread)
        self.scores.note(key, recording)
        if key in self._failed_jobs:
            await runtime.retry_jobs(self._failed_jobs[key])
        # The file is asked too, since it may have been synced here without the journal.
        elif key in self._written or await self._was_played(key):
            counts.known.add(key)
            return None
        else:
            try:
                await self._player.play(runtime, key, recording)
            except (InvalidInput, TurnFailed) as error:
                for half_played in await runtime.history(key):
                    await discard(runtime, half_played)
                return str(error)
            await self._player.end(runtime, key, recording)
        counts.played.add(key)
        return None

    async def _was_played(self, key: str) -> bool:
        history = await self._runtime.history(key)
        if history and history[0].ended_at is None:  # Cut off halfway: start it again.
            await discard(self._runtime, history[0])
            return False
        return bool(history)


async def _show_progress(counts: _ReplayCounts, runtime: Runtime) -> None:
    """Runs until cancelled. A record is done once it is reviewed."""

    jobs_each = 1 + runtime.settings.enable_lessons + runtime.settings.enable_memories

    def jobs_left() -> int:
        now = runtime.statistics()
        return now.owed_jobs + now.running_jobs

    with progress_bar() as bar:
        owed = jobs_left()
        task = bar.add_task("Finishing earlier work", total=owed, visible=owed > 0)
        while counts.foreign_jobs is None:
            bar.update(task, completed=owed - jobs_left())
            await anyio.sleep(_REFRESH_SECONDS)
        bar.remove_task(task)

        task = bar.add_task("Replaying", total=None)
        while True:
            failed = runtime.statistics().failed_jobs
            bar.update(
                task,
                description=f"Replaying ({failed:,} failed)" if failed else "Replaying",
                completed=max(0, counts.records - (jobs_left() - counts.foreign_jobs) / jobs_each),
                total=counts.records if counts.all_read else None,
            )
            await anyio.sleep(_REFRESH_SECONDS)


def _summarize(
    counts: _ReplayCounts, new_entries: set[str], failed: list[Job], file: Path
) -> ExitStatus:
    # A record counts if its review was made here, even if another run did the playing.
    reviewed_here = new_entries | {job.key for job in failed}
    replayed = counts.played | (counts.seen & reviewed_here)
    failed = [job for job in failed if job.key in replayed]

    entries = counted(len(new_entries & replayed), "new entry", "new entries")
    say(f"Replayed {counted(len(replayed), 'conversation')}: {entries} in {file}")
    if skipped := len(counts.known - replayed):
        say(f"Skipped {counted(skipped, 'conversation')} replayed before.")
    if counts.repeats:
        say(f"Skipped {counted(counts.repeats, 'repeat')} of a conversation in the input.")
    if others := len(new_entries - replayed):
        say(f"Also wrote {counted(others, 'entry', 'entries')} owed to other conversations.")
    if counts.passed_over:
        files = counted(len(counts.passed_over), "file")
        say(f"Passed over {files} with no conversation: {_some(counts.passed_over)}")
    if counts.unread:
        pieces = counted(counts.unread.total(), "piece")
        kinds = [f"{one_line(kind, 60)} ({n:,})" for kind, n in counts.unread.most_common()]
        complain(f"Did not understand {pieces} of content: {_some(kinds)}", "yellow")
    if counts.bad:
        bad = counted(counts.bad, "record or file", "records or files")
        complain(f"Could not use {bad}, named above.")
    if failed:
        report_failures(failed)
        complain("Run the same command again to retry them.")
    return ExitStatus.FAILED if failed or counts.bad else ExitStatus.DONE


def _some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _summarize_learning(settings: Settings, files: Folder, counts: _ReplayCounts) -> None:
    """What the vault now holds from these records, whichever run played them."""
    if settings.enable_struggle_signals:
        signals = sum(each.session_id in counts.seen for each in read_signals(files, None))
        say(f"{counted(signals, 'struggle signal')} in {files.root / SIGNAL_LOG}")
    if settings.enable_lessons:
        shelf = read_lessons(files)
        ours = [
            each for each in shelf.items if any(s.conversation_id in counts.seen for s in each.log)
        ]
        recurring = sum(each.recurrence >= PROMOTION_AT for each in ours)
        lessons = counted(len(ours), "lesson")
        say(f"{lessons}, {recurring:,} recurring, in {files.root / LESSONS_FOLDER}")
        if counts.known and not ours:
            say("'smarthole-actors lessons run --all' covers conversations replayed before.")
        for warning in shelf.warnings():
            complain(warning)
    if settings.enable_memories:
        scopes = {Scope.of(settings, key, user) for key, user in counts.users}
        folders = (MemoryFolder(files, scope.path) for scope in scopes)
        memories = sum(len(folder.read().items) for folder in folders)
        say(f"{counted(memories, 'memory', 'memories')} in {files.root / ROOT}")
