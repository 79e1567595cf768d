"""A host whose assistant asks for approvals, sets timers, makes mistakes and learns.

    python -m tests.web.browser.shop VAULT

It prints its address. The token `owner` is the operator's, and any other is a visitor's name.
"""

import sys
from pathlib import Path

import anyio

from smarthole_actors import Settings, open_runtime
from smarthole_actors.web import Access, ChatApp
from tests.web.serving import listening

VAULT = Path(sys.argv[1])


async def respond(turn):
    if turn.decision:
        return "The refund is on its way." if turn.decision.approved else "No refund, then."
    if turn.timer:
        return "Your parcel has left."
    if "refund" in turn.text:
        turn.request_approval("refund", {"order": "A-1042", "note": "Arrived broken.\nNo return."})
        return "I will ask for that."
    if "remind" in turn.text:
        turn.schedule("Parcel check", after="2h", text="Look the parcel up.")
    if "soon" in turn.text:
        turn.schedule("Parcel check", after=0.1, text="Look the parcel up.")
    if "order" in turn.text:
        turn.record_tool_call("find_order", {"id": "1042"}, error="Order ids begin with a letter.")
    if "crash" in turn.text:
        raise RuntimeError("The database is gone.")
    files = [f"{each.name}, {each.media_type}" for each in turn.attachments]
    return f"Got {' and '.join(files)}." if files else "Noted."


async def archive(context):
    if (VAULT / "archive-is-down").exists():
        raise ValueError("The archive refused the conversation.")


def authorize(request):
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Access(name, may_use=lambda _: name == "owner", operator=name == "owner")


async def main():
    app = ChatApp(authorize=authorize)
    settings = Settings(vault=VAULT, enable_memories=True, enable_lessons=True)
    async with (
        listening(app) as client,
        open_runtime(settings, responder=respond, reflections=[archive]) as runtime,
        app.attach(runtime),
    ):
        print(client.base_url, flush=True)
        await anyio.sleep_forever()


anyio.run(main)
