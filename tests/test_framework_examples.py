"""The responders in docs/examples, with their real frameworks, against a server on loopback."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.hosts import retrospections
from tests.llm.fake_server import Hang, Say, fake_server
from tests.llm.wire_rules import CHECK_REQUEST
from tests.support import ROOT

EXAMPLES = ROOT / "docs" / "examples"
FRAMEWORKS = {
    "pydantic_ai": "pydantic_ai",
    "openai_agents": "agents",
    "langgraph": "langchain_openai",
}
# A process of its own, since each framework keeps its client and its settings in globals.
HOST = """
import asyncio, json, runpy, sys
from smarthole_actors import Settings, TurnFailed, open_runtime

respond = runpy.run_path(sys.argv[1])["respond"]
settings = Settings(vault=sys.argv[2], enable_conversation_retrospection=True)

async def main():
    async with open_runtime(settings, responder=respond) as runtime, runtime.view("a") as view:
        reply, pieces = await runtime.ask("a", "Any tea?"), []
        while (event := await anext(view)).type != "reply":
            pieces += [event.text] if event.type == "delta" else []
        await runtime.tell("a", "And mugs?")
        while (await anext(view)).type != "delta":
            pass
        await runtime.cancel("a")
    async with open_runtime(settings, responder=respond) as runtime:
        last = await runtime.ask("a", "Bye")
        await runtime.end("a")
        try:
            cut = (await runtime.ask("b", "A long story?")).status
        except TurnFailed as failure:
            cut = str(failure)
    calls = [[it.name, it.arguments, it.result, bool(it.error)] for it in reply.tool_calls]
    tokens = [reply.usage.output_tokens, last.usage.output_tokens]
    print(json.dumps([reply.text, pieces, calls, cut, *tokens]))

asyncio.run(main())
"""


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_it_streams_counts_records_tools_and_keeps_its_history(name, with_vault, monkeypatch):
    if find_spec(FRAMEWORKS[name]) is None:
        pytest.skip(f"{FRAMEWORKS[name]} is not installed")
    example = EXAMPLES / f"{name}_responder.py"
    assert len(example.read_text().splitlines()) < 50
    tries = ({"item": "teas"}, {"item": "tea"}, '{"item": ')
    if name == "openai_agents":  # It sends broken JSON back as it came, which OpenAI accepts.
        monkeypatch.setitem(CHECK_REQUEST, "openai", id)
    script = [Say(calls=[("in_stock", arguments)]) for arguments in tries]
    script += ["We have twelve.", Hang("Well, "), "Come again.", Say("Once upon", stop="length")]
    with fake_server(*script) as server:
        for variable, value in {
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "LANGCHAIN_TRACING_V2": "false",
            "OPENAI_BASE_URL": server.base_url("openai"),
            "OPENAI_API_KEY": "any",
            "NO_PROXY": "127.0.0.1",
        }.items():
            monkeypatch.setenv(variable, value)
        monkeypatch.delenv("MODEL", raising=False)
        command = [sys.executable, "-c", HOST, example, with_vault().vault]
        text, pieces, calls, cut, tokens, last_tokens = json.loads(subprocess.check_output(command))
    assert text == "".join(pieces) == "We have twelve."
    assert [failed for *_, failed in calls] == [True, False, True]
    assert calls[:2] == [
        ["in_stock", {"item": "teas"}, None, True],
        ["in_stock", {"item": "tea"}, "12", False],
    ]
    assert tokens == 4 * last_tokens > 0
    before, after = (server.requests[number].body["messages"] for number in (3, 5))
    assert [each["role"] for each in before] == ["user", *["assistant", "tool"] * 3]
    assert after[:7] == before
    assert [each["content"] for each in after[7:]] == ["We have twelve.", "And mugs?", "…", "Bye"]
    assert "token limit" in cut or name == "openai_agents"  # It hides the stop reason.
    assert "There is no teas" in retrospections(with_vault())
