import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from smarthole_actors import Agent, InvalidSettings, Settings, open_runtime
from smarthole_actors.agent import mcp_tools
from smarthole_actors.agent.mcp import open_mcp_tools
from smarthole_actors.llm import Completion, ToolRequest
from smarthole_actors.testing import ScriptedModel

SERVER = str(Path(__file__).with_name("mcp_server.py"))
COMMAND = shlex.join([sys.executable, SERVER])
ADD = ("sums_add", {"a": 2, "b": 3})


async def outcomes(tools, *calls):
    asked = (Completion("", tool_requests=(ToolRequest("1", *call),)) for call in calls)
    model = ScriptedModel(*asked, "Done.")
    async with open_runtime(Settings(), responder=Agent(tools=tools), model=model) as runtime:
        reply = await runtime.ask("ann", "Go")
    return [call.result if call.error is None else f"! {call.error}" for call in reply.tool_calls]


def test_the_agent_uses_a_sessions_tools(loop):
    async def main():
        command = StdioServerParameters(command=sys.executable, args=[SERVER])
        async with stdio_client(command, sys.stderr) as pipes, ClientSession(*pipes) as session:
            await session.initialize()
            tools = await mcp_tools(session)
            assert tools[0].spec.description == "Add two numbers."
            assert tools[0].spec.parameters["required"] == ["a", "b"]
            assert (await mcp_tools(session, prefix="my_"))[0].spec.name == "my_sums_add"
            return await outcomes(tools, ADD, ("sums_add", {}), ("refuse", {}), ("picture", {}))

    added, invalid, refused, picture = anyio.run(main, backend=loop)
    assert added == "5"
    assert invalid.startswith("! ")
    assert refused.startswith("! ")
    assert "Not today" in refused
    assert "image/png" in picture


def test_a_command_that_dies_is_started_again():
    async def main():
        async with open_mcp_tools([COMMAND]) as tools:
            return await outcomes(tools, ("die", {}), ADD)

    died, added = anyio.run(main)
    assert "outcome is unknown" in died
    assert added == "5"


@contextmanager
def over_http(listener):
    number = listener.fileno()
    with subprocess.Popen([sys.executable, SERVER, str(number)], pass_fds=[number]) as process:
        try:
            yield
        finally:
            process.kill()


def test_a_server_over_http_is_found_again_after_a_restart():
    async def main(listener):
        with over_http(listener):
            async with open_mcp_tools(
                [f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"]
            ) as tools:
                before = await outcomes(tools, ADD, ("die", {}))
                with over_http(listener):
                    return before + await outcomes(tools, ADD)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        added, died, again = anyio.run(main, listener)
    assert added == again == "5"
    assert "outcome is unknown" in died


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("./no-such-server --token 0a1b2c3d4e", "No such file"),
        ("", "Give a command"),
        ("a 'b", "No closing quotation"),
        (shlex.join([sys.executable, "-c", ""]), "Connection closed"),
    ],
)
def test_a_server_that_cannot_start_is_named_with_the_cause(command, cause):
    async def main():
        async with open_mcp_tools([command]):
            pass

    with pytest.raises(InvalidSettings, match=f"The MCP server .*{cause}") as refused:
        anyio.run(main)
    assert "0a1b2c3d4e" not in str(refused.value)
