"""`jobs` and `jobs retry`."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from smarthole_actors.cli.config import required_vault
from smarthole_actors.cli.display import (
    complain,
    print_table,
    say,
)
from smarthole_actors.cli.running import FAILED, TERMINATED, until_terminated
from smarthole_actors.cli.visiting import visit
from smarthole_actors.errors import InvalidInput
from smarthole_actors.journal.state import visit_store
from smarthole_actors.records import Job
from smarthole_actors.reflection.retrospection import RETROSPECTION
from smarthole_actors.runtime import Blueprint, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.storage import Storage, state_folder
from smarthole_actors.text import counted
from smarthole_actors.vault.files import Folder


async def list_jobs(settings: Settings, as_json: bool) -> int:
    with visit(settings) as store:
        jobs = store.jobs()
    if as_json:
        print(TypeAdapter(list[Job]).dump_json(jobs, indent=2).decode())
    elif jobs:
        rows = [(job.id, job.kind, job.state, job.key, job.error or "") for job in jobs]
        print_table(("Id", "Kind", "State", "Key", "Last error"), rows)
    else:
        say("No jobs are owed or have failed.")
    return 0


async def retry_jobs(settings: Settings, job_ids: Sequence[int]) -> int:
    """Retrospections run here. Other jobs need the host's code, so they go back to its runtime."""
    with visit(settings) as store:
        failed = [job for job in store.jobs("failed") if not job_ids or job.id in job_ids]
        if unknown := set(job_ids) - {job.id for job in failed}:
            raise InvalidInput(f"There is no failed job {min(unknown)}. 'jobs' lists them.")
        with store.transaction():
            returned = store.retry_jobs({job.id for job in failed if job.kind != RETROSPECTION})
    if returned:
        say(f"Returned {counted(len(returned), 'job')} to the host's runtime, now or at its start.")
    if not failed:
        say("No jobs have failed.")
    reviews = [job for job in failed if job.kind == RETROSPECTION]
    return await _run_here(settings, reviews) if reviews else 0


async def _run_here(settings: Settings, jobs: list[Job]) -> int:
    vault = required_vault(settings)
    folder = state_folder(vault, settings)
    blueprint = Blueprint(
        settings.replace(enable_conversation_retrospection=True),
        storage=lambda _: Storage(visit_store(folder), Folder(vault), f"in {folder}"),
        visiting=True,
    )
    async with assemble(blueprint) as runtime:
        with until_terminated():
            runtime._jobs.run(jobs)
            await runtime.wait_settled()
            tried = {job.id for job in jobs}
            left = [job for job in await runtime.jobs() if job.id in tried]
            done = counted(len(jobs) - len(left), "retrospection")
            say(f"Wrote {done} with the model '{settings.model}'.")
            for job in left:
                complain(f"Job {job.id} failed again: {job.error}")
            return FAILED if left else 0
    return TERMINATED
