"""`replay`: one conversation and one entry per record, however often it is run."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.blueprint import Blueprint
from smarthole_actors.cli.config import required_vault
from smarthole_actors.cli.display import complain
from smarthole_actors.cli.feeding import Feed
from smarthole_actors.cli.player import Player, for_playback
from smarthole_actors.cli.recordings import BadRecord, Recording, read_recordings
from smarthole_actors.cli.replay_report import Tally, show_progress, summarize, summarize_learning
from smarthole_actors.cli.running import until_terminated
from smarthole_actors.cli.status import Status
from smarthole_actors.cli.visiting import visit
from smarthole_actors.errors import InvalidInput, TurnFailed
from smarthole_actors.runtime import Runtime, assemble
from smarthole_actors.settings import LONGEST_DURATION, Settings
from smarthole_actors.storage import open_storage
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.retrospections import PATH, RetrospectionFile

_AT_ONCE = 64


async def replay(files: Sequence[Path], settings: Settings) -> Status:
    vault = required_vault(settings)
    if settings.enable_lessons and "enable_struggle_signals" not in settings.model_fields_set:
        settings = settings.replace(enable_struggle_signals=True)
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
    entries = RetrospectionFile(Folder(vault))
    records = Feed(itertools.chain.from_iterable(map(read_recordings, files)))
    async with assemble(blueprint) as runtime:
        # Before the first await, at which the jobs that an earlier run left begin to write.
        written = entries.conversation_ids()
        run = _Replay(runtime, player, written)
        with until_terminated() as scope:
            await run.play_all(records)
    with visit(settings) as store:
        failed = store.jobs("failed")
    status = summarize(run.tally, entries.conversation_ids() - written, failed, vault / PATH)
    summarize_learning(settings, Folder(vault), run.tally)
    if scope.cancelled_caught:
        complain("Stopped. Run the same command again to go on.")
        return Status.TERMINATED
    return status


class _Replay:
    """A record's key is also the id of its conversation, and so marks its entry."""

    def __init__(self, runtime: Runtime, player: Player, written: set[str]) -> None:
        self.tally = Tally()
        self._runtime = runtime
        self._player = player
        self._written = written
        self._failed_jobs: dict[str, list[int]] = {}

    async def play_all(self, records: Feed[Recording | BadRecord]) -> None:
        runtime = self._runtime
        for job in await runtime.jobs():
            if job.state == "failed":
                self._failed_jobs.setdefault(job.key, []).append(job.id)
        async with open_nursery() as tasks:
            tasks.start_soon(show_progress, self.tally, runtime)
            # Mail that an earlier run left would otherwise be answered with this run's cues.
            await runtime.wait_settled()
            self.tally.foreign_jobs = runtime.statistics().owed_jobs
            async with open_nursery() as players:
                for _ in range(_AT_ONCE):
                    players.start_soon(self._play_from, records)
            self.tally.all_read = True
            await runtime.wait_settled()
            tasks.cancel_scope.cancel()

    async def _play_from(self, records: Feed[Recording | BadRecord]) -> None:
        while (record := await records.next()) is not None:
            problem = record.problem if isinstance(record, BadRecord) else await self._play(record)
            if problem is not None:
                self.tally.bad += 1
                complain(f"{record.where}: {problem}")

    async def _play(self, recording: Recording) -> str | None:
        """Returns what is wrong with the record, if it is refused."""
        runtime, tally, key = self._runtime, self.tally, f"replay-{recording.identity}"
        if key in tally.seen:
            tally.repeats += 1
            return None
        tally.seen.add(key)
        if key in self._failed_jobs:
            await runtime.retry_jobs(self._failed_jobs[key])
        # The file is asked too, since it may have been synced here without the journal.
        elif key in self._written or await self._was_played(key):
            tally.known.add(key)
            return None
        else:
            try:
                await self._player.play(runtime, key, recording)
            except (InvalidInput, TurnFailed) as error:
                await runtime.forget(key)
                return str(error)
            await runtime.end(key, title=recording.title)
        tally.played.add(key)
        return None

    async def _was_played(self, key: str) -> bool:
        history = await self._runtime.history(key)
        if history and history[0].ended_at is None:  # Cut off halfway: start it again.
            await self._runtime.forget(key)
            return False
        return bool(history)
