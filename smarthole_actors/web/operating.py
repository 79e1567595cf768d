"""The operator's routes for statistics, jobs, findings, and the changes that wait for approval."""

from pydantic import StrictInt
from starlette.responses import Response

from smarthole_actors.runtime import Runtime
from smarthole_actors.web.api import ApiCall, Body, json_reply

JOBS_SHOWN = 200
LINKS_PER_FINDING = 6
_SUMMARIES_PER_READ = 500


class _RetryBody(Body):
    ids: list[StrictInt] | None = None


class _RejectBody(Body):
    id: str


class _ApproveBody(_RejectBody):
    text: str | None = None


async def statistics(call: ApiCall) -> Response:
    return call.reply_in_full(call.as_operator().statistics())


async def jobs(call: ApiCall) -> Response:
    found = await call.as_operator().jobs()
    failed = [job for job in found if job.state == "failed"]
    owed = [job for job in found if job.state != "failed"]
    shown = failed[:JOBS_SHOWN] + owed[:JOBS_SHOWN]
    chats = sorted(filter(call.may_use, {job.key for job in shown}))
    return call.reply_in_full(
        {"failed": len(failed), "owed": len(owed), "jobs": shown, "chats": chats}
    )


async def retry_jobs(call: ApiCall) -> Response:
    runtime = call.as_operator()
    retried = await runtime.retry_jobs((await call.body(_RetryBody)).ids)
    return json_reply({"retried": [job.id for job in retried]})


async def findings(call: ApiCall) -> Response:
    """Only a POST may spend the model's tokens."""
    runtime = call.as_operator()
    found = await runtime.findings(ask_model=call.request.method == "POST")
    ids = {id_ for each in found.ranked for id_ in each.conversation_ids[:LINKS_PER_FINDING]}
    located = await _locate(runtime, ids)
    usable = {id_: each for id_, each in located.items() if call.may_use(each["key"])}
    return call.reply_in_full({"findings": found, "conversations": usable})


async def pending(call: ApiCall) -> Response:
    runtime = call.as_operator()
    changes = await runtime.pending_changes() if runtime.settings.vault else []
    return call.reply_in_full({"changes": changes})


async def approve(call: ApiCall) -> Response:
    runtime, verdict = call.as_operator(), await call.body(_ApproveBody)
    await runtime.approve_change(verdict.id, text=verdict.text)
    return json_reply({"id": verdict.id})


async def reject(call: ApiCall) -> Response:
    runtime, verdict = call.as_operator(), await call.body(_RejectBody)
    await runtime.reject_change(verdict.id)
    return json_reply({"id": verdict.id})


async def _locate(runtime: Runtime, ids: set[str]) -> dict[str, dict[str, str]]:
    """The key and title of each of these conversations that is still kept."""
    located: dict[str, dict[str, str]] = {}
    before = None
    while len(located) < len(ids) and (
        page := await runtime.conversations(before=before, limit=_SUMMARIES_PER_READ)
    ):
        for each in page:
            if each.id in ids:
                title = each.title if each.title and each.title != "Untitled" else each.preview
                located[each.id] = {"key": each.key, "title": title}
        before = page[-1]
    return located
