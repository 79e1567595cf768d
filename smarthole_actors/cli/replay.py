"""`replay`: one conversation and one entry per record, however often it is run."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import anyio
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.cli.config import required_vault
from smarthole_actors.cli.display import complain, err, say
from smarthole_actors.cli.player import Player
from smarthole_actors.cli.recordings import BadRecord, Recording, read_recordings
from smarthole_actors.cli.running import FAILED, TERMINATED, until_terminated
from smarthole_actors.errors import InvalidInput, TurnFailed
from smarthole_actors.records import Job
from smarthole_actors.runtime import Blueprint, Runtime, assemble
from smarthole_actors.settings import LONGEST_DURATION, Settings
from smarthole_actors.storage import open_storage
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.retrospections import PATH, RetrospectionFile

_AT_ONCE = 64


def for_playback(settings: Settings) -> Settings:
    return settings.replace(enable_conversation_retrospection=True, on_busy="queue")


async def replay(files: Sequence[Path], settings: Settings) -> int:
    vault = required_vault(settings)
    # A half-played record must never idle out, and the journal must never forget a played one.
    settings = for_playback(settings).replace(
        idle_timeout=LONGEST_DURATION, retention_count=None, retention_age=None
    )
    player = Player(obey_end_calls=False)
    blueprint = Blueprint(
        settings,
        player,
        storage=functools.partial(open_storage, owner="replay"),
        new_conversation_id=lambda key: key,
    )
    async with assemble(blueprint) as runtime:
        with until_terminated():
            # The file is asked too, since it may have been synced here without the journal.
            written = RetrospectionFile(Folder(vault)).conversation_ids()
            run = _Replay(runtime, player, written)
            await run.play_all(itertools.chain.from_iterable(map(read_recordings, files)))
            return run.report(await runtime.jobs(), vault)
    complain("Stopped. Run the same command again to go on.")
    return TERMINATED


class _Replay:
    def __init__(self, runtime: Runtime, player: Player, written: set[str]) -> None:
        self._runtime = runtime
        self._player = player
        self._written = written
        self._keys: set[str] = set()
        self._played: set[str] = set()
        self._unfinished: dict[str, Job] = {}
        self._seen = self._skipped = self._bad = 0

    async def play_all(self, records: Iterator[Recording | BadRecord]) -> None:
        async with open_nursery() as tasks:
            tasks.start_soon(self._show_progress)
            await self._runtime.wait_settled()  # What an earlier run left comes first.
            self._unfinished = {job.conversation_id: job for job in await self._runtime.jobs()}
            async with open_nursery() as players:
                for _ in range(_AT_ONCE):
                    players.start_soon(self._play_from, records)
            await self._runtime.wait_settled()
            tasks.cancel_scope.cancel()

    def report(self, jobs: list[Job], vault: Path) -> int:
        errors = Counter(job.error for job in jobs if job.key in self._played)
        entries = counted(len(self._played) - errors.total(), "new entry", "new entries")
        say(f"Replayed {counted(len(self._played), 'conversation')}: {entries} in {vault / PATH}")
        if self._skipped:
            say(f"Skipped {counted(self._skipped, 'conversation')} replayed before.")
        if self._bad:
            complain(f"Could not use {counted(self._bad, 'record')}, named above.")
        for error, number in errors.most_common():
            complain(f"{counted(number, 'retrospection')} failed: {error}")
        if errors:
            complain("Run the command again, or 'smarthole-actors jobs retry', to try them again.")
        return FAILED if errors or self._bad else 0

    async def _play_from(self, records: Iterator[Recording | BadRecord]) -> None:
        for record in records:
            self._seen += 1
            problem = record.problem if isinstance(record, BadRecord) else await self._play(record)
            if problem is not None:
                self._bad += 1
                complain(f"{record.where}: {problem}")
            await anyio.lowlevel.checkpoint()

    async def _play(self, recording: Recording) -> str | None:
        runtime, key = self._runtime, f"replay-{recording.identity}"
        repeated = key in self._keys
        self._keys.add(key)
        if not repeated and key in self._unfinished:
            await runtime.retry_jobs([self._unfinished[key].id])
        elif repeated or key in self._written or await self._was_played(key):
            self._skipped += 1
            return None
        else:
            try:
                await self._player.play(runtime, key, recording)
            except (InvalidInput, TurnFailed) as error:
                await runtime.forget(key)
                return str(error)
            await runtime.end(key, title=recording.title)
        self._played.add(key)
        return None

    async def _was_played(self, key: str) -> bool:
        history = await self._runtime.history(key)
        if history and history[0].ended_at is None:  # Cut off halfway: start it again.
            await self._runtime.forget(key)
            return False
        return bool(history)

    async def _show_progress(self) -> None:
        columns = (TextColumn("Replaying"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
            task = bar.add_task("")
            while True:
                now = self._runtime.statistics()
                reviewed = max(0, len(self._played) - now.owed_jobs - now.running_jobs)
                bar.update(task, total=self._seen, completed=reviewed + self._skipped + self._bad)
                await anyio.sleep(0.1)
