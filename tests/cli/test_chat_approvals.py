"""`chat` with an agent that asks for approval, sets timers and speaks first."""

import anyio
import pytest

from smarthole_actors import Runtime, Settings, open_runtime
from smarthole_actors.cli import chat
from tests.cli.test_chat import CTRL_D, ENTER, PROMPT


async def clerk(turn):
    if made := turn.decision:
        return f"{made.arguments} {made.approved} {made.reason}"
    if turn.timer:
        return turn.text or None
    for order in turn.text.split()[1:]:
        turn.request_approval("refund", order)
    return None if turn.approvals and turn.text != "hello" else "Hi."


@pytest.fixture
def converse(monkeypatch, capsys):
    """Each step is a line to type, or an async function of the runtime to await at the prompt."""

    async def run(steps, before, responder):
        async def read_line():
            for step in steps:
                if isinstance(step, str):
                    return step
                await step(runtime)
            return None

        monkeypatch.setattr(chat, "line_reader", lambda: read_line)
        monkeypatch.setattr(chat, "at_terminal", lambda: False)
        async with (
            anyio.create_task_group() as tasks,
            open_runtime(Settings(), responder=responder) as runtime,
        ):
            for text in before:
                await runtime.ask("chat", text)
            printer = chat._EventPrinter(runtime, "chat")
            await tasks.start(printer.follow)
            assert await chat._LocalChat(runtime, "chat", printer).run("clerk", 0)

    def converse(*steps, before=(), responder=clerk):
        anyio.run(run, iter(steps), before, responder)
        return [line for line in capsys.readouterr().out.splitlines() if "/approve" not in line]

    return converse


def test_it_asks_about_one_approval_at_a_time_and_other_lines_are_messages(converse):
    assert converse("refund A B", "hello", "/approve", "/deny too  late", "/approve") == [
        'Approve refund "A"?',
        "assistant: Hi.",
        "Approved: refund.",
        "assistant: A True None",
        'Approve refund "B"?',
        "Denied: refund. too late",
        "assistant: B False too  late",
        "Nothing waits for approval.",
        "The conversation ended.",
    ]


def test_it_asks_about_one_from_before_it_began_and_an_end_denies_that(converse):
    assert converse("/end", Runtime.wait_settled, "/approve", before=["refund A"]) == [
        'Approve refund "A"?',
        "The conversation ended.",
        "Nothing waits for approval.",
    ]


def test_it_shows_timers_and_keeps_what_is_sent_out_of_a_reply(converse):
    runtimes = []

    async def interrupted(turn):
        if turn.timer:
            return await clerk(turn)
        await turn.emit("One, ")
        await runtimes[0].ask("other", "send") if turn.key == "chat" else await notify()
        await turn.emit("two.")
        return None

    async def notify():
        await runtimes[0].send("chat", "Your parcel is here.")

    async def ring(runtime):
        runtimes.append(runtime)
        for name, text in (("quiet", ""), ("tea", "Tea is ready.")):
            await runtime.schedule("chat", name, after=0, text=text)
            await runtime.wait_settled()

    assert converse(ring, "count", responder=interrupted) == [
        "timer: quiet",
        "timer: tea",
        "assistant: Tea is ready.",
        "assistant: One, two.",
        "assistant: Your parcel is here.",
        "The conversation ended.",
    ]


def test_an_answer_never_goes_to_an_approval_that_was_not_shown(converse):
    deciding, typed = anyio.Event(), anyio.Event()

    async def slow_clerk(turn):
        if turn.decision:
            deciding.set()
            await typed.wait()
        return await clerk(turn)

    async def someone_else_denies_the_first(runtime):
        (conversation,) = await runtime.history("chat")
        first = conversation.approvals[0].id
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: runtime.decide("chat", first, approve=False))
            await deciding.wait()
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()
        typed.set()

    steps = ("refund A B", someone_else_denies_the_first, "/approve", Runtime.wait_settled)
    shown = converse(*steps, responder=slow_clerk)
    assert "That is settled already." in shown
    assert shown[-2:] == ['Approve refund "B"?', "The conversation ended."]


BOT = """
async def respond(turn):
    if turn.decision:
        return f"Paid: {turn.decision.approved}"
    turn.request_approval("pay", {"to": "Zo\\u00eb\\u202e"})
    return "One moment."
"""


def test_the_hosts_responder_asks_at_a_terminal_and_again_after_a_kill(shell):
    (shell.folder / "bot.py").write_text(BOT)
    question = 'Approve pay {"to": "Zoë\\u202e"}?'
    first = shell.start_at_terminal("chat", "--responder", "bot:respond")
    first.expect(PROMPT)
    first.type("Pay her" + ENTER)
    first.expect(question)
    first.process.kill()
    first.finish()

    second = shell.start_at_terminal("chat", "--responder", "bot:respond")
    second.expect(question)
    second.expect(PROMPT)
    second.type("/approve" + ENTER)
    second.expect("Paid: True")
    second.expect(PROMPT)
    second.type(CTRL_D)
    assert second.finish().status == 0
    assert shell.run("chat", "--responder", "bot:respond", "--mcp", "x").status == 2
