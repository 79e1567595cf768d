import pytest

from smarthole_actors import Settings, TurnFailed, open_runtime
from smarthole_actors.testing import ScriptedModel
from smarthole_actors.web import Access, ChatApp
from tests.support import real_time
from tests.web.serving import events, listening

INTERNALS = {"ARGUMENT", "RESULT", "TOOL-ERROR", "ERROR", "PROMPT", "TIMER", "COMMENT"}
OF_APPROVALS = {"ASKED", "REASON"}
REVIEW = {"TITLE", "REVIEW"}
NEVER = {"DATA", "PRIVATE"}
CHAT = "/api/chats/ann"


async def respond(turn):
    turn.record_tool_call("risk", {"table": "SECRET-ARGUMENT"}, result="SECRET-RESULT")
    turn.record_tool_call("pay", error="SECRET-TOOL-ERROR")
    turn.reply_data, turn.private_data = "SECRET-DATA", "SECRET-PRIVATE"
    if turn.text == "fail":
        raise RuntimeError("SECRET-ERROR")
    if turn.text == "ask":
        turn.request_approval("refund", {"to": "SECRET-ASKED"})
    return "Hello."


@pytest.mark.parametrize(
    ("rights", "expected"),
    [
        ({}, set()),
        ({"retrospections": True}, REVIEW),
        ({"approvals": True}, OF_APPROVALS),
        ({"internals": True}, INTERNALS | OF_APPROVALS),
        ({"operator": True}, INTERNALS | OF_APPROVALS | REVIEW),
        ({"operator": True, "retrospections": False}, INTERNALS | OF_APPROVALS),
    ],
)
@real_time
async def test_a_visitor_gets_what_was_granted_over_every_route_and_no_more(rights, expected):
    app = ChatApp(authorize=lambda _: Access("ann", **rights))
    settings = Settings(enable_conversation_retrospection=True)
    model = ScriptedModel("Title: SECRET-TITLE\n\nSECRET-REVIEW")
    async with (
        listening(app) as client,
        open_runtime(settings, responder=respond, model=model) as runtime,
        app.attach(runtime),
        events(client) as stream,
    ):
        await runtime.record("ann", "system", "SECRET-PROMPT")
        await runtime.schedule("ann", "nudge", after="1h", text="SECRET-TIMER", data="SECRET-DATA")
        answers = [
            await client.post(f"{CHAT}/messages?reply=true", json={"text": text})
            for text in ("fail", "ask")
        ]
        (approval,) = answers[1].json()["approvals"]
        answers.append(await client.get(f"{CHAT}/conversations"))
        reply = await runtime.decide("ann", approval["id"], approve=False, reason="SECRET-REASON")
        await runtime.rate(reply.conversation_id, 0, comment="SECRET-COMMENT")
        await runtime.end("ann")
        await runtime.wait_settled()
        for route in ("conversations", "timers", "status", "unanswered", "search?q=hello"):
            answers.append(await client.get(f"{CHAT}/{route}"))
        hits = {
            part
            for part in ("PROMPT", "REVIEW", "TITLE")
            if (await client.get(f"{CHAT}/search?q=secret-{part}")).json()["found"]
        }
        with pytest.raises(TurnFailed):
            await runtime.ask("ann", "fail")
        streamed = await stream.until("turn_failed") + await stream.until("turn_failed")
    shown = str(streamed) + "".join(each.text for each in answers)
    everything = INTERNALS | OF_APPROVALS | REVIEW | NEVER
    assert {part for part in everything if f"SECRET-{part}" in shown} == expected
    assert hits == expected & {"PROMPT", "REVIEW", "TITLE"}
    assert [each.status_code for each in answers] == [502] + [200] * 7
    assert [call["name"] for call in answers[1].json()["tool_calls"]] == ["risk", "pay"]
    assert (approval["tool"], answers[1].json()["text"]) == ("refund", "Hello.")
