"""Only a reading that reached the model whole lets it replace a note."""

import pytest

from smarthole_actors import Agent, Settings, open_runtime
from smarthole_actors.agent import needs_approval, vault_tools
from smarthole_actors.errors import ContextOverflow
from smarthole_actors.llm import Completion, ToolRequest
from tests.support import real_time

LONG = "".join(f"- item {n}\n" for n in range(1_500))
READ = ToolRequest("r", "read_file", {"path": "List.md"})
WRITE = ToolRequest("w", "write_file", {"path": "List.md", "content": "- milk\n"})
EDIT = ToolRequest("e", "edit_file", {"path": "List.md", "insert_after_line": 1, "content": "x"})


class Model:
    """It makes the calls of each of its `rounds`, if the request has at most `room` characters."""

    def __init__(self, room):
        self.rounds, self._room = [], room

    async def complete(self, request, _on_text=None):
        if sum(len(each.text) for each in request.messages) > self._room:
            raise ContextOverflow("Too long.")
        return Completion("OK.", self.rounds.pop(0) if self.rounds and request.tools else ())


async def last_error(vault, text, *steps, room=10**6, budget=400_000, guarded=False):
    """A step is a turn's rounds, or a text that the owner types into the note."""
    note, model, approvals = vault.put("List.md", text), Model(room), []
    tools = [
        needs_approval(tool) if guarded and tool.__name__ == "write_file" else tool
        for tool in vault_tools(".")
    ]
    agent, settings = Agent(tools=tools, history_budget=budget), Settings(vault=vault.folder)
    async with open_runtime(settings, responder=agent, model=lambda _: model) as runtime:
        for step in steps:
            if isinstance(step, str):
                vault.put("List.md", text := step)
            else:
                model.rounds = list(step)
                reply = await runtime.ask("ann", "Go")
                approvals += reply.approvals
        for approval in approvals:
            reply = await runtime.decide("ann", approval.id, approve=True)
    error = reply.tool_calls[-1].error
    assert (note.read_text() == text) == (error is not None)
    return error


@pytest.mark.parametrize(
    ("text", "turns", "limits"),
    [
        (LONG, [[(READ,), (WRITE,)]], {"room": 8_000}),
        (LONG, [[(READ,), (WRITE,)]], {"room": 8_000, "guarded": True}),
        (LONG, [[(READ,)], [(WRITE,)]], {"budget": 5_000}),
        ("- eggs\n", [[(READ,)], [(WRITE,)]], {"budget": 0}),
    ],
    ids=["this turn", "approved", "trimmed", "folded"],
)
@real_time
async def test_a_reading_that_was_cut_to_fit_is_not_whole(vault, text, turns, limits):
    assert "left out to fit your context" in await last_error(vault, text, *turns, **limits)


@pytest.mark.parametrize(
    ("turns", "limits"),
    [
        ([[(READ,), (WRITE,)]], {"guarded": True}),
        ([[(READ,)], [(READ,), (WRITE,)]], {"budget": 5_000}),
        ([[(READ,), (EDIT,)]], {"room": 8_000}),
    ],
)
@real_time
async def test_a_whole_reading_or_an_edit_goes_through(vault, turns, limits):
    assert await last_error(vault, LONG, *turns, **limits) is None


@pytest.mark.parametrize(
    ("steps", "guarded"),
    [
        ([[(READ,)], "- ham\n", [(READ, WRITE)]], False),
        ([[(READ,)], "- ham\n", [(READ, EDIT)]], False),
        ([[(READ,), (WRITE,)], "- ham\n", [(READ,)]], True),
    ],
)
@real_time
async def test_a_reading_after_the_change_was_asked_for_does_not_count(vault, steps, guarded):
    assert "since you read it" in await last_error(vault, "- eggs\n", *steps, guarded=guarded)
