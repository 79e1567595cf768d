"""A host's code, the same in one process and on a worker. It notes what it does in a folder."""

import asyncio
import json
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import anyio

from smarthole_actors import Agent, RetryAfter, Undeliverable
from smarthole_actors.agent import needs_approval
from smarthole_actors.agent.recall import get_conversation
from smarthole_actors.cluster import connect
from smarthole_actors.llm import Completion, Request, ToolRequest
from smarthole_actors.reflection.lessons.learner import LessonLearner
from smarthole_actors.vault.retrospections import RetrospectionFile

CORRECTION = "No, always use metric units when you give me a recipe"

local_runtime = None
"""The one that runs this code, unless a worker does."""


def folder():
    return Path(os.environ["HOST_FOLDER"])


def note(what, key, **details):
    line = {"what": what, "key": key, "pid": os.getpid(), "at": time.time(), **details}
    with (folder() / "notes.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")


def notes(what, key=None):
    file = folder() / "notes.jsonl"
    lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else ())
    return [each for each in lines if each["what"] == what and key in (None, each["key"])]


async def until(condition):
    with anyio.fail_after(60):
        while not (found := condition()):  # noqa: ASYNC110 (another process makes it true)
            await anyio.sleep(0.05)
    return found


def release(key):
    note("released", key)


def chats():
    """The runtime or the cluster that runs this code."""
    return nullcontext(local_runtime) if local_runtime else connect(os.environ["HOST_CLUSTER"])


async def respond(turn):
    note("turn", turn.key, text=turn.text[:40], attempt=turn.attempt)
    try:
        if turn.key.startswith("agent"):
            return await Agent(tools=[needs_approval(refund)])(turn)
        if turn.timer:
            return f"{turn.timer} rang for {turn.user}: {turn.text}"
        if made := turn.decision:
            return json.dumps([made.approved, made.tool, made.arguments, made.reason])
        if turn.text.startswith("+"):
            return await _act(turn, *turn.text[1:].split())
        return await _obey(turn, *turn.text.split(" ", 1))
    finally:
        note("turn over", turn.key)


async def _obey(turn, command, rest=""):  # noqa: C901
    match command:
        case "hold":
            await turn.emit("so far")
            await until(lambda: notes("released", turn.key))
        case "sleep":
            await anyio.sleep(float(rest))
        case "fail":
            turn.end_conversation()
            raise ValueError("no milk")
        case "bye":
            turn.end_conversation(title=rest or None)
        case "silence":
            return None
        case "stream":
            await turn.emit("one ")
            turn.record_tool_call("look", {"for": "milk"}, result="found")
            await turn.emit("two")
            return None
        case "struggle":
            for _ in range(3):
                turn.record_tool_call("bash", {"command": "make all"}, error="make: no rule")
        case "show":
            said = [[each.role, each.text] for each in turn.history]
            return json.dumps([turn.key, turn.user, turn.message_id, turn.messages[0].data, said])
        case "recall":
            return json.dumps(await get_conversation(turn, rest))
        case "context":
            return json.dumps(turn.context)
        case "own":
            async with chats() as runtime:
                await (runtime.end(turn.key) if rest == "end" else runtime.ask(turn.key, "hi"))
        case "consult":
            async with chats() as runtime:
                return (await runtime.ask(rest, "hold", message_id="consulted")).text
        case "forget":
            async with chats() as runtime:
                await runtime.forget(rest)
        case "model":
            await turn.model.complete(Request(messages=()))
        case "exit":
            sys.exit(3)
        case "group":
            await _fail_in_a_task_group()
        case "long":
            return "é" * int(rest)
    return f"{len(turn.history)} {turn.text[:40]}"


async def _act(turn, action, *words):  # noqa: C901
    match action:
        case "count":
            turn.state["count"] = turn.state.get("count", 0) + 1
            turn.reply_data = {"buttons": [turn.state["count"]]}
            turn.record_usage(3, 4)
        case "nudge":
            turn.schedule("nudge", after=float(words[0]), text="there?", unless_message=True)
        case "idle":
            turn.idle_timeout = float(words[0])
        case "bye":
            turn.end_conversation()
        case "refund":
            turn.request_approval("refund", {"euros": 5})
        case "send":
            async with chats() as runtime:
                await runtime.send(turn.key, "welcome", message_id="w")
        case "steps":
            async with anyio.create_task_group() as tasks:
                for name in ("pay", "ship"):
                    tasks.start_soon(turn.step, name, _do, turn, name)
            await turn.step("wait", _wait_for_release, turn.key)
            return json.dumps(turn.state, sort_keys=True)
        case "poison":
            await anyio.sleep(0.1)
            os._exit(9)
    if "wait" in words:
        await _wait_for_release(turn.key)
    if "fail" in words:
        raise ValueError("no milk")
    return action


async def refund(key: str) -> str:
    """Pay the money back."""
    note("refunded", key)
    return "paid back"


async def _do(turn, name):
    note("step", turn.key, name=name)
    turn.state[name] = turn.state.get(name, 0) + 1
    turn.record_tool_call(name)
    if name == "ship":
        async with chats() as runtime:
            await runtime.send(turn.key, "shipped")


async def _wait_for_release(key):
    note("waiting", key)
    await until(lambda: notes("released", key))


async def _fail_in_a_task_group():
    async def tool():
        raise ValueError("the tool broke")

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(tool())


async def deliver(outcome):
    note("offered", outcome.key, text=outcome.text[:40])
    if notes("outage", outcome.key) and not notes("released", outcome.key):
        raise RetryAfter(0.2)
    if outcome.text.endswith("bad reply"):
        raise ValueError("the platform refuses it")
    if outcome.text.endswith("blocked"):
        raise Undeliverable("the user has left")
    if outcome.text.endswith("erase me"):
        async with chats() as runtime:
            await runtime.forget(outcome.user)
    if outcome.text.endswith("deadly"):
        os._exit(9)
    note("delivered", outcome.key, text=outcome.text[:40])


async def tally(context):
    conversation = context.conversation
    note("tally", conversation.key, messages=len(conversation.messages))
    if conversation.messages[0].text == "slow tally":
        await anyio.sleep(0.3)
    if conversation.messages[0].text == "group":
        await _fail_in_a_task_group()
    note("tally over", conversation.key)


class Model:
    """Reviews. A transcript can ask it to wait or to fail until its key is released."""

    def __init__(self, client):
        pass

    async def complete(self, request, on_text=None):
        prompt = str(request.messages)
        if request.tools:
            return await _as_an_agent(prompt)
        if request.output_schema is not None:
            return Completion(json.dumps(_learned(request)))
        key = prompt.partition("review:")[2].partition(":")[0]
        note("review", key)
        if ":wait" in prompt:
            await until(lambda: notes("released", key))
        if ":outage" in prompt and not notes("released", key):
            raise RetryAfter(0.3)
        if ":fail" in prompt and not notes("released", key):
            raise ValueError("the model is down")
        return Completion("Title: Milk\n\nAsk which shop.")


async def _as_an_agent(prompt):
    key = prompt.partition("refund:")[2].partition(":")[0]
    if "paid back" not in prompt:
        return Completion(tool_requests=(ToolRequest("1", "refund", {"key": key}),))
    await _wait_for_release(key)
    return Completion("It is on its way.")


def _learned(request):
    quote = CORRECTION.removeprefix("No, ")
    if "invalidated_by" in str(request.output_schema):
        lesson = {
            "quote": quote,
            "trigger": "coordination_rule",
            "concept": "metric units",
            "kind": "mistake",
            "procedure": "Give recipes in metric units.",
            "why": "The user has no cups.",
            "invalidated_by": "The user asks for cups.",
            "wording": "principle",
            "destination": "reference",
            "supersedes": None,
        }
        return {"lessons": [lesson]}
    memory = {
        "quote": quote,
        "action": "create",
        "name": "units",
        "type": "feedback",
        "description": "Wants metric units",
        "body": "",
        "why": "They corrected a recipe.",
        "how_to_apply": "Convert amounts.",
    }
    return {"operations": [memory]}


def _stall_after(write):
    """Lets a test kill a worker that has written, but has not told Restate so."""

    def stalling(*arguments):
        result = write(*arguments)
        if len(notes("stall", write.__name__)) > len(notes("stalled", write.__name__)):
            note("stalled", write.__name__)
            time.sleep(60)
        return result

    return stalling


if "HOST_CAN_STALL" in os.environ:
    RetrospectionFile.prepend = _stall_after(RetrospectionFile.prepend)
    LessonLearner.apply = _stall_after(LessonLearner.apply)
