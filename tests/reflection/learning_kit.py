"""Conversations, model answers and ways to run a step, for the tests of learning."""

import json
from datetime import UTC, datetime, timedelta

import anyio

from smarthole_actors import Conversation, Message, ToolCall
from smarthole_actors.actors import open_supervisor
from smarthole_actors.testing import ScriptedModel
from smarthole_actors.vault.writer import VaultWriter

START = datetime(2026, 3, 2, 9, 0, tzinfo=UTC)


def said(text, *calls, role="user", user="ann"):
    return {
        "role": role,
        "text": text,
        "tool_calls": calls,
        "user": user if role == "user" else None,
    }


def did(*calls, text="Done."):
    return said(text, *calls, role="assistant")


def failed(name, error, **arguments):
    return ToolCall(name, arguments, error=error)


def worked(name, result="ok", **arguments):
    return ToolCall(name, arguments, result)


def conversation(id_, *messages, key="ann", day=0, **fields):
    """A text is the user's message."""
    start = START + timedelta(days=day)
    made = [
        Message(f"m{n}", at=start + timedelta(seconds=n), **(said(m) if isinstance(m, str) else m))
        for n, m in enumerate(messages)
    ]
    return Conversation(id_, key, start, tuple(made), ended_at=start + timedelta(hours=1), **fields)


def lesson(**fields):
    return {
        "quote": "run the migrations before the tests",
        "trigger": "coordination_rule",
        "concept": "migrate first",
        "kind": "mistake",
        "procedure": "Run the migrations before the test suite.",
        "why": "The suite needs the newest schema.",
        "invalidated_by": "The suite starts to migrate by itself.",
        "wording": "principle",
        "destination": "reference",
        "supersedes": None,
    } | fields


def operation(**fields):
    return {
        "quote": "I love coffee",
        "action": "create",
        "name": "coffee",
        "type": "user",
        "description": "Loves coffee",
        "body": "Loves coffee.",
        "why": "",
        "how_to_apply": "",
    } | fields


def lessons(*items):
    return json.dumps({"lessons": items})


def operations(*items):
    return json.dumps({"operations": items})


def run_step(step, files, talk, *answers):
    """Without answers, as the offline model. The report gets the model's `requests`."""
    model = ScriptedModel(*answers) if answers else None

    async def run():
        async with open_supervisor() as supervisor:
            return await step.run(talk, model, VaultWriter(supervisor, files))

    report = anyio.run(run)
    report.requests = model.requests if model else []
    return report


def prompt_of(request):
    return f"{request.system}\n{request.messages[0].text}"
