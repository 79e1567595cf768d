"""Removes one user, in an order that leaves nothing in flight to be written back."""

from smarthole_actors.conversation.inbox import Inbox
from smarthole_actors.conversation.inputs import checked_name
from smarthole_actors.journal.journal import Journal
from smarthole_actors.records import Forgotten
from smarthole_actors.reflection.courier import Couriers
from smarthole_actors.reflection.jobs import JobSupervisor
from smarthole_actors.text import counted
from smarthole_actors.vault.writer import VaultWriter

_OUT_OF_REACH = (
    "Copies outside the runtime: what was already sent to views, deliver, reflections, logs or a "
    "model provider, and the vault's backups and version history."
)


async def forget(
    user: str,
    inbox: Inbox,
    journal: Journal,
    jobs: JobSupervisor,
    couriers: Couriers | None,
    writer: VaultWriter | None,
) -> Forgotten:
    checked_name("user", user)
    traces = await journal.read(lambda store: store.traces(user))
    erased = await inbox.erase(user, {trace.key for trace in traces})

    job_ids = [job_id for each in erased for job_id in each.jobs]
    if couriers is not None:
        couriers.cancel(job_ids)
    await jobs.cancel(job_ids)

    touched = {conversation_id for each in erased for conversation_id in each.touched}
    joined = touched | {trace.conversation_id for trace in traces}
    entries, problems = 0, []
    if writer is not None and joined:
        # It queues behind any entry that a cancelled job had already handed over.
        removal = await writer.remove(joined)
        entries, problems = removal.removed, list(removal.problems)
    if not problems:  # Otherwise the traces stay, so that the next call finds those entries.
        await journal.write(lambda store: store.drop_traces(user, joined)).wait()
    if not await journal.read(lambda store: store.scrub()):
        problems.append("Old bytes in the journal's log, which another process is reading.")

    if shared := len(touched) - sum(len(each.emptied) for each in erased):
        problems.append(f"Other users' turns in {counted(shared, 'shared conversation')}.")
    messages = sum(each.messages for each in erased)
    return Forgotten(messages, len(job_ids), entries, (*problems, _OUT_OF_REACH))
