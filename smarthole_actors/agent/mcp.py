"""Gives the agent the tools of an MCP server, through the official SDK (the extra `mcp`)."""

import functools
import itertools
import json
import logging
import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio
from anyio.abc import TaskGroup, TaskStatus

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.agent.tools import ToolWithSchema
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidSettings, SmartHoleError, describe
from smarthole_actors.llm.protocol import ToolSpec
from smarthole_actors.masking import mask_secrets

if TYPE_CHECKING:  # The SDK is optional, and slow to import.
    from mcp import Client, ClientSession, types

Call: TypeAlias = "Callable[[str, dict[str, Any]], Awaitable[types.CallToolResult]]"

START_SECONDS = 60.0
MAX_PAGES = 100

_NAME_LIMIT = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")

logger = logging.getLogger("smarthole_actors.agent")


async def mcp_tools(session: "Client | ClientSession", *, prefix: str = "") -> list[ToolWithSchema]:
    """An MCP server's tools, for `Agent(tools=)`. Keep the session open while the agent runs.

    Args:
        session: An open `mcp.Client`, or an `mcp.ClientSession` that has been initialised.
        prefix: Goes before each name, to keep it apart from the agent's other tools.
    """
    return _tools(await _listed(session), session.call_tool, prefix)


@asynccontextmanager
async def open_mcp_tools(servers: Sequence[str]) -> AsyncIterator[list[ToolWithSchema]]:
    """Start each command or connect to each URL, and give all their tools."""
    if servers and not find_spec("mcp"):
        raise InvalidSettings('--mcp needs the extra "mcp". In the checkout: pip install ".[mcp]"')
    async with open_nursery() as tasks:
        tools = []
        for address in servers:
            tools += await _Server(address, tasks).tools()
        yield tools
        tasks.cancel_scope.cancel()


def named_apart(tools: Iterable[ToolWithSchema], taken: Iterable[str]) -> list[ToolWithSchema]:
    """A tool whose name is taken gets a number, as in `read_file_2`."""
    names, renamed = set(taken), []
    for tool in tools:
        endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        choices = (tool.spec.name[: _NAME_LIMIT - len(ending)] + ending for ending in endings)
        names.add(name := next(choice for choice in choices if choice not in names))
        renamed.append(replace(tool, spec=replace(tool.spec, name=name)))
    return renamed


async def _listed(session: "Client | ClientSession") -> "list[types.Tool]":
    from mcp import Client, types

    session = session.session if isinstance(session, Client) else session
    tools, page_wanted = [], None
    for _ in range(MAX_PAGES):
        page = await session.list_tools(params=page_wanted)
        tools += page.tools
        if not page.next_cursor:
            return tools
        page_wanted = types.PaginatedRequestParams(cursor=page.next_cursor)
    raise InvalidSettings(f"The MCP server's list of tools goes on past {MAX_PAGES} pages.")


def _tools(listed: "list[types.Tool]", call: Call, prefix: str) -> list[ToolWithSchema]:
    async def use(name: str, arguments: Mapping[str, Any], _: Turn) -> str:
        result = await call(name, dict(arguments))
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise SmartHoleError(text or "The tool failed, and gave no reason.")
        return text

    def offered(tool: "types.Tool") -> ToolWithSchema:
        # MCP allows dots and 128 characters in a name, and the providers do not.
        name = _NOT_IN_A_NAME.sub("_", prefix + tool.name) or "tool"
        spec = ToolSpec(name, tool.description or tool.title or tool.name, tool.input_schema)
        return ToolWithSchema(spec, functools.partial(use, tool.name))

    return named_apart(map(offered, listed), ["end_conversation"])


def _as_text(block: "types.ContentBlock") -> str:
    from mcp import types

    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(content, types.TextResourceContents):
        return content.text
    return f"[The tool also gave {content.mime_type or 'a file'}, which cannot be shown here.]"


class _Server:
    """A connection in a task of its own, so that its failure takes no chat down.

    The call that meets a lost connection fails, since it may have had its effect. The next one
    connects again.
    """

    def __init__(self, address: str, tasks: TaskGroup) -> None:
        self._address = address.strip()
        self._tasks = tasks
        self._connecting = anyio.Lock()
        self._connection: tuple[Client, anyio.Event] | None = None

    async def tools(self) -> list[ToolWithSchema]:
        try:
            with anyio.fail_after(START_SECONDS):
                client, _ = await self._connected()
                return _tools(await _listed(client), self._call, "")
        except Exception as error:
            raise InvalidSettings(self._explain(error)) from error

    async def _call(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        from mcp import ConnectionClosedError, SessionNotFoundError

        try:
            with anyio.fail_after(START_SECONDS):
                client, lost = await self._connected()
        except Exception as error:
            raise SmartHoleError(self._explain(error)) from error
        try:
            return await client.call_tool(name, arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            lost.set()
            raise SmartHoleError(
                "The connection to the tool's server was lost, so the outcome is unknown. "
                "The next call connects again."
            ) from error

    async def _connected(self) -> "tuple[Client, anyio.Event]":
        async with self._connecting:
            if self._connection is None or self._connection[1].is_set():
                lost = anyio.Event()
                self._connection = await self._tasks.start(self._hold, lost), lost
            return self._connection

    async def _hold(self, lost: anyio.Event, *, task_status: "TaskStatus[Client]") -> None:
        has_started = False
        try:
            async with self._client() as client:
                task_status.started(client)
                has_started = True
                await lost.wait()
        except Exception as error:
            if not has_started:
                raise
            logger.warning("%s", self._explain(error))
        finally:
            lost.set()

    def _client(self) -> "Client":
        from mcp import Client, StdioServerParameters, stdio_client

        if self._address.lower().startswith(("http://", "https://")):
            return Client(self._address)
        # On Windows a backslash is part of a path.
        words = shlex.split(self._address.replace(os.sep, "/"))
        if not words:
            raise InvalidSettings("Give a command, or an address that starts with http")
        command = StdioServerParameters(command=words[0], args=words[1:])
        return Client(stdio_client(command, errlog=sys.stderr))

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        is_late = isinstance(error, TimeoutError)
        cause = f"no answer within {START_SECONDS:g} s" if is_late else describe(error)
        return mask_secrets(f"The MCP server {self._address!r} cannot be used: {cause}")
