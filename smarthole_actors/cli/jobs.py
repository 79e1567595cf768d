"""`jobs` and `jobs retry`."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer

from smarthole_actors.cli.command import ExitStatus, command, run_command, until_terminated
from smarthole_actors.cli.display import complain, out, print_json, print_rows, say
from smarthole_actors.cli.options import (
    BaseUrlOption,
    JsonOption,
    ModelOption,
    VaultOption,
    load_settings,
    required_vault,
)
from smarthole_actors.cli.vault_access import open_journal
from smarthole_actors.errors import InvalidInput
from smarthole_actors.journal.database import Storage, share_store, state_folder
from smarthole_actors.records import Job
from smarthole_actors.retrospection.actor import RETROSPECTION
from smarthole_actors.runtime import SWITCH_OF_KIND, Blueprint, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted, one_line
from smarthole_actors.vault.files import Folder
from smarthole_actors.vault.retrospections import PATH

_ERRORS_SHOWN = 5


commands = typer.Typer(invoke_without_command=True)


@commands.callback()
def _list_by_default(
    context: typer.Context, vault: VaultOption = None, as_json: JsonOption = False
) -> None:
    context.obj = vault
    if context.invoked_subcommand is None:
        run_command(lambda: _list_jobs(load_settings(vault=vault), as_json))


async def _list_jobs(settings: Settings, as_json: bool) -> ExitStatus:
    with open_journal(settings) as store:
        jobs = store.jobs.all()
    if as_json:
        print_json(jobs)
    elif not jobs:
        say("No jobs are owed or have failed.")
    elif out.is_terminal:
        for job in jobs:
            say(f"Job {job.id}, {job.state}: {job.kind} of {one_line(job.key, 80)}", "bold")
            if job.error:
                say(f"  {job.error}")
            if job.next_try:
                say(f"  The next try is at {_next_try(job)}.")
    else:
        rows = [
            (job.id, job.kind, job.state, job.key, job.error or "", _next_try(job)) for job in jobs
        ]
        print_rows(("Id", "Kind", "State", "Key", "Last error", "Next try"), rows)
    return ExitStatus.DONE


@commands.command()
@command()
async def retry(
    context: typer.Context,
    job_ids: Annotated[
        list[int] | None, typer.Argument(metavar="ID", help="By default, all of them.")
    ] = None,
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
) -> ExitStatus:
    """Run failed jobs again, and those that are pausing before their next try."""
    settings = load_settings(vault=vault or context.obj, model=model, base_url=base_url)
    # A job that needs the host's code or model goes back to the host. The others run here.
    # An entry is for good, so a forgotten --model must not swap a model's review for a count.
    model_is_named = "model" in settings.model_fields_set
    with open_journal(settings) as store:
        jobs = _chosen(store.jobs.all(), job_ids or ())
        reviews = [job for job in jobs if job.kind in SWITCH_OF_KIND]
        here = [job for job in reviews if model_is_named or store.jobs.plan(job.id)]
        returned = {job.id for job in jobs} - {job.id for job in here}
        with store.transaction():
            store.jobs.retry(returned)
    if not jobs:
        say("No jobs have failed.")
    if returned:
        say(f"Returned {counted(len(returned), 'job')} to the runtime, live or at its next start.")
    if len(here) < len(reviews):
        say("To run them here and now, name a model with --model ('offline' is one).")
    return await _run_here(settings, here) if here else ExitStatus.DONE


def report_failures(jobs: Sequence[Job]) -> None:
    """An outage gives every job the same error, so each error is shown once."""
    errors = Counter((job.kind, job.error) for job in jobs).most_common()
    for (kind, error), number in errors[:_ERRORS_SHOWN]:
        complain(f"{_counted_jobs(kind, number)} failed: {error}")
    if rest := sum(number for _, number in errors[_ERRORS_SHOWN:]):
        complain(f"{rest:,} more failed. 'smarthole-actors jobs' lists their errors.")
    if owed := sum(job.state == "owed" for job in jobs):
        complain(
            f"{counted(owed, 'job')} will be tried again at the next start, or by 'jobs retry'."
        )


def _next_try(job: Job) -> str:
    return job.next_try.astimezone().isoformat(" ", "seconds") if job.next_try else ""


def _counted_jobs(kind: str, number: int) -> str:
    return counted(number, kind if kind == RETROSPECTION else f"{kind} job")


def _chosen(jobs: list[Job], job_ids: Sequence[int]) -> list[Job]:
    """Also a job that was returned earlier, and that no runtime has finished since."""
    failed = {job.id: job for job in jobs if job.error is not None}
    if unknown := set(job_ids) - failed.keys():
        raise InvalidInput(
            f"There is no failed job {min(unknown)}. 'smarthole-actors jobs' lists them."
        )
    return [failed[job_id] for job_id in sorted(set(job_ids) or failed)]


async def _run_here(settings: Settings, jobs: list[Job]) -> ExitStatus:
    vault = required_vault(settings)
    folder = state_folder(vault, settings)
    kinds = Counter(job.kind for job in jobs)
    blueprint = Blueprint(
        settings.replace(**{SWITCH_OF_KIND[kind]: True for kind in kinds}),
        storage=lambda _: Storage(share_store(folder), Folder(vault)),
        recovers=False,
    )
    async with assemble(blueprint) as runtime:
        with until_terminated() as scope:
            say(f"Retrying {', '.join(itertools.starmap(_counted_jobs, kinds.items()))}.", "dim")
            runtime._jobs.run(jobs)
            await runtime.wait_settled()
    with open_journal(settings) as store:
        left = [now.job for job in jobs if (now := store.jobs.get(job.id))]
    for kind in kinds:
        done = kinds[kind] - sum(job.kind == kind for job in left)
        wrote = f"Wrote {counted(done, 'entry', 'entries')} in {vault / PATH}"
        say(wrote if kind == RETROSPECTION else f"Finished {_counted_jobs(kind, done)}.")
    if scope.cancelled_caught:
        return ExitStatus.TERMINATED
    report_failures(left)
    return ExitStatus.FAILED if left else ExitStatus.DONE
